package exportfs

import (
	"bytes"
	"strings"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/internal/journal"
	"github.com/agentvm/agentvm/runtime/audit"
	"github.com/agentvm/agentvm/runtime/paths"
)

const (
	capabilityXattr = "security.capability"
	// maxXattrBytes is Linux's limit on a value, and on a list of names.
	maxXattrBytes = 64 << 10
)

// isShared reports whether the guest may see an attribute. The other namespaces
// steer the host's kernel: labels, ACLs and overlayfs's own records. Ours say what the guest may read.
func isShared(name string) bool {
	return name == capabilityXattr || strings.HasPrefix(name, "user.") && !strings.HasPrefix(name, "user.overlay.") && !strings.HasPrefix(name, "user.agentvm.")
}

func (fs *fileSystem) GetXAttr(_ <-chan struct{}, in *fuse.InHeader, name string, dest []byte) (uint32, fuse.Status) {
	if !isShared(name) || in.NodeId == fuse.FUSE_ROOT_ID {
		return 0, fuse.ENOTSUP
	}
	var n int
	status := fs.withNode(in.NodeId, func(file *node, fd int) (err error) {
		// The kernel asks for capabilities unbidden, and they are no secret.
		if name != capabilityXattr {
			err = file.checkRead(fd)
		}
		if err == nil {
			n, err = unix.Getxattr(paths.OfFD(fd), name, dest)
		}
		return err
	})
	return uint32(max(n, 0)), status
}

func (fs *fileSystem) ListXAttr(_ <-chan struct{}, in *fuse.InHeader, dest []byte) (uint32, fuse.Status) {
	var shared []byte
	status := fs.withNode(in.NodeId, func(_ *node, fd int) error {
		if n, err := unix.Listxattr(paths.OfFD(fd), nil); n <= 0 {
			return err
		}
		// dest is guest memory, where the names that are left out must never be.
		all := make([]byte, maxXattrBytes)
		n, err := unix.Listxattr(paths.OfFD(fd), all)
		for name := range bytes.SplitSeq(all[:max(n, 0)], []byte{0}) {
			if isShared(string(name)) {
				shared = append(append(shared, name...), 0)
			}
		}
		return err
	})
	if status.Ok() && copy(dest, shared) < len(shared) {
		status = fuse.ERANGE
	}
	return uint32(len(shared)), status
}

func (fs *fileSystem) SetXAttr(_ <-chan struct{}, in *fuse.SetXAttrIn, name string, value []byte) fuse.Status {
	if !isShared(name) {
		return fuse.ENOTSUP
	}
	return fs.change(in.NodeId, func(n *node, fd int) error {
		if name == capabilityXattr && !n.export.Setuid {
			at, _ := n.export.locate(n, fd)
			fs.report(n.export, at.path, audit.Decision{Verdict: audit.Blocked, Request: "change", Reason: "file capabilities take filesystem.setuid"})
			return unix.EPERM
		}
		if err := fs.admitXattrChange(n, fd); err != nil {
			return err
		}
		return fs.grow(n, fd, -1, int64(len(value)), func() error {
			return n.journaled(fd, journal.Edit{Xattrs: true}, func() error { return unix.Setxattr(paths.OfFD(fd), name, value, int(in.Flags)) })
		})
	})
}

func (fs *fileSystem) RemoveXAttr(_ <-chan struct{}, in *fuse.InHeader, name string) fuse.Status {
	if !isShared(name) {
		return fuse.ENOTSUP
	}
	return fs.change(in.NodeId, func(n *node, fd int) error {
		if err := fs.admitXattrChange(n, fd); err != nil {
			return err
		}
		return n.journaled(fd, journal.Edit{Xattrs: true}, func() error { return unix.Removexattr(paths.OfFD(fd), name) })
	})
}

func (fs *fileSystem) admitXattrChange(n *node, fd int) error {
	fs.layout.RLock()
	defer fs.layout.RUnlock()
	if err := n.admitChange(fd, "change", false); err != nil {
		return err
	}
	return fs.unshare(n, fd, false)
}
