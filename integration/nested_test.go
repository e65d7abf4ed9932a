//go:build conformance

package integration

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/agentvm/agentvm/integration/world"
	"github.com/agentvm/agentvm/runtime/fdpass"
	"github.com/agentvm/agentvm/runtime/share"
)

// The nested test host is Debian's kernel on an emulated CPU that has SVM, so it
// has real KVM where this machine has none. Its root is a throw-away overlay on
// the world's, and systemd runs these very tests in it.
const (
	nestedInit = `#!/bin/busybox sh
set -e
for module in /modules/*; do /bin/busybox insmod $module; done
/bin/busybox mkdir -p /share /rw /root
/bin/busybox mount -t virtiofs host /share
/bin/busybox mount -t tmpfs rw /rw
/bin/busybox mkdir /rw/upper /rw/work
/bin/busybox mount -t overlay -o lowerdir=/share/%[1]s,upperdir=/rw/upper,workdir=/rw/work root /root
/bin/busybox mkdir -p /root/usr/lib/modules
/bin/busybox ln -sfn %[2]s /root/usr/lib/modules/
/bin/busybox rm -f /root/.dockerenv # systemd would ignore the kernel's command line
/bin/busybox cp /test.service /root/etc/systemd/system/
exec /bin/busybox switch_root /root /lib/systemd/systemd --unit=test.service
`
	nestedService = `[Unit]
DefaultDependencies=no
SuccessAction=poweroff-immediate
FailureAction=poweroff-immediate
[Service]
Type=oneshot
TimeoutStartSec=infinity
StandardOutput=tty
TTYPath=/dev/ttyS0
WorkingDirectory=%s
Environment=%s
ExecStartPre=modprobe -a kvm_amd veth bridge
# As udev would, with any group.
ExecStartPre=sh -ec "chgrp 54323 /dev/kvm; chmod 660 /dev/kvm"
ExecStartPre=sh -ec "for d in /var/tmp/nested /var/lib/nerdctl /var/lib/cni; do mkdir -p $$d; mount -t tmpfs t $$d; done"
ExecStart=/opt/nested.test -test.v -test.timeout 18m -test.run %s
`
)

func TestConformanceNestedHost(t *testing.T) {
	for _, c := range []struct {
		name       string
		kernelArgs string
		tests      string
		passes     []string
	}{
		{
			name:       "cgroup v1",
			kernelArgs: "systemd.unified_cgroup_hierarchy=0 SYSTEMD_CGROUP_ENABLE_LEGACY_FORCE=1",
			tests:      "TestHostCgroup/systemd",
			passes:     []string{"TestHostCgroup/systemd,v2=false"},
		},
		{
			name:       "cgroup v2",
			kernelArgs: "intel_iommu=on",
			tests:      "TestMainJob|TestCopiesOfATemplateDiffer|TestHardware|TestHostCgroup|TestContainerdReleases/current|TestRunPublishesPorts/rootless",
			passes:     []string{"TestMainJob", "TestCopiesOfATemplateDiffer", "TestHardware", "TestRunPublishesPorts/rootless", "TestContainerdReleases/current", "TestHostCgroup/cgroupfs,v2=true", "TestHostCgroup/systemd,v2=true"},
		},
	} {
		t.Run(c.name, func(t *testing.T) {
			begin(t)
			console := bootNestedHost(t, c.kernelArgs, c.tests)
			wanted := []string{"accelerator: kvm", "\nPASS"}
			for _, test := range c.passes {
				wanted = append(wanted, "--- PASS: "+test+" ")
			}
			for _, want := range wanted {
				if !strings.Contains(console, want) {
					t.Errorf("the nested host did not print %q", want)
				}
			}
		})
	}
}

// bootNestedHost returns what the host printed until it powered off.
func bootNestedHost(t *testing.T, kernelArgs, tests string) string {
	t.Helper()
	kernel, err := filepath.EvalSymlinks(filepath.Join(w.Output, "tools/host-kernel"))
	must(t, err)
	version := list(t, kernel+"/lib/modules")[0]
	// This program may be in a directory that the nested host mounts over, such as /run.
	execute(t, nil, "cp", fmt.Sprintf("/proc/%d/exe", os.Getpid()), "/opt/nested.test").ok()
	defer os.Remove("/opt/nested.test")

	ours, theirs, err := fdpass.Pair()
	must(t, err)
	defer fdpass.Close(ours, theirs)
	server, err := share.Start(t.Context(), ours, os.Stderr)
	must(t, err)
	defer server.Stop()
	root, err := os.Open("/")
	must(t, err)
	defer root.Close()
	export, err := server.Export(t.Context(), share.Tree{Source: root, Access: share.Access{Recursive: true, ReadOnly: true}})
	must(t, err)

	cwd, err := os.Getwd()
	must(t, err)
	dir := tree(t, map[string]string{
		"root/init":         fmt.Sprintf(nestedInit, export, kernel+"/lib/modules/"+version),
		"root/test.service": fmt.Sprintf(nestedService, cwd, strings.Join(world.Adopt("/var/tmp/nested"), " "), tests),
	})
	initramfs := packInitramfs(t, dir, `
		mkdir modules
		modprobe -d "$1" -S "$2" --show-depends -a virtio_pci virtiofs overlay | awk '$1 == "insmod" && !seen[$2]++ { print $2 }' |
			while read -r module; do cp "$module" "modules/$((n += 1, n + 10)).ko"; done`, kernel, version)

	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Minute)
	defer cancel()
	// Races in QEMU 7.2 would freeze or crash this host. It has one CPU, because a second can leave the first
	// running a breakpoint that is long patched away, or undo a change to its SVM flags. Its timer is periodic,
	// because entering or leaving a guest can lose the wake-up for an interrupt, until another one comes.
	qemu := exec.CommandContext(ctx, "qemu-system-x86_64", "-nodefaults", "-display", "none", "-no-reboot", "-serial", "stdio",
		"-M", "q35,memory-backend=ram", "-accel", "tcg", "-cpu", "max,-la57", "-smp", "1",
		"-m", "5G", "-object", "memory-backend-memfd,id=ram,size=5G,share=on",
		"-chardev", "socket,id=root,fd=3", "-device", "vhost-user-fs-pci,chardev=root,tag=host,queue-size=1024",
		"-kernel", kernel+"/boot/vmlinuz-"+version, "-initrd", initramfs,
		"-append", "console=ttyS0 quiet panic=-1 mitigations=off apparmor=0 nohz=off highres=off "+kernelArgs)
	qemu.Args = slices.Insert(qemu.Args, 1, nestedHardware(t)...)
	qemu.ExtraFiles = []*os.File{theirs}
	var console strings.Builder
	qemu.Stdout = io.MultiWriter(&console, t.Output())
	qemu.Stderr = qemu.Stdout
	if err := qemu.Run(); err != nil {
		t.Fatalf("the nested host did not power off: %v", cmp.Or(ctx.Err(), err))
	}
	return strings.ReplaceAll(console.String(), "\r", "")
}
