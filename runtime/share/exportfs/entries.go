package exportfs

import (
	"cmp"
	"runtime"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/runtime/audit"
	"github.com/agentvm/agentvm/runtime/paths"
	"github.com/agentvm/agentvm/runtime/share/held"
)

func (fs *fileSystem) Lookup(_ <-chan struct{}, in *fuse.InHeader, name string, out *fuse.EntryOut) fuse.Status {
	status := fs.lookup(in, name, out)
	if status.Ok() && !out.IsDir() {
		fs.walkers.uses(in.Pid, in.NodeId)
	}
	return status
}

func (fs *fileSystem) lookup(in *fuse.InHeader, name string, out *fuse.EntryOut) fuse.Status {
	if err := checkName(name); err != nil {
		return fuse.ToStatus(err)
	}
	if in.NodeId == fuse.FUSE_ROOT_ID {
		return fs.lookupExport(name, out)
	}
	return fs.withNode(in.NodeId, func(dir *node, fd int) error {
		if name == "HEAD" {
			dir.noticeGit(fd)
		}
		return fs.lookupOrGone(dir, name, out, func() error { return fs.lookupIn(dir, fd, name, in.Pid, out) })
	})
}

func (fs *fileSystem) lookupIn(dir *node, fd int, name string, thread uint32, out *fuse.EntryOut) error {
	s, err := spotAt(dir, fd, name)
	if err != nil {
		return err
	}
	err = fs.enter(s, thread, out, s.open)
	if isAbsent(err) && s.state == held.Written {
		// It has just been given to the host.
		if s, err = spotAt(dir, fd, name); err == nil {
			err = fs.enter(s, thread, out, s.open)
		}
	}
	return err
}

func (fs *fileSystem) lookupExport(name string, out *fuse.EntryOut) fuse.Status {
	id, ok := fs.nodes.rememberExport(name)
	if !ok {
		return fuse.ENOENT
	}
	return fs.withNode(id, func(n *node, fd int) error {
		st, err := statFD(fd)
		out.NodeId, out.Attr = id, fs.attr(n.export, &st)
		out.SetEntryTimeout(cacheTime)
		return err
	})
}

// enter makes the file that open returns known to the guest.
func (fs *fileSystem) enter(s spot, thread uint32, out *fuse.EntryOut, open func() (int, unix.Statx_t, error)) error {
	fs.nodes.moves.RLock()
	defer fs.nodes.moves.RUnlock()
	fd, st, err := open()
	if err != nil {
		return err
	}
	var judge screen
	if s.state != held.Written && isRegular(&st) {
		judge = s.screen()
	}
	if s.rules != nil && s.state == held.Untouched && st.Mode&unix.S_IFMT == unix.S_IFLNK {
		s.export.screener.NoteLink(s.path)
	}
	judge.resize(fd, &st)
	n, err := fs.nodes.remember(s.location, s.state == held.Written, fd, &st)
	if err != nil {
		return err
	}
	n.masked.Store(judge.rule.Format.IsMasked())
	if s.name == "index" {
		if fd, ok := fs.nodes.pinOpen(n); ok {
			fs.resizeIndex(n, fd, &st)
			fs.nodes.unpin(n)
		}
	}
	out.NodeId, out.Attr = n.id, fs.attr(n.export, &st)
	fs.setTimeouts(n, &st, thread, out)
	return nil
}

func (fs *fileSystem) Forget(id, lookups uint64) { fs.nodes.forget(id, lookups) }

// create runs build as the caller, on the directory and name where a new file at the spot goes.
func (fs *fileSystem) create(s *spot, in *fuse.InHeader, kind uint16, cost int64, build func(dir int, name string) error) error {
	e := s.parent.export
	dir, name, err := s.destine("create", kind)
	if s.state == held.Written {
		cost = 0
	}
	if err == nil {
		err = fs.take(s.parent, s.dir, cost)
	}
	if err != nil {
		return err
	}
	if err = s.journaledCreate(func() error {
		return asOwner(e.creator(in.Owner), func() error { return build(dir, name) })
	}); err != nil {
		e.quota.add(-cost)
	}
	return err
}

// makeEntry is create, and looks up what it made.
func (fs *fileSystem) makeEntry(in *fuse.InHeader, name string, kind uint16, cost int64, out *fuse.EntryOut, build func(o *export, dir int, name string) error) fuse.Status {
	return fs.changeEntry(in.NodeId, name, func(s spot) error {
		err := s.revive(kind)
		if isAbsent(err) {
			if kind == unix.S_IFDIR && s.state == held.Removed {
				s.state = held.Untouched
			}
			err = fs.create(&s, in, kind, cost, func(dir int, name string) error { return build(s.parent.export, dir, name) })
		}
		if err != nil {
			return err
		}
		if s.state == held.Written {
			s.settle(s.path)
		}
		if s.state != held.Untouched {
			s.state = s.export.held.State(s.path)
		}
		return fs.enter(s, in.Pid, out, s.open)
	})
}

