package sandbox

import (
	"math"
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/runtime/bundle"
)

func TestSize(t *testing.T) {
	const mib, none = policy.MiB, policy.Size(math.MaxInt64)
	small, free := limits{memory: 64 * mib, quota: 60_000}, limits{}
	for name, c := range map[string]struct {
		fixed      policy.Resources
		containers []limits
		ceiling    policy.Size
		want       policy.Resources
	}{
		"only the pause container":     {ceiling: none, want: policy.Resources{CPUs: 1, Memory: 129 * mib}},
		"no limits":                    {containers: []limits{free, free}, ceiling: none, want: policy.Resources{CPUs: 3, Memory: 2048 * mib}},
		"limits add up":                {containers: []limits{small, small}, ceiling: none, want: policy.Resources{CPUs: 2, Memory: 260 * mib}},
		"a sidecar's limit is its own": {containers: []limits{small, free}, ceiling: none, want: policy.Resources{CPUs: 3, Memory: 2112 * mib}},
		"the policy wins": {
			fixed: policy.Resources{CPUs: 4, Memory: 1024 * mib}, containers: []limits{small}, ceiling: none, want: policy.Resources{CPUs: 4, Memory: 1024 * mib},
		},
		"the host is the most": {containers: []limits{{memory: policy.TiB, quota: 1 << 60}}, ceiling: none, want: policy.Resources{CPUs: 8, Memory: 32768 * mib}},
		"the pod's cgroup too": {containers: []limits{free}, ceiling: 1024 * mib, want: policy.Resources{CPUs: 3, Memory: 888 * mib}},
	} {
		// kubelet's hint is the sum of whichever limits there are.
		pause := &bundle.Bundle{Spec: &specs.Spec{Annotations: map[string]string{"io.kubernetes.cri.sandbox-memory": "67108864"}}}
		z, err := newSizer(&policy.Run{Policy: policy.Policy{Resources: c.fixed}}, policy.Resources{CPUs: 3, Memory: 2048 * mib}, pause)
		z.most = policy.Resources{CPUs: 8, Memory: 32768 * mib}
		if got := z.size(c.containers, c.ceiling); err != nil || got != c.want {
			t.Errorf("%s: got %+v, %v; want %+v", name, got, err, c.want)
		}
	}
}

func TestReach(t *testing.T) {
	const gib = policy.GiB
	for _, c := range []struct{ first, unlimited, most, want policy.Size }{
		{2 * gib, 2 * gib, 24 * gib, 24 * gib},
		{2 * gib, 2 * gib, policy.TiB, 64 * gib},
		{100 * gib, 2 * gib, policy.TiB, 256 * gib},
		{gib / 8, 40 * gib, policy.TiB, 128 * gib},
	} {
		z := sizer{most: policy.Resources{Memory: c.most}, unlimited: policy.Resources{Memory: c.unlimited}}
		if got := z.reach(policy.Resources{Memory: c.first}).Memory; got != c.want {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}
