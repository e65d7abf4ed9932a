package exportfs

import (
	"io"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

func (fs *fileSystem) OpenDir(_ <-chan struct{}, in *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	if in.NodeId == fuse.FUSE_ROOT_ID {
		return fuse.EACCES
	}
	return fs.withNode(in.NodeId, func(n *node, fd int) error {
		if err := fs.handles.checkRoom(); err != nil {
			return err
		}
		dir, err := unix.Openat(fd, ".", unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
		if err != nil {
			return err
		}
		return fs.addHandle(n.id, dir, out)
	})
}

func (fs *fileSystem) ReadDir(_ <-chan struct{}, in *fuse.ReadIn, out *fuse.DirEntryList) fuse.Status {
	h := fs.handles.get(in.Fh)
	if h == nil {
		return fuse.EBADF
	}
	// A FUSE entry is at most a third longer than the kernel's, so all that is read
	// fits, and the next request needs no real seek. On overlayfs that is a scan.
	length := min(in.Size, maxTransfer) / 4 * 3
	// DirEntry.Parse views its input as a whole dirent, whatever the name's length.
	buf := make([]byte, length, length+direntSlack)
	h.position.Lock()
	defer h.position.Unlock()
	return fuse.ToStatus(h.use(func(fd int) error {
		if _, err := unix.Seek(fd, int64(in.Offset), io.SeekStart); err != nil {
			return err
		}
		n, err := unix.Getdents(fd, buf)
		for rest := buf[:max(n, 0)]; len(rest) > 0; {
			var entry fuse.DirEntry
			rest = rest[entry.Parse(rest):]
			entry.Ino = fs.inodes.number(h.node.device, entry.Ino)
			if !out.AddDirEntry(entry) {
				break
			}
		}
		return err
	}))
}

const direntSlack = 280

func (fs *fileSystem) FsyncDir(cancel <-chan struct{}, in *fuse.FsyncIn) fuse.Status {
	return fs.Fsync(cancel, in)
}

func (fs *fileSystem) ReleaseDir(in *fuse.ReleaseIn) { fs.releaseHandle(in.Fh) }
