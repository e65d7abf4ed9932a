package ports

import (
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"

	"github.com/agentvm/agentvm/guest-agent/api"
	"github.com/agentvm/agentvm/policy"
)

func addrs(texts ...string) (parsed []netip.Addr) {
	for _, text := range texts {
		parsed = append(parsed, netip.MustParseAddr(text))
	}
	return parsed
}

// Whatever a guest says that it listens on, a plan keeps to the policy.
func FuzzPlan(f *testing.F) {
	r := rand.New(rand.NewPCG(5, 5))
	for _, addr := range addrs("0.0.0.0", "::", "127.0.0.11", "::1", "10.4.0.2", "10.4.0.1", "::ffff:127.0.0.1", "192.0.0.5") {
		for _, port := range []uint16{0, 53, 80, 81} {
			f.Add(addr.AsSlice(), port, r.IntN(2) == 0, r.IntN(2) == 0)
		}
	}
	f.Fuzz(func(t *testing.T, raw []byte, port uint16, udp, hostNetwork bool) {
		addr, _ := netip.AddrFromSlice(raw)
		pod := Pod{
			Network:     policy.Network{Ingress: []policy.PortRange{{First: 53, Last: 80}}},
			HostNetwork: hostNetwork, Addresses: addrs("10.4.0.2", "10.4.0.53", "fd00::2"), Resolvers: addrs("10.4.0.53"),
		}
		plan := pod.Plan([]api.Listener{{UDP: udp, Addr: netip.AddrPortFrom(addr, port)}})
		granted := 53 <= port && port <= 80
		for _, local := range plan.Loopback {
			if !local.Addr().IsLoopback() || local.Port() != port || port == 0 || port == 53 || hostNetwork && !granted {
				t.Errorf("%s:%d opens %s", addr, port, local)
			}
		}
		for _, p := range plan.Peers {
			if !granted || addr.IsLoopback() || !slices.Contains(pod.Addresses, p.Pod.Addr()) || p.Pod.String() == "10.4.0.53:53" {
				t.Errorf("%s:%d opens %s to peers", addr, port, p.Pod)
			}
		}
		if addr == netip.IPv4Unspecified() && port == 80 && len(plan.Peers) != 2 {
			t.Errorf("a listener on every address gives %v", plan.Peers)
		}
	})
}
