package exportfs

import (
	"io"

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
		return fs.addHandle(n.id, dir, false, screen{}, out)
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

// readDir takes how many bytes of the kernel's entries are sure to fit the reply.
func (fs *fileSystem) readDir(in *fuse.ReadIn, length uint32, add func(fuse.DirEntry) bool) fuse.Status {
	h := fs.handles.get(in.Fh)
	if h == nil {
		return fuse.EBADF
	}
	h.position.Lock()
	defer h.position.Unlock()
	return fuse.ToStatus(h.use(func(fd int) (err error) {
		// What is denied is not listed, or git would try to add it.
		shown := func(string) bool { return true }
		if r := h.node.export.rules.Load(); r != nil {
			at, err := h.node.export.locate(h.node, fd)
			shown = func(name string) bool {
				file := at.path + "/" + name
				return name == "." || name == ".." || !r.isDenied(file) && !r.isUnlisted(fd, name, file)
			}
			if err == nil && in.Offset == 0 {
				h.listing, err = fs.listWithHeld(h.node, fd, at.path, shown)
			}
			if err != nil {
				return err
			}
		}
		if h.listing == nil {
			return fs.readEntries(h.node, fd, in.Offset, length, shown, add)
		}
		for i := in.Offset; i < uint64(len(h.listing)) && add(h.listing[i]); {
			i++
		}
		return nil
	}))
}

// readEntries passes on entries from an offset, at least one unless there are none, and at most as take length
// bytes in the kernel's form. If all are taken, the next request needs no real seek, which on overlayfs is a scan.
func (fs *fileSystem) readEntries(n *node, fd int, offset uint64, length uint32, shown func(string) bool, add func(fuse.DirEntry) bool) error {
	// DirEntry.Parse views its input as a whole dirent, whatever the name's length.
	buf := make([]byte, length, length+direntSlack)
	if _, err := unix.Seek(fd, int64(offset), io.SeekStart); err != nil {
		return err
	}
	for added := false; !added; {
		count, err := unix.Getdents(fd, buf)
		if count <= 0 {
			return err
		}
		for rest := buf[:count]; len(rest) > 0; {
			var entry fuse.DirEntry
			if rest = rest[entry.Parse(rest):]; !shown(entry.Name) {
				continue
			}
			if entry.Ino, added = fs.inodes.number(n.device, entry.Ino), true; !add(entry) {
				return nil
			}
		}
	}
	return nil
}

// listWithHeld returns all of a directory as the guest has it, or nil if nothing in it is held.
func (fs *fileSystem) listWithHeld(n *node, fd int, dir string, shown func(string) bool) (listing []fuse.DirEntry, err error) {
	tree := n.export.held
	states, _, err := tree.List(dir)
	if len(states) == 0 {
		return nil, err
	}
	var next uint64
	add := func(entry fuse.DirEntry) bool {
		next, entry.Off = entry.Off, uint64(len(listing)+1)
		listing = append(listing, entry)
		return true
	}
	for had := -1; err == nil && had < len(listing); {
		had = len(listing)
		err = fs.readEntries(n, fd, next, 64<<10, func(name string) bool { return states[name] == held.Untouched && shown(name) }, add)
	}
	for name := range states {
		if st, err := statAt(tree.FD(), held.Name(dir+"/"+name)); err == nil && shown(name) {
			add(fuse.DirEntry{Name: name, Mode: uint32(st.Mode), Ino: fs.inodes.number(deviceOf(&st), st.Ino)})
		}
	}
	return listing, err
}

const direntSlack = 280

func (fs *fileSystem) FsyncDir(cancel <-chan struct{}, in *fuse.FsyncIn) fuse.Status {
	return fs.Fsync(cancel, in)
}

func (fs *fileSystem) ReleaseDir(in *fuse.ReleaseIn) { fs.releaseHandle(in.Fh) }
