package exportfs

import (
	"bytes"
	"errors"
	"io"
	"os"
	"strings"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/internal/atomicfile"
	"github.com/agentvm/agentvm/runtime/paths"
	"github.com/agentvm/agentvm/runtime/share/held"
)

// A file in a volume can have hard links that the guest must not change: in pnpm's or uv's store, or at a protected path.
// Before the first change, such a file is unshared: a copy takes its place under all its other names in the volume.
// The copy takes over the node's id and its handles, so the guest keeps its open files, mappings and locks.

// errReplaced has a request start again, with the node that has its id now.
var errReplaced = errors.New("the node has been replaced")

// retryReplaced runs a request until it has a current node. The guest's kernel tries again after the last time.
func retryReplaced(request func() error) error {
	const tries = 3
	for range tries {
		if err := request(); !errors.Is(err, errReplaced) {
			return err
		}
	}
	return unix.ESTALE
}

// mayBeShared is false for a file that has no name, or only the one by which fd was opened.
func (fs *fileSystem) mayBeShared(n *node, fd int) bool {
	if n.export.HostPath == "" || n.held || n.kind == unix.S_IFDIR {
		return false
	}
	// Without a new link, a name that is there at the end was there when they were counted.
	fs.nodes.moves.RLock()
	defer fs.nodes.moves.RUnlock()
	st, err := statFD(fd)
	if err != nil || st.Nlink != 1 {
		return err != nil || st.Nlink > 1
	}
	file, err := pathOf(fd)
	if errors.Is(err, unix.ENAMETOOLONG) {
		return !fs.nodes.hasName(n)
	}
	return err != nil || strings.HasSuffix(file, " (deleted)")
}

// unshare returns nil if a pinned node may be changed as it is, and errReplaced once a copy has taken its place.
// With contents set, the change is one that can be held.
func (fs *fileSystem) unshare(n *node, fd int, contents bool) error {
	if !fs.mayBeShared(n, fd) && !n.replaced.Load() {
		return nil
	}
	x := &n.export.hardLinks
	x.mu.Lock()
	defer x.mu.Unlock()
	if n.replaced.Load() {
		return errReplaced
	}
	found, err := fs.findHardLinks(n, fd, contents)
	if err != nil || found.areAll {
		return err
	}
	size := n.quota().usage(&found.st)
	if err := fs.take(n, fd, size); err != nil {
		return err
	}
	if err := fs.replaceWithCopy(n, fd, found, contents); err != nil {
		n.quota().add(-size)
		return err
	}
	delete(x.paths, fileNumber{n.mount, n.inode})
	return errReplaced
}

// unshareOpen is unshare for a write, since the host can link a file that the guest has open.
func (fs *fileSystem) unshareOpen(h *handle) error {
	isShared := false
	if err := h.use(func(fd int) error {
		isShared = h.writes && fs.mayBeShared(h.node, fd)
		return nil
	}); err != nil || !isShared {
		return err
	}
	fd, ok := fs.nodes.pinOpen(h.node)
	if !ok {
		return errReplaced
	}
	defer fs.nodes.unpin(h.node)
	fs.layout.RLock()
	defer fs.layout.RUnlock()
	return fs.unshare(h.node, fd, true)
}

// changesNothing reports whether a file has the attributes already. `chown -R` then need not copy a store.
func changesNothing(n *node, fd int, in *fuse.SetAttrIn) bool {
	st, err := statFD(fd)
	mode, hasMode := in.GetMode()
	uid, hasUID := in.GetUID()
	gid, hasGID := in.GetGID()
	return err == nil && in.Valid&(fuse.FATTR_SIZE|fuse.FATTR_ATIME|fuse.FATTR_MTIME) == 0 && st.Mode&(unix.S_ISUID|unix.S_ISGID) == 0 &&
		(!hasMode || mode == uint32(st.Mode&^unix.S_IFMT)) && (n.export.Owner != nil || (!hasUID || uid == st.Uid) && (!hasGID || gid == st.Gid))
}

// replaceWithCopy changes nothing if it fails, unless that is at the second name or later.
func (fs *fileSystem) replaceWithCopy(n *node, fd int, found hardLinks, contents bool) error {
	top, first := n.export.root.fd, "./unnamed"
	if len(found.paths) > 0 {
		first = "." + found.paths[0]
	}
	c, err := n.draftCopy(fd, &found.st, first)
	if err != nil {
		return err
	}
	defer c.close()
	fs.nodes.moves.Lock()
	defer fs.nodes.moves.Unlock()
	// The host may have written the file, or replaced a name, while it was copied.
	now, err := n.checkHardLinks(fd, found.paths, contents)
	if err != nil {
		return err
	}
	if len(now.paths) != len(found.paths) || now.st.Mtime != found.st.Mtime || now.st.Size != found.st.Size {
		return unix.ESTALE
	}
	var copyFD int
	var st unix.Statx_t
	publish := func() (err error) {
		copyFD, st, err = c.publish(len(found.paths) > 0)
		return err
	}
	if len(found.paths) == 0 {
		err = publish()
	} else {
		err = n.export.journaledReplace(found.paths[0], publish)
	}
	if err != nil {
		return err
	}
	for i := 1; i < len(found.paths) && err == nil; i++ {
		err = n.export.journaledReplace(found.paths[i], func() error { return atomicfile.LinkAt(copyFD, top, "."+found.paths[i]) })
	}
	for i := 0; len(found.paths) > 1 && i < len(found.paths); i++ {
		n.export.hardLinks.add(fileNumber{st.Mnt_id, st.Ino}, found.paths[i])
	}
	next := fs.nodes.replace(n, copyFD, &st)
	defer fs.nodes.unpin(next)
	fs.moveHandles(n, next, copyFD)
	return err
}

