package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"runtime"
	"strconv"
	"time"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/guest-agent/api"
	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/runtime/bundle"
	"github.com/agentvm/agentvm/runtime/cgroup"
	"github.com/agentvm/agentvm/runtime/guest"
)

const (
	// helperCPUs and helperMemory are what the host's cgroup allows for QEMU
	// itself, the helpers, and the page cache of the volumes.
	helperCPUs   = 1
	helperMemory = 512 * policy.MiB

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
	// fixed is what the policy sets, and most what the host has.
	fixed, most policy.Resources
	// unlimited is what the containers without a limit get between them.
	unlimited policy.Resources
}

func newSizer(p policy.Policy, byDefault policy.Resources, first *bundle.Bundle) (sizer, error) {
	var host unix.Sysinfo_t
	if err := unix.Sysinfo(&host); err != nil {
		return sizer{}, err
	}
	// CRI tells a pod's own limits, if it has any.
	hint := func(name string) int64 {
		n, _ := strconv.ParseInt(first.Spec.Annotations["io.kubernetes.cri.sandbox-"+name], 10, 64)
		return max(n, 0)
	}
	pod := limits{memory: policy.Size(hint("memory")), quota: hint("cpu-quota"), period: hint("cpu-period")}
	return sizer{
		fixed: p.Resources,
		most: policy.Resources{
			// More CPUs than the host has would only take turns.
			CPUs:   min(runtime.NumCPU(), cmp.Or(p.Resources.CPUs, policy.MaxCPUs)),
			Memory: min(policy.Size(host.Totalram*uint64(host.Unit))/policy.MiB*policy.MiB, cmp.Or(p.Resources.Memory, policy.MaxMemory)),
		},
		unlimited: policy.Resources{
			CPUs:   cmp.Or(roundUp(pod.cpus()), byDefault.CPUs),
			Memory: cmp.Or(withOverhead(pod.memory), byDefault.Memory),
		},
	}, nil
}

// size returns what the policy says, else the sum of the containers' limits.
func (z sizer) size(containers []limits) policy.Resources {
	var (
		cpus   float64
		memory policy.Size
		floor  = policy.Resources{CPUs: 1, Memory: withOverhead(1)}
	)
	for _, l := range containers {
		cpus, memory = cpus+l.cpus(), memory+l.memory
		if l.quota == 0 {
			floor.CPUs = z.unlimited.CPUs
		}
	}
	total := withOverhead(memory)
	for _, l := range containers {
		if l.memory == 0 {
			total = memory + z.unlimited.Memory
		}
	}
	return policy.Resources{
		CPUs:   min(cmp.Or(z.fixed.CPUs, max(roundUp(cpus), floor.CPUs)), z.most.CPUs),
		Memory: min(cmp.Or(z.fixed.Memory, cmp.Or(total, floor.Memory).RoundUp(policy.MiB)), z.most.Memory),
	}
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

// workloads returns the limits that the VM must have room for.
func (s *Sandbox) workloads() []limits {
	var all []limits
	for _, c := range s.containers {
		if !c.bundle.IsPause() {
			all = append(all, c.limits)
		}
	}
	return all
}

// limitHost bounds the sandbox's cgroup for a VM of the given size.
func (s *Sandbox) limitHost(size policy.Resources, workloads []limits) error {
	// The limit never falls, because a guest gives memory back only as it can.
	s.peakMemory = max(s.peakMemory, size.Memory)
	host := cgroup.Limits{CPUs: size.CPUs + helperCPUs, Memory: s.peakMemory + s.peakMemory/32 + helperMemory}
	for _, l := range workloads {
		host.Shares = min(host.Shares+l.shares, maxShares)
	}
	// The whole VM can only be pinned where it holds one container.
	if len(workloads) == 1 {
		host.CPUSet = workloads[0].cpuSet
	}
	return s.cgroup.Limit(host)
}

const maxShares = 1 << 18

// resize fits the VM to its containers.
func (s *Sandbox) resize(ctx context.Context) error {
	workloads := s.workloads()
	size := s.sizer.size(workloads)
	if err := s.limitHost(size, workloads); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, resizeTimeout, fmt.Errorf("no more within %s", resizeTimeout))
	defer cancel()
	var cpuErr error
	if size.CPUs != s.cpus {
		if _, cpuErr = guest.Call(ctx, s.agent, api.SetCPUs, size.CPUs); cpuErr == nil {
			s.cpus = size.CPUs
		}
	}
	return errors.Join(cpuErr, s.vm.SetMemory(ctx, size.Memory))
}
