package sandbox

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/containerd/log"

	"github.com/agentvm/agentvm/guest-agent/api"
	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/runtime/audit"
	"github.com/agentvm/agentvm/runtime/gateway/names"
	"github.com/agentvm/agentvm/runtime/guest"
)

// rules are the egress rules in force, which can change after the start.
type rules struct {
	// base is the sandbox's policy, with what the variables in supplied have opened.
	base     policy.Run
	supplied []string
	changes  policy.Change
	// replaced holds the annotations that have new values.
	replaced policy.Annotations
}

// Change adds egress rules for as long as the sandbox runs. When it returns, no flow
// that they deny is left. It must not run concurrently with itself or Create.
func (s *Sandbox) Change(ctx context.Context, change policy.Change) error {
	next := s.rules
	next.replaced = policy.Annotations{}
	maps.Copy(next.replaced, s.rules.replaced)
	maps.Copy(next.replaced, change.Replace)
	if len(change.Replace) > 0 {
		if err := s.readmit(&next); err != nil {
			return err
		}
	}
	n, err := next.base.Changed(next.changes, change)
	if err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(change.Replace)) {
		if err := s.audit.Note(audit.Decision{Verdict: audit.Changed, Reason: fmt.Sprintf("%s is now %.1000q", name, change.Replace[name])}); err != nil {
			s.Fail(err)
			return err
		}
	}
	for verb, rules := range map[string][]policy.Rule{"allow": change.Allow, "deny": change.Deny} {
		for _, rule := range rules {
			if err := s.audit.Note(audit.Decision{Verdict: audit.Changed, Rule: rule.String(), Reason: fmt.Sprint("agentvm ", verb, " ", rule)}); err != nil {
				s.Fail(err)
				return err
			}
		}
	}
	next.changes = next.changes.Then(change)
	s.rules = next
	return s.enforce(ctx, n)
}

// readmit works the egress grants out again.
func (s *Sandbox) readmit(r *rules) error {
	annotations := policy.Annotations{}
	maps.Copy(annotations, s.annotations)
	maps.Copy(annotations, r.replaced)
	again, err := s.node.Admit(policy.Launch{Annotations: annotations, Env: r.supplied, CRI: s.inPod})
	if err == nil {
		n := &r.base.Network
		n.Allow, n.Deny, n.GrantedRequests, n.Ceiling = again.Network.Allow, again.Network.Deny, again.Network.GrantedRequests, again.Network.Ceiling
		n.DenyRequests = again.Network.DenyRequests
	}
	return err
}

// openSupplied works @supplied out again for a container that brings a secret. A pod's
// first container, with which its policy was made, has no variables.
func (s *Sandbox) openSupplied(ctx context.Context, env []string) error {
	r, known := &s.rules, len(s.rules.supplied)
	for _, secret := range s.policy.Secrets {
		if entry := secret.Name + "=supplied"; secret.Declared && supplies(env, secret.Name) && !slices.Contains(r.supplied, entry) {
			r.supplied = append(r.supplied, entry)
		}
	}
	if !s.inPod || len(r.supplied) == known {
		return nil
	}
	if err := s.readmit(r); err != nil {
		return err
	}
	n, err := r.base.Changed(r.changes, policy.Change{})
	if err != nil {
		return err
	}
	return s.enforce(ctx, n)
}

// filterTimeout keeps a guest from holding up the report of a change, which is in force by then.
const filterTimeout = 20 * time.Second

func (s *Sandbox) enforce(ctx context.Context, n policy.Network) error {
	if err := s.inspectFor(n); err != nil {
		return err
	}
	if err := s.network.gateway.SetNetwork(s.life, n); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, filterTimeout)
	defer cancel()
	filter := cmp.Or(s.filter(n), &api.Filter{Rules: []api.FilterRule{{Accept: true}}})
	if _, err := guest.Await(ctx, s.agent, api.SetFilter, *filter); err != nil {
		log.G(ctx).WithError(err).Warn("the guest did not change its own egress rules")
	}
	return nil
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
