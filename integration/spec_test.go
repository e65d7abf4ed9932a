//go:build integration

package integration

import (
	"context"
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/core/containers"
	"github.com/containerd/containerd/v2/pkg/cio"
	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/agentvm/agentvm/integration/world"
)

func TestSpecMatchesRunc(t *testing.T) {
	dir := tree(t, map[string]string{
		"seccomp.json": `{"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [{"names": ["mkdir", "mkdirat"], "action": "SCMP_ACT_ERRNO", "errnoRet": 30}]}`,
		"init":         "#!/bin/sh\nshift; \"$@\"; exit\n",
	})
	must(t, os.Chmod(dir+"/init", 0o755))
	const (
		capabilities = `grep -E '^(Cap(Prm|Eff|Bnd|Amb)|NoNewPrivs|Seccomp:)' /proc/self/status`
		mountOf      = `m() { awk -v p=$1 '$2 == p { print $3, $4 }' /proc/mounts | sed 's/,inode64//; s/,relatime//'; }; `
	)
	for name, c := range map[string]struct{ flags, script string }{
		"users and groups": {"-u www-data --group-add 7 --group-add nogroup", "id -u; id -g; id -G | tr ' ' '\n' | sort -u; echo $HOME"},
		"capabilities":     {"--cap-drop ALL --cap-add NET_ADMIN --cap-add CHOWN --security-opt no-new-privileges", capabilities + "; chown 1 /tmp; mount -t tmpfs t /mnt"},
		"rlimits":          {"--ulimit nofile=100:200 --ulimit nproc=300:400 --ulimit core=0", "ulimit -Sn; ulimit -Hn; ulimit -Su; ulimit -c"},
		"default seccomp":  {"", capabilities + "; unshare -U true"},
		"own seccomp":      {"--security-opt seccomp=" + dir + "/seccomp.json", "mkdir /new; touch /new && echo touched"},
		"sysctls": {
			"--sysctl net.core.somaxconn=77 --sysctl kernel.shmmni=99 --sysctl fs.mqueue.msg_max=11",
			"cd /proc/sys; cat net/core/somaxconn kernel/shmmni fs/mqueue/msg_max net/ipv4/ip_unprivileged_port_start",
		},
		"masked and read-only paths": {"", "ls /sys/firmware; cat /proc/keys; echo 1 > /proc/sys/vm/drop_caches; touch /sys/x"},
		"tmpfs and shm": {
			"--read-only --tmpfs /scratch:size=2m,mode=1770,exec --shm-size 3m",
			mountOf + "m /scratch; m /dev/shm; stat -c %a /scratch; touch /new; dd if=/dev/zero of=/dev/shm/f bs=1M count=4 2>&1 | grep -c 'No space'",
		},
		"pids and OOM score": {"--pids-limit 5 --oom-score-adj 321", "cat /proc/self/oom_score_adj; for i in 1 2 3 4 5 6; do sleep 1 & done"},
		"init":               {"--init --init-binary " + dir + "/init", "echo $PPID"},
		"privileged":         {"--privileged", "mount -t tmpfs t /mnt && hostname new && hostname; grep Seccomp: /proc/self/status"},
		"host's UTS":         {"--uts host", "hostname"},
		"guest's own device": {"--device /dev/net/tun --cap-add NET_ADMIN", "stat -c '%F %t:%T' /dev/net/tun; tunctl -t tap0"},
	} {
		t.Run(name, func(t *testing.T) {
			begin(t)
			compareWithRunc(t, func(runtime string) result {
				args := append(strings.Fields(c.flags), containerProfile, busybox, "sh", "-c", "exec 2>&1; "+c.script)
				r := nerdctl(t, runArgs(runtime, args...)...)
				if r.stdout == "" {
					t.Errorf("it did not run: %s", r)
				}
				return r
			})
		})
	}
}

func TestPrivilegedStaysInTheVM(t *testing.T) {
	begin(t)
	run(t, "--privileged", busybox, "sh", "-c", `
		find /dev -type b | wc -l; ls /dev/kvm /dev/mem 2>/dev/null
		mknod /dev/disk b 254 0; cat /dev/disk 2>&1 | grep -o 'No such device'
		wget -qO- `+world.APIAddress+` 2>&1 | grep -o refused`).prints("0", "No such device", "refused")
}

func TestSpecThatIsNewerThanOurs(t *testing.T) {
	begin(t)
	s := connect(t)
	c := s.container(agentvm, "exit 6", func(spec *specs.Spec) {
		spec.Version = "1.9.0"
		spec.Linux.Namespaces = append(spec.Linux.Namespaces, specs.LinuxNamespace{Type: specs.TimeNamespace})
	})
	must(t, c.Update(s.ctx, func(_ context.Context, _ *client.Client, stored *containers.Container) error {
		text := strings.Replace(string(stored.Spec.GetValue()), `"linux":{`, `"future":[1],"linux":{"future":{"a":1},`, 1)
		stored.Spec = &anypb.Any{TypeUrl: stored.Spec.GetTypeUrl(), Value: json.RawMessage(text)}
		return nil
	}))
	task, err := c.NewTask(s.ctx, cio.NullIO)
	must(t, err)
	must(t, task.Start(s.ctx))
	s.finish(task)
	if status, err := task.Status(s.ctx); err != nil || status.ExitStatus != 6 {
		t.Errorf("got %+v, %v; want the status 6", status, err)
	}
}

