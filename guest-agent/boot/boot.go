// Package boot turns a fresh kernel into a guest that can run containers.
package boot

import (
	"fmt"
	"os"
	"os/signal"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/guest-agent/api"
	"github.com/agentvm/agentvm/guest-agent/devices"
)

// maxOpenFiles is the limit of a container whose spec sets none.
const maxOpenFiles = 1 << 20

// Prepare mounts the kernel's file systems, and loads the node's modules.
func Prepare() error {
	// PID 1 must survive whatever a privileged container sends it. Handling the
	// signals, unlike ignoring them, is not inherited.
	signal.Notify(make(chan os.Signal, 1), unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM)
	if err := leaveInitramfsRoot(); err != nil {
		return fmt.Errorf("change root: %w", err)
	}
	const inert = unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC
	for _, m := range []struct {
		kind, target string
		flags        uintptr
		options      string
	}{
		{"devtmpfs", "/dev", unix.MS_NOSUID, ""},
		{"proc", "/proc", inert, ""},
		{"sysfs", "/sys", inert, ""},
		{"cgroup2", "/sys/fs/cgroup", inert, "favordynmods"},
		{"tmpfs", "/run", unix.MS_NOSUID, "mode=0755"},
	} {
		if err := Mount(m.kind, m.target, m.kind, m.flags, m.options); err != nil {
			return err
		}
	}
	if err := syscall.Setrlimit(unix.RLIMIT_NOFILE, &syscall.Rlimit{Cur: maxOpenFiles, Max: maxOpenFiles}); err != nil {
		return err
	}
	return loadModules()
}

// leaveInitramfsRoot mounts the root over itself. crun needs pivot_root, which
// refuses a root that has no parent mount.
func leaveInitramfsRoot() error {
	if err := Mount("/", "/root", "", unix.MS_BIND, ""); err != nil {
		return err
	}
	if err := unix.Chdir("/root"); err != nil {
		return err
	}
	if err := unix.Mount(".", "/", "", unix.MS_MOVE, ""); err != nil {
		return err
	}
	if err := unix.Chroot("."); err != nil {
		return err
	}
	return unix.Chdir("/")
}

// readAheadKiB is four times the default, so that a long read takes fewer requests.
const readAheadKiB = "512"

// MountShare mounts the file server's root, whose device the host has plugged in.
func MountShare() error {
	if err := devices.Settle(api.ShareSlot); err != nil {
		return fmt.Errorf("find the share's device: %w", err)
	}
	if err := Mount(api.ShareTag, api.ShareDir, "virtiofs", 0, ""); err != nil {
		return err
	}
	var root unix.Statx_t
	if err := unix.Statx(unix.AT_FDCWD, api.ShareDir, unix.AT_STATX_DONT_SYNC, 0, &root); err != nil {
		return os.NewSyscallError("statx", err)
	}
	return os.WriteFile("/sys/class/bdi/0:"+strconv.Itoa(int(root.Dev_minor))+"/read_ahead_kb", []byte(readAheadKiB), 0)
}

// Mount makes the directory target, and mounts on it.
func Mount(source, target, fstype string, flags uintptr, data string) error {
	if err := os.MkdirAll(target, 0o755); err != nil {
		return err
	}
	if err := unix.Mount(source, target, fstype, flags, data); err != nil {
		return fmt.Errorf("mount %s on %s: %w", source, target, err)
	}
	return nil
}
