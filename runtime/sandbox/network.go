package sandbox

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/containerd/log"
	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/agentvm/agentvm/guest-agent/api"
	"github.com/agentvm/agentvm/runtime/gateway"
	"github.com/agentvm/agentvm/runtime/gateway/names"
	"github.com/agentvm/agentvm/runtime/guest"
	"github.com/agentvm/agentvm/runtime/guestspec"
	"github.com/agentvm/agentvm/runtime/netns"
	"github.com/agentvm/agentvm/runtime/ports"
)

// listenerGap bounds how often a guest can make the host open and close ports.
const listenerGap = 10 * time.Millisecond

// network keeps the pod's namespace, the gateway and the guest in step.
type network struct {
	namespace *os.File
	gateway   *gateway.Gateway
	agent     *guest.Agent

	mu         sync.Mutex
	pod        ports.Pod      // guarded by mu
	addressing api.Addressing // guarded by mu
	listeners  []api.Listener // guarded by mu
	loopback   *ports.Loopback
}

// openNamespace returns the network namespace that the spec names, or nil if it
// asks for a new one.
func openNamespace(spec *specs.Spec) (*os.File, error) {
	ns, own := guestspec.Namespace(spec, specs.NetworkNamespace)
	switch {
	case !own:
		return netns.OpenOwn()
	case ns.Path == "":
		return nil, nil
	}
	return os.Open(ns.Path)
}

// connect starts the gateway in the pod's namespace, which the hooks have set
// up, and waits for the guest to take the pod's addresses. It takes namespace.
func (s *Sandbox) connect(ctx context.Context, namespace *os.File, files nameFiles) error {
	n := &network{namespace: namespace, agent: s.agent, loopback: ports.NewLoopback(namespace, s.agent), pod: ports.Pod{Network: s.policy.Network, Believed: s.believedServers()}}
	s.network = n
	var err error
	if n.pod.HostNetwork, err = netns.IsOwn(namespace); err != nil {
		return err
	}
	if !n.pod.HostNetwork {
		if err := netns.AllowPing(namespace); err != nil {
			log.G(ctx).WithError(err).Warn("ping will not work")
		}
	}
	if conf := files[gateway.ResolvConf]; conf != nil {
		n.pod.Resolvers = names.ReadResolvConf(conf).Servers
	}
	// Watching starts before reading, so that no change falls between.
	changes, err := netns.AddressChanges(s.life, namespace)
	if err != nil {
		return err
	}
	if n.gateway, err = s.startGateway(ctx, namespace); err != nil {
		return err
	}
	if n.addressing, err = n.readAddressing(); err != nil {
		return err
	}
	relayed := slices.DeleteFunc(slices.Clone(n.pod.Resolvers), func(a netip.Addr) bool { return !a.IsLoopback() })
	if len(n.pod.Resolvers) == 0 && len(s.policy.Network.DNSServers) > 0 {
		relayed = append(relayed, netip.AddrFrom4([4]byte{127, 0, 0, 1})) // where libc asks if it is told of no server
	}
	slices.SortFunc(relayed, netip.Addr.Compare)
	if err := s.awaitGuest(ctx, api.Sandbox{Addressing: n.addressing, LoopbackResolvers: slices.Compact(relayed), Filter: s.filter(s.policy.Network)}); err != nil {
		return err
	}
	s.parts.Go(func() {
		for range changes {
			if err := n.refresh(s.life); err != nil && s.life.Err() == nil {
				log.G(s.life).WithError(err).Warn("give the guest the pod's new addresses")
			}
		}
	})
	s.parts.Go(func() { n.followListeners(s.life) })
	return nil
}

