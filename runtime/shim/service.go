package shim

import (
	"context"
	"fmt"
	"os"
	"sync"

	task "github.com/containerd/containerd/api/runtime/task/v3"
	tasktypes "github.com/containerd/containerd/api/types/task"
	"github.com/containerd/containerd/v2/pkg/shim"
	"github.com/containerd/containerd/v2/pkg/shutdown"
	"github.com/containerd/errdefs"
	"github.com/containerd/errdefs/pkg/errgrpc"
	"github.com/containerd/ttrpc"
	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/agentvm/agentvm/guest-agent/api"
	"github.com/agentvm/agentvm/runtime/sandbox"
)

// service is the task API of one pod.
type service struct {
	events   *eventQueue
	shutdown shutdown.Service
	// address is that of the shim's own socket.
	address      string
	dismissGuard func()

	// membership is held while a container joins or leaves the sandbox.
	membership sync.Mutex
	sandbox    *sandbox.Sandbox // guarded by membership

	mu         sync.Mutex
	containers map[string]*container // guarded by mu
	// creating holds, for each Create under way, what cancels and awaits it. Guarded by mu.
	creating map[string]func()
}

func newService(ctx context.Context, publisher shim.Publisher, sd shutdown.Service) *service {
	address, _ := shim.ReadAddress(addressFile) // without it, containerd's delete call removes the socket
	return &service{
		events: newEventQueue(ctx, publisher), shutdown: sd, address: address, dismissGuard: guardDismisser(),
		containers: map[string]*container{}, creating: map[string]func(){},
	}
}

// RegisterTTRPC implements [shim.TTRPCService].
func (s *service) RegisterTTRPC(server *ttrpc.Server) error {
	methods := map[string]ttrpc.Method{
		"Create": api.Unary(s.Create), "Start": api.Unary(s.Start), "Exec": api.Unary(s.Exec), "Delete": api.Unary(s.Delete),
		"State": api.Unary(s.State), "Wait": api.Unary(s.Wait), "Kill": api.Unary(s.Kill),
		"ResizePty": api.Unary(s.ResizePty), "CloseIO": api.Unary(s.CloseIO),
		"Pause": api.Unary(s.Pause), "Resume": api.Unary(s.Resume), "Update": api.Unary(s.Update),
		"Stats": api.Unary(s.Stats), "Pids": api.Unary(s.Pids), "Checkpoint": api.Unary(s.Checkpoint),
		"Connect": api.Unary(s.Connect), "Shutdown": api.Unary(s.Shutdown),
	}
	// The two versions have the same messages on the wire.
	server.Register("containerd.task.v2.Task", methods)
	server.Register("containerd.task.v3.Task", methods)
	return nil
}

// UnaryServerInterceptor gives every error the code of its errdefs class.
func (s *service) UnaryServerInterceptor() ttrpc.UnaryServerInterceptor {
	return func(ctx context.Context, unmarshal ttrpc.Unmarshaler, _ *ttrpc.UnaryServerInfo, method ttrpc.Method) (any, error) {
		reply, err := method(ctx, unmarshal)
		if err != nil {
			// ToGRPC also attaches the parts of a joined error, which clients print again.
			return nil, status.Error(status.Code(errgrpc.ToGRPC(err)), err.Error())
		}
		return reply, nil
	}
}

func (s *service) container(id string) (*container, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if c := s.containers[id]; c != nil {
		return c, nil
	}
	return nil, fmt.Errorf("container %s: %w", id, errdefs.ErrNotFound)
}

func (s *service) process(id, execID string) (*process, error) {
	c, err := s.container(id)
	if err != nil {
		return nil, err
	}
	return c.process(execID)
}

// with serves a call that acts on a process, and has an empty reply.
func (s *service) with(id, execID string, act func(*process) error) (*emptypb.Empty, error) {
	p, err := s.process(id, execID)
	if err != nil {
		return nil, err
	}
	return &emptypb.Empty{}, act(p)
}

func (s *service) Create(ctx context.Context, r *task.CreateTaskRequest) (*task.CreateTaskResponse, error) {
	c, err := s.create(ctx, r)
	if err != nil {
		return nil, err
	}
	s.dismissGuard()
	return &task.CreateTaskResponse{Pid: c.pid()}, nil
}