// fileCopy is a copy of a regular file or a symbolic link that has yet to get its name below top.
type fileCopy struct {
	top  int
	name string
	st   *unix.Statx_t
	// draft is nil for a link, which has a target.
	draft  *atomicfile.File
	target string
}

func (n *node) draftCopy(fd int, st *unix.Statx_t, name string) (c fileCopy, err error) {
	c = fileCopy{top: n.export.root.fd, name: name, st: st}
	if n.kind == unix.S_IFLNK {
		c.target, err = readlink(fd, "")
		return c, err
	} else if n.kind != unix.S_IFREG {
		return c, unix.EPERM
	}
	if c.draft, err = atomicfile.CreateAt(c.top, name, 0o600); err != nil {
		return c, err
	}
	if err = n.fillCopy(c.draft.File, fd, st); err != nil {
		c.close()
	}
	return c, err
}

func (c fileCopy) close() {
	if c.draft != nil {
		c.draft.Close()
	}
}

// publish returns an O_PATH descriptor for the copy, which gets its name only if isNamed is set.
func (c fileCopy) publish(isNamed bool) (fd int, st unix.Statx_t, err error) {
	switch {
	case !isNamed && c.draft == nil:
		return -1, st, unix.ESTALE
	case !isNamed:
		return openPath(unix.AT_FDCWD, paths.OfFD(c.draft.Fd()), 0)
	case c.draft != nil:
		err = c.draft.Commit()
	default:
		err = atomicfile.SymlinkAt(c.target, c.top, c.name, func(dir int, draft string) {
			_ = unix.Fchownat(dir, draft, int(c.st.Uid), int(c.st.Gid), unix.AT_SYMLINK_NOFOLLOW) // as in fillCopy
			_ = unix.UtimesNanoAt(dir, draft, timesOf(c.st), unix.AT_SYMLINK_NOFOLLOW)
		})
	}
	if err != nil {
		return -1, st, err
	}
	if fd, err = held.OpenBeneath(c.top, c.name, unix.O_PATH); err != nil {
		return -1, st, err
	}
	// Only the host can have put something else there.
	if st, err = statFD(fd); err != nil || st.Mode&unix.S_IFMT != c.st.Mode&unix.S_IFMT || st.Nlink != 1 {
		closeFD(fd)
		return -1, st, unix.ESTALE
	}
	return fd, st, nil
}

func timesOf(st *unix.Statx_t) []unix.Timespec {
	return []unix.Timespec{{Sec: st.Atime.Sec, Nsec: int64(st.Atime.Nsec)}, {Sec: st.Mtime.Sec, Nsec: int64(st.Mtime.Nsec)}}
}

// fillCopy gives a new file the node's contents and attributes.
func (n *node) fillCopy(to *os.File, fd int, st *unix.Statx_t) error {
	from, err := os.Open(paths.OfFD(fd))
	if err != nil {
		return err
	}
	defer from.Close()
	if err := copySparse(to, from, int64(st.Size)); err != nil {
		return err
	}
	target, mode := paths.OfFD(to.Fd()), n.export.permitted(uint32(st.Mode))
	// A file system without owners refuses, and so does a rootless server's kernel for another user's file.
	if unix.Fchownat(unix.AT_FDCWD, target, int(st.Uid), int(st.Gid), 0) != nil {
		mode &^= unix.S_ISUID | unix.S_ISGID
	}
	copyXattrs(target, paths.OfFD(fd))
	if err := unix.Chmod(target, mode); err != nil {
		return err
	}
	if err := unix.UtimesNanoAt(unix.AT_FDCWD, target, timesOf(st), 0); err != nil {
		return err
	}
	return to.Sync() // now, while no other request waits for it
}

// copySparse leaves holes as they are. The kernel shares the blocks where the file system can.
func copySparse(to, from *os.File, size int64) error {
	for end := int64(0); end < size; {
		start, err := from.Seek(end, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) {
			break
		} else if err != nil {
			return err
		}
		if end, err = from.Seek(start, unix.SEEK_HOLE); err != nil {
			return err
		}
		for _, file := range []*os.File{from, to} {
			if _, err := file.Seek(start, io.SeekStart); err != nil {
				return err
			}
		}
		if _, err := io.CopyN(to, from, end-start); err != nil {
			return err
		}
	}
	return to.Truncate(size)
}

// copyXattrs copies those that the server may set, but for file capabilities, which any write takes away.
func copyXattrs(to, from string) {
	if n, _ := unix.Listxattr(from, nil); n <= 0 {
		return
	}
	names, value := make([]byte, maxXattrBytes), make([]byte, maxXattrBytes)
	n, _ := unix.Listxattr(from, names)
	for name := range bytes.SplitSeq(names[:max(n, 0)], []byte{0}) {
		if size, err := unix.Getxattr(from, string(name), value); err == nil && string(name) != capabilityXattr {
			_ = unix.Setxattr(to, string(name), value[:size], 0)
		}
	}
}
