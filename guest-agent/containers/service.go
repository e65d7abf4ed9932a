// Package containers serves the task API in the guest, with crun doing the work
// of making namespaces, cgroups and seccomp filters.
//
// The shim keeps each process's state, and orders the calls. So Exec starts its
// process at once, and nothing here asks whether a call comes at the right time.
package containers

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"

	task "github.com/containerd/containerd/api/runtime/task/v3"
	"github.com/containerd/ttrpc"
	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/agentvm/agentvm/guest-agent/api"
	"github.com/agentvm/agentvm/guest-agent/devices"
	"github.com/agentvm/agentvm/guest-agent/reaper"
	"github.com/agentvm/agentvm/guest-agent/streams"
	"github.com/agentvm/agentvm/guest-agent/trust"
)

// Service is safe for concurrent use.
type Service struct {
	crun      crun
	streams   *streams.Table
	authority atomic.Pointer[trust.Authority]

	mu        sync.Mutex
	processes map[processID]*process
	// hasSharedMemory is set once the pod's tmpfs is mounted.
	hasSharedMemory bool
}

// processID has an empty exec for a container's first process.
type processID struct{ container, exec string }

// NewService returns a service without containers.
func NewService(r *reaper.Reaper, s *streams.Table) *Service {
	return &Service{crun: crun{r}, streams: s, processes: map[processID]*process{}}
}

// Methods returns the part of the task API that the guest serves.
func (s *Service) Methods() map[string]ttrpc.Method {
	return map[string]ttrpc.Method{
		"Create":    api.Unary(s.create),
		"Start":     api.Unary(s.start),
		"Exec":      api.Unary(s.exec),
		"Wait":      api.Unary(s.wait),
		"Kill":      api.Unary(s.kill),
		"ResizePty": api.Unary(s.resize),
		"Delete":    api.Unary(s.delete),
		"Pause":     api.Unary(s.pause),
		"Resume":    api.Unary(s.resume),
		"Update":    api.Unary(s.update),
		"Stats":     api.Unary(s.stats),
	}
}

func (s *Service) get(container, exec string) (*process, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	p := s.processes[processID{container, exec}]
	if p == nil {
		return nil, fmt.Errorf("no process %q in container %q", exec, container)
	}
	return p, nil
}

func (s *Service) add(id processID, p *process) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.processes[id] = p
}

func (s *Service) create(ctx context.Context, r *task.CreateTaskRequest) (*task.CreateTaskResponse, error) {
	c, err := api.Unpack[api.Container](r.Options)
	if err != nil {
		return nil, err
	}
	b := bundleOf(r.ID)
	defaultHome(c.Spec.Process, c.Spec.Root.Path, c.Spec.Mounts)
	writeTrust := s.extendTrust(c.Spec.Process)
	p, err := s.launch(ctx, c.Stdio, c.Spec.Process, func() ([]string, error) {
		if err := s.joinPod(c); err != nil {
			return nil, err
		}
		if err := b.mountDisks(c); err != nil {
			return nil, err
		}
		if err := devices.Add(ctx, c); err != nil {
			return nil, err
		}
		return []string{"create", "--bundle", string(b)}, b.write(c.Spec)
	}, r.ID)
	if err != nil {
		b.remove()
		return nil, err
	}
	if err := writeTrust(p); err != nil {
		_, deleteErr := s.delete(ctx, &task.DeleteRequest{ID: r.ID})
		return nil, errors.Join(err, deleteErr)
	}
	s.add(processID{container: r.ID}, p)
	return &task.CreateTaskResponse{}, nil
}

func (s *Service) start(_ context.Context, r *task.StartRequest) (*task.StartResponse, error) {
	return &task.StartResponse{}, s.crun.start(r.ID)
}

func (s *Service) exec(ctx context.Context, r *task.ExecProcessRequest) (*emptypb.Empty, error) {
	e, err := api.Unpack[api.Exec](r.Spec)
	if err != nil {
		return nil, err
	}
	first, err := s.get(r.ID, "")
	if err != nil {
		return nil, err
	}
	defaultHome(e.Process, fmt.Sprintf("/proc/%d/root", first.Pid), nil)
	writeTrust := s.extendTrust(e.Process)
	path := bundleOf(r.ID).path("exec-" + r.ExecID)
	defer os.Remove(path)
	p, err := s.launch(ctx, e.Stdio, e.Process, func() ([]string, error) {
		if err := writeTrust(first); err != nil {
			return nil, err
		}
		return []string{"exec", "--detach", "--process", path}, writeJSON(path, e.Process)
	}, r.ID)
	if err != nil {
		return nil, err
	}
	s.add(processID{r.ID, r.ExecID}, p)
	return &emptypb.Empty{}, nil
}

func (s *Service) wait(_ context.Context, r *task.WaitRequest) (*task.WaitResponse, error) {
	p, err := s.get(r.ID, r.ExecID)
	if err != nil {
		return nil, err
	}
	status := p.Wait()
	if r.ExecID == "" {
		// Without a PID namespace of its own, a container's other processes live on.
		cgroupOf(r.ID).kill()
		// The host may end the VM as soon as it hears.
		bundleOf(r.ID).syncDisks()
	}
	return &task.WaitResponse{ExitStatus: uint32(status)}, nil
}

func (s *Service) kill(_ context.Context, r *task.KillRequest) (*emptypb.Empty, error) {
	p, err := s.get(r.ID, r.ExecID)
	if err != nil {
		return nil, err
	}
	if r.All && r.ExecID == "" {
		return &emptypb.Empty{}, cgroupOf(r.ID).signal(unix.Signal(r.Signal))
	}
	return &emptypb.Empty{}, p.Signal(unix.Signal(r.Signal))
}

func (s *Service) resize(_ context.Context, r *task.ResizePtyRequest) (*emptypb.Empty, error) {
	p, err := s.get(r.ID, r.ExecID)
	if err != nil {
		return nil, err
	}
	p.resize(uint(r.Width), uint(r.Height))
	return &emptypb.Empty{}, nil
}

func (s *Service) delete(_ context.Context, r *task.DeleteRequest) (*task.DeleteResponse, error) {
	s.mu.Lock()
	for id := range s.processes {
		if id.container == r.ID && (r.ExecID == "" || id.exec == r.ExecID) {
			delete(s.processes, id)
		}
	}
	s.mu.Unlock()
	if r.ExecID != "" {
		return &task.DeleteResponse{}, nil
	}
	defer bundleOf(r.ID).remove()
	return &task.DeleteResponse{}, s.crun.run(nil, "delete", "--force", r.ID)
}