func (s *service) Start(ctx context.Context, r *task.StartRequest) (*task.StartResponse, error) {
	p, err := s.process(r.ID, r.ExecID)
	if err != nil {
		return nil, err
	}
	if r.ExecID == "" {
		err = p.container.start(ctx)
	} else {
		err = p.startExec(ctx)
	}
	return &task.StartResponse{Pid: p.container.pid()}, err
}

func (s *service) Exec(ctx context.Context, r *task.ExecProcessRequest) (*emptypb.Empty, error) {
	return s.with(r.ID, "", func(p *process) error { return p.container.addExec(ctx, r) })
}

func (s *service) State(_ context.Context, r *task.StateRequest) (*task.StateResponse, error) {
	p, err := s.process(r.ID, r.ExecID)
	if err != nil {
		return nil, err
	}
	current, _ := p.state()
	if whole, _ := p.container.init.state(); whole == tasktypes.Status_PAUSED && current == tasktypes.Status_RUNNING {
		current = whole
	}
	exit := p.outcome()
	return &task.StateResponse{
		ID: p.id(), ExecID: p.execID, Bundle: p.container.bundle.Dir, Pid: p.container.pid(), Status: current,
		Stdin: p.config.Stdin, Stdout: p.config.Stdout, Stderr: p.config.Stderr, Terminal: p.config.Terminal,
		ExitStatus: exit.status, ExitedAt: exit.at,
	}, nil
}

func (s *service) Wait(ctx context.Context, r *task.WaitRequest) (*task.WaitResponse, error) {
	p, err := s.process(r.ID, r.ExecID)
	if err != nil {
		return nil, err
	}
	select {
	case <-p.exited:
		return &task.WaitResponse{ExitStatus: p.exit.status, ExitedAt: p.exit.at}, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (s *service) Kill(ctx context.Context, r *task.KillRequest) (*emptypb.Empty, error) {
	return s.with(r.ID, r.ExecID, func(p *process) error { return p.kill(ctx, unix.Signal(r.Signal), r.All) })
}

func (s *service) ResizePty(ctx context.Context, r *task.ResizePtyRequest) (*emptypb.Empty, error) {
	return s.with(r.ID, r.ExecID, func(p *process) error {
		return p.resize(ctx, specs.Box{Width: uint(r.Width), Height: uint(r.Height)})
	})
}

func (s *service) CloseIO(_ context.Context, r *task.CloseIORequest) (*emptypb.Empty, error) {
	return s.with(r.ID, r.ExecID, func(p *process) error {
		if r.Stdin {
			p.io.CloseStdin()
		}
		return nil
	})
}

func (s *service) Delete(ctx context.Context, r *task.DeleteRequest) (*task.DeleteResponse, error) {
	s.cancelCreate(r.ID)
	p, err := s.process(r.ID, r.ExecID)
	if err != nil {
		return nil, err
	}
	if r.ExecID == "" {
		err = s.delete(ctx, p.container)
	} else {
		err = p.deleteExec(ctx)
	}
	exit := p.outcome()
	return &task.DeleteResponse{Pid: p.container.pid(), ExitStatus: exit.status, ExitedAt: exit.at}, err
}

func (s *service) Connect(_ context.Context, r *task.ConnectRequest) (*task.ConnectResponse, error) {
	reply := &task.ConnectResponse{ShimPid: uint32(os.Getpid())}
	if c, err := s.container(r.ID); err == nil {
		reply.TaskPid = c.pid()
	}
	return reply, nil
}

// Shutdown ends the shim, unless it still has containers.
func (s *service) Shutdown(ctx context.Context, _ *task.ShutdownRequest) (*emptypb.Empty, error) {
	s.mu.Lock()
	idle := len(s.containers)+len(s.creating) == 0
	s.mu.Unlock()
	if idle {
		// A container of the same id can follow at once, and must not find this shim.
		_ = shim.RemoveSocket(s.address)
		s.dismissGuard()
		s.events.flush(ctx)
		s.shutdown.Shutdown()
	}
	return &emptypb.Empty{}, nil
}
