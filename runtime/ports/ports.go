// Package ports decides which of a guest's listening sockets are listened on in
// the pod's network namespace, and serves those that are on its loopback. The
// gateway serves the ones that peers can reach.
package ports

import (
	"net/netip"
	"slices"

	"github.com/agentvm/agentvm/guest-agent/api"
	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/runtime/gateway"
	"github.com/agentvm/agentvm/runtime/gateway/names"
)

// Pod is what decides where a guest may listen.
type Pod struct {
	Network policy.Network
	// HostNetwork is set when the pod's namespace is the node's.
	HostNetwork bool
	// Addresses are the namespace's, and Resolvers its name servers.
	Addresses, Resolvers []netip.Addr
	// Believed are the other name servers, and the proxy, whose place a guest must not take.
	Believed []netip.AddrPort
}

// Plan is where to listen.
type Plan struct {
	// Loopback are TCP addresses, which are the same in the pod and the guest.
	Loopback []netip.AddrPort
	Peers    []gateway.Port
}

// maxPorts bounds a plan, which has a socket for each address of each listener.
const maxPorts = 4 * api.MaxListeners

// Plan takes the guest's word for nothing but what it would like.
func (pod Pod) Plan(listeners []api.Listener) Plan {
	var plan Plan
	for _, l := range listeners[:min(len(listeners), api.MaxListeners)] {
		addr, port := l.Addr.Addr(), l.Addr.Port()
		granted := pod.Network.AllowsIngress(port)
		if !l.Addr.IsValid() || port == 0 || addr.Is4In6() || addr.Zone() != "" || pod.HostNetwork && !granted {
			continue
		}
		// Whoever answers at a resolver's address decides where allowed names lead.
		if local := loopbackFor(addr); local.IsValid() && !l.UDP && port != names.Port {
			plan.Loopback = append(plan.Loopback, netip.AddrPortFrom(local, port))
		}
		for _, own := range pod.Addresses {
			inGuest := pod.guestAddress(own)
			takes := addr == inGuest || addr.IsUnspecified() && addr.Is4() == own.Is4()
			if takes && granted && len(plan.Peers) < maxPorts && (port != names.Port || !slices.Contains(pod.Resolvers, own)) {
				plan.Peers = append(plan.Peers, gateway.Port{UDP: l.UDP, Pod: netip.AddrPortFrom(own, port), Guest: netip.AddrPortFrom(inGuest, port)})
			}
		}
	}
	plan.Loopback = slices.DeleteFunc(plan.Loopback, func(a netip.AddrPort) bool { return slices.Contains(pod.Believed, a) })
	plan.Peers = slices.DeleteFunc(plan.Peers, func(p gateway.Port) bool { return slices.Contains(pod.Believed, p.Pod) })
	return plan
}

// loopbackFor returns the loopback address at which a listener is reached, if there is one.
func loopbackFor(addr netip.Addr) netip.Addr {
	switch {
	case addr.IsLoopback():
		return addr
	case addr == netip.IPv4Unspecified():
		return netip.AddrFrom4([4]byte{127, 0, 0, 1})
	case addr == netip.IPv6Unspecified():
		return netip.IPv6Loopback()
	}
	return netip.Addr{}
}

// guestAddress returns the guest's address for one of the pod's. Under host
// networking those are the node's, which the guest must be able to dial.
func (pod Pod) guestAddress(own netip.Addr) netip.Addr {
	switch {
	case !pod.HostNetwork:
		return own
	case own.Is4():
		return api.Placeholder4.Addr()
	}
	return api.Placeholder6.Addr()
}
