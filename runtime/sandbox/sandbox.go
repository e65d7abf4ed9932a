// Package sandbox puts one pod's parts together, and takes them apart: the VM,
// its file server and gateway, and the containers in it.
//
//	Boot ──> first Create ──────────────> more Creates ──> Stop
//	 │        │ holder, hooks, gateway,                     ^
//	 │        │ then waits for the guest                    │
//	 └────────┴── any part ends ────────────────────────────┘
//
// The VM starts while the hooks set up the network. No part is restarted: when
// one ends, all do.
package sandbox

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/containerd/log"

	"github.com/agentvm/agentvm/internal/journal"
	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/runtime/audit"
	"github.com/agentvm/agentvm/runtime/bundle"
	"github.com/agentvm/agentvm/runtime/cgroup"
	"github.com/agentvm/agentvm/runtime/fdpass"
	"github.com/agentvm/agentvm/runtime/gateway"
	"github.com/agentvm/agentvm/runtime/guest"
	"github.com/agentvm/agentvm/runtime/holder"
	"github.com/agentvm/agentvm/runtime/node"
	"github.com/agentvm/agentvm/runtime/secrets"
	"github.com/agentvm/agentvm/runtime/share"
	"github.com/agentvm/agentvm/runtime/sockets"
	"github.com/agentvm/agentvm/runtime/template"
	"github.com/agentvm/agentvm/runtime/vmm"
)

// DispatchHelpers returns at once, unless this process was started to be one of
// a sandbox's helpers. It must be the first thing that a shim does.
func DispatchHelpers() {
	holder.Dispatch()
	share.Dispatch()
	gateway.Dispatch()
	vmm.Dispatch()
}

var errStopped = errors.New("the sandbox was stopped")

// Sandbox is a running VM and its helpers. Create, and a container's Update and
// Remove, must not run concurrently. Everything else may.
type Sandbox struct {
	node        node.Config
	annotations policy.Annotations
	policy      *policy.Run
	inPod       bool
	rules       rules
	audit       *audit.Log

	vault       *secrets.Vault
	inspection  inspection
	mirrors     mirrors
	secretGuard secretGuard
	// brokerDir is empty unless the launcher has a broker.
	brokerDir string

	// life ends, with a cause, when the sandbox must stop.
	life context.Context
	end  context.CancelCauseFunc
	// parts counts what is running, each of which stops when life ends.
	parts sync.WaitGroup

	// vm is set, unless it failed to start, when vmStarted is closed.
	vm        *vmm.VM
	vmStarted chan struct{}
	timeline  timeline
	share     *share.Server
	journal   *journal.Lease
	agent     *guest.Agent

	// link is the gateway's end of the guest's network card. The first container
	// brings the network namespace, and then the gateway takes it.
	link    *os.File
	network *network
	// up is set once the guest has answered.
	up bool

	containers []*Container
	exports    []*export
	views      []view
	writable   writableTrees
	nameGuard  nameGuard

	plugged   []*pluggedDevice
	forwarder *sockets.Forwarder

	cgroup     *cgroup.Cgroup
	sizer      sizer
	cpus       int
	peakMemory policy.Size

	stop func()
}

// Boot starts a VM for the pod whose first container is b, and does not wait for it.
func Boot(ctx context.Context, config node.Config, b *bundle.Bundle) (*Sandbox, error) {
	s := &Sandbox{node: config, annotations: b.Spec.Annotations, writable: writableTrees{}, inPod: b.InPod(), vmStarted: make(chan struct{})}
	s.timeline.begin()
	s.mirrors.problems, s.secretGuard.shown = map[*secrets.Mirror]string{}, map[place]showing{}
	s.nameGuard = nameGuard{believed: map[place]string{}, writable: map[place]string{}}
	if b.Pod() != b.ID {
		return nil, fmt.Errorf("the pod %s is not running", b.Pod())
	}
	var err error
	if s.policy, err = config.Admit(policy.Launch{Annotations: s.annotations, Env: b.Spec.Process.Env, CRI: b.InPod()}); err != nil {
		return nil, err
	}
	s.rules.base = *s.policy
	s.vault = secrets.NewVault(s.policy.Secrets, s.publishSecrets)
	if s.brokerDir = brokerDir(b); s.brokerDir != "" {
		if err := s.vault.UseStablePlaceholders(); err != nil {
			return nil, err
		}
	}
	// A mistake in the spec is reported before any in the node.
	if _, err := s.plan(b); err != nil {
		return nil, err
	}
	files, err := config.Files()
	if err := errors.Join(config.CheckAccelerator(), share.CheckKernel(), err); err != nil {
		return nil, err
	}
	if s.sizer, err = newSizer(s.policy, config.Resources, b); err != nil {
		return nil, err
	}
	if s.cgroup, err = cgroup.Join(ctx, b.CgroupPath()); err != nil {
		return nil, err
	}
	s.life, s.end = context.WithCancelCause(context.WithoutCancel(ctx))
	s.stop = sync.OnceFunc(s.tearDown)

	var workloads []limits
	if !b.IsPause() {
		workloads = append(workloads, limits{}.with(b.Spec.Linux.Resources))
	}
	size := s.sizer.size(workloads, s.cgroup.MemoryCeiling())
	s.cpus = size.CPUs
	if err = s.limitHost(size, workloads); err == nil {
		err = s.openAudit(ctx, b)
	}
	if err == nil {
		err = s.startParts(ctx, vmm.Config{Files: files, Accelerator: config.Accelerator, Resources: size, Limit: s.sizer.reach(size), Slots: s.deviceSlots(ctx), Dir: b.Dir})
	}
	if err != nil {
		s.Stop()
		return nil, err
	}
	s.record(ctx, b)
	s.keepTimeLimit()
	return s, nil
}

