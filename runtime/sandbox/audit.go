package sandbox

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/containerd/containerd/v2/pkg/namespaces"

	"github.com/agentvm/agentvm/runtime/audit"
	"github.com/agentvm/agentvm/runtime/bundle"
)

func (s *Sandbox) openAudit(ctx context.Context, b *bundle.Bundle) (err error) {
	namespace, _ := namespaces.Namespace(ctx)
	podNamespace, pod := b.PodName()
	subject := audit.Subject{Namespace: cmp.Or(podNamespace, namespace), Pod: pod, Sandbox: b.ID, Tier: s.policy.Tier}
	if !b.IsPause() {
		subject.Container = b.Name()
	}
	if s.audit, err = audit.Open(s.node.Audit, subject, "the profile is "+s.policy.Profile); err != nil {
		return fmt.Errorf("%w; audit.dir in %s says where", err, s.node.Path)
	}
	return nil
}

// receiveDecisions returns where a helper is to write them. A sandbox whose
// decisions cannot be put on record stops.
func (s *Sandbox) receiveDecisions() (*os.File, error) {
	from, to, err := os.Pipe()
	if err == nil {
		s.parts.Go(func() {
			defer from.Close()
			if err := s.audit.Receive(from); err != nil {
				s.Fail(err)
			}
		})
	}
	return to, err
}

// noteContainers tells the log which are running. The last to leave keeps what is reported after it.
func (s *Sandbox) noteContainers() {
	var running []string
	for _, c := range s.containers {
		if !c.bundle.IsPause() {
			running = append(running, c.bundle.Name())
		}
	}
	if slices.Sort(running); len(running) > 0 {
		s.audit.SetContainer(strings.Join(running, ","))
	}
}
