package guest

import (
	"context"
	"net"

	task "github.com/containerd/containerd/api/runtime/task/v3"
	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/agentvm/agentvm/guest-agent/api"
)

// Process names a process in the guest, which need not exist yet.
type Process struct {
	agent *Agent
	// exec is empty for a container's first process.
	container, exec string
}

// Process returns a name for a container's first process.
func (a *Agent) Process(container string) Process { return Process{agent: a, container: container} }

// Sibling returns a name for an exec in the same container.
func (p Process) Sibling(exec string) Process {
	p.exec = exec
	return p
}

// Wanted says which standard streams a process gets.
type Wanted struct{ Stdin, Stdout, Stderr bool }

// Streams are a process's standard streams. Close ends only the host's direction.
type Streams struct{ Stdin, Stdout, Stderr net.Conn }

// Close closes the streams that there are.
func (s Streams) Close() {
	for _, stream := range []net.Conn{s.Stdin, s.Stdout, s.Stderr} {
		if stream != nil {
			stream.Close()
		}
	}
}

// launch opens the streams, and passes their ids to send.
func (p Process) launch(ctx context.Context, w Wanted, send func(context.Context, api.Stdio) error) (s Streams, err error) {
	err = p.agent.call(ctx, func(ctx context.Context) error {
		var ids api.Stdio
		for _, slot := range []struct {
			wanted bool
			stream *net.Conn
			id     *uint32
		}{{w.Stdin, &s.Stdin, &ids.Stdin}, {w.Stdout, &s.Stdout, &ids.Stdout}, {w.Stderr, &s.Stderr, &ids.Stderr}} {
			if !slot.wanted {
				continue
			}
			stream, err := p.agent.session.OpenStream()
			if err != nil {
				return err
			}
			*slot.stream, *slot.id = stream, stream.StreamID()
		}
		// Giving up halfway would leave a process in the guest that nobody knows of.
		return send(context.WithoutCancel(ctx), ids)
	})
	if err != nil {
		s.Close()
	}
	return s, err
}

// Create creates the container, whose first process then waits for Start.
func (p Process) Create(ctx context.Context, c api.Container, w Wanted) (Streams, error) {
	return p.launch(ctx, w, func(ctx context.Context, ids api.Stdio) error {
		c.Stdio = ids
		options, err := api.Pack(c)
		if err == nil {
			_, err = p.agent.tasks.Create(ctx, &task.CreateTaskRequest{ID: p.container, Options: options})
		}
		return err
	})
}

// Exec starts an exec.
func (p Process) Exec(ctx context.Context, spec *specs.Process, w Wanted) (Streams, error) {
	return p.launch(ctx, w, func(ctx context.Context, ids api.Stdio) error {
		packed, err := api.Pack(api.Exec{Process: spec, Stdio: ids})
		if err == nil {
			_, err = p.agent.tasks.Exec(ctx, &task.ExecProcessRequest{ID: p.container, ExecID: p.exec, Spec: packed})
		}
		return err
	})
}

// do makes a call of the task API whose reply holds nothing.
func do[Request, Reply any](ctx context.Context, p Process, method func(context.Context, Request) (Reply, error), request Request) error {
	return p.agent.call(ctx, func(ctx context.Context) error {
		_, err := method(ctx, request)
		return err
	})
}

// Start lets a created container run.
func (p Process) Start(ctx context.Context) error {
	return do(context.WithoutCancel(ctx), p, p.agent.tasks.Start, &task.StartRequest{ID: p.container})
}

// Kill signals the process, or with all its whole container.
func (p Process) Kill(ctx context.Context, signal uint32, all bool) error {
	return do(ctx, p, p.agent.tasks.Kill, &task.KillRequest{ID: p.container, ExecID: p.exec, Signal: signal, All: all})
}

// Resize sets the size of the process's terminal.
func (p Process) Resize(ctx context.Context, size specs.Box) error {
	return do(ctx, p, p.agent.tasks.ResizePty,
		&task.ResizePtyRequest{ID: p.container, ExecID: p.exec, Width: uint32(size.Width), Height: uint32(size.Height)})
}

// Delete forgets an exec, or removes a container.
func (p Process) Delete(ctx context.Context) error {
	return do(ctx, p, p.agent.tasks.Delete, &task.DeleteRequest{ID: p.container, ExecID: p.exec})
}

// Wait returns the process's exit status.
func (p Process) Wait(ctx context.Context) (uint32, error) {
	reply, err := p.agent.tasks.Wait(ctx, &task.WaitRequest{ID: p.container, ExecID: p.exec})
	// A client would exit with the low byte, and so take 256 for success.
	return min(reply.GetExitStatus(), 255), p.agent.sanitize(ctx, err)
}

// Pause freezes the container.
func (p Process) Pause(ctx context.Context) error {
	return do(ctx, p, p.agent.tasks.Pause, &task.PauseRequest{ID: p.container})
}

// Resume undoes Pause.
func (p Process) Resume(ctx context.Context) error {
	return do(ctx, p, p.agent.tasks.Resume, &task.ResumeRequest{ID: p.container})
}

// Update changes the container's limits.
func (p Process) Update(ctx context.Context, resources *specs.LinuxResources) error {
	packed, err := api.Pack(resources)
	if err != nil {
		return err
	}
	return do(ctx, p, p.agent.tasks.Update, &task.UpdateTaskRequest{ID: p.container, Resources: packed})
}

// OOMKills returns how many of the container's processes have been killed for memory.
func (p Process) OOMKills(ctx context.Context) (uint64, error) {
	return Call(ctx, p.agent, api.CountOOMKills, api.OOMQuery{Container: p.container})
}

// AwaitOOMKill is OOMKills once that is above known, or the container has ended.
func (p Process) AwaitOOMKill(ctx context.Context, known uint64) (uint64, error) {
	return Await(ctx, p.agent, api.CountOOMKills, api.OOMQuery{Container: p.container, Above: &known})
}
