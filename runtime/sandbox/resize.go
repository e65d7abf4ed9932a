package sandbox

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/agentvm/agentvm/guest-agent/api"
	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/runtime/cgroup"
	"github.com/agentvm/agentvm/runtime/guest"
)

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
	var cpuSets []string
	for _, l := range workloads {
		host.Shares, cpuSets = min(host.Shares+l.shares, maxShares), append(cpuSets, l.cpuSet)
	}
	// A container that is not pinned frees the whole VM.
	if !slices.Contains(cpuSets, "") {
		host.CPUSet = strings.Join(cpuSets, ",")
	}
	return s.cgroup.Limit(host)
}

const maxShares = 1 << 18

// resize fits the VM to its containers.
func (s *Sandbox) resize(ctx context.Context) error {
	workloads := s.workloads()
	size := s.sizer.size(workloads, s.cgroup.MemoryCeiling())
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
	return errors.Join(cpuErr, s.vm.SetMemory(ctx, size.Memory)) // independent: CPUs and memory
}
