package shim

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/containerd/containerd/api/events"
	task "github.com/containerd/containerd/api/runtime/task/v3"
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

// addExec registers an exec. The guest hears of it when it is started.
func (c *container) addExec(ctx context.Context, r *task.ExecProcessRequest) error {
	if status, _ := c.init.state(); status != tasktypes.Status_RUNNING && status != tasktypes.Status_CREATED {
		return fmt.Errorf("cannot exec in %s, which is %s: %w", c.bundle.ID, describe(status), errdefs.ErrFailedPrecondition)
	}
	var spec specs.Process
	if err := json.Unmarshal(r.Spec.GetValue(), &spec); err != nil {
		return fmt.Errorf("the exec's spec: %w", err)
	}
	spec.Terminal = r.Terminal
	inGuest, err := c.Process(ctx, &spec)
	if err != nil {
		return err
	}
	config := stdio.Config{Stdin: r.Stdin, Stdout: r.Stdout, Stderr: r.Stderr, Terminal: r.Terminal}
	io, err := stdio.Open(ctx, c.bundle.ID, config)
	if err != nil {
		return err
	}
	p := c.newProcess(r.ExecID, config, io)
	p.spec = inGuest

	c.mu.Lock()
	defer c.mu.Unlock()
	if r.ExecID == "" || c.execs[r.ExecID] != nil {
		io.Close()
		return fmt.Errorf("exec %q: %w", r.ExecID, errdefs.ErrAlreadyExists)
	}
	c.execs[r.ExecID] = p
	c.events.add(runtime.TaskExecAddedEventTopic, &events.TaskExecAdded{ContainerID: c.bundle.ID, ExecID: r.ExecID})
	return nil
}

func (p *process) startExec(ctx context.Context) error {
	p.transition.Lock()
	defer p.transition.Unlock()
	if err := p.require(tasktypes.Status_CREATED, "start"); err != nil {
		return err
	}
	c, spec := p.container, p.spec
	p.spec = nil
	streams, err := p.guest.Exec(ctx, spec, p.io.Wanted())
	if err != nil {
		// The client may be waiting for the process, and for its output to end.
		p.io.Close()
		p.abandon(exit{status: 255, at: timestamppb.Now()})
		return c.sandbox.Explain(err)
	}
	p.setStatus(tasktypes.Status_RUNNING)
	c.events.add(runtime.TaskExecStartedEventTopic, &events.TaskExecStarted{ContainerID: c.bundle.ID, ExecID: p.execID, Pid: c.pid()})
	p.follow(ctx, streams)
	return nil
}

func (p *process) cancelIfUnstarted() {
	p.transition.Lock()
	defer p.transition.Unlock()
	if p.spec != nil {
		p.spec = nil
		p.abandon(exit{status: bundle.StatusKilled, at: timestamppb.Now()})
	}
}

func (p *process) deleteExec(ctx context.Context) error {
	p.cancelIfUnstarted()
	if err := p.require(tasktypes.Status_STOPPED, "delete"); err != nil {
		return err
	}
	p.release()
	if _, inGuest := p.state(); inGuest {
		if err := p.guest.Delete(ctx); err != nil && !errors.Is(err, guest.ErrLost) {
			log.G(ctx).WithError(err).Warn("the guest did not forget the exec")
		}
	}
	c := p.container
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.execs, p.execID)
	return nil
}
