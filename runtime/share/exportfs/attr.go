package exportfs

import (
	"sync"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/internal/journal"
	"github.com/agentvm/agentvm/runtime/paths"
)

// inodeNumbers keeps files from different host file systems apart, although
// the guest sees them all on one device. It leaves the low bits alone, which
// are the ones that git records.
type inodeNumbers struct {
	mu       sync.Mutex
	prefixes map[inodeRange]uint64
}

type inodeRange struct{ device, high uint64 }

const inodeBits = 47

func (i *inodeNumbers) number(device, inode uint64) uint64 {
	i.mu.Lock()
	defer i.mu.Unlock()
	if i.prefixes == nil {
		i.prefixes = map[inodeRange]uint64{}
	}
	r := inodeRange{device, inode >> inodeBits}
	prefix, ok := i.prefixes[r]
	if !ok {
		if prefix = uint64(len(i.prefixes)); prefix == 1<<(64-inodeBits) {
			return inode // a file system that hashes its numbers, so they will hardly collide
		}
		i.prefixes[r] = prefix
	}
	return prefix<<inodeBits | inode&(1<<inodeBits-1)
}

func (fs *fileSystem) attr(e *export, st *unix.Statx_t) fuse.Attr {
	owner := fuse.Owner{Uid: st.Uid, Gid: st.Gid}
	if o := e.Owner; o != nil && owner.Uid == o.Host.Uid {
		owner.Uid = o.Guest.Uid
	}
	if o := e.Owner; o != nil && owner.Gid == o.Host.Gid {
		owner.Gid = o.Guest.Gid
	}
	return fuse.Attr{
		Ino:  fs.inodes.number(deviceOf(st), st.Ino),
		Size: st.Size, Blocks: st.Blocks, Blksize: st.Blksize,
		Atime: uint64(st.Atime.Sec), Atimensec: st.Atime.Nsec,
		Mtime: uint64(st.Mtime.Sec), Mtimensec: st.Mtime.Nsec,
		Ctime: uint64(st.Ctime.Sec), Ctimensec: st.Ctime.Nsec,
		Mode: uint32(st.Mode), Nlink: st.Nlink,
		Owner: owner,
		Rdev:  uint32(unix.Mkdev(st.Rdev_major, st.Rdev_minor)),
	}
}

func (fs *fileSystem) GetAttr(_ <-chan struct{}, in *fuse.GetAttrIn, out *fuse.AttrOut) fuse.Status {
	if in.NodeId == fuse.FUSE_ROOT_ID {
		out.Attr = fuse.Attr{Ino: fuse.FUSE_ROOT_ID, Mode: unix.S_IFDIR | 0o111, Nlink: 2}
		out.SetTimeout(cacheTime)
		return fuse.OK
	}
	return fs.withNode(in.NodeId, func(n *node, fd int) error { return fs.fillAttr(n, fd, in.Pid, out) })
}

func (fs *fileSystem) fillAttr(n *node, fd int, thread uint32, out *fuse.AttrOut) error {
	st, err := n.stat(fd)
	if err != nil {
		return err
	}
	fs.resizeIndex(n, fd, &st)
	if isPoint, _ := fs.nodes.mountState(n); isPoint {
		st.Nlink = max(st.Nlink, 1) // to the guest it has not been removed
	}
	out.Attr = fs.attr(n.export, &st)
	fs.nodes.tell(n, &st, thread)
	// A file that is mounted by itself has no name whose lookup would refresh it.
	if n != n.export.root || n.kind == unix.S_IFDIR {
		out.SetTimeout(cacheTime)
	}
	return nil
}

func (fs *fileSystem) SetAttr(_ <-chan struct{}, request *fuse.SetAttrIn, out *fuse.AttrOut) fuse.Status {
	in := *request // what is judged must be what is done
	return fs.change(in.NodeId, func(n *node, fd int) error {
		if err := fs.setAttr(n, fd, &in); err != nil {
			return err
		}
		defer fs.settleNode(n, fd)
		return fs.fillAttr(n, fd, in.Pid, out)
	})
}

func (fs *fileSystem) setAttr(n *node, fd int, in *fuse.SetAttrIn) error {
	fs.layout.RLock()
	defer fs.layout.RUnlock()
	// An owner or a time makes nothing run. A mode does, if it wakes a hook or keeps git from reading a .gitignore.
	_, matters := in.GetSize()
	if mode, ok := in.GetMode(); ok && n.kind == unix.S_IFREG {
		st, err := statFD(fd)
		matters = matters || err != nil || ((uint32(st.Mode)^mode)&0o111 != 0 || mode&0o400 == 0) && !n.isImmutable(fd)
	}
	if err := n.admitChange(fd, "change", matters); err != nil {
		return err
	}
	if fs.mayBeShared(n, fd) && changesNothing(n, fd, in) {
		return nil
	}
	if err := fs.unshare(n, fd, matters); err != nil {
		return err
	}
	// A change of owner clears set-ID bits, and one of size sets the times.
	for _, set := range []func(*node, int, *fuse.SetAttrIn) error{revokeSetID, setOwner, setMode, fs.setSize, setTimes} {
		if err := set(n, fd, in); err != nil {
			return err
		}
	}
	return nil
}

