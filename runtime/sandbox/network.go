package sandbox

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/agentvm/agentvm/guest-agent/api"
	"github.com/agentvm/agentvm/runtime/gateway"
	"github.com/agentvm/agentvm/runtime/gateway/names"
	"github.com/agentvm/agentvm/runtime/guest"
	"github.com/agentvm/agentvm/runtime/guestspec"
	"github.com/agentvm/agentvm/runtime/netns"
)

// openNamespace returns the network namespace that the spec names, or nil if it
// asks for a new one.
func openNamespace(spec *specs.Spec) (*os.File, error) {
	ns, own := guestspec.Namespace(spec, specs.NetworkNamespace)
	switch {
	case !own:
		return os.Open("/proc/self/ns/net")
	case ns.Path == "":
		return nil, nil
	}
	return os.Open(ns.Path)
}

// connect starts the gateway in the pod's namespace, which the hooks have set
// up, and waits for the guest to take the pod's addresses.
func (s *Sandbox) connect(ctx context.Context, namespace *os.File, files nameFiles) error {
	if err := s.startGateway(ctx, namespace); err != nil {
		return err
	}
	settings, err := guestNetwork(namespace)
	if err != nil {
		return err
	}
	if conf := files[gateway.ResolvConf]; conf != nil {
		settings.LoopbackResolvers = slices.Compact(
			slices.DeleteFunc(names.ReadResolvConf(conf).Servers, func(a netip.Addr) bool { return !a.IsLoopback() }))
	}
	ctx, cancel := s.untilBootDeadline(ctx)
	defer cancel()
	err = s.agent.SetUp(ctx, settings)
	if s.up = err == nil; err != nil && !errors.Is(err, guest.ErrLost) {
		s.Fail(errors.Join(err, s.vm.Console()))
	}
	return err
}

func (s *Sandbox) untilBootDeadline(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, s.node.BootTimeout,
		fmt.Errorf("no answer within %s (boot_timeout under [vm] in %s)", s.node.BootTimeout, s.node.Path))
}

func (s *Sandbox) startGateway(ctx context.Context, namespace *os.File) error {
	defer s.link.Close()
	changes, err := netns.AddressChanges(s.life, nil)
	if err != nil {
		return err
	}
	addresses, err := nodeAddresses()
	if err != nil {
		return err
	}
	g, err := gateway.Start(ctx, gateway.Config{Network: s.policy.Network, NodeAddresses: addresses}, namespace, s.link)
	if err != nil {
		return err
	}
	s.gateway = g
	s.supervise(g.Done(), g.Err, g.Stop)
	s.parts.Go(func() {
		for range changes {
			addresses, err := nodeAddresses()
			if err == nil {
				err = g.SetNodeAddresses(s.life, addresses)
			}
			if err != nil {
				s.Fail(fmt.Errorf("keep the gateway's list of the node's addresses current: %w", err))
			}
		}
	})
	return nil
}

func nodeAddresses() ([]netip.Addr, error) {
	host, err := netns.Read(nil)
	addresses := make([]netip.Addr, len(host.Addresses))
	for i, prefix := range host.Addresses {
		addresses[i] = prefix.Addr()
	}
	return addresses, err
}

// guestNetwork gives the guest the pod's addresses. Under host networking those
// are the node's, which the guest must be able to dial, so it gets stand-ins.
func guestNetwork(namespace *os.File) (api.Sandbox, error) {
	isHost, err := netns.IsOwn(namespace)
	if err != nil {
		return api.Sandbox{}, err
	}
	if !isHost {
		pod, err := netns.Read(namespace)
		return api.Sandbox{Addresses: pod.Addresses, Routers: pod.Routers}, err
	}
	addresses, err := nodeAddresses()
	settings := api.Sandbox{Addresses: []netip.Prefix{api.Placeholder4}}
	if slices.ContainsFunc(addresses, netip.Addr.Is6) {
		settings.Addresses = append(settings.Addresses, api.Placeholder6)
	}
	return settings, err
}
