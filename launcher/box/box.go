// Package box starts, finds and stops the containers of `agentvm run`, and runs processes in them.
// A container's first process only waits, so all that matters runs as an exec.
package box

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"syscall"

	runtimeoptions "github.com/containerd/containerd/api/types/runtimeoptions/v1"
	"github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/pkg/cio"
	"github.com/containerd/errdefs"
	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/agentvm/agentvm/policy"
)

// Label marks what `agentvm run` has made in containerd. Its value is the user's id, since several may share one.
const Label = "io.agentvm.launcher"

// secretsLabel holds a container's [Spec.Secrets].
const secretsLabel = "io.agentvm.launcher.secrets"

// Engine is a containerd, in one namespace.
type Engine struct {
	*client.Client
	Snapshotter string
	// Dir is for FIFOs, and files that containers mount.
	Dir string
	// Inside is the host's path of the program that each container gets.
	Inside string
	// Rootless is set for a containerd whose root is this user.
	Rootless bool
	// NodeConfig is the file that the runtime is to read, if not its default.
	NodeConfig string
}

// Box is a container that is running.
type Box struct {
	engine    *Engine
	container client.Container
	task      client.Task
	// process is the first one, from which an exec has its user and its rights.
	process specs.Process
	secrets []string
}

// Start runs a container on a snapshot, which outlasts it.
func (e *Engine) Start(ctx context.Context, id, snapshot string, s Spec) (_ *Box, err error) {
	spec, err := e.ociSpec(ctx, id, s)
	if err != nil {
		return nil, err
	}
	b := &Box{engine: e, process: *spec.Process, secrets: s.Secrets}
	labels := Labels()
	labels[secretsLabel] = strings.Join(s.Secrets, " ")
	runtime := client.WithRuntime(s.Runtime, nil)
	if e.NodeConfig != "" && s.Runtime != Runc {
		runtime = client.WithRuntime(s.Runtime, &runtimeoptions.Options{ConfigPath: e.NodeConfig})
	}
	if b.container, err = e.NewContainer(ctx, id, runtime, client.WithSnapshotter(e.Snapshotter), client.WithSnapshot(snapshot),
		client.WithSpec(spec), client.WithContainerLabels(labels)); err != nil {
		return nil, err
	}
	if b.task, err = b.container.NewTask(ctx, cio.NullIO); err == nil {
		err = b.task.Start(ctx)
	}
	if err != nil {
		return nil, errors.Join(plain(err), b.Stop(ctx))
	}
	return b, nil
}

// plain drops what containerd puts around a runtime's own words.
func plain(err error) error {
	text := strings.TrimPrefix(err.Error(), "failed to create shim task: ")
	return errors.New(strings.TrimSuffix(text, ": unknown"))
}

// Find returns nil unless the container is running.
func (e *Engine) Find(ctx context.Context, id string) (*Box, error) {
	b, err := e.load(ctx, id)
	if b == nil || err != nil || !b.IsRunning(ctx) {
		return nil, err
	}
	info, err := b.container.Info(ctx, client.WithoutRefreshedMetadata)
	if err != nil {
		return nil, err
	}
	var spec specs.Spec
	if err := json.Unmarshal(info.Spec.GetValue(), &spec); err != nil {
		return nil, err
	}
	b.process, b.secrets = *spec.Process, strings.Fields(info.Labels[secretsLabel])
	return b, nil
}

func (e *Engine) load(ctx context.Context, id string) (b *Box, err error) {
	b = &Box{engine: e}
	if b.container, err = e.LoadContainer(ctx, id); err != nil {
		return nil, unlessGone(err)
	}
	b.task, err = b.container.Task(ctx, nil)
	return b, unlessGone(err)
}

func unlessGone(err error) error {
	if errdefs.IsNotFound(err) {
		return nil
	}
	return err
}

// Stop removes a container, running or not, if there is one.
func (e *Engine) Stop(ctx context.Context, id string) error {
	b, err := e.load(ctx, id)
	if b == nil || err != nil {
		return err
	}
	return b.Stop(ctx)
}

// IsRunning is true also while containerd does not answer.
func (b *Box) IsRunning(ctx context.Context) bool {
	if b.task == nil {
		return false
	}
	status, err := b.task.Status(ctx)
	return !errdefs.IsNotFound(err) && status.Status != client.Stopped && status.Status != client.Created
}

// Stop kills the container and removes it, with the variables that it was given.
func (b *Box) Stop(ctx context.Context) error {
	ctx = context.WithoutCancel(ctx)
	if b.task != nil {
		if _, err := b.task.Delete(ctx, killFirstProcess); unlessGone(err) != nil {
			return fmt.Errorf("stop %s: %w", b.container.ID(), err)
		}
	}
	return unlessGone(b.container.Delete(ctx))
}

// killFirstProcess ends the others with their PID namespace. To kill them all, runc would need a cgroup.
func killFirstProcess(ctx context.Context, p client.Process) error {
	exited, err := p.Wait(ctx)
	if err == nil {
		err = p.Kill(ctx, syscall.SIGKILL)
	}
	if err == nil {
		<-exited
	} else if !errdefs.IsFailedPrecondition(err) {
		return unlessGone(err)
	}
	return nil
}

// Env returns the variables that the container started with.
func (b *Box) Env() []string { return b.process.Env }

// execEnv returns those of a later process. The runtime takes a secret's latest value for the current one, so the first must not come again.
func (b *Box) execEnv() []string { return WithPlaceholders(b.process.Env, b.secrets) }

// Resize changes the container's limits, and with them its VM.
func (b *Box) Resize(ctx context.Context, r policy.Resources) error {
	return b.task.Update(ctx, client.WithResources(limits(r)))
}

// Change changes the sandbox's egress.
func (b *Box) Change(ctx context.Context, change policy.Change) error {
	return b.task.Update(ctx, client.WithAnnotations(change.Annotations()))
}
