package sandbox

import (
	"context"
	"slices"
	"sync"

	"github.com/agentvm/agentvm/guest-agent/api"
	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/runtime/gateway"
	"github.com/agentvm/agentvm/runtime/gateway/inspect"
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
	// needed is set once rules that were added later have a host inspected.
	needed bool
}

// inspectFor gives the gateway an authority, if new rules need the first.
func (s *Sandbox) inspectFor(n policy.Network) error {
	s.inspection.mu.Lock()
	defer s.inspection.mu.Unlock()
	if len(n.GrantedRequests) == 0 || s.inspection.Authority.Key != nil {
		return nil
	}
	s.inspection.needed = true
	return s.briefGateway()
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
	inspects := i.needed || s.inspectsAlways() || slices.ContainsFunc(i.Secrets, func(s secrets.Secret) bool { return len(s.Hosts) > 0 })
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
