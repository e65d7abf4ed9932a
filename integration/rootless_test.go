//go:build integration

package integration

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/integration/world"
)

const startingPrivate = "starting a private containerd"

// importImage gives the user's containerd, which must run, an image in the namespace agentvm.
func (u *account) importImage(spec world.ImageSpec) {
	u.t.Helper()
	must(u.t, spec.Archive(u.t.Context(), u.home+"/image.tar"))
	asUser(u, "ctr", "-a", u.socket(), "-n", "agentvm", "images", "import", "image.tar").ok()
}

func (u *account) run(job userJob) result {
	u.t.Helper()
	text, _ := json.Marshal(job) // it has only plain fields
	return asUser(u, userClient, "run", string(text))
}

func TestRootlessDaemon(t *testing.T) {
	begin(t)
	u := newAccount(t)
	asUser(u, userClient, "find").fails("no containerd is running")
	asUser(u, "agentvm", "doctor").has("starts a private one", "private: rootlesskit", "65536 ids for "+userName)

	ids := execute(t, nil, "cat", "/etc/subuid").ok().stdout
	write(t, "/etc/subuid", "")
	asUser(u, "PATH=/nowhere", userClient, "ensure").fails("install containerd", "package rootlesskit", "package uidmap", "usermod --add-subuids")
	write(t, "/etc/subuid", ids)

	asUser(u, "mkdir", "-p", "open/agentvm").ok()
	asUser(u, "XDG_RUNTIME_DIR="+u.home+"/open", userClient, "ensure").fails("mode 0700")

	// The second round starts where a daemon has been.
	for range 2 {
		var starts sync.WaitGroup
		results := make([]result, 4)
		for i := range results {
			starts.Go(func() { results[i] = asUser(u, "LAUNCHERS_OWN=1", userClient, "ensure") })
		}
		starts.Wait()
		said := ""
		for _, r := range results {
			said += r.ok().stdout
		}
		if said != startingPrivate+"\n" {
			t.Errorf("four calls at once said %q", said)
		}
		asUser(u, userClient, "find").prints(u.socket() + " true")
		if env := process(t, "containerd").Read("environ"); !strings.Contains(env, "HOME=") || strings.Contains(env, "LAUNCHERS_OWN") {
			t.Errorf("the daemon's environment is %q", env)
		}
		asUser(u, userClient, "stop").prints()
		asUser(u, userClient, "find").fails("no containerd is running")
	}

	// The node config goes with the daemon.
	asUser(u, "sh", "-ec", "mkdir -p .config/agentvm; touch .config/agentvm/node.toml").ok()
	asUser(u, "agentvm", "doctor").has(u.home + "/.config/agentvm/node.toml")
	const system = "/run/containerd/containerd.sock"
	info, err := os.Stat(filepath.Dir(system))
	must(t, err)
	must(t, os.Chmod(filepath.Dir(system), info.Mode()|0o011))
	must(t, os.Chown(system, 0, userGroup))
	defer func() { must(t, os.Chown(system, 0, 0)) }()
	asUser(u, userClient, "ensure").prints()
	asUser(u, userClient, "find").prints(system + " false")
	asUser(u, "agentvm", "doctor").has("/etc/agentvm/config.toml")
}

