//go:build integration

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

// loopDisk returns a block device of the test's own that starts with contents, and the
// file behind it. The kernel frees it when the test ends, however that happens.
func loopDisk(t *testing.T, contents string) (node, image string) {
	t.Helper()
	image = filepath.Join(t.TempDir(), "disk")
	write(t, image, contents)
	must(t, os.Truncate(image, 4<<20))
	file, err := os.OpenFile(image, os.O_RDWR, 0)
	must(t, err)
	defer file.Close()
	control, err := os.Open("/dev/loop-control")
	must(t, err)
	defer control.Close()
	eventually(t, "a loop device is free", func() bool {
		number, err := unix.IoctlRetInt(int(control.Fd()), unix.LOOP_CTL_GET_FREE)
		must(t, err)
		node = fmt.Sprint("/dev/loop", number)
		loop, err := os.OpenFile(node, os.O_RDWR, 0)
		must(t, err)
		t.Cleanup(func() { loop.Close() })
		return unix.IoctlLoopConfigure(int(loop.Fd()), &unix.LoopConfig{Fd: uint32(file.Fd()), Info: unix.LoopInfo64{Flags: unix.LO_FLAGS_AUTOCLEAR}}) == nil
	})
	return node, image
}

func expectStart(t *testing.T, path, want string) {
	t.Helper()
	if got, err := os.ReadFile(path); err != nil || !strings.HasPrefix(string(got), want) {
		t.Errorf("%s starts with %.20q (%v), want %q", path, got, err, want)
	}
}

func TestBlockDevices(t *testing.T) {
	// An image that would be probed as qcow2 must stay bytes.
	data, dataImage := loopDisk(t, "QFI\xfb\x00\x00\x00\x03")
	fixed, _ := loopDisk(t, "fixed\n")
	unpassed, _ := loopDisk(t, "")
	begin(t)
	grants := annotation("devices", strings.Join([]string{data, fixed, unpassed, "/dev/absent*"}, ","))
	write(t, "/etc/cdi/disk.json", fmt.Sprintf(`{"cdiVersion": "0.6.0", "kind": "vendor.test/disk",
		"devices": [{"name": "data", "containerEdits": {"deviceNodes": [{"path": "/dev/data", "hostPath": %q}]}}]}`, data))
	defer os.Remove("/etc/cdi/disk.json")
	id := box(t, agentvm, grants, "--device", "vendor.test/disk=data", "--device", fixed+":/dev/fixed:r", busybox)
	nerdctl(t, "update", "--pids-limit", "100", id).ok()
	sh(t, id, `
		head -c3 /dev/data; echo; head -n1 /dev/fixed; blockdev --getsize64 /dev/data
		echo written | dd of=/dev/data conv=fsync 2>/dev/null
		(echo x > /dev/fixed) 2>&1 | grep -o 'not permitted'
		sort /sys/block/vd*/ro; ls /sys/block | grep -c vd`).prints("QFI", "fixed", "4194304", "not permitted", "0", "1", "2")
	expectStart(t, dataImage, "written\n")
	if want := `/dev/absent*\" is skipped, because this host lacks it`; !strings.Contains(w.Log(), want) {
		t.Errorf("the log lacks %q", want)
	}

	qemu := process(t, qemuProcess)
	expectOpenOnlyToRead(t, qemu, fixed)
	if nodes := strings.Join(list(t, fmt.Sprintf("/proc/%d/root/dev", qemu.Pid)), " "); strings.TrimPrefix(nodes, "kvm ") != "null urandom" {
		t.Errorf("QEMU's jail still has the nodes %s", nodes)
	}
	run(t, grants, "--device", data, busybox, "true").fails(data, "another sandbox writes it")
}

// expectOpenOnlyToRead shows that it is the host's kernel that keeps a device read-only.
func expectOpenOnlyToRead(t *testing.T, p world.Process, node string) {
	t.Helper()
	var want, got unix.Stat_t
	must(t, unix.Stat(node, &want))
	var flags []string
	for _, fd := range list(t, fmt.Sprintf("/proc/%d/fd", p.Pid)) {
		if unix.Stat(fmt.Sprintf("/proc/%d/fd/%s", p.Pid, fd), &got) == nil && got.Rdev == want.Rdev && got.Mode&unix.S_IFMT == unix.S_IFBLK {
			flags = append(flags, p.Field("fdinfo/"+fd, "flags"))
		}
	}
	// The last octal digit is the access mode.
	if len(flags) != 1 || !strings.HasSuffix(flags[0], "0") {
		t.Errorf("%s has %s open with the flags %q", p.Name, node, flags)
	}
}

