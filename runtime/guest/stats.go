package guest

import (
	"cmp"
	"context"
	"errors"

	"github.com/containerd/cgroups/v3/cgroup2/stats"
	task "github.com/containerd/containerd/api/runtime/task/v3"
	"google.golang.org/protobuf/proto"
)

const maxStatsBytes = 16 << 10

// Stats returns the counters of the container's cgroup, as the guest tells them.
func (p Process) Stats(ctx context.Context) (*stats.Metrics, error) {
	reply, err := p.agent.tasks.Stats(ctx, &task.StatsRequest{ID: p.container})
	if err != nil {
		return nil, p.agent.sanitize(ctx, err)
	}
	return parseStats(reply.GetStats().GetValue())
}

// parseStats keeps only numbers, and has every part that clients read without checking.
func parseStats(data []byte) (*stats.Metrics, error) {
	var m stats.Metrics
	if len(data) > maxStatsBytes || (proto.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(data, &m) != nil {
		return nil, errors.New("the guest sent malformed stats")
	}
	return &stats.Metrics{
		Pids:         cmp.Or(m.Pids, &stats.PidsStat{}),
		CPU:          cmp.Or(m.CPU, &stats.CPUStat{}),
		Memory:       cmp.Or(m.Memory, &stats.MemoryStat{}),
		MemoryEvents: cmp.Or(m.MemoryEvents, &stats.MemoryEvents{}),
		Io:           cmp.Or(m.Io, &stats.IOStat{}),
	}, nil
}
