package jail

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"

	"golang.org/x/sys/unix"
)

// Dev is the /dev of a helper that has LateDevices. All in it belongs to root, so the
// helper can use a node only as its mode says, and can change nothing.
type Dev struct {
	root  *os.Root
	group int
}

// OpenDev must be called before the helper has met a guest.
func (p *Process[R]) OpenDev(c Confinement) (*Dev, error) {
	root, err := os.OpenRoot(fmt.Sprintf("/proc/%d/root/dev", p.Pid()))
	if err != nil {
		return nil, err
	}
	return &Dev{root: root, group: c.User}, nil
}

// Node is a device node for a [Dev].
type Node struct {
	// Name is relative to /dev.
	Name            string
	Block, ReadOnly bool
	Major, Minor    uint32
}

// Add makes a node, in place of any of that name.
func (d *Dev) Add(n Node) error {
	if inUserNamespace {
		return errors.New("a rootless containerd cannot pass the host's devices; use the system's")
	}
	if err := d.Remove(n.Name); err != nil {
		return err
	}
	dir, err := d.makeDir(path.Dir(n.Name))
	if err != nil {
		return err
	}
	defer dir.Close()
	format, mode := uint32(unix.S_IFCHR), fs.FileMode(0o060)
	if n.Block {
		format = unix.S_IFBLK
	}
	if n.ReadOnly {
		mode = 0o040
	}
	if err := unix.Mknodat(int(dir.Fd()), path.Base(n.Name), format, int(unix.Mkdev(n.Major, n.Minor))); err != nil {
		return os.NewSyscallError("mknod", err)
	}
	if err := d.root.Lchown(n.Name, 0, d.group); err != nil {
		return err
	}
	return d.root.Chmod(n.Name, mode)
}

// Link makes a symbolic link, in place of any of that name.
func (d *Dev) Link(name, target string) error {
	dir, err := d.makeDir(path.Dir(name))
	if err != nil {
		return err
	}
	if err := dir.Close(); err != nil {
		return err
	}
	if err := d.Remove(name); err != nil {
		return err
	}
	return d.root.Symlink(target, name)
}

// Remove removes a node or link, if there is one.
func (d *Dev) Remove(name string) error {
	if err := d.root.Remove(name); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// makeDir makes a directory at the top, which the helper can search whatever the umask is.
func (d *Dev) makeDir(name string) (*os.File, error) {
	if err := d.root.MkdirAll(name, 0o755); err != nil {
		return nil, err
	}
	if err := d.root.Chmod(name, 0o755); err != nil {
		return nil, err
	}
	return d.root.Open(name)
}

// Close does nothing to a nil Dev.
func (d *Dev) Close() {
	if d != nil {
		d.root.Close()
	}
}
