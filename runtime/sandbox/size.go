package sandbox

import (
	"cmp"
	"runtime"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/runtime/node"
)

// size returns the VM's size: what the policy says, else what the container's
// limits need, else the node's default.
func size(config node.Config, p policy.Policy, spec *specs.Spec) policy.Resources {
	limits := limitsOf(spec.Linux.Resources)
	return policy.Resources{
		// More CPUs than the host has would only take turns.
		CPUs:   min(cmp.Or(p.Resources.CPUs, limits.CPUs, config.Resources.CPUs), runtime.NumCPU(), policy.MaxCPUs),
		Memory: min(cmp.Or(p.Resources.Memory, withOverhead(limits.Memory), config.Resources.Memory), policy.MaxMemory),
	}
}

// limitsOf returns zero for what is not limited.
func limitsOf(r *specs.LinuxResources) (limits policy.Resources) {
	if r == nil {
		return limits
	}
	if r.Memory != nil && r.Memory.Limit != nil && *r.Memory.Limit > 0 {
		limits.Memory = min(policy.Size(*r.Memory.Limit), policy.MaxMemory)
	}
	if c := r.CPU; c != nil && c.Quota != nil && *c.Quota > 0 {
		period := int64(100_000)
		if c.Period != nil && *c.Period > 0 {
			period = int64(*c.Period)
		}
		limits.CPUs = int((*c.Quota-1)/period + 1)
	}
	return limits
}

// withOverhead adds room for the guest's kernel and agent, so that a container
// meets its own limit before the VM's. Page descriptors take 1/64 of memory.
func withOverhead(limit policy.Size) policy.Size {
	if limit == 0 {
		return 0
	}
	return (limit + limit/32 + policy.MinMemory).RoundUp(policy.MiB)
}
