// Package network sets up the guest's side of the link to the gateway. All of a
// guest's containers share its one network namespace, as a pod's do.
package network

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
	"sync"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/guest-agent/api"
)

// Network is the guest's one interface. SetUp comes before its other methods.
type Network struct {
	mu sync.Mutex
	// relaysDNS is set when the guest needs an IPv4 address to reach api.Resolver from.
	relaysDNS bool
	addresses []netip.Prefix
	// raised is set once the link is up. Until then nothing can leave, and filter waits.
	raised bool
	filter *api.Filter
}

// RaiseLoopback needs nothing from the host.
func RaiseLoopback() error {
	if err := netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: 1}}); err != nil {
		return fmt.Errorf("raise lo: %w", err)
	}
	return nil
}

// SetUp routes everything to the gateway.
func (n *Network) SetUp(s api.Sandbox) error {
	for _, addr := range s.LoopbackResolvers {
		if err := relayDNS(addr); err != nil {
			return fmt.Errorf("relay DNS from %s: %w", addr, err)
		}
		n.relaysDNS = true
	}
	n.filter = s.Filter
	return n.SetAddressing(s.Addressing)
}

// SetFilter replaces the guest's egress rules.
func (n *Network) SetFilter(f api.Filter) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if !n.raised {
		n.filter = &f
		return nil
	}
	return installFilter(f)
}

// raise returns the link, which is up and filtered.
func (n *Network) raise() (netlink.Link, error) {
	if n.filter != nil {
		if err := installFilter(*n.filter); err != nil {
			return nil, err
		}
	}
	n.raised, n.filter = true, nil
	link, err := netlink.LinkByName("eth0")
	if err != nil {
		return nil, fmt.Errorf("find eth0: %w", err)
	}
	// The gateway takes every frame, whoever it is addressed to.
	if err := netlink.LinkSetARPOff(link); err != nil {
		return nil, fmt.Errorf("raise eth0: %w", err)
	}
	if err := netlink.LinkSetUp(link); err != nil {
		return nil, fmt.Errorf("raise eth0: %w", err)
	}
	return link, nil
}

// SetAddressing leaves alone what a privileged container has added.
func (n *Network) SetAddressing(a api.Addressing) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	if len(a.Addresses)+len(n.addresses) == 0 {
		return nil
	}
	if n.relaysDNS && !slices.ContainsFunc(a.Addresses, func(p netip.Prefix) bool { return p.Addr().Is4() }) {
		a.Addresses = append(a.Addresses, api.Placeholder4)
	}
	link, err := n.raise()
	if err != nil {
		return err
	}
	for _, prefix := range n.addresses {
		if !slices.Contains(a.Addresses, prefix) {
			_ = netlink.AddrDel(link, &netlink.Addr{IPNet: toIPNet(prefix)}) // it may be gone
		}
	}
	n.addresses = a.Addresses
	for _, prefix := range a.Addresses {
		if err := netlink.AddrReplace(link, &netlink.Addr{IPNet: toIPNet(prefix), Flags: unix.IFA_F_NODAD}); err != nil {
			return fmt.Errorf("add %s: %w", prefix, err)
		}
		if err := netlink.RouteReplace(defaultRoute(link, prefix.Addr(), a.Routers)); err != nil {
			return fmt.Errorf("add a default route for %s: %w", prefix, err)
		}
	}
	return nil
}

// defaultRoute names the pod's router only for the programs that read the routes.
func defaultRoute(link netlink.Link, own netip.Addr, routers []netip.Addr) *netlink.Route {
	route := &netlink.Route{LinkIndex: link.Attrs().Index, Dst: toIPNet(netip.PrefixFrom(own, 0).Masked())}
	if i := slices.IndexFunc(routers, func(r netip.Addr) bool { return r.Is4() == own.Is4() }); i >= 0 {
		route.Gw, route.Flags = routers[i].AsSlice(), int(netlink.FLAG_ONLINK)
	}
	return route
}

func toIPNet(p netip.Prefix) *net.IPNet {
	return &net.IPNet{IP: p.Addr().AsSlice(), Mask: net.CIDRMask(p.Bits(), p.Addr().BitLen())}
}
