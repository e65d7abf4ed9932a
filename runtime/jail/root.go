package jail

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/runtime/fdpass"
)

// scratch is where the new root is put together. It is on every host.
const scratch = "/sys"

const inert = unix.MS_NOSUID | unix.MS_NOEXEC

// enterRoot leaves the host's mounts behind.
func (c Confinement) enterRoot() error {
	unix.Umask(0)
	if err := mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return err
	}
	var err error
	if c.Root != "" {
		err = mount(c.Root, scratch, "", unix.MS_BIND|unix.MS_REC, "")
	} else {
		err = c.buildRoot()
	}
	if err != nil {
		return err
	}
	return pivot()
}

// BecomeRoot makes a detached tree all that there is in the calling thread's
// mount namespace, which must be a new one.
func BecomeRoot(tree int) error {
	if err := mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return err
	}
	if err := unix.MoveMount(tree, "", unix.AT_FDCWD, scratch, unix.MOVE_MOUNT_F_EMPTY_PATH); err != nil {
		return os.NewSyscallError("move_mount", err)
	}
	return pivot()
}

// pivot makes what is mounted on scratch the root, and drops the old one.
func pivot() error {
	if err := unix.Chdir(scratch); err != nil {
		return err
	}
	// This stacks the old root on the new one, which needs no directory for it.
	if err := unix.PivotRoot(".", "."); err != nil {
		return os.NewSyscallError("pivot_root", err)
	}
	if err := unix.Unmount(".", unix.MNT_DETACH); err != nil {
		return os.NewSyscallError("umount", err)
	}
	return unix.Chdir("/")
}

func (c Confinement) buildRoot() error {
	// Some of the sources are below scratch.
	trees := make([]*os.File, len(c.Binds))
	defer fdpass.Close(trees...)
	for i, b := range c.Binds {
		var err error
		if trees[i], err = cloneReadOnly(b.Source); err != nil {
			return err
		}
	}
	if err := mount("tmpfs", scratch, "tmpfs", inert, "mode=0755,size=1m"); err != nil {
		return err
	}
	for i, b := range c.Binds {
		if err := attach(trees[i], b.Target); err != nil {
			return err
		}
	}
	if c.LateDevices {
		// A file system of its own, so that root can still write it.
		if err := os.Mkdir(scratch+"/dev", 0o755); err != nil {
			return err
		}
		if err := mount("tmpfs", scratch+"/dev", "tmpfs", inert, "mode=0755,size=1m"); err != nil {
			return err
		}
	}
	for _, path := range c.Devices {
		if err := copyDevice(path, c.User); err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
	}
	if c.OwnDescriptors {
		if err := showOwnDescriptors(); err != nil {
			return err
		}
	}
	return mount("", scratch, "", unix.MS_REMOUNT|unix.MS_RDONLY|inert, "")
}

// showOwnDescriptors leaves out the rest of /proc, which would lead to the host's
// binary through self/exe.
func showOwnDescriptors() error {
	if err := mount("proc", "/proc", "proc", inert|unix.MS_NODEV, ""); err != nil {
		return err
	}
	tree, err := cloneReadOnly("/proc/self/fd")
	if err != nil {
		return err
	}
	defer tree.Close()
	return attach(tree, "/proc/self/fd")
}

func cloneReadOnly(source string) (*os.File, error) {
	fd, err := unix.OpenTree(unix.AT_FDCWD, source, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_RECURSIVE)
	if err != nil {
		return nil, &os.PathError{Op: "open_tree", Path: source, Err: err}
	}
	attr := unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY | unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NODEV}
	err = unix.MountSetattr(fd, "", unix.AT_EMPTY_PATH|unix.AT_RECURSIVE, &attr)
	return os.NewFile(uintptr(fd), source), os.NewSyscallError("mount_setattr", err)
}

func attach(tree *os.File, target string) error {
	info, err := tree.Stat()
	if err != nil {
		return err
	}
	target = filepath.Join(scratch, target)
	if info.IsDir() {
		err = os.MkdirAll(target, 0o755)
	} else {
		err = makeNode(target, unix.S_IFREG, 0)
	}
	if err != nil {
		return err
	}
	return os.NewSyscallError("move_mount", unix.MoveMount(int(tree.Fd()), "", unix.AT_FDCWD, target, unix.MOVE_MOUNT_F_EMPTY_PATH))
}

// copyDevice makes a node of the jail's own, so the host's keeps its owner and mode.
func copyDevice(path string, owner int) error {
	var st unix.Stat_t
	if err := unix.Stat(path, &st); err != nil {
		return err
	}
	if !slices.Contains([]uint32{unix.S_IFCHR, unix.S_IFBLK}, st.Mode&unix.S_IFMT) {
		return unix.ENODEV
	}
	if inUserNamespace {
		return bindDevice(path)
	}
	target := filepath.Join(scratch, path)
	if err := makeNode(target, st.Mode&unix.S_IFMT|0o600, st.Rdev); err != nil {
		return err
	}
	return os.Chown(target, owner, owner)
}

func makeNode(path string, mode uint32, device uint64) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return os.NewSyscallError("mknod", unix.Mknod(path, mode, int(device)))
}

func mount(source, target, fstype string, flags uintptr, data string) error {
	if err := unix.Mount(source, target, fstype, flags, data); err != nil {
		return fmt.Errorf("mount %q on %q: %w", source, target, err)
	}
	return nil
}
