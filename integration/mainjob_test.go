//go:build integration

package integration

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/agentvm/agentvm/integration/world"
)

func TestMainJob(t *testing.T) {
	begin(t)
	expectMainJob(t)
}

func expectMainJob(t *testing.T) {
	t.Helper()
	src := tree(t, map[string]string{"notes": "host\n"})
	r := run(t, "-v", src+":/src", annotation("egress.allow", "api.test"), busybox, "sh", "-c", `
		uname -r | sed 's/\.[0-9]*-/-/'
		echo guest >> /src/notes
		wget -qO- http://api.test/
		wget -qO- http://other.test/ || echo refused by name
		wget -qO- http://`+world.OtherAddress+`/ || echo refused by address
		echo on stderr >&2
		exit 7`)
	if want := "6.12-agentvm\nhello from api.test\nrefused by name\nrefused by address\n"; r.stdout != want || r.status != 7 {
		t.Errorf("%s\nwant status 7 and stdout: %s", r, want)
	}
	r.fails("on stderr")
	expectFile(t, filepath.Join(src, "notes"), "host\nguest\n")
	expectVisits(t, "dns api.test", "tcp "+world.APIAddress+":80", "http api.test")
}

func TestCompiledFlags(t *testing.T) {
	begin(t)
	const awkward = `it's "a" dir, $(touch pwned)`
	project := tree(t, map[string]string{
		"work/" + awkward + "/file": "",
		"docs/readme":               "docs\n",
		"agentvm.toml": `
			[filesystem]
			write = ['''work/` + awkward + `''']
			read = ["docs"]
			[network]
			egress_allow = ["*.wild.test", { host = "other.test", port = 8080 }]
			egress_deny = ["secret.wild.test"]
			[resources]
			memory = "256M"`,
		"task": `
			cat docs/readme
			for f in work/*/file; do echo edited > "$f"; done
			touch docs/new || echo read-only
			wget -qO- http://a.wild.test/ http://other.test:8080/
			wget -qO- http://secret.wild.test/ || echo denied
			awk '/MemTotal/ { print ($2 < 256 * 1024) }' /proc/meminfo
			env | grep -c AGENTVM_ || true`,
	})
	t.Chdir(project)
	// A node's wider default must not widen a compiled policy.
	must(t, w.SetNodeConfig(`default_profile = "container"`))
	execute(t, nil, "sh", "-ec", `
		flags=$(agentvm compile --format nerdctl)
		eval "nerdctl run --rm --log-driver none $flags" '-w "$PWD"' `+busybox+` 'sh -c "$(cat task)"'`,
	).prints("docs", "read-only", "hello from a.wild.test", "hello from other.test:8080", "denied", "1", "0")
	expectFile(t, filepath.Join("work", awkward, "file"), "edited\n")
	if _, err := os.Stat("pwned"); err == nil {
		t.Error("the shell ran a command from a path")
	}
}

func TestPolicyThatDoesNotCompileRunsNothing(t *testing.T) {
	begin(t)
	t.Chdir(tree(t, map[string]string{"agentvm.toml": "[network]\negres_allow = []"}))
	execute(t, nil, "sh", "-c", "nerdctl run --rm $(agentvm compile) "+busybox+" true").
		fails(`agentvm.toml:2: unknown key "egres_allow" in [network]`, "agentvm-compile-failed")
	for _, typo := range []string{"compile agentvm.toml", "compile --polcy x", "complie"} {
		execute(t, nil, "sh", "-c", "nerdctl run --rm $(agentvm "+typo+") "+busybox+" true").fails("agentvm-compile-failed")
	}
}

func TestExample(t *testing.T) {
	example := filepath.Join(t.TempDir(), "example")
	execute(t, nil, "go", "build", "-o", example, "./example").ok()
	// It makes a world of its own inside this one.
	r := execute(t, nil, "env", "-u", "WORLD_INSIDE", "-u", "WORLD_SCRATCH", example).ok()
	for _, want := range []string{"allowed: hello from api.test", "blocked: wget: bad address", "written on the host\nedited in the sandbox"} {
		if !strings.Contains(r.stdout, want) {
			t.Errorf("the example did not print %q: %s", want, r)
		}
	}
	if warned := strings.Contains(r.stdout, "NO SECURITY BOUNDARY"); warned != (w.Accelerator == "tcg") {
		t.Errorf("under %s, warned of emulation = %v", w.Accelerator, warned)
	}
}

func TestInstalledCopy(t *testing.T) {
	begin(t)
	stage := t.TempDir()
	execute(t, nil, "make", "-C", "..", "install", "DESTDIR="+stage, "PREFIX=/opt/agent vm,1").ok()
	restartContainerd(t, world.Containerd{Path: filepath.Join(stage, "opt/agent vm,1/bin") + ":/usr/bin:/usr/sbin"})
	expectMainJob(t)

	must(t, os.Remove(filepath.Join(stage, "opt/agent vm,1/share/agentvm/vmlinux")))
	run(t, busybox, "true").fails("the guest kernel is missing", stage, "make install")
}

// restartContainerd uses c until the test ends.
func restartContainerd(t *testing.T, c world.Containerd) {
	t.Helper()
	must(t, w.RestartContainerd(t.Context(), c))
	t.Cleanup(func() { must(t, w.RestartContainerd(context.WithoutCancel(t.Context()), world.Containerd{})) })
}
