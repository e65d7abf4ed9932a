package jail

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"
)

// scratch is where the new root is put together. It is on every host, and
// holds nothing that a jail is given.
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
	if err := mount("tmpfs", scratch, "tmpfs", inert, "mode=0755,size=1m"); err != nil {
		return err
	}
	for _, b := range c.Binds {
		if err := bindReadOnly(b.Source, b.Target); err != nil {
			return err
		}
	}
	for _, path := range c.Devices {
		if err := copyDevice(path, c.User); err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
	}
	if c.OwnDescriptors {
		// The rest of /proc would lead to the host's binary, through self/exe.
		if err := mount("proc", "/proc", "proc", inert|unix.MS_NODEV, ""); err != nil {
			return err
		}
		if err := bindReadOnly("/proc/self/fd", "/proc/self/fd"); err != nil {
			return err
		}
	}
	return mount("", scratch, "", unix.MS_REMOUNT|unix.MS_RDONLY|inert, "")
}

func bindReadOnly(source, target string) error {
	info, err := os.Stat(source)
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
	if err := mount(source, target, "", unix.MS_BIND|unix.MS_REC, ""); err != nil {
		return err
	}
	attr := unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY | unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NODEV}
	return os.NewSyscallError("mount_setattr", unix.MountSetattr(unix.AT_FDCWD, target, unix.AT_RECURSIVE, &attr))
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
