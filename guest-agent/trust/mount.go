package trust

import (
	"fmt"
	"os"
	"runtime"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/guest-agent/inroot"
)

// Mount is a file system over a container's system store. Whatever uses it waits until [Authority.Serve] runs.
type Mount struct {
	// Device is its connection to the kernel, and Below the directory that it covers.
	Device, Below *os.File
}

// Cover mounts over the system store in the mount namespace of pid. It returns nil if the image has no
// store and cannot get one. The mount ends with that namespace.
func (c *Container) Cover(pid int, device string) (*Mount, error) {
	layout, below := c.findStore()
	if below == nil {
		return nil, nil
	}
	c.covered = usable(layout, inroot.Path(below))
	connection, err := mountOver(below, pid, device)
	if err != nil {
		c.covered = nil
		below.Close()
		return nil, fmt.Errorf("add the sandbox's certificate to %s: %w", layout.Dir, err)
	}
	return &Mount{connection, below}, nil
}

func (c *Container) findStore() (layout Layout, dir *os.File) {
	for _, layout = range layouts {
		if dir, err := inroot.Open(c.Root, layout.Dir+"/"); err == nil {
			return layout, dir
		}
	}
	// A slim image gets its store when ca-certificates is installed, by which time the mount must be there.
	if !inroot.Exists(c.Root, "/etc/apt") && !inroot.Exists(c.Root, "/etc/apk") {
		return layout, nil
	}
	if root, err := os.OpenRoot(c.Root); err == nil {
		_ = root.MkdirAll(layout.Dir[1:], 0o755) // nothing can be installed in a read-only root
		root.Close()
	}
	dir, _ = inroot.Open(c.Root, layout.Dir+"/")
	return layout, dir
}

// usable returns a layout without the stores that are missing, are links, or have another format.
func usable(layout Layout, dir string) *Layout {
	isFile := func(name string) bool {
		info, err := os.Lstat(dir + "/" + name)
		return err == nil && info.Mode().IsRegular() && info.Size() > 0 && info.Size() < maxStoreBytes
	}
	if !isFile(layout.Bundle) {
		layout.Bundle = ""
	}
	if !isFile(layout.Keystore) || string(inroot.Read(dir, layout.Keystore, int64(len(jksHeader)))) != jksHeader {
		layout.Keystore = ""
	}
	return &layout
}

func mountOver(dir *os.File, pid int, device string) (*os.File, error) {
	fd, err := unix.Open(device, unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, &os.PathError{Op: "open", Path: device, Err: err}
	}
	connection := os.NewFile(uintptr(fd), device)
	mount, err := detachedMount(fd)
	if err == nil {
		defer unix.Close(mount)
		err = inMountNamespace(pid, func() error {
			return os.NewSyscallError("move_mount", unix.MoveMount(mount, "", int(dir.Fd()), "", unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_EMPTY_PATH))
		})
	}
	if err != nil {
		connection.Close()
		return nil, err
	}
	return connection, nil
}

func detachedMount(device int) (int, error) {
	config, err := unix.Fsopen("fuse", unix.FSOPEN_CLOEXEC)
	if err != nil {
		return 0, os.NewSyscallError("fsopen", err)
	}
	defer unix.Close(config)
	for name, value := range map[string]string{
		"source": "agentvm-trust", "fd": strconv.Itoa(device), "rootmode": "40000", "user_id": "0", "group_id": "0",
		"max_read": strconv.Itoa(maxTransfer), "allow_other": "", "default_permissions": "",
	} {
		if value == "" {
			err = unix.FsconfigSetFlag(config, name)
		} else {
			err = unix.FsconfigSetString(config, name, value)
		}
		if err != nil {
			return 0, os.NewSyscallError("fsconfig "+name, err)
		}
	}
	if err := unix.FsconfigCreate(config); err != nil {
		return 0, os.NewSyscallError("fsconfig", err)
	}
	mount, err := unix.Fsmount(config, unix.FSMOUNT_CLOEXEC, unix.MOUNT_ATTR_NOSUID|unix.MOUNT_ATTR_NODEV)
	return mount, os.NewSyscallError("fsmount", err)
}

// inMountNamespace runs f on a thread that ends afterwards.
func inMountNamespace(pid int, f func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() == os.Getpid() {
			// The main thread cannot end. While it is held here, the next goroutine gets another.
			defer runtime.UnlockOSThread()
			done <- inMountNamespace(pid, f)
			return
		}
		namespace, err := os.Open(fmt.Sprintf("/proc/%d/ns/mnt", pid))
		if err != nil {
			done <- err
			return
		}
		defer namespace.Close()
		if err := unix.Unshare(unix.CLONE_FS); err != nil {
			done <- os.NewSyscallError("unshare", err)
		} else if err := unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNS); err != nil {
			done <- os.NewSyscallError("setns", err)
		} else {
			done <- f()
		}
	}()
	return <-done
}
