package containers

import (
	"context"
	"fmt"

	"github.com/opencontainers/runtime-spec/specs-go"
	"github.com/sirupsen/logrus"

	"github.com/agentvm/agentvm/guest-agent/api"
	"github.com/agentvm/agentvm/guest-agent/trust"
)

// SetTrust has every later process trust the sandbox's authority, besides what it would anyway.
func (s *Service) SetTrust(_ context.Context, t api.Trust) (api.None, error) {
	authority, err := trust.Parse(t)
	if err == nil {
		s.authority.Store(authority)
	}
	return api.None{}, err
}

// extendTrust sets a process's variables. The returned function makes what they name, in the container whose first process it is given.
func (s *Service) extendTrust(spec *specs.Process) (provide func(first *process) error) {
	authority := s.authority.Load()
	if authority == nil {
		return func(*process) error { return nil }
	}
	needs := trust.SetVariables(spec)
	return func(first *process) error {
		container, err := first.trusting(authority)
		if err != nil {
			return err
		}
		return container.Provide(needs)
	}
}

// trusting covers the container's system store, the first time that it is called.
func (p *process) trusting(authority *trust.Authority) (*trust.Container, error) {
	p.trustMu.Lock()
	defer p.trustMu.Unlock()
	if p.trust != nil {
		return p.trust, nil
	}
	container := &trust.Container{Authority: authority, Root: fmt.Sprintf("/proc/%d/root", p.Pid)}
	mount, err := container.Cover(p.Pid, "/dev/fuse")
	if err != nil {
		return nil, err
	}
	if p.trust = container; mount != nil {
		go func() {
			if err := authority.Serve(mount); err != nil {
				logrus.WithError(err).Error("cannot serve a container's system store")
			}
		}()
	}
	return container, nil
}
