package sandbox

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/containerd/log"
	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/runtime/bundle"
	"github.com/agentvm/agentvm/runtime/guestspec"
	"github.com/agentvm/agentvm/runtime/netns"
	"github.com/agentvm/agentvm/runtime/printable"
)

// maxLoggedCuts is how many of a tier's cuts are logged one by one.
const maxLoggedCuts = 50

// plan returns what the guest is to run for a container, if the policy allows it.
func (s *Sandbox) plan(b *bundle.Bundle) (*guestspec.Plan, error) {
	if err := errors.Join(policy.Annotations(b.Spec.Annotations).CheckWithin(s.annotations), s.annotations.CheckMarker(b.Spec.Process.Env)); err != nil {
		return nil, err
	}
	if err := s.admitNetwork(b.Spec); err != nil {
		return nil, err
	}
	if err := s.vault.TakeVariables(b.Spec.Process.Env); err != nil {
		return nil, err
	}
	pod := guestspec.Pod{}
	for _, c := range s.containers {
		pod[c.Pid()] = c.bundle.ID
	}
	spec := *b.Spec
	if brokerDir(b) != "" {
		spec.Mounts = slices.DeleteFunc(slices.Clone(spec.Mounts), isBrokerMount)
	}
	if s.policy.Tier == policy.Untrusted {
		spec.Mounts = slices.DeleteFunc(slices.Clone(spec.Mounts), isAccountToken)
	}
	plan, err := guestspec.Translate(&spec, pod)
	if err != nil {
		return nil, err
	}
	plan.Spec.Process = s.process(spec.Process)
	return plan, nil
}

// isAccountToken recognises the volume that Kubernetes adds to every container unasked.
func isAccountToken(m specs.Mount) bool {
	return strings.Contains(m.Source, "/volumes/"+projectedPlugin+"/kube-api-access-")
}

// process returns the guest's form of one, without the variables that it may not have.
// It still holds the values of secrets.
func (s *Sandbox) process(host *specs.Process) *specs.Process {
	process := guestspec.Process(host)
	process.Env = s.policy.Environment(process.Env)
	return process
}

// noteCutSecrets logs the known variables that a container has lost to its ceiling. Those
// that the policy names are among its cuts.
func (s *Sandbox) noteCutSecrets(env []string) {
	for _, secret := range s.policy.Secrets {
		if secret.Removed && !secret.Declared && s.policy.Ceiling != nil && supplies(env, secret.Name) {
			log.G(s.life).Warnf("the variable %s is removed, under %s", secret.Name, s.policy.Ceiling)
		}
	}
}

func supplies(env []string, name string) bool {
	return slices.ContainsFunc(env, func(entry string) bool { return strings.HasPrefix(entry, name+"=") && entry != name+"=" })
}

func (s *Sandbox) admitNetwork(spec *specs.Spec) error {
	// An owner who lowers a run's tier still chooses its namespace. The gateway judges its flows all the same.
	if s.policy.Ceiling.AllowsHostNetwork() || !s.inPod && s.node.TierFor(false) == policy.Owner {
		return nil
	}
	namespace, err := openNamespace(spec)
	if err != nil || namespace == nil {
		return err
	}
	defer namespace.Close()
	if isHosts, err := netns.IsOwn(namespace); err != nil || !isHosts {
		return err
	}
	return fmt.Errorf("the host's network is not allowed by %s", s.policy.Ceiling)
}

// record logs under which tier a sandbox runs, and what that took from its policy.
func (s *Sandbox) record(ctx context.Context, b *bundle.Bundle) {
	entry := log.G(ctx).WithFields(log.Fields{"id": b.ID, "tier": s.policy.Tier.String()})
	entry.WithField("profile", s.policy.Profile).Info("the sandbox starts")
	for i, cut := range s.policy.Cuts {
		if i == maxLoggedCuts {
			entry.Warnf("%d more settings are cut", len(s.policy.Cuts)-i)
			break
		}
		entry.Warn(printable.Line(cut.String()))
	}
}

// keepTimeLimit ends the sandbox when its time is up, whatever has become of its client.
func (s *Sandbox) keepTimeLimit() {
	if limit := s.policy.Timeout; limit > 0 {
		timer := time.AfterFunc(limit, func() { s.Fail(fmt.Errorf("its time limit of %s is up", policy.Duration(limit))) })
		context.AfterFunc(s.life, func() { timer.Stop() })
	}
}
