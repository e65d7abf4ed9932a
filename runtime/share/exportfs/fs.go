// Package exportfs is the FUSE file system that a guest sees: a virtual root
// with one entry for each exported rootfs or volume.
//
// It holds descriptors and never paths. Every operation is an *at call with one
// checked name that follows no link, so no request leads outside an export.
// The guest's kernel checks permissions. What is checked here is what has to
// hold against that kernel.
package exportfs

import (
	"fmt"
	"strings"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

// Options say what a guest may do in an export.
type Options struct {
	ReadOnly bool
	// Setuid allows set-ID files and file capabilities to be made or changed.
	Setuid bool
}

type export struct {
	Options
	root    *node
	overlay bool
	removed bool // guarded by nodeTable.mu
}

// fileSystem implements the operations. Those it lacks answer ENOSYS.
type fileSystem struct {
	fuse.RawFileSystem
	nodes   *nodeTable
	handles *handleTable
	inodes  inodeNumbers
}

// cacheTime is how long the guest may trust a directory's name, and attributes.
// virtio-fs cannot invalidate them, so the name of any other file is looked up
// each time it is used. That also refreshes its attributes.
const cacheTime = time.Second

// withNode calls f with the O_PATH descriptor of a node.
func (fs *fileSystem) withNode(id uint64, f func(n *node, fd int) error) fuse.Status {
	n, fd, err := fs.nodes.pin(id)
	if err != nil {
		return fuse.ToStatus(err)
	}
	defer fs.nodes.unpin(n)
	return fuse.ToStatus(f(n, fd))
}

// change is withNode for operations that write.
func (fs *fileSystem) change(id uint64, f func(n *node, fd int) error) fuse.Status {
	if id == fuse.FUSE_ROOT_ID {
		return fuse.EROFS
	}
	return fs.withNode(id, func(n *node, fd int) error {
		if n.export.ReadOnly {
			return unix.EROFS
		}
		return f(n, fd)
	})
}

// changeEntry is change for operations on a name in a directory.
func (fs *fileSystem) changeEntry(dir uint64, name string, f func(dir *node, fd int) error) fuse.Status {
	if err := checkName(name); err != nil {
		return fuse.ToStatus(err)
	}
	return fs.change(dir, f)
}

// checkName refuses whatever is not a single step down.
func checkName(name string) error {
	if name == "" || name == "." || name == ".." || strings.ContainsAny(name, "/\x00") {
		return unix.EINVAL
	}
	return nil
}

func statFD(fd int) (st unix.Statx_t, err error) {
	err = unix.Statx(fd, "", unix.AT_EMPTY_PATH|unix.AT_SYMLINK_NOFOLLOW, unix.STATX_BASIC_STATS|unix.STATX_MNT_ID, &st)
	return st, err
}

// openChild returns an O_PATH descriptor for a name in dir, and its attributes.
func openChild(dir int, name string) (int, unix.Statx_t, error) {
	return openPath(dir, name, unix.O_NOFOLLOW)
}

func openPath(dir int, path string, flags int) (int, unix.Statx_t, error) {
	fd, err := unix.Openat(dir, path, flags|unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, unix.Statx_t{}, err
	}
	st, err := statFD(fd)
	if err != nil {
		closeFD(fd)
		return -1, st, err
	}
	return fd, st, nil
}

// closeFD closes a descriptor through which nothing was written.
func closeFD(fd int) { _ = unix.Close(fd) }

func (fs *fileSystem) addExport(name string, fd int, options Options) error {
	st, err := statFD(fd)
	if err != nil {
		return err
	}
	if kind := st.Mode & unix.S_IFMT; kind != unix.S_IFDIR && kind != unix.S_IFREG {
		return fmt.Errorf("export %q is not a directory or a regular file", name)
	}
	var host unix.Statfs_t
	if err := unix.Fstatfs(fd, &host); err != nil {
		return err
	}
	fs.inodes.number(deviceOf(&st), st.Ino) // the first export keeps the host's numbers
	return fs.nodes.addExport(name, &export{Options: options, overlay: host.Type == unix.OVERLAYFS_SUPER_MAGIC}, fd, &st)
}
