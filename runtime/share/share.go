// Package share runs a sandbox's file server, and hands it the trees to serve.
//
// The server is jailed and has no paths. Each tree reaches it as a detached
// mount, so the host's kernel stops ".." at its top and enforces read-only
// even against a server that a guest has taken over.
package share

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/runtime/jail"
	"github.com/agentvm/agentvm/runtime/share/exportfs"
)

// Server is a running file server.
type Server struct {
	*jail.Process[request]
	exports atomic.Uint64
}

// Start starts a file server on its end of QEMU's vhost-user socket.
func Start(ctx context.Context, socket *os.File) (*Server, error) {
	process, err := role.Start(ctx, confinement, jail.Network{}, socket)
	if err != nil {
		return nil, err
	}
	return &Server{Process: process}, nil
}

// Tree is a host directory or file to export.
type Tree struct {
	Path string
	// Recursive includes the mounts below Path.
	Recursive bool
	exportfs.Options
}

// Export shows a tree to the guest, and returns its name in the share's root.
// Names are never used twice, and say nothing of the host.
func (s *Server) Export(ctx context.Context, t Tree) (string, error) {
	root, err := t.detach()
	if err != nil {
		return "", err
	}
	defer root.Close()
	name := strconv.FormatUint(s.exports.Add(1), 10)
	return name, s.Call(ctx, request{Name: name, Options: t.Options}, root)
}

// Withdraw takes an export from the guest, and lets go of the host's mount.
func (s *Server) Withdraw(ctx context.Context, name string) error {
	return s.Call(ctx, request{Name: name})
}

func (t Tree) detach() (*os.File, error) {
	flags := uint(unix.OPEN_TREE_CLONE | unix.OPEN_TREE_CLOEXEC)
	if t.Recursive {
		flags |= unix.AT_RECURSIVE
	}
	fd, err := unix.OpenTree(unix.AT_FDCWD, t.Path, flags)
	if err != nil {
		return nil, &os.PathError{Op: "open", Path: t.Path, Err: err}
	}
	root := os.NewFile(uintptr(fd), t.Path)
	attr := unix.MountAttr{Attr_set: unix.MOUNT_ATTR_NODEV | unix.MOUNT_ATTR_NOSUID, Propagation: unix.MS_PRIVATE}
	if t.ReadOnly {
		attr.Attr_set |= unix.MOUNT_ATTR_RDONLY
	}
	err = os.NewSyscallError("mount_setattr", unix.MountSetattr(fd, "", unix.AT_EMPTY_PATH|unix.AT_RECURSIVE, &attr))
	if err = errors.Join(err, checkKind(root)); err != nil {
		root.Close()
		return nil, err
	}
	return root, nil
}

func checkKind(root *os.File) error {
	info, err := root.Stat()
	if err != nil || info.IsDir() || info.Mode().IsRegular() {
		return err
	}
	return fmt.Errorf("%q is a socket, FIFO or device, and only directories and regular files can be mounted into a VM", root.Name())
}

// CheckKernel fails on a host whose kernel cannot make a detached, read-only mount.
func CheckKernel() error {
	// With no attributes to set, the call does nothing and needs no descriptor.
	if err := unix.MountSetattr(-1, "", 0, &unix.MountAttr{}); errors.Is(err, unix.ENOSYS) {
		return errors.New("the kernel lacks mount_setattr; upgrade to Linux 5.12 or newer")
	}
	return nil
}
