//go:build conformance

package integration

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/integration/world"
)

// release is the last commit, cloned and built as some version.
type release struct{ checkout, tarball, deb string }

func buildRelease(t *testing.T, version string, targets ...string) release {
	t.Helper()
	checkout, packages := t.TempDir(), t.TempDir()
	execute(t, nil, "git", "-c", "safe.directory=*", "clone", "-q", "..", checkout).ok()
	execute(t, nil, "make", append([]string{"-C", checkout, "VERSION=" + version}, targets...)...).ok()
	execute(t, nil, "cp", "-rT", checkout+"/_output/dist", packages).ok()
	return release{checkout, packages + "/agentvm-" + version + "-linux-amd64.tar.gz", packages + "/agentvm_" + version + "_amd64.deb"}
}

// overlayUsr catches what is written to /usr until the test ends. The world does so for dpkg's database.
func overlayUsr(t *testing.T) {
	t.Helper()
	upper := tree(t, nil)
	must(t, unix.Mount("overlay", "/usr", "overlay", 0, "lowerdir=/usr,upperdir="+upper+",workdir="+t.TempDir()))
	t.Cleanup(func() { must(t, unix.Unmount("/usr", unix.MNT_DETACH)) })
	execute(t, nil, "../packaging/install.sh", "--remove", "/usr/local").ok() // the machine may have its own
}

// installedFiles lists those of agentvm below a prefix, with their modes and owners.
func installedFiles(t *testing.T, prefix string) string {
	t.Helper()
	return execute(t, nil, "sh", "-c", `cd "$0" && find bin share ! -type d -path '*agentvm*' -printf '%p %m %U:%G\n' | sort`, prefix).ok().stdout
}

// installWay is one of those in docs/install.md.
type installWay struct {
	name, prefix    string
	install, remove func(*testing.T, release) result
}

func fromTarball(args ...string) func(*testing.T, release) result {
	return func(t *testing.T, r release) result {
		dir := t.TempDir()
		defer os.RemoveAll(dir)
		execute(t, nil, "tar", "-C", dir, "--strip-components=1", "-xf", r.tarball).ok()
		return execute(t, nil, dir+"/install.sh", args...)
	}
}

var installWays = []installWay{
	{"deb", "/usr",
		func(t *testing.T, r release) result { return execute(t, nil, "dpkg", "--no-triggers", "-i", r.deb) },
		func(t *testing.T, _ release) result { return execute(t, nil, "dpkg", "--no-triggers", "-P", "agentvm") }},
	{"tarball", "/opt/elsewhere", fromTarball("/opt/elsewhere"), fromTarball("--remove", "/opt/elsewhere")},
	{"make", "/usr/local",
		func(t *testing.T, r release) result { return execute(t, nil, "make", "-C", r.checkout, "install") },
		func(t *testing.T, r release) result { return execute(t, nil, "make", "-C", r.checkout, "uninstall") }},
}

func TestConformanceInstall(t *testing.T) {
	stage := t.TempDir()
	older, newer := buildRelease(t, "1.0.0", "install", "DESTDIR="+stage, "dist"), buildRelease(t, "1.0.1", "dist")
	files := installedFiles(t, stage+"/usr/local")
	for _, want := range []string{"bin/agentvm 755 0:0", "man1/agentvm-setup.1.gz 644 0:0", "completions/agentvm 644", "licenses/crun/copyright 644",
		"licenses/glibc/copyright", "licenses/linux", "licenses/GPL-2", "fragments/base.config", "licenses/go/github.com/spf13/cobra/LICENSE"} {
		if !strings.Contains(files, want) {
			t.Errorf("make install left out %q:\n%s", want, files)
		}
	}
	execute(t, nil, "sh", "-c", `man -M "$0" agentvm-setup | grep -q -e --undo`, stage+"/usr/local/share/man").ok()
	must(t, w.StartRegistry(t.Context(), standIn))
	for _, way := range installWays {
		t.Run(way.name, func(t *testing.T) {
			overlayUsr(t)
			way.install(t, older).ok()
			if got := installedFiles(t, way.prefix); got != files {
				t.Errorf("it installed\n%s\nand make install\n%s", got, files)
			}
			program := way.prefix + "/bin/agentvm"
			original := setUpContainerd(t, program)
			begin(t)
			expectMainJob(t)
			expectInstalledRun(t, program, func() { way.install(t, newer).ok() })
			way.install(t, older).ok()
			expectUpgradeSurvived(t, way, older, newer)

			execute(t, nil, program, "setup", "--undo").ok()
			expectFile(t, world.ContainerdConfig, original)
			way.remove(t, newer).ok()
			if left := installedFiles(t, way.prefix) + installedFiles(t, "/usr/local"); left != "" {
				t.Errorf("removing left\n%s", left)
			}
		})
	}
}