// revokeSetID is for a user who may not keep those bits. Before such a user's write, the guest
// sends a request that sets nothing.
func revokeSetID(n *node, fd int, in *fuse.SetAttrIn) error {
	const idle = fuse.FATTR_FH | fuse.FATTR_LOCKOWNER | fuse.FATTR_CTIME
	if n.kind != unix.S_IFREG || in.Valid&fuse.FATTR_KILL_SUIDGID == 0 && in.Valid&^idle != 0 {
		return nil
	}
	st, err := statFD(fd)
	// Without the group's leave to run it, the set-group-ID bit grants nothing, and a member may keep it.
	revoked := st.Mode & unix.S_ISUID
	if st.Mode&unix.S_IXGRP != 0 || in.Caller.Uid != 0 && in.Caller.Gid != st.Gid {
		revoked |= st.Mode & unix.S_ISGID
	}
	if err != nil || revoked == 0 {
		return err
	}
	return n.chmod(fd, uint32(st.Mode&^unix.S_IFMT&^revoked))
}

func setOwner(n *node, fd int, in *fuse.SetAttrIn) error {
	uid, hasUID := in.GetUID()
	gid, hasGID := in.GetGID()
	if !hasUID && !hasGID || n.export.Owner != nil {
		return nil
	}
	return n.journaled(fd, journal.Edit{}, func() error {
		return unix.Fchownat(fd, "", int(uid), int(gid), unix.AT_EMPTY_PATH|unix.AT_SYMLINK_NOFOLLOW)
	})
}

func setMode(n *node, fd int, in *fuse.SetAttrIn) error {
	mode, ok := in.GetMode()
	if !ok {
		return nil
	}
	if n.kind == unix.S_IFLNK {
		return unix.EOPNOTSUPP
	}
	return n.chmod(fd, n.export.permitted(uint32(n.kind)|mode))
}

func (fs *fileSystem) setSize(n *node, fd int, in *fuse.SetAttrIn) error {
	size, ok := in.GetSize()
	if !ok {
		return nil
	}
	file, err := openFile(n, fd, unix.O_WRONLY)
	if err != nil {
		return err
	}
	defer closeFD(file)
	return fs.grow(n, file, int64(size), 0, func() error {
		return n.journaled(fd, overwrites(journal.From(int64(size))), func() error { return unix.Ftruncate(file, int64(size)) })
	})
}

func setTimes(n *node, fd int, in *fuse.SetAttrIn) error {
	if in.Valid&(fuse.FATTR_ATIME|fuse.FATTR_MTIME) == 0 {
		return nil
	}
	choose := func(given, now uint32, seconds uint64, nanoseconds uint32) unix.Timespec {
		switch {
		case in.Valid&now != 0:
			return unix.Timespec{Nsec: unix.UTIME_NOW}
		case in.Valid&given != 0:
			return unix.Timespec{Sec: int64(seconds), Nsec: int64(nanoseconds)}
		}
		return unix.Timespec{Nsec: unix.UTIME_OMIT}
	}
	times := []unix.Timespec{
		choose(fuse.FATTR_ATIME, fuse.FATTR_ATIME_NOW, in.Atime, in.Atimensec),
		choose(fuse.FATTR_MTIME, fuse.FATTR_MTIME_NOW, in.Mtime, in.Mtimensec),
	}
	return n.journaled(fd, journal.Edit{}, func() error { return unix.UtimesNanoAt(unix.AT_FDCWD, paths.OfFD(fd), times, 0) })
}

// permitted returns the permission bits that a file of the given type and mode
// gets. On a directory the set-ID bits grant nothing.
func (o Options) permitted(mode uint32) uint32 {
	if !o.Setuid && mode&unix.S_IFMT != unix.S_IFDIR {
		mode &^= unix.S_ISUID | unix.S_ISGID
	}
	return mode &^ unix.S_IFMT
}

func (fs *fileSystem) StatFs(_ <-chan struct{}, in *fuse.InHeader, out *fuse.StatfsOut) fuse.Status {
	if in.NodeId == fuse.FUSE_ROOT_ID {
		*out = fuse.StatfsOut{Bsize: 4096, NameLen: unix.NAME_MAX}
		return fuse.OK
	}
	return fs.withNode(in.NodeId, func(n *node, fd int) error {
		var st unix.Statfs_t
		err := unix.Fstatfs(fd, &st)
		*out = fuse.StatfsOut{
			Blocks: st.Blocks, Bfree: st.Bfree, Bavail: st.Bavail, Files: st.Files, Ffree: st.Ffree,
			Bsize: uint32(st.Bsize), Frsize: uint32(st.Frsize), NameLen: uint32(st.Namelen),
		}
		n.quota().limit(out)
		return err
	})
}