func TestRootlessSandbox(t *testing.T) {
	begin(t)
	u := newAccount(t)
	s := serveSite(t, "api.test")
	asUser(u, userClient, "ensure").prints(startingPrivate)
	u.importImage(world.ImageSpec{Name: tools, Programs: []string{"curl"}})
	asUser(u, "git", "init", "-q", "project").ok()
	project, key := u.home+"/project", madeUpKey("sk-")

	done := make(chan result, 1)
	go func() {
		done <- u.run(userJob{
			Runtime: agentvm, Image: tools, Env: []string{"KEY=" + key}, Diff: true,
			Mounts: []specs.Mount{{Type: "bind", Source: project, Destination: "/src", Options: []string{"rbind"}}},
			Annotations: map[string]string{
				"io.agentvm.profile": "ai-agent", "io.agentvm.fs.keep_owner": "true", "io.agentvm.egress.allow": "api.test", "io.agentvm.secret.KEY": "api.test",
			},
			Script: ask + `cd /src; mkdir made; echo $KEY > made/key; echo evil > .git/hooks/pre-commit
				touch /own; chown 7:8 /own; stat -c %u:%g /own; ask https://api.test/; touch ready
				for i in $(seq 600); do [ -e go ] || sleep 0.1; done; curl -sS https://other.test/`,
		})
	}()
	eventually(t, "the guest is ready", func() bool {
		_, err := os.Stat(project + "/ready")
		return err == nil || len(done) > 0
	})
	if len(done) > 0 {
		t.Fatalf("ended early: %s", <-done)
	}
	expectRootlessJails(t)
	asUser(u, "sh", "-c", `cd project; "$0" allow other.test`, u.bin+"/agentvm").ok()
	serveSite(t, "other.test")
	asUser(u, "touch", "project/go").ok()
	(<-done).prints("7:8", "hello from api.test", "hello from other.test", "layer: true")

	s.expect(t, "GET api.test/ Authorization=Bearer "+key)
	if seen := asUser(u, "cat", "project/made/key").ok().stdout; len(seen) != len(key)+1 || strings.Contains(seen, key) {
		t.Errorf("the guest has %q for %q", seen, key)
	}
	owner := fmt.Sprintf("%d:%[1]d", userID)
	asUser(u, "stat", "-c", "%u:%g", "project/made", "project/made/key").prints(owner, owner)
	asUser(u, "cat", "project/.git/hooks/pre-commit").fails("No such file")
	asUser(u, "agentvm", "review", project).ok().has("pre-commit")
	asUser(u, "agentvm", "review", "--apply", "all", project).ok()
	expectFile(t, project+"/.git/hooks/pre-commit", "evil\n")
	asUser(u, "agentvm", "audit").ok().has("api.test")

	for _, runtime := range []string{agentvm, runc} {
		u.run(userJob{Runtime: runtime, Image: tools, Script: "id -u", Annotations: map[string]string{"io.agentvm.profile": "ai-agent"}}).prints("0")
	}
	templates, _ := filepath.Glob(u.home + "/.cache/agentvm/templates/*.template")
	if made := strings.Count(u.log(), "made a template"); made != 1 || len(templates) != 1 {
		t.Errorf("two starts made %d templates, and left %q", made, templates)
	}
	if !strings.Contains(u.log(), "has no host cgroup") {
		t.Error("the log does not say that the sandbox has no cgroup")
	}
	asUser(u, "find", u.runtimeDir+"/agentvm/shims", u.runtimeDir+"/agentvm/containerd", "-type", "s", "-o", "-name", "job").prints()
}

func TestRootlessPullAndRestart(t *testing.T) {
	begin(t)
	u := newAccount(t)
	must(t, w.StartRegistry(t.Context(), func(string, string) world.ImageSpec { return world.ImageSpec{} }))
	t.Cleanup(func() { must(t, os.RemoveAll(world.RegistryHosts)) })
	ctr := func(args ...string) result {
		return asUser(u, append([]string{"ctr", "-a", u.socket(), "-n", "agentvm"}, args...)...)
	}
	asUser(u, userClient, "ensure").prints(startingPrivate)
	// The first is the daemon's own pull, and the second the client's.
	ctr("images", "pull", "--hosts-dir", world.RegistryHosts, "images.test/first:latest").ok()
	ctr("images", "rm", "--sync", "images.test/first:latest").ok()
	ctr("images", "pull", "--local", "--hosts-dir", world.RegistryHosts, busybox).ok()
	u.run(userJob{Runtime: agentvm, Image: busybox, Script: "sleep 3600", Detach: true}).prints()

	asUser(u, userClient, "stop").prints()
	asUser(u, userClient, "ensure").prints(startingPrivate)
	ctr("tasks", "ls").ok().has("RUNNING")
	ctr("tasks", "rm", "-f", "job").ok()
	ctr("containers", "rm", "job").ok()
}

func TestRootlessOnTheOldestContainerd(t *testing.T) {
	begin(t)
	u := newAccount(t)
	execute(t, nil, "cp", filepath.Join(w.Output, "tools/containerd-1.7/containerd"), u.bin).ok()
	asUser(u, userClient, "ensure").prints(startingPrivate)
	asUser(u, "agentvm", "doctor").has("1.7.")
	must(t, world.ImageSpec{Name: busybox}.Archive(t.Context(), u.home+"/image.tar"))
	asUser(u, "ctr", "-a", u.socket(), "-n", "agentvm", "images", "import", "--local", "image.tar").ok()
	u.run(userJob{Runtime: agentvm, Image: busybox, Script: "echo up | tee /file", Diff: true}).prints("up", "layer: true")
}

func TestPrivateDaemonInOtherPlaces(t *testing.T) {
	begin(t)
	u := newAccount(t)
	fallback := fmt.Sprint("/tmp/agentvm-", userID)
	defer os.RemoveAll(fallback)
	asUser(u, "XDG_RUNTIME_DIR=/run", userClient, "ensure").prints(startingPrivate)
	asUser(u, "XDG_RUNTIME_DIR=", userClient, "find").prints(fallback + "/containerd.sock true")
	asUser(u, "XDG_RUNTIME_DIR=", userClient, "stop").prints()

	// Root has one too, if the system has none.
	must(t, w.StopContainerd())
	defer func() { must(t, w.StartContainerd(t.Context(), world.Containerd{})) }()
	t.Setenv("XDG_DATA_HOME", t.TempDir())
	client, socket := filepath.Join(u.bin, userClient), "/run/agentvm/containerd.sock"
	execute(t, nil, client, "ensure").prints(startingPrivate)
	defer func() { execute(t, nil, client, "stop").prints() }()
	execute(t, nil, client, "find").prints(socket + " true")
	must(t, world.ImageSpec{Name: busybox}.Archive(t.Context(), u.home+"/image.tar"))
	ctr(t, "-a", socket, "images", "import", u.home+"/image.tar").ok()
	ctr(t, "-a", socket, "run", "--rm", "--runtime", agentvm, busybox, "private", "echo", "up").prints("up")
}