func TestResizeBeforeTheStart(t *testing.T) {
	begin(t)
	s, dir := connect(t), t.TempDir()
	terminal := cio.NewCreator(cio.WithStreams(strings.NewReader(""), io.Discard, nil), cio.WithTerminal)
	task, err := s.container(agentvm, "stty size > /v/first; sleep 600", func(spec *specs.Spec) {
		withVolume(dir)(spec)
		spec.Process.Terminal = true
	}).NewTask(s.ctx, terminal)
	must(t, err)
	must(t, task.Resize(s.ctx, 90, 30))
	must(t, task.Start(s.ctx))
	exec, err := task.Exec(s.ctx, "e", &specs.Process{Terminal: true, Cwd: "/", Args: []string{"/bin/sh", "-c", "stty size > /v/exec"}}, terminal)
	must(t, err)
	must(t, exec.Resize(s.ctx, 120, 40))
	must(t, exec.Start(s.ctx))
	s.finish(exec)
	expectFile(t, dir+"/first", "30 90\n")
	expectFile(t, dir+"/exec", "40 120\n")
}

func TestCopyBothWays(t *testing.T) {
	begin(t)
	compareWithRunc(t, func(runtime string) result {
		dir := tree(t, map[string]string{"in/file": "from the host\n"})
		id := box(t, runtime, busybox)
		sh(t, id, "echo old > /tmp/file; echo from the guest > /etc/agentvm-marker").ok()
		nerdctl(t, "cp", dir+"/in/file", id+":/tmp/file").ok()
		nerdctl(t, "cp", id+":/etc/agentvm-marker", dir+"/out").ok()
		expectFile(t, dir+"/out", "from the guest\n")
		nerdctl(t, "commit", id, "images.test/copied").ok()
		nerdctl(t, runArgs(runc, "images.test/copied", "cat", "/etc/agentvm-marker")...).prints("from the guest")
		return sh(t, id, "cat /tmp/file")
	}).prints("from the host")
}

func TestSubmountsMatchRunc(t *testing.T) {
	begin(t)
	compareWithRunc(t, func(runtime string) result {
		dir := tree(t, map[string]string{"early/.keep": "", "late/.keep": ""})
		mount := func(name string) {
			must(t, unix.Mount("tmpfs", filepath.Join(dir, name), "tmpfs", 0, ""))
			t.Cleanup(func() { must(t, unix.Unmount(filepath.Join(dir, name), unix.MNT_DETACH)) })
			write(t, filepath.Join(dir, name, "mounted"), "")
		}
		mount("early")
		id := box(t, runtime, containerProfile, "-v", dir+":/private:rprivate", "-v", dir+":/follows:rslave", busybox)
		mount("late")
		return sh(t, id, "ls /private/early /private/late /follows/late")
	})
}

func TestContainersInsideTheSandbox(t *testing.T) {
	const image = "images.test/engine:latest"
	must(t, w.Import(t.Context(), world.ImageSpec{Name: image, Programs: []string{"containerd", "containerd-shim-runc-v2", "ctr", "runc"}}))
	dir := t.TempDir()
	// Through the transfer service, a busy machine can cut the archive short.
	ctr(t, "images", "export", "--local", dir+"/inner.tar", busybox).ok()
	const (
		startEngine = `
			mkdir -p /sys/fs/cgroup/engine; for pid in $(cat /sys/fs/cgroup/cgroup.procs); do echo $pid > /sys/fs/cgroup/engine/cgroup.procs; done 2>/dev/null
			printf 'version = 2\ndisabled_plugins = ["io.containerd.grpc.v1.cri"]' > /tmp/config
			containerd -c /tmp/config > /tmp/log 2>&1 &
			until ctr version > /dev/null 2>&1; do sleep 0.5; done
			`
		runInner = `ctr run --rm ` + busybox + ` inner sh -c 'echo data > /file; cat /file; grep " / " /proc/mounts | cut -d" " -f3'
			grep /var/lib/containerd /proc/mounts | cut -d' ' -f3`
	)
	for name, volume := range map[string]string{"own disk": "--quiet", "in a volume": "--volume=" + t.TempDir() + ":/var/lib/containerd"} {
		t.Run(name, func(t *testing.T) {
			begin(t)
			id := box(t, agentvm, "--privileged", "-v", dir+":/images:ro", volume, image)
			sh(t, id, startEngine+"ctr images import /images/inner.tar > /dev/null; "+runInner).prints("data", "overlay", "ext4")
			if volume != "--quiet" {
				run(t, "--privileged", volume, busybox, "true").fails("in use by another container")
			}
			// What the engine stored outlives the VM.
			nerdctl(t, "restart", "-t", "0", id).ok()
			sh(t, id, "find /var/lib/containerd -path '*/etc/passwd' | wc -l").prints("1")
		})
	}
}
