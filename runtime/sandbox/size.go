package sandbox

import (
	"cmp"
	"math"
	"runtime"
	"slices"
	"strconv"
	"time"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/runtime/bundle"
)

const (
	// helperCPUs and helperMemory are what the host's cgroup allows for QEMU
	// itself, the helpers, and the page cache of the volumes.
	helperCPUs   = 1
	helperMemory = 512 * policy.MiB
	// leastHelperMemory, and 1/128 for page tables, is what they need besides page cache.
	leastHelperMemory = 128 * policy.MiB

	resizeTimeout = time.Minute
	defaultPeriod = 100_000
)

// limits are a container's. Zero means that there is none.
type limits struct {
	memory        policy.Size
	quota, period int64
	shares        uint64
	cpuSet        string
}

// with returns l, changed where r has a value. A negative one lifts the limit.
func (l limits) with(r *specs.LinuxResources) limits {
	if r != nil && r.Memory != nil && r.Memory.Limit != nil && *r.Memory.Limit != 0 {
		l.memory = min(policy.Size(max(*r.Memory.Limit, 0)), policy.MaxMemory)
	}
	if r == nil || r.CPU == nil {
		return l
	}
	if quota := r.CPU.Quota; quota != nil && *quota != 0 {
		l.quota = max(*quota, 0)
	}
	if period := r.CPU.Period; period != nil {
		l.period = cmp.Or(int64(*period), l.period)
	}
	if shares := r.CPU.Shares; shares != nil {
		l.shares = cmp.Or(*shares, l.shares)
	}
	l.cpuSet = cmp.Or(r.CPU.Cpus, l.cpuSet)
	return l
}

func (l limits) cpus() float64 { return float64(l.quota) / float64(cmp.Or(l.period, defaultPeriod)) }

// sizer works out how large a VM must be.
type sizer struct {
	// fixed is what the policy sets, and most what the host has and the tier allows.
	fixed, most policy.Resources
	// unlimited is what the containers without a limit get between them.
	unlimited policy.Resources
}

func newSizer(p *policy.Run, byDefault policy.Resources, first *bundle.Bundle) (sizer, error) {
	var host unix.Sysinfo_t
	if err := unix.Sysinfo(&host); err != nil {
		return sizer{}, err
	}
	// CRI tells the pod's own limits, or else the sum of those that its containers have.
	hint := func(name string) int64 {
		n, _ := strconv.ParseInt(first.Spec.Annotations["io.kubernetes.cri.sandbox-"+name], 10, 64)
		return max(n, 0)
	}
	pod := limits{memory: policy.Size(hint("memory")), quota: hint("cpu-quota"), period: hint("cpu-period")}
	tier := p.Ceiling.Resources()
	return sizer{
		fixed: p.Resources,
		most: policy.Resources{
			// More CPUs than the host has would only take turns.
			CPUs:   min(runtime.NumCPU(), cmp.Or(p.Resources.CPUs, tier.CPUs, policy.MaxCPUs)),
			Memory: min(policy.Size(host.Totalram*uint64(host.Unit))/policy.MiB*policy.MiB, cmp.Or(p.Resources.Memory, tier.Memory, policy.MaxMemory)),
		},
		unlimited: policy.Resources{
			CPUs:   max(roundUp(pod.cpus()), byDefault.CPUs),
			Memory: max(withOverhead(pod.memory), byDefault.Memory),
		},
	}, nil
}

// size returns what the policy says, else what the containers' limits add up to.
// ceiling is what the cgroups above the sandbox's allow.
func (z sizer) size(containers []limits, ceiling policy.Size) policy.Resources {
	var (
		cpus   float64
		memory policy.Size
	)
	for _, l := range containers {
		cpus, memory = cpus+l.cpus(), memory+l.memory
	}
	need := policy.Resources{CPUs: max(roundUp(cpus), 1), Memory: withOverhead(max(memory, 1))}
	if slices.ContainsFunc(containers, func(l limits) bool { return l.quota == 0 }) {
		need.CPUs = max(need.CPUs, z.unlimited.CPUs)
	}
	if slices.ContainsFunc(containers, func(l limits) bool { return l.memory == 0 }) {
		need.Memory = memory + z.unlimited.Memory
	}
	// Past the ceiling the host would kill the whole VM. Below it, the guest kills one process.
	fits := max(ceiling-ceiling/128-leastHelperMemory, policy.MinMemory)
	return policy.Resources{
		CPUs:   min(cmp.Or(z.fixed.CPUs, need.CPUs), z.most.CPUs),
		Memory: min(cmp.Or(z.fixed.Memory, need.Memory), z.most.Memory, fits).RoundUp(policy.MiB),
	}
}

// leastReach is what any VM can grow to. QEMU spends 1 MiB for each 10 GiB of it, used or not.
const leastReach = 64 * policy.GiB

// reach returns the most that a VM which starts at a size can grow to.
func (z sizer) reach(first policy.Resources) policy.Resources {
	memory := leastReach
	for memory < 2*max(first.Memory, z.unlimited.Memory) {
		memory *= 2
	}
	return policy.Resources{CPUs: z.most.CPUs, Memory: min(memory, z.most.Memory)}
}

func roundUp(cpus float64) int { return int(min(math.Ceil(cpus), policy.MaxCPUs)) }

// withOverhead adds room for the guest's kernel and agent, so that a container
// meets its own limit before the VM's. Page descriptors take 1/64 of memory.
func withOverhead(limit policy.Size) policy.Size {
	if limit == 0 {
		return 0
	}
	return limit + limit/32 + policy.MinMemory
}
