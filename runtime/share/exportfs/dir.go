package exportfs

import (
	"cmp"
	"hash/crc64"
	"io"
	"math"
	"slices"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/runtime/share/held"
)

func (fs *fileSystem) OpenDir(_ <-chan struct{}, in *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	if in.NodeId == fuse.FUSE_ROOT_ID {
		return fuse.EACCES
	}
	return fs.withNode(in.NodeId, func(n *node, fd int) error {
		if err := fs.handles.checkRoom(); err != nil {
			return err
		}
		if err := n.checkRead(fd); err != nil {
			return err
		}
		dir, err := unix.Openat(fd, ".", unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
		if err != nil {
			return err
		}
		return fs.addHandle(n.id, dir, &handle{}, out)
	})
}

func (fs *fileSystem) ReadDir(_ <-chan struct{}, in *fuse.ReadIn, out *fuse.DirEntryList) fuse.Status {
	// A FUSE entry is at most a third longer than the kernel's.
	return fs.readDir(in, min(in.Size, maxTransfer)/4*3, out.AddDirEntry)
}

func (fs *fileSystem) ReadDirPlus(_ <-chan struct{}, in *fuse.ReadIn, out *fuse.DirEntryList) fuse.Status {
	header, wanted := in.InHeader, fs.walkers.lists(in.Pid, in.NodeId)
	// With its attributes, it is at most seven times as long.
	return fs.readDir(in, min(in.Size, maxTransfer)/7, func(entry fuse.DirEntry) bool {
		place := out.AddDirLookupEntry(entry)
		var found fuse.EntryOut
		if place != nil && wanted && entry.Mode&unix.S_IFMT == unix.S_IFREG && fs.lookup(&header, entry.Name, &found).Ok() {
			*place = found
		}
		return place != nil
	})
}

// maxListing bounds the bytes of the kernel's entries that one request reads.
const maxListing = 64 << 10

// readDir takes how many bytes of the kernel's entries are sure to fit the reply. It keeps nothing between
// requests: the host's entries come first, at the host's offsets, and the added ones follow at offsets made from their names.
func (fs *fileSystem) readDir(in *fuse.ReadIn, length uint32, add func(fuse.DirEntry) bool) fuse.Status {
	h, offset := fs.handles.get(in.Fh), in.Offset
	if h == nil {
		return fuse.EBADF
	}
	h.position.Lock()
	defer h.position.Unlock()
	return fuse.ToStatus(h.use(func(fd int) error {
		l, err := fs.listingOf(h.node, fd)
		if err != nil {
			return err
		}
		if !isAddedOffset(offset) {
			if more, err := l.readHost(offset, min(length, maxListing), add); more || err != nil {
				return err
			}
			offset = 0
		}
		return l.readAdded(offset, add)
	}))
}

// listing is a directory as the guest has it.
type listing struct {
	fs  *fileSystem
	dir *node
	fd  int
	// isGone is set for one above a mount that the host has removed or moved.
	isGone bool
	// rules is nil, and the rest is unset, in an export that has none.
	rules   *rules
	path    string
	hasHeld bool
}

func (fs *fileSystem) listingOf(dir *node, fd int) (listing, error) {
	l := listing{fs: fs, dir: dir, fd: fd, rules: dir.export.rules.Load()}
	if _, l.isGone = fs.nodes.mountState(dir); l.rules == nil || l.isGone {
		return l, nil
	}
	at, err := dir.export.locate(dir, fd)
	l.path, l.hasHeld = at.path, dir.export.held.HasBelow(at.path)
	return l, err
}

// mayShow leaves out what is denied, or git would try to add it.
func (l listing) mayShow(name string) bool {
	file := l.path + "/" + name
	return !l.rules.isDenied(file) && !l.rules.isUnlisted(l.fd, name, file)
}

func (l listing) showsHosts(name string) bool {
	if l.rules == nil || name == "." || name == ".." {
		return true
	}
	return (!l.hasHeld || l.dir.export.held.State(l.path+"/"+name) == held.Untouched) && l.mayShow(name)
}

// readHost passes on the host's entries from an offset, at most as take length bytes in the kernel's form, and reports
// whether there were any. If all are taken, the next request needs no real seek, which on overlayfs is a scan.
func (l listing) readHost(offset uint64, length uint32, add func(fuse.DirEntry) bool) (found bool, err error) {
	if l.isGone {
		return false, nil
	}
	// DirEntry.Parse views its input as a whole dirent, whatever the name's length.
	buf := make([]byte, length, length+direntSlack)
	if _, err := unix.Seek(l.fd, int64(offset), io.SeekStart); err != nil {
		return false, err
	}
	for !found {
		count, err := unix.Getdents(l.fd, buf)
		if count <= 0 {
			return false, err
		}
		for rest := buf[:count]; len(rest) > 0; {
			var entry fuse.DirEntry
			if rest = rest[entry.Parse(rest):]; !l.showsHosts(entry.Name) {
				continue
			}
			if entry.Ino, found = l.fs.inodes.number(l.dir.device, entry.Ino), true; !add(entry) {
				return true, nil
			}
		}
	}
	return true, nil
}

// The offsets of added entries lie just below the largest, with which ext4 ends a directory.
const (
	addedOffsets     = 1 << 36
	firstAddedOffset = math.MaxInt64 - addedOffsets
)

func isAddedOffset(offset uint64) bool { return offset >= firstAddedOffset && offset < math.MaxInt64 }

// addedOffset stays the same while other entries come and go.
func addedOffset(name string) uint64 {
	return firstAddedOffset + crc64.Checksum([]byte(name), crc64.MakeTable(crc64.ECMA))%addedOffsets
}

// readAdded passes on the entries after an offset that are not the host's: held files, and mount points that the host lacks.
func (l listing) readAdded(offset uint64, add func(fuse.DirEntry) bool) (err error) {
	var states map[string]held.State
	if l.hasHeld {
		states, _, err = l.dir.export.held.List(l.path)
	}
	points := l.fs.nodes.mountPointsIn(l.dir)
	var entries []fuse.DirEntry
	for name, state := range states {
		if state == held.Written {
			entries = append(entries, fuse.DirEntry{Name: name, Off: addedOffset(name)})
		}
	}
	for name, n := range points {
		if _, err := statAt(l.fd, name); (err != nil || l.isGone) && states[name] != held.Written {
			entries = append(entries, fuse.DirEntry{Name: name, Off: addedOffset(name), Mode: uint32(n.kind), Ino: l.fs.inodes.number(n.device, n.inode)})
		}
	}
	entries = slices.DeleteFunc(entries, func(entry fuse.DirEntry) bool { return entry.Off <= offset })
	slices.SortFunc(entries, func(a, b fuse.DirEntry) int { return cmp.Compare(a.Off, b.Off) })
	for _, entry := range entries {
		if (entry.Mode != 0 || l.describeHeld(&entry)) && !add(entry) {
			break
		}
	}
	return err
}

// describeHeld fills in a held file's entry, and reports whether it is to be listed.
func (l listing) describeHeld(entry *fuse.DirEntry) bool {
	st, err := statAt(l.dir.export.held.FD(), held.Name(l.path+"/"+entry.Name))
	if err != nil {
		return false
	}
	entry.Mode, entry.Ino = uint32(st.Mode), l.fs.inodes.number(deviceOf(&st), st.Ino)
	return l.mayShow(entry.Name)
}

const direntSlack = 280

// eachEntry visits a directory's entries, other than . and .., a few at a time. A guest can make any number of them.
func eachEntry(dir int, visit func(fuse.DirEntry) error) error {
	fd, err := unix.Openat(dir, ".", unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer closeFD(fd)
	const length = 4096
	for buf := make([]byte, length, length+direntSlack); ; {
		count, err := unix.Getdents(fd, buf)
		if count <= 0 {
			return err
		}
		for rest := buf[:count]; len(rest) > 0; {
			var entry fuse.DirEntry
			if rest = rest[entry.Parse(rest):]; entry.Name == "." || entry.Name == ".." {
				continue
			}
			if err := visit(entry); err != nil {
				return err
			}
		}
	}
}

func (fs *fileSystem) FsyncDir(cancel <-chan struct{}, in *fuse.FsyncIn) fuse.Status {
	return fs.Fsync(cancel, in)
}

func (fs *fileSystem) ReleaseDir(in *fuse.ReleaseIn) { fs.releaseHandle(in.Fh) }
