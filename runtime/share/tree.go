package share

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/runtime/fdpass"
	"github.com/agentvm/agentvm/runtime/jail"
	"github.com/agentvm/agentvm/runtime/netns"
	"github.com/agentvm/agentvm/runtime/share/exportfs"
)

// Tree is a host directory or file to export.
type Tree struct {
	// Source may be an O_PATH descriptor.
	Source *os.File
	Access
	// Policy is the rest of what the server is told. Held, if it is set, is the directory for held changes.
	Policy exportfs.Options
	Held   *os.File
}

// Access is how much of a tree the guest gets, and what it may do there.
type Access struct {
	// Recursive includes the mounts below the source, and FollowsHost those that the host makes later.
	Recursive, FollowsHost bool
	// WritableSubmounts keeps ReadOnly from applying to them.
	ReadOnly, WritableSubmounts bool
	// Setuid allows set-ID files and file capabilities.
	Setuid bool
}

// detach returns a copy of the tree that has nothing above it. For one that
// follows the host it also returns a namespace, which must be kept open.
func (t Tree) detach() (root, anchor *os.File, err error) {
	info, err := t.Source.Stat()
	if err != nil {
		return nil, nil, err
	}
	if !info.IsDir() && !info.Mode().IsRegular() {
		return nil, nil, fmt.Errorf("%q is a socket, FIFO or device, and only directories and regular files can be mounted into a VM", t.Source.Name())
	}
	flags := uint(unix.OPEN_TREE_CLONE | unix.OPEN_TREE_CLOEXEC | unix.AT_EMPTY_PATH)
	if t.Recursive {
		flags |= unix.AT_RECURSIVE
	}
	fd, err := unix.OpenTree(int(t.Source.Fd()), "", flags)
	if err != nil {
		return nil, nil, &os.PathError{Op: "open_tree", Path: t.Source.Name(), Err: err}
	}
	root = os.NewFile(uintptr(fd), t.Source.Name())
	t.FollowsHost = t.FollowsHost && info.IsDir()
	if err = t.restrict(fd); err == nil && t.FollowsHost {
		anchor, err = anchorInNamespace(fd)
	}
	if err != nil {
		fdpass.Close(root, anchor)
		return nil, nil, err
	}
	return root, anchor, nil
}

func (a Access) restrict(tree int) error {
	all := unix.MountAttr{Attr_set: unix.MOUNT_ATTR_NODEV | unix.MOUNT_ATTR_NOSUID, Propagation: unix.MS_PRIVATE}
	var top unix.MountAttr
	if a.FollowsHost {
		all.Propagation = unix.MS_SLAVE
	}
	if a.ReadOnly {
		if top.Attr_set = unix.MOUNT_ATTR_RDONLY; !a.WritableSubmounts {
			all.Attr_set |= unix.MOUNT_ATTR_RDONLY
		}
	}
	if err := unix.MountSetattr(tree, "", unix.AT_EMPTY_PATH|unix.AT_RECURSIVE, &all); err != nil {
		return os.NewSyscallError("mount_setattr", err)
	}
	return os.NewSyscallError("mount_setattr", unix.MountSetattr(tree, "", unix.AT_EMPTY_PATH, &top))
}

// anchorInNamespace makes a tree the root of a mount namespace of its own. The
// kernel propagates no mounts to a tree that is detached.
func anchorInNamespace(tree int) (namespace *os.File, err error) {
	err = netns.Do(nil, func() error {
		if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
			return os.NewSyscallError("unshare", err)
		}
		if namespace, err = os.Open("/proc/thread-self/ns/mnt"); err != nil {
			return err
		}
		return jail.BecomeRoot(tree)
	})
	return namespace, err
}