func (s *Sandbox) startParts(ctx context.Context, vm vmm.Config) (err error) {
	shareSocket, err := s.makeSockets(&vm)
	if err != nil {
		fdpass.Close(shareSocket, vm.Share, vm.Network, vm.Control)
		return err
	}
	defer shareSocket.Close()
	s.timeline.step("policy")
	s.parts.Go(func() { s.startVM(vm) })
	reports, err := s.receiveDecisions()
	if err == nil {
		s.share, err = share.Start(ctx, shareSocket, reports)
	}
	if reports.Close(); err != nil {
		return err
	}
	s.supervise(s.share.Done(), s.share.Err, s.share.Finish)
	return nil
}

// makeSockets gives QEMU its ends, and returns the file server's.
func (s *Sandbox) makeSockets(vm *vmm.Config) (shareSocket *os.File, err error) {
	if s.link, vm.Network, err = fdpass.Pair(); err != nil {
		return nil, err
	}
	control, theirs, err := fdpass.ConnPair()
	if err != nil {
		return nil, err
	}
	vm.Control = theirs
	if err := guest.Greet(control, vm.Resources.CPUs); err != nil {
		return nil, errors.Join(err, control.Close())
	}
	if s.agent, err = guest.Connect(control); err != nil {
		return nil, err
	}
	s.parts.Go(func() {
		<-s.life.Done()
		s.agent.Close()
	})
	shareSocket, vm.Share, err = fdpass.Pair()
	return shareSocket, err
}

// startVM takes QEMU's ends of the sockets.
func (s *Sandbox) startVM(config vmm.Config) {
	defer close(s.vmStarted)
	defer fdpass.Close(config.Share, config.Network, config.Control)
	if config.Step = s.timeline.step; s.node.Templates {
		config.Templates = template.Store(s.node.TemplateDir)
	}
	ctx, cancel := s.untilBootDeadline(s.life)
	defer cancel()
	var err error
	if s.vm, err = vmm.Start(ctx, config); err != nil {
		s.Fail(err)
		return
	}
	// The connection ends with QEMU too.
	s.supervise(s.agent.Done(), func() error { return s.vm.Explain(s.agent.Err()) }, s.vm.Stop)
}

// supervise ties a part's life to the sandbox's.
func (s *Sandbox) supervise(done <-chan struct{}, why func() error, stop func()) {
	s.parts.Go(func() {
		defer stop()
		select {
		case <-s.life.Done():
		case <-done:
			if s.life.Err() == nil {
				s.Fail(why())
			}
		}
	})
}

// every calls f at intervals, for as long as the sandbox lives.
func (s *Sandbox) every(interval time.Duration, f func()) {
	s.parts.Go(func() {
		for {
			select {
			case <-s.life.Done():
				return
			case <-time.After(interval):
				f()
			}
		}
	})
}

// Fail stops the sandbox, and logs why.
func (s *Sandbox) Fail(cause error) {
	if s.life.Err() != nil {
		return
	}
	if s.end(cause); errors.Is(context.Cause(s.life), cause) {
		log.G(s.life).WithError(cause).Error("the sandbox has failed")
	}
}

// Explain replaces the error of a lost guest with the reason that it was lost.
func (s *Sandbox) Explain(err error) error {
	if !errors.Is(err, guest.ErrLost) {
		return err
	}
	<-s.life.Done()
	return context.Cause(s.life)
}

// AwaitEnd returns when the VM of a sandbox that has failed is gone.
func (s *Sandbox) AwaitEnd() {
	<-s.life.Done()
	<-s.vm.Done()
}

// Stop ends every part, and waits for them. It may be called more than once.
func (s *Sandbox) Stop() { s.stop() }

func (s *Sandbox) tearDown() {
	s.end(errStopped)
	s.parts.Wait()
	s.journal.Release()
	s.releaseDevices()
	s.link.Close()
	if s.network != nil {
		s.network.namespace.Close()
	}
	if s.audit != nil {
		if err := s.audit.Close(); err != nil {
			log.G(s.life).WithError(err).Warn("close the audit log")
		}
	}
	if err := s.cgroup.Leave(); err != nil {
		log.G(s.life).WithError(err).Warn("remove the sandbox's cgroup")
	}
}
