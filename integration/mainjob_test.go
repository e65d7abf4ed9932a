//go:build integration

package integration

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/agentvm/agentvm/integration/world"
	"github.com/agentvm/agentvm/runtime/node"
)

func TestMainJob(t *testing.T) {
	begin(t)
	expectMainJob(t)
	if w.Nested {
		// KVM needs no config. Now that there is a template, the default deadline is long enough.
		must(t, os.Remove(node.DefaultPath))
		expectMainJob(t)
	}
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
