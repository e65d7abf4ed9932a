package shim

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/containerd/containerd/api/events"
	task "github.com/containerd/containerd/api/runtime/task/v3"
	runtimeoptions "github.com/containerd/containerd/api/types/runtimeoptions/v1"
	"github.com/containerd/containerd/v2/core/runtime"
	"github.com/containerd/errdefs"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/agentvm/agentvm/runtime/bundle"
	"github.com/agentvm/agentvm/runtime/node"
	"github.com/agentvm/agentvm/runtime/sandbox"
	"github.com/agentvm/agentvm/runtime/stdio"
)

var errCancelled = errors.New("the container was deleted while it was being created")

// create makes a container, and the sandbox if it is the first.
func (s *service) create(ctx context.Context, r *task.CreateTaskRequest) (*container, error) {
	if r.Checkpoint != "" {
		return nil, fmt.Errorf("a container in a VM cannot be restored from a checkpoint: %w", errdefs.ErrInvalidArgument)
	}
	ctx, done, err := s.beginCreate(ctx, r.ID)
	if err != nil {
		return nil, err
	}
	defer done()
	s.membership.Lock()
	defer s.membership.Unlock()

	config := stdio.Config{Stdin: r.Stdin, Stdout: r.Stdout, Stderr: r.Stderr, Terminal: r.Terminal}
	io, err := stdio.Open(ctx, r.ID, config)
	if err != nil {
		return nil, err
	}
	c, err := s.createInSandbox(ctx, r, io)
	if err != nil {
		io.Close()
		s.stopSandboxIfIdle()
		return nil, err
	}
	c.init = c.newProcess("", config, io)
	s.events.add(runtime.TaskCreateEventTopic, &events.TaskCreate{
		ContainerID: r.ID, Bundle: r.Bundle, Rootfs: r.Rootfs, Pid: c.pid(),
		IO: &events.TaskIO{Stdin: r.Stdin, Stdout: r.Stdout, Stderr: r.Stderr, Terminal: r.Terminal},
	})
	c.onEnd = func() {
		c.drainExecs()
		s.membership.Lock()
		defer s.membership.Unlock()
		c.over = true
		s.stopSandboxIfIdle()
	}
	c.init.follow(ctx, c.Streams)
	go c.followHolder(context.WithoutCancel(ctx))
	go c.followOOM(context.WithoutCancel(ctx))
	s.mu.Lock()
	defer s.mu.Unlock()
	s.containers[r.ID] = c
	return c, nil
}

// beginCreate returns a context that a Delete of the same id cancels. That is
// how containerd says that its client has given up.
func (s *service) beginCreate(ctx context.Context, id string) (context.Context, func(), error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.containers[id] != nil || s.creating[id] != nil {
		return nil, nil, fmt.Errorf("container %s: %w", id, errdefs.ErrAlreadyExists)
	}
	ctx, cancel := context.WithCancelCause(ctx)
	finished := make(chan struct{})
	s.creating[id] = func() {
		cancel(errCancelled)
		<-finished
	}
	return ctx, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.creating, id)
		cancel(nil)
		close(finished)
	}, nil
}

// cancelCreate returns when the container is not being created.
func (s *service) cancelCreate(id string) {
	s.mu.Lock()
	cancel := s.creating[id]
	s.mu.Unlock()
	if cancel != nil {
		cancel()
	}
}

func (s *service) createInSandbox(ctx context.Context, r *task.CreateTaskRequest, io *stdio.IO) (*container, error) {
	b, err := bundle.Load(r.ID, r.Bundle)
	if err != nil {
		return nil, err
	}
	b.Spec.Process.Terminal = r.Terminal
	if s.sandbox == nil {
		config, err := nodeConfig(r.Options)
		if err != nil {
			return nil, err
		}
		if s.sandbox, err = sandbox.Boot(ctx, config, b); err != nil {
			return nil, err
		}
	}
	created, err := s.sandbox.Create(ctx, b, r.Rootfs, io.Wanted())
	if err != nil {
		return nil, err
	}
	return &container{Container: created, sandbox: s.sandbox, bundle: b, events: s.events, execs: map[string]*process{}}, nil
}

// nodeConfig reads the config that the runtime handler names, or else the node's with
// the handler's own keys over it.
func nodeConfig(packed *anypb.Any) (node.Config, error) {
	var options runtimeoptions.Options
	// By name, because the message's package differs between containerd's releases.
	if strings.HasSuffix(packed.GetTypeUrl(), "runtimeoptions.v1.Options") {
		if err := proto.Unmarshal(packed.GetValue(), &options); err != nil {
			return node.Config{}, fmt.Errorf("runtime options: %w", err)
		}
	}
	config, err := node.Load(options.ConfigPath)
	if err != nil || options.ConfigPath != "" {
		return config, err
	}
	return config.With("the runtime handler's options", options.ConfigBody)
}

// stopSandboxIfIdle stops a sandbox in which no container is left running. A guest
// that only claims an exit must not keep its volumes and its network.
// membership must be held.
func (s *service) stopSandboxIfIdle() {
	s.mu.Lock()
	idle := true
	for _, c := range s.containers {
		idle = idle && c.over
	}
	s.mu.Unlock()
	if idle && s.sandbox != nil {
		s.sandbox.Stop()
		s.sandbox = nil
	}
}

func (s *service) delete(ctx context.Context, c *container) error {
	if err := c.settle(ctx); err != nil {
		return err
	}
	s.membership.Lock()
	defer s.membership.Unlock()
	if _, err := s.container(c.bundle.ID); err != nil {
		return err // another call got here first
	}
	if err := c.Remove(ctx); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.containers, c.bundle.ID)
	s.events.add(runtime.TaskDeleteEventTopic, &events.TaskDelete{
		ContainerID: c.bundle.ID, Pid: c.pid(), ExitStatus: c.init.exit.status, ExitedAt: c.init.exit.at,
	})
	return nil
}
