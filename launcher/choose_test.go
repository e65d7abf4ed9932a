package launcher

import (
	"strings"
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/agentvm/agentvm/policy"
)

// running returns a sandbox with mounts in the form SOURCE:DESTINATION[:ro].
func running(name, cwd string, mounts ...string) Sandbox {
	s, spec := Sandbox{Name: name, fromRun: strings.HasPrefix(name, "run")}, specs.Spec{Process: &specs.Process{Cwd: cwd}}
	for _, m := range mounts {
		parts := strings.Split(m, ":")
		spec.Mounts = append(spec.Mounts, specs.Mount{Source: parts[0], Destination: parts[1], Options: parts[2:]})
	}
	s.addHostDirs(&spec)
	return s
}

func TestChooseStaysInTheProject(t *testing.T) {
	inA := Location{Top: "/code/a", Owns: func(dir string) bool { return policy.Within("/code/a", dir) && dir != "/code/a/nested" }}
	afterRun := inA
	afterRun.HasRun = true
	own, other := running("run-a", "/code/a", "/code/a:/code/a"), running("run-b", "/code/b", "/code/b:/code/b", "/code/a:/code/a")
	pod := running("pod", "/", "/var/lib/kubelet/pods/1/token:/token:ro", "proc:/proc")
	for name, c := range map[string]struct {
		here Location
		all  []Sandbox
		want string
	}{
		"its own among others":             {afterRun, []Sandbox{other, own, pod}, "run-a"},
		"its own, with the parent granted": {afterRun, []Sandbox{running("run-a", "/code/a", "/code:/code")}, "run-a"},
		"another project's":                {afterRun, []Sandbox{other}, ""},
		"another project's, from home":     {Location{}, []Sandbox{other}, ""},
		"the parent's":                     {inA, []Sandbox{running("run-code", "/code", "/code:/code")}, ""},
		"a worktree's":                     {afterRun, []Sandbox{running("run-a-x", "/code/a", "/data/x:/code/a")}, ""},
		"a build step":                     {afterRun, []Sandbox{running("run-build", "/", "/code/a:/context:ro")}, ""},
		"two of its own":                   {afterRun, []Sandbox{own, own}, ""},
		"a container that mounts it":       {afterRun, []Sandbox{pod, running("c", "/", "/code/a:/src", "/cache:/cache")}, "c"},
		"a container that reads it":        {inA, []Sandbox{running("c", "/", "/code/a/src:/src:ro")}, "c"},
		"a container of the parent":        {inA, []Sandbox{running("c", "/", "/code:/src")}, ""},
		"a container of a nested project":  {inA, []Sandbox{running("c", "/", "/code/a/nested:/src")}, ""},
		"a container that works elsewhere": {inA, []Sandbox{running("c", "/b", "/code/a:/a", "/code/b:/b")}, ""},
		"a container that writes another":  {inA, []Sandbox{running("c", "/", "/code/a:/a:ro", "/code/b:/b")}, ""},
		"the only container, from home":    {Location{}, []Sandbox{running("c", "/", "/code/b:/b")}, "c"},
		"the only pod":                     {inA, []Sandbox{pod}, "pod"},
		"the only pod, where runs are":     {afterRun, []Sandbox{pod}, ""},
	} {
		if got, err := Choose(c.all, c.here); got.Name != c.want || (err != nil) != (c.want == "") {
			t.Errorf("%s: got %q and %v, want %q", name, got.Name, err, c.want)
		}
	}
}
