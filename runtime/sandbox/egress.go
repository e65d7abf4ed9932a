package sandbox

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/containerd/log"

	"github.com/agentvm/agentvm/guest-agent/api"
	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/runtime/audit"
	"github.com/agentvm/agentvm/runtime/gateway"
	"github.com/agentvm/agentvm/runtime/gateway/inspect"
	"github.com/agentvm/agentvm/runtime/gateway/names"
	"github.com/agentvm/agentvm/runtime/guest"
	"github.com/agentvm/agentvm/runtime/secrets"
)

// inspection is what the gateway and the guest have been told of secrets and of the
// sandbox's authority. Most sandboxes need none of it.
type inspection struct {
	mu      sync.Mutex
	gateway *gateway.Gateway
	gateway.Inspection
	// roots is set once the gateway has them, and trusted once the guest has the authority.
	roots   []byte
	trusted bool
}

// inspectsAlways reports whether the sandbox needs an authority even without a secret's value.
func (s *Sandbox) inspectsAlways() bool {
	n := s.policy.Network
	unreachable := policy.Network{Learn: true, Ceiling: n.Ceiling}.Closed()
	// A later container of a pod can bring the value.
	awaited := s.inPod && slices.ContainsFunc(s.policy.Secrets, func(s policy.Secret) bool { return s.Declared && len(s.Hosts) > 0 })
	return !unreachable && (n.Inspects() || awaited)
}

// publishSecrets hands the gateway a new set, at once or when it starts.
func (s *Sandbox) publishSecrets(set secrets.Set) error {
	s.inspection.mu.Lock()
	defer s.inspection.mu.Unlock()
	s.inspection.Secrets = set
	return s.briefGateway()
}

func (s *Sandbox) attachGateway(g *gateway.Gateway) error {
	s.inspection.mu.Lock()
	defer s.inspection.mu.Unlock()
	s.inspection.gateway = g
	return s.briefGateway()
}

// briefGateway needs inspection.mu to be held.
func (s *Sandbox) briefGateway() (err error) {
	i := &s.inspection
	inspects := s.inspectsAlways() || slices.ContainsFunc(i.Secrets, func(s secrets.Secret) bool { return len(s.Hosts) > 0 })
	if i.gateway == nil || !inspects && !s.node.Proxy.TLS {
		return nil
	}
	if i.roots == nil {
		if i.roots, err = s.node.Roots(); err == nil {
			err = i.gateway.SetRoots(s.life, i.roots)
		}
	}
	if err != nil || !inspects {
		return err
	}
	if i.Authority.Key == nil {
		if i.Authority, err = inspect.NewAuthority(); err != nil {
			return err
		}
	}
	return i.gateway.SetInspection(s.life, i.Inspection)
}

// briefGuest has the processes to come trust the authority, if there is one by now.
func (s *Sandbox) briefGuest(ctx context.Context) error {
	i := &s.inspection
	i.mu.Lock()
	trust, needed := api.Trust{Authority: i.Authority.PEM(), Roots: i.roots}, i.Authority.Key != nil && !i.trusted
	i.mu.Unlock()
	if !needed {
		return nil
	}
	_, err := guest.Call(ctx, s.agent, api.SetTrust, trust)
	i.mu.Lock()
	defer i.mu.Unlock()
	i.trusted = err == nil
	return err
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

// maxServedRanges bounds the ranges of ingress that a filter lists.
const maxServedRanges = 32

// filter returns the guest's own rules for a network, or nil if it needs none.
func (s *Sandbox) filter(n policy.Network) *api.Filter {
	if n.Unrestricted() {
		return nil
	}
	f := &api.Filter{}
	for _, prefix := range names.StandInRanges {
		if s.node.Proxy.IsSet() {
			f.Rules = append(f.Rules, api.FilterRule{Prefix: prefix, Accept: true})
		}
	}
	for _, rule := range n.Filter() {
		f.Rules = append(f.Rules, api.FilterRule(rule))
	}
	for _, ports := range n.Ingress {
		f.Served = append(f.Served, [2]uint16{ports.First, ports.Last})
	}
	if len(f.Served) > maxServedRanges {
		f.Served = [][2]uint16{{1, 1<<16 - 1}}
	}
	return f
}

// Change adds egress rules for as long as the sandbox runs. When it returns, no flow
// that they deny is left. It must not run concurrently with itself or Create.
func (s *Sandbox) Change(ctx context.Context, change policy.Change) error {
	n, err := s.policy.Changed(s.changes, change)
	if err != nil {
		return err
	}
	for verb, rules := range map[string][]policy.Rule{"allow": change.Allow, "deny": change.Deny} {
		for _, rule := range rules {
			if err := s.audit.Note(audit.Decision{Verdict: audit.Changed, Rule: rule.String(), Reason: fmt.Sprint("agentvm ", verb, " ", rule)}); err != nil {
				s.Fail(err)
				return err
			}
		}
	}
	if err := s.network.gateway.SetNetwork(s.life, n); err != nil {
		return err
	}
	s.changes = s.changes.Then(change)
	ctx, cancel := context.WithTimeout(ctx, filterTimeout)
	defer cancel()
	filter := cmp.Or(s.filter(n), &api.Filter{Rules: []api.FilterRule{{Accept: true}}})
	if _, err := guest.Await(ctx, s.agent, api.SetFilter, *filter); err != nil {
		log.G(ctx).WithError(err).Warn("the guest did not change its own egress rules")
	}
	return nil
}

// filterTimeout keeps a guest from holding up the report of a change, which is in force by then.
const filterTimeout = 20 * time.Second