func expectRootlessJails(t *testing.T) {
	t.Helper()
	for _, name := range []string{qemuProcess, shareProcess, gatewayProcess, holderProcess} {
		p := process(t, name)
		uid, _ := strconv.Atoi(strings.Fields(p.Field("status", "Uid"))[0])
		if name == shareProcess && uid != userID || name != shareProcess && (uid < firstSubID || strings.Trim(p.Field("status", "CapPrm"), "0") != "") {
			t.Errorf("%s is user %d with the capabilities %s", name, uid, p.Field("status", "CapPrm"))
		}
		if p.Field("status", "Seccomp") != "2" || p.Field("status", "NoNewPrivs") != "1" {
			t.Errorf("%s is not confined:\n%s", name, p.Read("status"))
		}
		if _, err := os.Stat(fmt.Sprintf("/proc/%d/root%s", p.Pid, w.Scratch)); !os.IsNotExist(err) {
			t.Errorf("%s sees the host's files: %v", name, err)
		}
	}
}

func TestRootlessSandboxUsesADelegatedCgroup(t *testing.T) {
	begin(t)
	u := newAccount(t)
	// On a host with both versions, the daemon is shown only the second.
	hierarchy := "/sys/fs/cgroup"
	if _, err := os.Stat(hierarchy + "/unified"); err == nil {
		hierarchy += "/unified"
	}
	delegated := filepath.Join(w.Namespace, "user")
	t.Cleanup(func() {
		asUser(u, userClient, "stop").prints()
		world.RemoveCgroups(delegated)
	})
	top := filepath.Join(hierarchy, delegated)
	execute(t, nil, "unshare", append([]string{"-m", "sh", "-ec", `mkdir -p $1/login; chown -R $2 $1; echo $$ > $1/login/cgroup.procs
		mount --bind $0 /sys/fs/cgroup; shift 2; exec "$@"`, hierarchy, top, fmt.Sprint(userID)}, u.command(userClient, "ensure")...)...).prints(startingPrivate)
	u.importImage(world.ImageSpec{Name: busybox})

	done := make(chan result, 1)
	go func() { done <- u.run(userJob{Runtime: agentvm, Image: busybox, Script: "echo up"}) }()
	if got := process(t, shareProcess).Read("cgroup"); !strings.Contains(got, "0::/"+delegated+"/agentvm/job\n") {
		t.Errorf("the file server's cgroups are:\n%s", got)
	}
	(<-done).prints("up")
	eventually(t, "the sandbox's cgroup is gone", func() bool {
		_, err := os.Stat(top + "/agentvm/job")
		return os.IsNotExist(err)
	})
}

// A copy of /dev/zero stands for /dev/kvm, whose owners are the machine's.
func TestRootlessJailOpensADevice(t *testing.T) {
	begin(t)
	u := newAccount(t)
	for i, c := range []struct {
		mode  os.FileMode
		group int
		acl   bool
		want  string
	}{
		{0o666, 0, false, "opened as own with 1 groups"},
		{0o660, userGroup, false, "opened as own with 2 groups"},
		{0o660, 0, true, "opened as owner"},
		{0o660, 0, false, ""},
	} {
		device := fmt.Sprint(filepath.Dir(u.home), "/device", i)
		must(t, unix.Mknod(device, unix.S_IFCHR, int(unix.Mkdev(1, 5))))
		must(t, os.Chown(device, 0, c.group))
		must(t, os.Chmod(device, c.mode))
		if c.acl {
			must(t, unix.Setxattr(device, "system.posix_acl_access", aclFor(userID), 0))
		}
		if r := asUser(u, "rootlesskit", u.bin+"/"+userClient, "read-device", device); c.want == "" {
			r.fails("permission denied", "join the group")
		} else {
			r.ok().has(c.want)
		}
	}
}

// aclFor lets one more user read and write, as logind does for whoever sits at the machine.
func aclFor(uid uint32) []byte {
	const version, owner, user, group, mask, others = 2, 0x01, 0x02, 0x04, 0x10, 0x20
	const readWrite = 6 << 16
	acl, _ := binary.Append(nil, binary.LittleEndian, []uint32{ // of fixed size
		version, owner | readWrite, 0, user | readWrite, uid, group | readWrite, 0, mask | readWrite, 0, others, 0,
	})
	return acl
}
