package exportfs

import (
	"errors"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/internal/journal"
	"github.com/agentvm/agentvm/runtime/paths"
)

func (fs *fileSystem) Read(_ <-chan struct{}, in *fuse.ReadIn, _ []byte) (fuse.ReadResult, fuse.Status) {
	if in.Size > maxTransfer {
		return nil, fuse.EINVAL
	}
	return &pendingRead{fs: fs, handle: in.Fh, offset: int64(in.Offset), size: int(in.Size)}, fuse.OK
}

// pendingRead lets go-fuse read straight into the guest's pages.
type pendingRead struct {
	fs     *fileSystem
	handle uint64
	offset int64
	size   int
}

func (r *pendingRead) Size() int { return r.size }
func (r *pendingRead) Done()     {}

func (r *pendingRead) Readv(pages [][]byte) (n int, status fuse.Status) {
	h := r.fs.handles.get(r.handle)
	if h == nil {
		return 0, fuse.EBADF
	}
	status = fuse.ToStatus(h.use(func(fd int) (err error) {
		switch judge := h.currentScreen(); {
		case !judge.rule.IsZero():
			n, err = judge.read(fd, pages, r.offset)
		case h.index != "":
			n, err = r.fs.readIndex(h.index, fd, pages, r.offset)
		default:
			n, err = unix.Preadv(fd, pages, r.offset)
		}
		return err
	}))
	return max(n, 0), status
}

func (r *pendingRead) Bytes(buf []byte) ([]byte, fuse.Status) {
	n, status := r.Readv([][]byte{buf[:min(len(buf), r.size)]})
	return buf[:n], status
}

func (fs *fileSystem) Writev(_ <-chan struct{}, in *fuse.WriteIn, pages [][]byte) (uint32, fuse.Status) {
	// Only the host knows where the file ends now. Pages that the guest writes
	// back from a mapping go to their own place, whatever the file's flags.
	flags, offset, length := 0, int64(in.Offset), 0
	for _, page := range pages {
		length += len(page)
	}
	start, destroys := offset, journal.Range(offset, int64(length))
	if in.Flags&unix.O_APPEND != 0 && in.WriteFlags&fuse.WRITE_CACHE == 0 {
		flags, start, destroys = unix.RWF_APPEND, -1, journal.Appended
	}
	var n int
	status := fs.growHandle(in.Fh, start, int64(length), overwrites(destroys), func(fd int) (err error) {
		judge := fs.handles.screenOf(in.Fh)
		marks := judge.marksAfter(fd, start, pages, length)
		if n, err = unix.Pwritev2(fd, pages, offset, flags); len(marks) > 0 {
			judge.export.screener.setMarks(fd, marks)
		}
		return err
	})
	if h := fs.handles.get(in.Fh); h != nil && n > 0 {
		fs.nodes.wrote(h.node, uint64(offset)+uint64(n))
	}
	return uint32(max(n, 0)), status
}

func (fs *fileSystem) Fallocate(_ <-chan struct{}, in *fuse.FallocateIn) fuse.Status {
	mode, offset, length := in.Mode, int64(in.Offset), int64(in.Length)
	added := length
	if mode&unix.FALLOC_FL_PUNCH_HOLE != 0 {
		added = 0
	}
	// With KEEP_SIZE a file's blocks say nothing of where they are, so all of the range counts.
	return fs.growHandle(in.Fh, -1, added, allocates(mode, offset, length), func(fd int) error { return unix.Fallocate(fd, mode, offset, length) })
}

func (fs *fileSystem) Lseek(_ <-chan struct{}, in *fuse.LseekIn, out *fuse.LseekOut) fuse.Status {
	if fs.handles.isIndex(in.Fh) {
		return fuse.EINVAL // as on a file system that knows nothing of holes
	}
	return fs.withHandle(in.Fh, func(fd int) (err error) {
		if judge := fs.handles.screenOf(in.Fh); judge.rule.Format.IsMasked() {
			out.Offset, err = judge.seek(fd, in)
			return err
		}
		offset, err := unix.Seek(fd, int64(in.Offset), int(in.Whence))
		out.Offset = uint64(offset)
		return err
	})
}

// maxCopy keeps one request short. A caller goes on after a partial copy.
const maxCopy = 256 << 20

func (fs *fileSystem) CopyFileRange(_ <-chan struct{}, in *fuse.CopyFileRangeIn) (uint32, fuse.Status) {
	h := fs.handles.get(in.FhIn)
	if h == nil {
		return 0, fuse.EBADF
	}
	if h.index != "" || !fs.handles.screenOf(in.FhIn).rule.IsZero() || !fs.handles.screenOf(in.FhOut).rule.IsZero() {
		return 0, fuse.ENOTSUP // the guest's kernel then reads and writes
	}
	// A copy of the descriptor, since the two handles can be one.
	from := -1
	if err := h.use(func(fd int) (err error) {
		from, err = unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
		return err
	}); err != nil {
		return 0, fuse.ToStatus(err)
	}
	defer closeFD(from)
	source, _ := statFD(from) // without a size, nothing is copied
	fromOffset, toOffset := int64(in.OffIn), int64(in.OffOut)
	length := min(int64(min(in.Len, maxCopy)), max(int64(source.Size)-fromOffset, 0))
	var n int
	status := fs.growHandle(in.FhOut, toOffset, length, overwrites(journal.Range(toOffset, length)), func(to int) (err error) {
		n, err = unix.CopyFileRange(from, &fromOffset, to, &toOffset, int(length), 0)
		return err
	})
	return uint32(max(n, 0)), status
}

func (fs *fileSystem) Fsync(_ <-chan struct{}, in *fuse.FsyncIn) fuse.Status {
	const dataOnly = 1
	if h := fs.handles.get(in.Fh); h != nil {
		if err := fs.syncJournal(h.node.export); err != nil {
			return fuse.ToStatus(err)
		}
	}
	if in.FsyncFlags&dataOnly != 0 {
		return fs.withHandle(in.Fh, unix.Fdatasync)
	}
	return fs.withHandle(in.Fh, unix.Fsync)
}

// syncAll syncs the file system of each writable export.
func (fs *fileSystem) syncAll() fuse.Status {
	var failures error
	for _, e := range fs.nodes.allExports() {
		if e.ReadOnly {
			continue
		}
		// The root's descriptor changes only in Withdraw, which excludes requests.
		fd, err := unix.Open(paths.OfFD(e.root.fd), unix.O_RDONLY|unix.O_CLOEXEC, 0)
		if err == nil {
			err = unix.Syncfs(fd)
			closeFD(fd)
		}
		failures = errors.Join(failures, err)
	}
	return fuse.ToStatus(failures)
}