// revive shows the guest again a directory that it has removed, and that the host has kept. It returns ENOENT if there is none.
func (s spot) revive(kind uint16) error {
	if s.state != held.Removed || kind != unix.S_IFDIR {
		return unix.ENOENT
	}
	st, err := statAt(s.dir, s.name)
	if err == nil && st.Mode&unix.S_IFMT != unix.S_IFDIR {
		return s.refuse(unix.EPERM, "create", s.path, "", "the host has a file there, whose removal is held; run `agentvm review`")
	}
	return cmp.Or(s.export.held.Clear(s.path), err)
}

// creator returns who owns what a user of the guest makes.
func (e *export) creator(user fuse.Owner) fuse.Owner {
	if e.Owner != nil {
		return e.Owner.Host
	}
	return user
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
	return fs.makeEntry(&in.InHeader, name, unix.S_IFDIR, dirCost, out, func(_ *export, dir int, name string) error {
		return unix.Mkdirat(dir, name, in.Mode&^unix.S_IFMT)
	})
}

func (fs *fileSystem) Mknod(_ <-chan struct{}, in *fuse.MknodIn, name string, out *fuse.EntryOut) fuse.Status {
	mode := in.Mode
	// A device node would name one of the host's devices.
	kind := mode & unix.S_IFMT
	if kind != unix.S_IFREG && kind != unix.S_IFIFO && kind != unix.S_IFSOCK {
		return fs.changeEntry(in.NodeId, name, func(s spot) error {
			at, _ := s.parent.export.locate(s.parent, s.dir)
			fs.report(s.parent.export, at.path+"/"+name, audit.Decision{Verdict: audit.Blocked, Request: "create", Reason: "no device node can be made there"})
			return unix.EPERM
		})
	}
	return fs.makeEntry(&in.InHeader, name, uint16(kind), entryCost, out, func(e *export, dir int, name string) error {
		return unix.Mknodat(dir, name, kind|e.permitted(mode), 0)
	})
}

func (fs *fileSystem) Symlink(_ <-chan struct{}, in *fuse.InHeader, target, name string, out *fuse.EntryOut) fuse.Status {
	return fs.makeEntry(in, name, unix.S_IFLNK, entryCost+int64(len(target)), out, func(_ *export, dir int, name string) error {
		return unix.Symlinkat(target, dir, name)
	})
}

func (fs *fileSystem) Readlink(_ <-chan struct{}, in *fuse.InHeader) ([]byte, fuse.Status) {
	var target string
	status := fs.withNode(in.NodeId, func(n *node, fd int) (err error) {
		if err = n.checkRead(fd); err == nil {
			target, err = readlink(fd, "")
		}
		return err
	})
	return []byte(target), status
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
	return fs.changeEntry(in.NodeId, name, func(s spot) error {
		return fs.within(s.parent, in.Oldnodeid, func(n *node, fd int) error {
			if err := s.checkLink(n, fd); err != nil {
				return err
			}
			if err := fs.take(s.parent, s.dir, entryCost); err != nil {
				return err
			}
			fs.nodes.moves.Lock()
			err := s.journaledCreate(func() error { return unix.Linkat(unix.AT_FDCWD, paths.OfFD(fd), s.dir, name, unix.AT_SYMLINK_FOLLOW) })
			if fs.nodes.moves.Unlock(); err != nil {
				n.export.quota.add(-entryCost)
				return err
			}
			s.noteHardLink(n, fd)
			return fs.enter(s, in.Pid, out, s.open)
		})
	})
}

// checkLink lets no file have one name that is covered and another.
func (s spot) checkLink(n *node, fd int) error {
	if s.rules == nil {
		return nil
	}
	at, err := s.checkNode(n, fd, "link", s.checkChange)
	if err == nil {
		err = s.checkNew("link", s.path, n.kind)
	}
	if err == nil && !n.held {
		err = s.checkCredentialLink(n, fd, at.path)
	}
	switch {
	case err != nil:
		return err
	case s.state == held.Written:
		return unix.EEXIST
	case n.held, s.state == held.Removed, !s.classify(n.kind).IsPlain(), !s.guard.Classify(at.path, kindOf(n.kind)).IsPlain():
		return errCopy
	}
	return s.checkRepository("link")
}