// setUpContainerd runs setup and restarts containerd, with no build on its PATH. It returns the config from before.
func setUpContainerd(t *testing.T, program string) string {
	t.Helper()
	c := world.Containerd{CRI: true, Path: "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin"}
	restartContainerd(t, c)
	original, err := os.ReadFile(world.ContainerdConfig)
	must(t, err)
	if r := execute(t, nil, program, "setup", "--dry-run", "--json").ok(); !strings.Contains(r.stdout, `"restartContainerd": true`) {
		t.Errorf("no restart is foreseen: %s", r)
	}
	expectFile(t, world.ContainerdConfig, string(original))
	if r := execute(t, nil, program, "setup").ok(); !strings.Contains(r.stdout, "restart containerd") {
		t.Errorf("no restart is asked for: %s", r)
	}
	execute(t, nil, program, "setup").prints("nothing to change")
	c.KeepConfig = true
	must(t, w.RestartContainerd(t.Context(), c))
	return string(original)
}

// expectUpgradeSurvived upgrades under a running pod.
func expectUpgradeSurvived(t *testing.T, way installWay, older, newer release) {
	t.Helper()
	crictl := func(args ...string) result {
		t.Helper()
		return execute(t, nil, "crictl", append([]string{"--runtime-endpoint", criEndpoint, "--timeout", "2m"}, args...)...)
	}
	const container = `{"metadata": {"name": %[1]q}, "image": {"image": "images.test/probe"}, "log_path": "%[1]s.log",
		"command": ["sh", "-c", "until [ -e /dev/shm/go ]; do sleep 0.1; done; echo %[1]s; exec sleep 600"]}`
	dir := tree(t, map[string]string{
		"pod":   fmt.Sprintf(`{"metadata": {"name": "p", "namespace": "n", "uid": "u"}, "log_directory": %q, "linux": {"cgroup_parent": "/%s"}}`, t.TempDir(), w.Namespace),
		"first": fmt.Sprintf(container, "first"), "later": fmt.Sprintf(container, "later"),
	})
	eventually(t, "CRI is ready", func() bool { return crictl("pull", "images.test/probe").status == 0 })
	defer crictl("rmp", "-fa")
	pod := strings.TrimSpace(crictl("runp", "--runtime", "agentvm-owner", dir+"/pod").ok().stdout)
	start := func(name string) string {
		id := strings.TrimSpace(crictl("create", pod, dir+"/"+name, dir+"/pod").ok().stdout)
		crictl("start", id).ok()
		return id
	}
	first := start("first")
	expectShimOf(t, older, newer)
	expectReplaced(t, way.prefix, func() { way.install(t, newer).ok() })
	expectShimOf(t, older, newer)

	crictl("exec", first, "sh", "-c", "touch /dev/shm/go && echo alive").prints("alive")
	for name, id := range map[string]string{"first": first, "later": start("later")} {
		eventually(t, name+" has logged", func() bool { return crictl("logs", id).stdout == name+"\n" })
	}
	crictl("stop", "--timeout", "0", first).ok()
	crictl("rm", first).ok()
	crictl("stopp", pod).ok()
	crictl("rmp", pod).ok()
	expectNothingLeft(t)

	box(t, agentvm, busybox)
	expectShimOf(t, newer, older)
}

// expectShimOf requires that the one running shim was started from the program of want, and not of other.
func expectShimOf(t *testing.T, want, other release) {
	t.Helper()
	running := fmt.Sprintf("/proc/%d/exe", process(t, shimProcess).Pid)
	execute(t, nil, "cmp", running, want.checkout+"/_output/bin/"+shimProcess).ok()
	execute(t, nil, "cmp", running, other.checkout+"/_output/bin/"+shimProcess).fails()
}

// expectReplaced requires that upgrade makes new files of those that a sandbox has open.
func expectReplaced(t *testing.T, prefix string, upgrade func()) {
	t.Helper()
	before := map[string]os.FileInfo{}
	for _, name := range []string{"bin/agentvm", "bin/" + shimProcess, "share/agentvm/vmlinux", "share/agentvm/guest.cpio"} {
		file, err := os.Open(filepath.Join(prefix, name))
		must(t, err)
		defer file.Close() // so that its inode is not used again
		before[file.Name()], err = file.Stat()
		must(t, err)
	}
	upgrade()
	for path, old := range before {
		if now, err := os.Stat(path); err != nil || os.SameFile(old, now) {
			t.Errorf("%s was not replaced: %v", path, err)
		}
	}
}

// expectInstalledRun upgrades under a sandbox of `agentvm run`, which must keep its VM and its home.
func expectInstalledRun(t *testing.T, program string, upgrade func()) {
	t.Helper()
	project := tree(t, nil)
	as := func(args ...string) result {
		return execute(t, nil, "env", append([]string{"-C", project, "XDG_DATA_HOME=" + w.Scratch, program}, args...)...)
	}
	sh := func(script string) result { return as("run", "--image", busybox, "--", "sh", "-ec", script) }
	sh("echo installed; cat /proc/sys/kernel/random/boot_id > ~/boot").prints("installed")
	upgrade()
	const compare = `[ "$(cat /proc/sys/kernel/random/boot_id)" = "$(cat ~/boot)" ] && echo same || wc -l < ~/boot`
	sh(compare).prints("same")
	as("stop", "--all").ok()
	sh(compare).prints("1")
	as("stop", "--all").ok()
}