func (s *Sandbox) startGateway(ctx context.Context, namespace *os.File) (*gateway.Gateway, error) {
	defer s.link.Close()
	changes, err := netns.AddressChanges(s.life, nil)
	if err != nil {
		return nil, err
	}
	host, err := netns.Read(nil)
	if err != nil {
		return nil, err
	}
	upstream, err := s.upstream()
	if err != nil {
		return nil, err
	}
	reports, err := s.receiveDecisions()
	if err != nil {
		return nil, err
	}
	defer reports.Close()
	g, err := gateway.Start(ctx, gateway.Config{Network: s.policy.Network, NodeAddresses: host.Addrs(), Upstream: upstream}, namespace, s.link, reports)
	if err != nil {
		return nil, err
	}
	s.supervise(g.Done(), g.Err, g.Finish)
	s.parts.Go(func() {
		for range changes {
			host, err := netns.Read(nil)
			if err == nil {
				err = g.SetNodeAddresses(s.life, host.Addrs())
			}
			if err != nil {
				s.Fail(fmt.Errorf("keep the gateway's list of the node's addresses current: %w", err))
			}
		}
	})
	if err := s.relayBroker(g); err != nil {
		return nil, fmt.Errorf("connect the gateway to the launcher's broker: %w", err)
	}
	return g, s.attachGateway(g)
}

// readAddressing notes the pod's addresses, and returns the guest's. Under host
// networking those are stand-ins. mu must be held, once the guest is up.
func (n *network) readAddressing() (api.Addressing, error) {
	if !n.pod.HostNetwork {
		pod, err := netns.Read(n.namespace)
		n.pod.Addresses = pod.Addrs()
		return api.Addressing{Addresses: pod.Addresses, Routers: pod.Routers}, err
	}
	host, err := netns.Read(nil)
	n.pod.Addresses = host.Addrs()
	standIns := api.Addressing{Addresses: []netip.Prefix{api.Placeholder4}}
	if slices.ContainsFunc(n.pod.Addresses, netip.Addr.Is6) {
		standIns.Addresses = append(standIns.Addresses, api.Placeholder6)
	}
	return standIns, err
}

// refresh follows any change of the pod's addresses.
func (n *network) refresh(life context.Context) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	now, err := n.readAddressing()
	if err != nil {
		return err
	}
	if !slices.Equal(now.Addresses, n.addressing.Addresses) || !slices.Equal(now.Routers, n.addressing.Routers) {
		if _, err := guest.Call(life, n.agent, api.SetAddressing, now); err != nil {
			return err
		}
		n.addressing = now
	}
	return n.listen(life)
}

// listen opens and closes ports. mu must be held.
func (n *network) listen(life context.Context) error {
	plan := n.pod.Plan(n.listeners)
	n.loopback.Set(life, plan.Loopback)
	if len(n.pod.Network.Ingress) == 0 {
		return nil
	}
	return n.gateway.SetPorts(life, plan.Peers)
}

// followListeners returns, with no port open, when the guest stops answering.
func (n *network) followListeners(life context.Context) {
	for known := (api.Listeners{}); ; time.Sleep(listenerGap) {
		var err error
		known, err = guest.Await(life, n.agent, api.AwaitListeners, known.Version)
		n.mu.Lock()
		n.listeners = known.Sockets
		err = errors.Join(err, n.listen(life)) // independent: without the guest's list, this closes the ports
		if err != nil {
			n.listeners = nil
			n.loopback.Set(life, nil)
		}
		n.mu.Unlock()
		if err != nil {
			if life.Err() == nil && !errors.Is(err, guest.ErrLost) {
				log.G(life).WithError(err).Error("follow the guest's listening ports")
			}
			return
		}
	}
}

// upstream returns the node's proxy, if it has one.
func (s *Sandbox) upstream() (*gateway.Upstream, error) {
	proxy := s.node.Proxy
	if !proxy.IsSet() {
		return nil, nil
	}
	credentials, err := proxy.Credentials()
	return &gateway.Upstream{Server: proxy.Server, TLS: proxy.TLS, Credentials: credentials, Direct: proxy.Direct}, err
}

// believedServers returns where the gateway may dial a name server or the proxy. One
// that is given by name could be at any address.
func (s *Sandbox) believedServers() (servers []netip.AddrPort) {
	for _, server := range append(slices.Clip(s.policy.Network.DNSServers), s.node.Proxy.Server) {
		name, port, _ := server.Exact()
		if addr, ok := server.Addr(); ok {
			servers = append(servers, netip.AddrPortFrom(addr, port))
		} else if name.String() == "localhost" {
			servers = append(servers, netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), port), netip.AddrPortFrom(netip.IPv6Loopback(), port))
		}
	}
	return servers
}
