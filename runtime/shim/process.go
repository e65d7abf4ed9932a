package shim

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/containerd/containerd/api/events"
	tasktypes "github.com/containerd/containerd/api/types/task"
	"github.com/containerd/containerd/v2/core/runtime"
	"github.com/containerd/errdefs"
	"github.com/containerd/log"
	"github.com/opencontainers/runtime-spec/specs-go"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/agentvm/agentvm/runtime/bundle"
	"github.com/agentvm/agentvm/runtime/guest"
	"github.com/agentvm/agentvm/runtime/stdio"
)

// patience is how long output may stand still, because the client is not reading
// it, before a kill or a deletion goes ahead without it.
const patience = 2 * time.Second

// process is a container's first process, or an exec.
//
//	                    paused
//	                    ^   v  └──────v
//	created ──start──> running ──> stopped
//	   └──────kill or delete──────────^
type process struct {
	container *container
	// execID is empty for the first process.
	execID string
	guest  guest.Process
	config stdio.Config
	io     *stdio.IO

	// transition is held across a change of state and its event, so that the
	// exit of a short process never overtakes its start.
	transition sync.Mutex
	// spec is that of an exec which has not been started. Guarded by transition.
	spec *specs.Process

	mu     sync.Mutex
	status tasktypes.Status // guarded by mu
	// inGuest is set once the guest knows the process. Guarded by mu.
	inGuest bool

	// killed is closed by markKilled, when SIGKILL is sent.
	killed     chan struct{}
	markKilled func()
	// ended is closed when the guest reports the end, and exited when the output
	// has followed and exit is set.
	ended  chan struct{}
	exited chan struct{}
	exit   exit
}

type exit struct {
	status uint32
	at     *timestamppb.Timestamp
}

func (c *container) newProcess(execID string, config stdio.Config, io *stdio.IO) *process {
	killed := make(chan struct{})
	return &process{
		killed: killed, markKilled: sync.OnceFunc(func() { close(killed) }),
		container: c, execID: execID, guest: c.Init.Sibling(execID), config: config, io: io,
		status: tasktypes.Status_CREATED, ended: make(chan struct{}), exited: make(chan struct{}),
	}
}

// id is what events call the process.
func (p *process) id() string {
	if p.execID == "" {
		return p.container.bundle.ID
	}
	return p.execID
}

func (p *process) state() (status tasktypes.Status, inGuest bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.status, p.inGuest
}

func (p *process) setStatus(status tasktypes.Status) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.status = status
}

// outcome is the zero exit until the process has ended.
func (p *process) outcome() exit {
	select {
	case <-p.exited:
		return p.exit
	default:
		return exit{}
	}
}

// gone reports whether a call to the guest has failed because the process is no more:
// it has ended with the VM, or has ended and its deletion has overtaken the call.
func (p *process) gone(err error) bool {
	select {
	case <-p.ended:
		return err != nil
	default:
		return errors.Is(err, guest.ErrLost)
	}
}

func (p *process) require(want tasktypes.Status, action string) error {
	if status, _ := p.state(); status != want {
		return fmt.Errorf("cannot %s %s, which is %s: %w", action, p.id(), describe(status), errdefs.ErrFailedPrecondition)
	}
	return nil
}

func describe(status tasktypes.Status) string { return strings.ToLower(status.String()) }

// move changes the process's state, if act succeeds.
func (p *process) move(action string, from, to tasktypes.Status, act func() error) error {
	p.transition.Lock()
	defer p.transition.Unlock()
	if err := p.require(from, action); err != nil {
		return err
	}
	if err := act(); err != nil {
		return err
	}
	p.setStatus(to)
	return nil
}

// follow attaches a process that the guest has just made, and watches for its end.
func (p *process) follow(ctx context.Context, streams guest.Streams) {
	p.io.Attach(streams)
	p.mu.Lock()
	p.inGuest = true
	p.mu.Unlock()
	ctx = context.WithoutCancel(ctx)
	go func() {
		status, err := p.guest.Wait(ctx)
		if err != nil {
			status = bundle.StatusKilled
			if !errors.Is(err, guest.ErrLost) {
				// A guest that cannot account for a process must not go on running it.
				p.container.sandbox.Fail(fmt.Errorf("wait for %s: %w", p.id(), err))
			}
			p.container.sandbox.AwaitEnd()
		}
		at := timestamppb.Now()
		if p.execID == "" && status != 0 {
			p.container.checkOOM(ctx)
		}
		close(p.ended)
		if !p.io.Deliver(p.killed) {
			p.io.Drain(patience)
		}
		if p.execID == "" {
			p.container.onEnd()
		}
		p.transition.Lock()
		defer p.transition.Unlock()
		p.finish(ctx, exit{status, at})
	}()
}

// finish moves the process to stopped. transition must be held.
func (p *process) finish(ctx context.Context, e exit) {
	c := p.container
	if p.execID == "" {
		c.StopHolder()
		if err := c.bundle.SaveOutcome(bundle.Outcome{Pid: c.Pid(), ExitStatus: e.status, ExitedAt: e.at.AsTime()}); err != nil {
			log.G(ctx).WithError(err).Warn("record the exit")
		}
	}
	c.events.add(runtime.TaskExitEventTopic, &events.TaskExit{
		ContainerID: c.bundle.ID, ID: p.id(), Pid: c.pid(), ExitStatus: e.status, ExitedAt: e.at,
	})
	p.abandon(e)
}

// abandon moves the process to stopped without an event.
func (p *process) abandon(e exit) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.status, p.exit = tasktypes.Status_STOPPED, e
	close(p.exited)
}

func (p *process) resize(ctx context.Context, size specs.Box) error {
	p.transition.Lock()
	defer p.transition.Unlock()
	if p.spec != nil {
		p.spec.ConsoleSize = &size
		return nil
	}
	if status, _ := p.state(); status == tasktypes.Status_STOPPED {
		return nil
	}
	return p.guest.Resize(ctx, size)
}

// release closes the streams of a process that has ended or never began.
func (p *process) release() {
	if _, inGuest := p.state(); inGuest {
		p.io.Drain(patience)
	}
	p.io.Close()
}