func TestDevicesNeedLauncherAndGrant(t *testing.T) {
	disk, _ := loopDisk(t, "passed\n")
	other, _ := loopDisk(t, "")
	begin(t)
	grant := annotation("devices", disk)
	run(t, "--device", disk, busybox, "true").fails(disk, "does not grant it", "io.agentvm.devices")
	run(t, grant, "--device", other+":"+disk, busybox, "true").fails("does not grant it")
	run(t, grant, "--volume", other+":"+disk, busybox, "true").fails("does not grant it")
	run(t, grant, annotation("trust", "collaborator"), "--device", disk, busybox, "true").fails("does not grant it", "collaborator tier's ceiling")
	run(t, annotation("devices", "/dev/kmsg"), "--device", "/dev/kmsg", busybox, "true").fails("/dev/kmsg cannot be passed", "only block devices")
	// Of all that --privileged lists and the policy grants, only the one that is mounted.
	run(t, "--privileged", annotation("devices", "/dev/loop*"), "--volume", disk+":/dev/asked", busybox, "sh", "-c",
		"ls /sys/block | grep -c vd; head -n1 /dev/asked").prints("1", "passed")
}

// TestPodDevices adds devices and a socket to a VM that is running.
func TestPodDevices(t *testing.T) {
	first, _ := loopDisk(t, "first\n")
	second, secondImage := loopDisk(t, "")
	socket := greeterSocket(t, t.TempDir(), 0)
	must(t, w.StartRegistry(t.Context(), standIn))
	restartContainerd(t, world.Containerd{CRI: true, Handlers: deployedHandler(t)})
	begin(t)
	crictl := func(args ...string) result {
		t.Helper()
		return execute(t, nil, "crictl", append([]string{"--runtime-endpoint", criEndpoint, "--timeout", "2m"}, args...)...)
	}
	const container = `{"metadata": {"name": %q}, "image": {"image": "images.test/probe"}, "command": ["sleep", "600"], %s}`
	dir := tree(t, map[string]string{
		"pod": fmt.Sprintf(`{"metadata": {"name": "p", "namespace": "n", "uid": "u"}, "log_directory": %q, "linux": {"cgroup_parent": "/%s"},
			"annotations": {"io.agentvm.devices": "%s %s", "io.agentvm.sockets": "/socket"}}`, t.TempDir(), w.Namespace, first, second),
		"plugin": fmt.Sprintf(container, "plugin", fmt.Sprintf(`"devices": [{"container_path": "/dev/a", "host_path": %q, "permissions": "rw"}]`, first)),
		"mounts": fmt.Sprintf(container, "mounts", fmt.Sprintf(`"mounts": [{"container_path": "/dev/a", "host_path": %q},
			{"container_path": "/socket", "host_path": %q}, {"container_path": "/dev/b", "host_path": %q}]`, first, socket, second)),
	})
	eventually(t, "CRI is ready", func() bool { return crictl("pull", "images.test/probe").status == 0 })
	defer func() { crictl("rmp", "-fa").ok() }()
	pod := strings.TrimSpace(crictl("runp", "--runtime", "agentvm-owner", dir+"/pod").ok().stdout)
	start := func(name string) string {
		id := strings.TrimSpace(crictl("create", pod, dir+"/"+name, dir+"/pod").ok().stdout)
		crictl("start", id).ok()
		return id
	}
	plugin, mounts := start("plugin"), start("mounts")
	crictl("exec", mounts, "sh", "-c", "head -n1 /dev/a; echo second > /dev/b; probe unix-get /socket; ls /sys/block | grep -c vd").prints("first", "hello to 0", "2")
	expectStart(t, secondImage, "second\n")
	// The device cgroup keeps a container from its neighbour's disk.
	crictl("exec", plugin, "sh", "-c", "head -n1 /dev/a; (mknod /dev/b b $(tr : ' ' < /sys/block/vdb/dev) && cat /dev/b) 2>&1 | grep -o 'not permitted'").
		prints("first", "not permitted")
}
