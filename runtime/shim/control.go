package shim

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/containerd/containerd/api/events"
	task "github.com/containerd/containerd/api/runtime/task/v3"
	tasktypes "github.com/containerd/containerd/api/types/task"
	"github.com/containerd/containerd/v2/core/runtime"
	"github.com/containerd/errdefs"
	"github.com/containerd/typeurl/v2"
	"github.com/opencontainers/runtime-spec/specs-go"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/agentvm/agentvm/policy"
)

func (s *service) Pause(ctx context.Context, r *task.PauseRequest) (*emptypb.Empty, error) {
	return s.with(r.ID, "", func(p *process) error {
		return p.move("pause", tasktypes.Status_RUNNING, tasktypes.Status_PAUSED, func() error {
			if err := p.guest.Pause(ctx); err != nil {
				return err
			}
			s.events.add(runtime.TaskPausedEventTopic, &events.TaskPaused{ContainerID: r.ID})
			return nil
		})
	})
}

func (s *service) Resume(ctx context.Context, r *task.ResumeRequest) (*emptypb.Empty, error) {
	return s.with(r.ID, "", func(p *process) error {
		return p.move("resume", tasktypes.Status_PAUSED, tasktypes.Status_RUNNING, func() error {
			if err := p.guest.Resume(ctx); err != nil {
				return err
			}
			s.events.add(runtime.TaskResumedEventTopic, &events.TaskResumed{ContainerID: r.ID})
			return nil
		})
	})
}

func (s *service) Update(ctx context.Context, r *task.UpdateTaskRequest) (*emptypb.Empty, error) {
	return s.with(r.ID, "", func(p *process) error {
		change, others, err := policy.Annotations(r.Annotations).CutChange()
		if err := errors.Join(err, others.CheckWithin(p.container.bundle.Spec.Annotations)); err != nil {
			return err
		}
		var resources *specs.LinuxResources
		if packed := r.Resources.GetValue(); len(packed) > 0 {
			if err := json.Unmarshal(packed, &resources); err != nil {
				return fmt.Errorf("the new resources: %w", err)
			}
		}
		s.membership.Lock()
		defer s.membership.Unlock()
		if status, _ := p.state(); status == tasktypes.Status_STOPPED {
			return fmt.Errorf("cannot update %s, which has stopped: %w", r.ID, errdefs.ErrFailedPrecondition)
		}
		if !change.IsZero() {
			err = p.container.sandbox.Change(ctx, change)
		}
		if err != nil || resources == nil {
			return err
		}
		return p.container.Update(ctx, resources)
	})
}

// statsTimeout keeps a stalled guest from holding up a listing of the whole node.
const statsTimeout = 10 * time.Second

func (s *service) Stats(ctx context.Context, r *task.StatsRequest) (*task.StatsResponse, error) {
	c, err := s.container(r.ID)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, statsTimeout)
	defer cancel()
	metrics, err := c.Init.Stats(ctx)
	if c.init.gone(err) {
		return nil, fmt.Errorf("%s has ended: %w", r.ID, errdefs.ErrNotFound)
	}
	if err != nil {
		return nil, err
	}
	packed, err := typeurl.MarshalAnyToProto(metrics)
	return &task.StatsResponse{Stats: packed}, err
}

// Pids lists only the holder: a guest's pid would name a stranger on the host.
func (s *service) Pids(_ context.Context, r *task.PidsRequest) (*task.PidsResponse, error) {
	c, err := s.container(r.ID)
	if err != nil {
		return nil, err
	}
	if status, _ := c.init.state(); status == tasktypes.Status_STOPPED {
		return &task.PidsResponse{}, nil
	}
	return &task.PidsResponse{Processes: []*tasktypes.ProcessInfo{{Pid: c.pid()}}}, nil
}

func (s *service) Checkpoint(context.Context, *task.CheckpointTaskRequest) (*emptypb.Empty, error) {
	return nil, fmt.Errorf("a container in a VM cannot be checkpointed: %w", errdefs.ErrNotImplemented)
}
