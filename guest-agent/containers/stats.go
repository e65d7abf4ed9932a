package containers

import (
	"context"
	"fmt"
	"strings"

	"github.com/containerd/cgroups/v3/cgroup2/stats"
	task "github.com/containerd/containerd/api/runtime/task/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/anypb"
)

// stats reads the files itself. The cgroups package would bring D-Bus and a BPF
// loader into every guest.
func (s *Service) stats(_ context.Context, r *task.StatsRequest) (*task.StatsResponse, error) {
	c := cgroupOf(r.ID)
	count := func(file string) uint64 { return parseCount(c.read(file)) }
	packed, err := anypb.New(&stats.Metrics{
		Pids: &stats.PidsStat{Current: count("pids.current"), Limit: count("pids.max")},
		CPU:  fill(&stats.CPUStat{}, c.counters("cpu.stat")),
		Memory: fill(&stats.MemoryStat{
			Usage: count("memory.current"), UsageLimit: count("memory.max"), MaxUsage: count("memory.peak"),
			SwapUsage: count("memory.swap.current"), SwapLimit: count("memory.swap.max"),
		}, c.counters("memory.stat")),
		MemoryEvents: fill(&stats.MemoryEvents{}, c.counters("memory.events")),
		Io:           &stats.IOStat{Usage: c.ioEntries()},
	})
	return &task.StatsResponse{Stats: packed}, err
}

// fill sets the fields of a message that have the names of counters.
func fill[M proto.Message](message M, values counters) M {
	m := message.ProtoReflect()
	for name, value := range values {
		if field := m.Descriptor().Fields().ByName(protoreflect.Name(name)); field != nil && field.Kind() == protoreflect.Uint64Kind {
			m.Set(field, protoreflect.ValueOfUint64(value))
		}
	}
	return message
}

func (c cgroup) ioEntries() (entries []*stats.IOEntry) {
	for line := range strings.Lines(c.read("io.stat")) {
		var e stats.IOEntry
		if _, err := fmt.Sscanf(line, "%d:%d rbytes=%d wbytes=%d rios=%d wios=%d", &e.Major, &e.Minor, &e.Rbytes, &e.Wbytes, &e.Rios, &e.Wios); err == nil {
			entries = append(entries, &e)
		}
	}
	return entries
}
