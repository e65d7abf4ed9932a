package containers

import (
	"context"
	"errors"
	"os"
	"time"

	task "github.com/containerd/containerd/api/runtime/task/v3"
	"github.com/opencontainers/runtime-spec/specs-go"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/agentvm/agentvm/guest-agent/api"
)

func (s *Service) pause(ctx context.Context, r *task.PauseRequest) (*emptypb.Empty, error) {
	c := cgroupOf(r.ID)
	if err := c.write("cgroup.freeze", "1"); err != nil {
		return nil, err
	}
	err := c.await(ctx, "cgroup.events", func(events counters) bool { return events["frozen"] == 1 })
	if err != nil {
		return nil, errors.Join(err, c.write("cgroup.freeze", "0"))
	}
	return &emptypb.Empty{}, nil
}

func (s *Service) resume(_ context.Context, r *task.ResumeRequest) (*emptypb.Empty, error) {
	return &emptypb.Empty{}, cgroupOf(r.ID).write("cgroup.freeze", "0")
}

func (s *Service) update(_ context.Context, r *task.UpdateTaskRequest) (*emptypb.Empty, error) {
	resources, err := api.Unpack[specs.LinuxResources](r.Resources)
	if err != nil {
		return nil, err
	}
	path := bundleOf(r.ID).path("resources.json")
	defer os.Remove(path)
	if err := writeJSON(path, resources); err != nil {
		return nil, err
	}
	return &emptypb.Empty{}, s.crun.run(nil, "update", "--resources", path, r.ID)
}

// watchDelay keeps the watch for OOM kills out of the way of a start. One in that time is told late.
const watchDelay = 250 * time.Millisecond

// CountOOMKills serves [api.CountOOMKills].
func (s *Service) CountOOMKills(ctx context.Context, q api.OOMQuery) (count uint64, err error) {
	p, err := s.get(q.Container, "")
	if err != nil {
		return 0, err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if q.Above != nil {
		select {
		case <-p.Done():
			cancel()
		case <-time.After(watchDelay):
		}
	}
	go func() {
		select {
		case <-p.Done():
			cancel()
		case <-ctx.Done():
		}
	}()
	err = cgroupOf(q.Container).await(ctx, "memory.events", func(events counters) bool {
		count = events["oom_kill"]
		return q.Above == nil || count > *q.Above
	})
	if errors.Is(err, context.Canceled) {
		err = nil
	}
	return count, err
}
