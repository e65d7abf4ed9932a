package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"

	"github.com/agentvm/agentvm/integration/world"
	"github.com/agentvm/agentvm/runtime/fdpass"
	"github.com/agentvm/agentvm/runtime/node"
	"github.com/agentvm/agentvm/runtime/vmm"
)

// bareQEMU returns the command line of a guest that has agentvm's kernel, and nothing else of it.
func bareQEMU(w *world.World, image string, args ...string) ([]string, error) {
	qemu, err := node.Config{}.FindQEMU()
	return slices.Concat([]string{qemu}, vmm.BareArgs(w.Accelerator, filepath.Join(w.Output, "share/agentvm/vmlinux"), image), args), err
}

// packImage runs a script that fills a directory, and returns an initramfs of that.
func packImage(ctx context.Context, script string, args ...string) (string, error) {
	dir, err := os.MkdirTemp("", "image")
	if err != nil {
		return "", err
	}
	_, err = world.Run(ctx, "sh", append([]string{"-ec", `cd "$0"; ` + script + `; find . | cpio --quiet -o -H newc > "$0.cpio"`, dir}, args...)...)
	return dir + ".cpio", err
}

const emptyInit = "#include <sys/reboot.h>\nint main(void) { return reboot(RB_AUTOBOOT); }\n"

// emptyBoot boots a small guest without devices, whose init ends it.
func emptyBoot(ctx context.Context, w *world.World) (contender, error) {
	image, err := packImage(ctx, `printf %s "$1" | cc -static -s -x c -o init -`, emptyInit)
	if err != nil {
		return contender{}, err
	}
	argv, err := bareQEMU(w, image, "-m", "512M")
	if err != nil {
		return contender{}, err
	}
	return contender{name: "bare QEMU to an empty init", run: command(ctx, argv[0], argv[1:]...)}, nil
}

// unpackTools returns a directory with the files of the tools image.
func unpackTools(ctx context.Context) (string, error) {
	dir, err := os.MkdirTemp("", "tools")
	if err != nil {
		return "", err
	}
	return dir, command(ctx, "sh", "-ec", `mkdir "$0.mount"; ctr images mount "$1" "$0.mount"; cp -a "$0.mount/." "$0"; ctr images unmount --rm "$0.mount"`, dir, toolsImage)()
}

// shellInit leaves one processor and a cgroup, as a container has. It waits for the port
// to be connected, before which a shell would read the end of its input.
const shellInit = `#!/bin/sh
export PATH=/usr/local/bin:/bin
mkdir -p /dev /proc /sys
mount -t devtmpfs dev /dev; mount -t proc proc /proc; mount -t sysfs sys /sys; mkdir /dev/shm
for cpu in /sys/devices/system/cpu/cpu[1-9]*/online; do echo 0 > $cpu; done
mount -t cgroup2 cgroup /sys/fs/cgroup; cd /sys/fs/cgroup; mkdir shell; echo +cpu +memory > cgroup.subtree_control; echo 1 > shell/cgroup.procs; cd /
sleep 1
exec sh <> "$(echo /dev/vport*p1)" >&0 2>&0
`

// bareShell boots a guest of a sandbox's default size, with the tools image as its root. files
// are QEMU's descriptors 4 and up, which args can use.
func bareShell(ctx context.Context, w *world.World, name string, args []string, files ...*os.File) (*shell, error) {
	root, err := unpackTools(ctx)
	if err != nil {
		return nil, err
	}
	image, err := packImage(ctx, `cp -a "$1/." .; printf %s "$2" > init; chmod +x init`, root, shellInit)
	if err != nil {
		return nil, err
	}
	argv, err := bareQEMU(w, image, append([]string{
		"-smp", strconv.Itoa(runtime.NumCPU()), "-device", "virtio-balloon-pci,free-page-reporting=on",
		"-m", "2G", "-object", "memory-backend-memfd,id=ram,size=2G,share=on", "-machine", "memory-backend=ram",
		"-device", "virtio-serial-pci", "-chardev", "socket,id=shell,fd=3", "-device", "virtserialport,chardev=shell",
	}, args...)...)
	if err != nil {
		return nil, err
	}
	port, theirs, err := fdpass.ConnPair()
	if err != nil {
		return nil, err
	}
	qemu := exec.CommandContext(ctx, argv[0], argv[1:]...)
	qemu.ExtraFiles, qemu.Stderr = append([]*os.File{theirs}, files...), os.Stderr
	if err := errors.Join(qemu.Start(), theirs.Close()); err != nil {
		return nil, fmt.Errorf("start %s: %w", name, err)
	}
	return newShell(name, port, port, func() {
		kill(qemu)
		port.Close()
	}), nil
}

func kill(cmd *exec.Cmd) {
	_ = cmd.Process.Kill() // it may have ended
	_ = cmd.Wait()
}
