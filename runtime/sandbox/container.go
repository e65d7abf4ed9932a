package sandbox

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/containerd/containerd/api/types"
	"github.com/containerd/log"
	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/agentvm/agentvm/guest-agent/api"
	"github.com/agentvm/agentvm/runtime/bundle"
	"github.com/agentvm/agentvm/runtime/fdpass"
	"github.com/agentvm/agentvm/runtime/guest"
	"github.com/agentvm/agentvm/runtime/guestspec"
	"github.com/agentvm/agentvm/runtime/holder"
	"github.com/agentvm/agentvm/runtime/jail"
	"github.com/agentvm/agentvm/runtime/netns"
	"github.com/agentvm/agentvm/runtime/paths"
	"github.com/agentvm/agentvm/runtime/secrets"
)

// Container is a container in a sandbox, with what it has on the host.
type Container struct {
	// Init is its first process, and Streams are that process's.
	Init    guest.Process
	Streams guest.Streams

	sandbox *Sandbox
	bundle  *bundle.Bundle
	// snapshot is the rootfs's mounts, if containerd made it.
	snapshot []*types.Mount
	limits   limits
	holder   *holder.Holder
	exports  []*export
	mirrors  []*secrets.Mirror
	// placeholders are those of the secrets in its files, by name.
	placeholders map[string]string
	// disks hold the locks on its images.
	disks    []*os.File
	hasDisks bool
	// mapsOwner is set if a volume's files have another owner in the guest.
	mapsOwner bool
	inGuest   bool

	devices []hostDevice
	sockets []*hostSocket
	// deviceMounts are the indexes of the mounts that turned out to be devices, in order.
	deviceMounts []int
}

// Create creates a container whose first process waits to be started. When it
// fails, nothing of the container is left.
func (s *Sandbox) Create(ctx context.Context, b *bundle.Bundle, rootfs []*types.Mount, streams guest.Wanted) (*Container, error) {
	c := &Container{Init: s.agent.Process(b.ID), sandbox: s, bundle: b, snapshot: rootfs, limits: limits{}.with(b.Spec.Linux.Resources)}
	if err := c.create(ctx, streams); err != nil {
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

func (c *Container) create(ctx context.Context, streams guest.Wanted) error {
	plan, err := c.sandbox.plan(c.bundle)
	if err != nil {
		return err
	}
	if err := c.admitDevices(ctx, plan.Devices...); err != nil {
		return err
	}
	if err := c.bundle.MountRootfs(c.snapshot); err != nil {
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
	inGuest := api.Container{Spec: plan.Spec, Join: plan.Join}
	files := nameFiles{}
	defer files.close()
	if err := c.exportFiles(ctx, plan, &inGuest, files); err != nil {
		return err
	}
	if err := c.joinNetwork(ctx, namespace, files); err != nil {
		return err
	}
	c.sandbox.containers = append(c.sandbox.containers, c)
	c.sandbox.noteContainers()
	c.sandbox.noteCutSecrets(c.bundle.Spec.Process.Env)
	if err := c.sandbox.resize(ctx); err != nil {
		return err
	}
	if err := c.sandbox.openSupplied(ctx, c.bundle.Spec.Process.Env); err != nil {
		return err
	}
	if err := c.hideSecrets(ctx, plan.Spec.Process); err != nil {
		return err
	}
	// These move the mounts, and so come last.
	if err := c.passDevices(&inGuest); err != nil {
		return err
	}
	if err := c.addTmp(ctx, plan); err != nil {
		return err
	}
	c.Streams, err = c.Init.Create(ctx, inGuest, streams)
	c.inGuest = err == nil
	c.sandbox.timeline.step("create")
	return err
}

// Start lets the first process run, with whatever network the pod has by now.
func (c *Container) Start(ctx context.Context) error {
	if err := c.sandbox.network.refresh(c.sandbox.life); err != nil {
		return c.sandbox.Explain(err)
	}
	if err := c.letRun(ctx); err != nil {
		return err
	}
	c.sandbox.timeline.end(ctx, "start")
	return nil
}

// letRun succeeds without the guest's answer if a short process has ended first, and the sandbox with it.
func (c *Container) letRun(ctx context.Context) error {
	if err := c.sandbox.Explain(c.Init.Start(ctx)); !errors.Is(err, errStopped) {
		return err
	}
	return nil
}

// Update changes the container's limits, and the VM's size with them.
func (c *Container) Update(ctx context.Context, resources *specs.LinuxResources) error {
	before := c.limits
	c.limits = before.with(resources)
	err := c.sandbox.resize(ctx)
	if err == nil {
		err = c.Init.Update(ctx, guestspec.Resources(resources))
	}
	if err != nil {
		c.limits = before
		return errors.Join(err, c.sandbox.resize(context.WithoutCancel(ctx)))
	}
	return nil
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

func (c *Container) joinNetwork(ctx context.Context, namespace *os.File, files nameFiles) error {
	s := c.sandbox
	if s.network == nil {
		own, err := os.Open(paths.OfFD(namespace.Fd()))
		if err == nil {
			err = s.connect(ctx, own, files)
		}
		if err != nil {
			return err
		}
	} else if !netns.Same(namespace, s.network.namespace) {
		return errors.New("a pod's containers share one VM, and so must share its network namespace")
	}
	for name, file := range files {
		if err := s.network.gateway.SetNameFile(ctx, name, file); err != nil {
			return err
		}
	}
	return nil
}

// Pid returns the pid of the host process that stands for the container.
func (c *Container) Pid() int { return c.holder.Pid() }

// HasDisks reports whether the container has disks, which are synced when it ends.
func (c *Container) HasDisks() bool { return c.hasDisks }

// HolderDone is closed when that process has ended.
func (c *Container) HolderDone() <-chan struct{} { return c.holder.Done() }

// StopHolder ends that process, for a container that has ended.
func (c *Container) StopHolder() { c.holder.Stop() }

// Remove removes what there is of the container, in the guest and on the host.
// It may be called again after a failure.
func (c *Container) Remove(ctx context.Context) error {
	ctx = context.WithoutCancel(ctx)
	s := c.sandbox
	s.containers = slices.DeleteFunc(s.containers, func(other *Container) bool { return other == c })
	if c.inGuest && s.life.Err() == nil {
		if err := errors.Join(c.Init.Delete(ctx), s.resize(ctx)); err != nil { // independent: it no longer counts either way
			log.G(ctx).WithError(err).Warn("remove the container from the guest")
		}
	}
	s.noteContainers()
	c.releaseExports(ctx)
	c.releaseMirrors()
	c.releaseSockets()
	fdpass.Close(c.disks...)
	c.inGuest, c.disks = false, nil
	if c.holder != nil {
		c.holder.Stop()
	}
	return c.bundle.Clean(ctx)
}
