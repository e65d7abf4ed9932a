//go:build integration

package integration

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/integration/world"
)

func TestHelpersAreJailed(t *testing.T) {
	begin(t)
	box(t, agentvm, "-v", t.TempDir()+":/v:ro", busybox)
	const none, fileCapabilities = "0000000000000000", "00000000800000db"
	for name, want := range map[string]struct {
		root         bool
		capabilities string
		files        []string
	}{
		qemuProcess:    {false, none, []string{"bin", "dev", "etc", "guest", "lib", "lib64", "proc", "sys", "usr"}},
		gatewayProcess: {false, none, nil},
		shareProcess:   {true, fileCapabilities, []string{"proc"}},
		holderProcess:  {false, none, []string{"bin", "dev", "etc", "mnt", "proc", "root", "sys", "tmp", "v", "var"}},
	} {
		p := process(t, name)
		threads, err := os.ReadDir(fmt.Sprintf("/proc/%d/task", p.Pid))
		must(t, err)
		for _, thread := range threads {
			field := func(name string) string { return p.Field("task/"+thread.Name()+"/status", name) }
			got := fmt.Sprintln(field("Uid") == "0 0 0 0", field("CapPrm"), field("NoNewPrivs"), field("Seccomp"), field("Groups"))
			if want := fmt.Sprintln(want.root, want.capabilities, 1, 2, ""); got != want && field("Name") != "" {
				t.Errorf("%s: root, capabilities, no_new_privs, seccomp and groups are %q, want %q", name, got, want)
			}
		}
		for _, kind := range []string{"mnt", "pid", "ipc", "net"} {
			if namespaceOf(t, p, kind) == namespaceOf(t, world.Process{Pid: os.Getpid()}, kind) {
				t.Errorf("%s is in the host's %s namespace", name, kind)
			}
		}
		if got := list(t, fmt.Sprintf("/proc/%d/root", p.Pid)); !slices.Equal(got, want.files) {
			t.Errorf("%s sees %q, want %q", name, got, want.files)
		}
		if strings.Contains(p.Read("environ"), "PATH=") {
			t.Errorf("%s has the shim's environment", name)
		}
	}
	pod := namespaceOf(t, process(t, holderProcess), "net")
	if namespaceOf(t, process(t, gatewayProcess), "net") != pod || namespaceOf(t, process(t, qemuProcess), "net") == pod {
		t.Error("the gateway, and not QEMU, must be in the pod's network namespace")
	}
}

// What follows holds whatever the file server's code does, because the host's kernel enforces it.
func TestFileServerHoldsOnlyItsTrees(t *testing.T) {
	begin(t)
	parent := tree(t, map[string]string{"volume/marker": "", "sibling": ""})
	// containerd passes what it inherits on to its shims.
	inherited, err := unix.Open(parent, unix.O_RDONLY, 0)
	must(t, err)
	restartContainerd(t, world.Containerd{})
	must(t, unix.Close(inherited))
	box(t, agentvm, "-v", parent+"/volume:/v:ro", busybox)
	descriptors, err := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", process(t, shareProcess).Pid))
	must(t, err)
	volumes := 0
	for _, fd := range descriptors {
		// Paths in its trees show as if each tree were the root.
		if target, _ := os.Readlink(fd); regexp.MustCompile(`^/(sys/|proc/|dev/|run/|var/)`).MatchString(target) {
			t.Errorf("the file server holds %s", target)
		}
		if _, err := os.Stat(fd + "/marker"); err != nil {
			continue
		}
		volumes++
		if got := list(t, fd+"/../.."); !slices.Equal(got, []string{"marker"}) {
			t.Errorf("above the volume there is %q", got)
		}
		if err := os.WriteFile(fd+"/marker", nil, 0o644); !strings.Contains(fmt.Sprint(err), "read-only") {
			t.Errorf("writing through its descriptor: %v, want a read-only file system", err)
		}
	}
	if volumes == 0 {
		t.Error("the file server does not hold the volume")
	}
}

func namespaceOf(t *testing.T, p world.Process, kind string) string {
	t.Helper()
	link, err := os.Readlink(fmt.Sprintf("/proc/%d/ns/%s", p.Pid, kind))
	must(t, err)
	return link
}

func list(t *testing.T, dir string) []string {
	t.Helper()
	entries, err := os.ReadDir(dir)
	must(t, err)
	var names []string
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}
