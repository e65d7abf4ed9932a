package sandbox

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/containerd/containerd/api/types"
	"github.com/containerd/log"

	"github.com/agentvm/agentvm/guest-agent/api"
	"github.com/agentvm/agentvm/runtime/bundle"
	"github.com/agentvm/agentvm/runtime/guest"
	"github.com/agentvm/agentvm/runtime/guestspec"
	"github.com/agentvm/agentvm/runtime/holder"
	"github.com/agentvm/agentvm/runtime/jail"
	"github.com/agentvm/agentvm/runtime/netns"
)

// Container is a container in a sandbox, with what it has on the host.
type Container struct {
	// Init is its first process, and Streams are that process's.
	Init    guest.Process
	Streams guest.Streams

	sandbox *Sandbox
	bundle  *bundle.Bundle
	holder  *holder.Holder
	exports []string
	inGuest bool
}

// Create creates a container whose first process waits to be started. When it
// fails, nothing of the container is left.
func (s *Sandbox) Create(ctx context.Context, b *bundle.Bundle, rootfs []*types.Mount, streams guest.Wanted) (*Container, error) {
	c := &Container{Init: s.agent.Process(b.ID), sandbox: s, bundle: b}
	if err := c.create(ctx, rootfs, streams); err != nil {
		return nil, errors.Join(s.explainCreate(err), c.Remove(ctx))
	}
	return c, nil
}

// explainCreate blames the part that has failed, if one has, and not the step that noticed.
func (s *Sandbox) explainCreate(err error) error {
	if s.life.Err() == nil && !errors.Is(err, guest.ErrLost) {
		return err
	}
	if err = s.Explain(guest.ErrLost); !s.up {
		return fmt.Errorf("the guest did not come up: %w", err)
	}
	return err
}

func (c *Container) create(ctx context.Context, rootfs []*types.Mount, streams guest.Wanted) error {
	plan, err := c.sandbox.plan(c.bundle)
	if err != nil {
		return err
	}
	if err := c.bundle.MountRootfs(rootfs); err != nil {
		return err
	}
	namespace, err := c.startHolder(ctx)
	if err != nil {
		return err
	}
	defer namespace.Close()
	// A hook that is cut short leaves its work half done, so they run to their end.
	if err := c.bundle.RunCreateHooks(context.WithoutCancel(ctx), c.Pid()); err != nil {
		return err
	}
	if err := c.exportFiles(ctx, plan); err != nil {
		return err
	}
	if err := c.joinNetwork(ctx, plan, namespace); err != nil {
		return err
	}
	c.Streams, err = c.Init.Create(ctx, api.Container{Spec: plan.Spec}, streams)
	c.inGuest = err == nil
	return err
}

// startHolder returns the container's network namespace, which is new if the spec names none.
func (c *Container) startHolder(ctx context.Context) (*os.File, error) {
	namespace, err := openNamespace(c.bundle.Spec)
	if err != nil {
		return nil, err
	}
	c.holder, err = holder.Start(ctx, c.bundle.Rootfs(), jail.Network{Namespace: namespace})
	if err == nil && namespace == nil {
		if namespace, err = os.Open(fmt.Sprintf("/proc/%d/ns/net", c.Pid())); err == nil {
			err = netns.RaiseLoopback(namespace)
		}
	}
	if err == nil {
		err = c.bundle.SaveOutcome(bundle.Outcome{Pid: c.Pid()})
	}
	if err != nil {
		namespace.Close()
		return nil, err
	}
	return namespace, nil
}

func (c *Container) joinNetwork(ctx context.Context, plan *guestspec.Plan, namespace *os.File) error {
	files, err := c.openNameFiles(plan)
	if err != nil {
		return err
	}
	defer files.close()
	if c.sandbox.gateway == nil {
		if err := c.sandbox.connect(ctx, namespace, files); err != nil {
			return err
		}
	}
	for name, file := range files {
		if err := c.sandbox.gateway.SetNameFile(ctx, name, file); err != nil {
			return err
		}
	}
	return nil
}

// Pid returns the pid of the host process that stands for the container.
func (c *Container) Pid() int { return c.holder.Pid() }

// HolderDone is closed when that process has ended.
func (c *Container) HolderDone() <-chan struct{} { return c.holder.Done() }

// StopHolder ends that process, for a container that has ended.
func (c *Container) StopHolder() { c.holder.Stop() }

// Remove removes what there is of the container, in the guest and on the host.
// It may be called again after a failure.
func (c *Container) Remove(ctx context.Context) error {
	ctx = context.WithoutCancel(ctx)
	if s := c.sandbox; s.life.Err() == nil {
		if c.inGuest {
			if err := c.Init.Delete(ctx); err != nil {
				log.G(ctx).WithError(err).Warn("the guest did not remove the container")
			}
		}
		for _, name := range c.exports {
			_ = s.share.Withdraw(ctx, name) // a file server that fails is stopped, which does as well
		}
	}
	c.inGuest, c.exports = false, nil
	if c.holder != nil {
		c.holder.Stop()
	}
	return c.bundle.Clean(ctx)
}
