package shim

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/containerd/containerd/api/events"
	tasktypes "github.com/containerd/containerd/api/types/task"
	"github.com/containerd/containerd/v2/core/runtime"
	"github.com/containerd/errdefs"
	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/runtime/bundle"
	"github.com/agentvm/agentvm/runtime/sandbox"
)

// killGrace is how long a guest gets to carry out SIGKILL on a container. After
// that the VM is ended, so that no guest can refuse to stop.
// One with disks has to write them out first.
const (
	killGrace = 10 * time.Second
	syncGrace = 2 * time.Minute
)

// container is a task: a first process, and its execs.
type container struct {
	*sandbox.Container
	sandbox *sandbox.Sandbox
	bundle  *bundle.Bundle
	events  *eventQueue
	init    *process
	// onEnd runs between the end of init and the report of it.
	onEnd func()
	// over is set by it. Guarded by service.membership.
	over bool

	mu    sync.Mutex
	execs map[string]*process // guarded by mu
	// oomKills is how many have been reported. Guarded by mu.
	oomKills uint64
}

// pid is the holder's, for execs too: a guest's pid would name a stranger on the host.
func (c *container) pid() uint32 { return uint32(c.Pid()) }

func (c *container) process(execID string) (*process, error) {
	if execID == "" {
		return c.init, nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if p := c.execs[execID]; p != nil {
		return p, nil
	}
	return nil, fmt.Errorf("exec %s: %w", execID, errdefs.ErrNotFound)
}

// followHolder makes killing the task's pid on the host kill the container, as under runc.
func (c *container) followHolder(ctx context.Context) {
	<-c.HolderDone()
	c.init.transition.Lock()
	status, _ := c.init.state()
	c.init.transition.Unlock()
	if status != tasktypes.Status_STOPPED {
		_ = c.init.kill(ctx, unix.SIGKILL, true) // the VM ends if this fails
	}
}

func (c *container) start(ctx context.Context) error {
	if err := c.init.move("start", tasktypes.Status_CREATED, tasktypes.Status_RUNNING, func() error {
		if err := c.Start(ctx); err != nil {
			return err
		}
		c.events.add(runtime.TaskStartEventTopic, &events.TaskStart{ContainerID: c.bundle.ID, Pid: c.pid()})
		// The holder, which the hooks are given, lasts until the state can change again.
		return c.bundle.RunPoststartHooks(ctx, c.Pid())
	}); err != nil {
		if !errdefs.IsFailedPrecondition(err) {
			_ = c.init.kill(ctx, unix.SIGKILL, true) // the VM ends if this fails
		}
		return err
	}
	return nil
}

func (c *container) allExecs() []*process {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Collect(maps.Values(c.execs))
}

// drainExecs lets the output and the statuses of the execs, which end with the container, arrive.
func (c *container) drainExecs() {
	var drains sync.WaitGroup
	for _, p := range c.allExecs() {
		if _, inGuest := p.state(); inGuest {
			drains.Go(func() {
				p.io.Drain(patience)
				select {
				case <-p.ended:
				case <-time.After(patience):
				}
			})
		}
	}
	drains.Wait()
}

func (p *process) kill(ctx context.Context, signal unix.Signal, all bool) error {
	status, inGuest := p.state()
	if status == tasktypes.Status_STOPPED {
		return fmt.Errorf("process already finished: %w", errdefs.ErrNotFound)
	}
	if !inGuest {
		return fmt.Errorf("%s has not been started: %w", p.id(), errdefs.ErrFailedPrecondition)
	}
	if signal == unix.SIGKILL {
		if p.markKilled(); p.execID == "" {
			go p.container.enforceKill()
		}
	}
	if err := p.guest.Kill(ctx, uint32(signal), all); !p.gone(err) {
		return err
	}
	return nil
}

func (c *container) enforceKill() {
	grace := killGrace
	if c.HasDisks() {
		grace = syncGrace
	}
	select {
	case <-c.init.ended:
	case <-time.After(grace):
		c.sandbox.Fail(fmt.Errorf("the guest did not kill %s within %s", c.bundle.ID, grace))
	}
}

// settle brings a container that is not running to its end, and waits for its execs.
func (c *container) settle(ctx context.Context) error {
	switch status, _ := c.init.state(); status {
	case tasktypes.Status_CREATED:
		_ = c.init.kill(ctx, unix.SIGKILL, true) // the VM ends if this fails
	case tasktypes.Status_STOPPED:
	default:
		return fmt.Errorf("cannot delete %s, which is %s: %w", c.bundle.ID, describe(status), errdefs.ErrFailedPrecondition)
	}
	<-c.init.exited
	var releases sync.WaitGroup
	for _, p := range c.allExecs() {
		releases.Go(func() {
			p.markKilled()
			p.cancelIfUnstarted()
			p.release()
		})
	}
	c.init.release()
	releases.Wait()
	return nil
}
