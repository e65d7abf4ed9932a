package exportfs

import (
	"runtime"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/runtime/paths"
)

func (fs *fileSystem) Lookup(_ <-chan struct{}, in *fuse.InHeader, name string, out *fuse.EntryOut) fuse.Status {
	if err := checkName(name); err != nil {
		return fuse.ToStatus(err)
	}
	if in.NodeId == fuse.FUSE_ROOT_ID {
		return fs.lookupExport(name, out)
	}
	return fs.withNode(in.NodeId, func(dir *node, fd int) error { return fs.lookup(location{dir, name}, fd, out) })
}

func (fs *fileSystem) lookupExport(name string, out *fuse.EntryOut) fuse.Status {
	id, ok := fs.nodes.rememberExport(name)
	if !ok {
		return fuse.ENOENT
	}
	return fs.withNode(id, func(_ *node, fd int) error {
		st, err := statFD(fd)
		out.NodeId, out.Attr = id, fs.attr(&st)
		out.SetEntryTimeout(cacheTime)
		return err
	})
}

func (fs *fileSystem) lookup(at location, dir int, out *fuse.EntryOut) error {
	return fs.enter(at, out, func() (int, unix.Statx_t, error) { return openChild(dir, at.name) })
}

// enter makes the file that open returns known to the guest.
func (fs *fileSystem) enter(at location, out *fuse.EntryOut, open func() (int, unix.Statx_t, error)) error {
	fs.nodes.moves.RLock()
	defer fs.nodes.moves.RUnlock()
	fd, st, err := open()
	if err != nil {
		return err
	}
	n, err := fs.nodes.remember(at, fd, &st)
	if err != nil {
		return err
	}
	out.NodeId, out.Attr = n.id, fs.attr(&st)
	out.SetAttrTimeout(cacheTime)
	if n.kind == unix.S_IFDIR {
		out.SetEntryTimeout(cacheTime)
	}
	return nil
}

func (fs *fileSystem) Forget(id, lookups uint64) { fs.nodes.forget(id, lookups) }

// makeEntry runs create as the caller, and looks up what it made.
func (fs *fileSystem) makeEntry(in *fuse.InHeader, name string, out *fuse.EntryOut, create func(o Options, dir int) error) fuse.Status {
	return fs.changeEntry(in.NodeId, name, func(dir *node, fd int) error {
		if err := asOwner(in.Owner, func() error { return create(dir.export.Options, fd) }); err != nil {
			return err
		}
		return fs.lookup(location{dir, name}, fd, out)
	})
}

// asOwner runs create so that what it makes is born with the given owner, and
// the host's kernel applies the rules of set-group-ID directories. The jail
// keeps capabilities across the change.
func asOwner(owner fuse.Owner, create func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	// These calls return the earlier id, and report no failure.
	gid, _ := unix.SetfsgidRetGid(int(owner.Gid))
	uid, _ := unix.SetfsuidRetUid(int(owner.Uid))
	defer func() {
		_, _ = unix.SetfsuidRetUid(uid)
		_, _ = unix.SetfsgidRetGid(gid)
	}()
	return create()
}

func (fs *fileSystem) Mkdir(_ <-chan struct{}, in *fuse.MkdirIn, name string, out *fuse.EntryOut) fuse.Status {
	return fs.makeEntry(&in.InHeader, name, out, func(_ Options, dir int) error {
		return unix.Mkdirat(dir, name, in.Mode&^unix.S_IFMT)
	})
}

func (fs *fileSystem) Mknod(_ <-chan struct{}, in *fuse.MknodIn, name string, out *fuse.EntryOut) fuse.Status {
	return fs.makeEntry(&in.InHeader, name, out, func(o Options, dir int) error {
		// A device node would name one of the host's devices.
		kind := in.Mode & unix.S_IFMT
		if kind != unix.S_IFREG && kind != unix.S_IFIFO && kind != unix.S_IFSOCK {
			return unix.EPERM
		}
		return unix.Mknodat(dir, name, kind|o.permitted(in.Mode), 0)
	})
}

func (fs *fileSystem) Symlink(_ <-chan struct{}, in *fuse.InHeader, target, name string, out *fuse.EntryOut) fuse.Status {
	return fs.makeEntry(in, name, out, func(_ Options, dir int) error { return unix.Symlinkat(target, dir, name) })
}

func (fs *fileSystem) Readlink(_ <-chan struct{}, in *fuse.InHeader) ([]byte, fuse.Status) {
	target := make([]byte, unix.PathMax)
	status := fs.withNode(in.NodeId, func(_ *node, fd int) error {
		n, err := unix.Readlinkat(fd, "", target)
		target = target[:max(n, 0)]
		return err
	})
	return target, status
}

// within calls f with another node, which must be in the same export as n.
func (fs *fileSystem) within(n *node, other uint64, f func(other *node, fd int) error) error {
	o, fd, err := fs.nodes.pin(other)
	if err != nil {
		return err
	}
	defer fs.nodes.unpin(o)
	if o.export != n.export {
		return unix.EXDEV
	}
	return f(o, fd)
}

func (fs *fileSystem) Link(_ <-chan struct{}, in *fuse.LinkIn, name string, out *fuse.EntryOut) fuse.Status {
	return fs.changeEntry(in.NodeId, name, func(dir *node, dirFD int) error {
		return fs.within(dir, in.Oldnodeid, func(_ *node, fd int) error {
			if err := unix.Linkat(unix.AT_FDCWD, paths.OfFD(fd), dirFD, name, unix.AT_SYMLINK_FOLLOW); err != nil {
				return err
			}
			return fs.lookup(location{dir, name}, dirFD, out)
		})
	})
}

func (fs *fileSystem) Unlink(_ <-chan struct{}, in *fuse.InHeader, name string) fuse.Status {
	return fs.changeEntry(in.NodeId, name, func(_ *node, fd int) error { return unix.Unlinkat(fd, name, 0) })
}

func (fs *fileSystem) Rmdir(_ <-chan struct{}, in *fuse.InHeader, name string) fuse.Status {
	return fs.changeEntry(in.NodeId, name, func(_ *node, fd int) error { return unix.Unlinkat(fd, name, unix.AT_REMOVEDIR) })
}

func (fs *fileSystem) Rename(_ <-chan struct{}, in *fuse.RenameIn, oldName, newName string) fuse.Status {
	// RENAME_WHITEOUT would leave a device node.
	if checkName(newName) != nil || in.Flags&^(unix.RENAME_NOREPLACE|unix.RENAME_EXCHANGE) != 0 {
		return fuse.EINVAL
	}
	return fs.changeEntry(in.NodeId, oldName, func(oldDir *node, oldFD int) error {
		return fs.within(oldDir, in.Newdir, func(newDir *node, newFD int) error {
			fs.nodes.moves.Lock()
			defer fs.nodes.moves.Unlock()
			if err := unix.Renameat2(oldFD, oldName, newFD, newName, uint(in.Flags)); err != nil {
				return err
			}
			fs.nodes.moved(location{newDir, newName}, newFD)
			if in.Flags&unix.RENAME_EXCHANGE != 0 {
				fs.nodes.moved(location{oldDir, oldName}, oldFD)
			}
			return nil
		})
	})
}
