package exportfs

import (
	"os"
	"sync"
	"sync/atomic"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/internal/journal"
	"github.com/agentvm/agentvm/runtime/paths"
)

// handle is a file or directory that the guest has open. It pins its node, so
// that an open file stays reachable after it is unlinked.
type handle struct {
	node *node
	*descriptor
	writes bool
	// screen judges each read and write, by the path at which the file was opened.
	screen screen
	// index is the host's path of git's index, if the handle reads one that may be marked.
	index string
}

// descriptor is the host's end of a handle. It stays the same when the handle moves to another node.
type descriptor struct {
	file *os.File
	// flock is the last operation that succeeded, or 0.
	flock atomic.Int32
	// users is held for reading while the descriptor is in use.
	users sync.RWMutex
	// position is held across a seek and the read that depends on it.
	position sync.Mutex
}

// maxHandles bounds the handles whatever the limit on descriptors is.
const maxHandles = 1 << 17

// weight is how many handles this one counts as. It keeps the path of a file that the guest does not read as it is.
func (h *handle) weight() int { return 1 + (len(h.screen.file)+len(h.index))/256 }

// use calls f with the descriptor, which a concurrent release leaves open until f returns.
func (h *handle) use(f func(fd int) error) error {
	h.users.RLock()
	defer h.users.RUnlock()
	conn, err := h.file.SyscallConn()
	if err != nil {
		return unix.EBADF
	}
	if conn.Control(func(fd uintptr) { err = f(int(fd)) }) != nil {
		return unix.EBADF
	}
	return err
}

type handleTable struct {
	mu     sync.Mutex
	byID   map[uint64]*handle
	lastID uint64
	// used is the handles' weight.
	used, limit int
}

func newHandleTable(limit int) *handleTable {
	return &handleTable{byID: map[uint64]*handle{}, limit: min(limit, maxHandles)}
}

func (t *handleTable) get(id uint64) *handle {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.byID[id]
}

// screenOf returns the zero value for a handle that does not exist.
func (t *handleTable) screenOf(id uint64) screen {
	if h := t.get(id); h != nil {
		return h.currentScreen()
	}
	return screen{}
}

// isIndex reports whether a handle reads an index that may be marked.
func (t *handleTable) isIndex(id uint64) bool {
	h := t.get(id)
	return h != nil && h.index != ""
}

// isOpen reports whether the guest has a handle on a file, through any export.
func (t *handleTable) isOpen(st *unix.Statx_t) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, h := range t.byID {
		if h.node.device == deviceOf(st) && h.node.inode == st.Ino {
			return true
		}
	}
	return false
}

// checkRoom runs before a file is opened, so that a refused create makes nothing.
func (t *handleTable) checkRoom() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.used >= t.limit {
		return unix.ENFILE
	}
	return nil
}

// addHandle gives a new handle its node, and takes fd, which is open on that.
func (fs *fileSystem) addHandle(nodeID uint64, fd int, h *handle, out *fuse.OpenOut) error {
	n, _, err := fs.nodes.pin(nodeID)
	if err != nil {
		closeFD(fd)
		return err
	}
	if h.node, h.descriptor = n, (&descriptor{file: os.NewFile(uintptr(fd), "")}); h.writes {
		fs.nodes.addWriters(n, 1)
	}
	t := fs.handles
	t.mu.Lock()
	defer t.mu.Unlock()
	t.lastID++
	t.byID[t.lastID], out.Fh = h, t.lastID
	t.used += h.weight()
	return nil
}

func (fs *fileSystem) withHandle(id uint64, f func(fd int) error) fuse.Status {
	h := fs.handles.get(id)
	if h == nil {
		return fuse.EBADF
	}
	return fuse.ToStatus(h.use(f))
}

// growHandle is withHandle for a change that can add to the file. See [fileSystem.grow].
func (fs *fileSystem) growHandle(id uint64, offset, length int64, edit journal.Edit, f func(fd int) error) fuse.Status {
	return fuse.ToStatus(retryReplaced(func() error {
		h := fs.handles.get(id)
		if h == nil || length < 0 {
			return unix.EBADF
		}
		if err := fs.unshareOpen(h); err != nil {
			return err
		}
		return h.use(func(fd int) error {
			if err := h.currentScreen().admitWrite(fd); err != nil {
				return err
			}
			return fs.grow(h.node, fd, offset, length, func() error {
				return h.node.journaled(fd, edit, func() error { return f(fd) })
			})
		})
	}))
}

// moveHandles opens the handles of a node again on the pinned one that has replaced it, whose descriptor is fd.
// A handle for which that fails keeps the old file, and can no longer write.
func (fs *fileSystem) moveHandles(from, to *node, fd int) {
	t := fs.handles
	t.mu.Lock()
	defer t.mu.Unlock()
	for id, h := range t.byID {
		if h.node != from || h.use(func(old int) error { return h.reopen(old, fd) }) != nil {
			continue
		}
		moved := *h
		moved.node, t.byID[id] = to, &moved
		fs.nodes.pinOpen(to)
		fs.nodes.unpin(from)
		if h.writes {
			fs.nodes.addWriters(to, 1)
			fs.nodes.addWriters(from, -1)
		}
	}
}

// reopen makes old, which is the descriptor's number, stand for the file at an O_PATH descriptor.
func (d *descriptor) reopen(old, fd int) error {
	flags, err := unix.FcntlInt(uintptr(old), unix.F_GETFL, 0)
	if err != nil {
		return err
	}
	file, err := unix.Open(paths.OfFD(fd), flags&unix.O_ACCMODE|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer closeFD(file)
	if how := int(d.flock.Load()); how != 0 {
		_ = unix.Flock(file, how|unix.LOCK_NB) // the file is new, so only these handles have locks on it
	}
	return unix.Dup3(file, old, unix.O_CLOEXEC)
}

func (fs *fileSystem) releaseHandle(id uint64) {
	h := fs.closeHandle(id)
	if h == nil {
		return
	}
	if h.writes {
		fs.unmarkWritten(h.node, h.node.fd)
		fs.settleNode(h.node, h.node.fd)
	}
	fs.nodes.unpin(h.node)
}

// dropHandle is releaseHandle for one that the guest has not been given.
func (fs *fileSystem) dropHandle(id uint64) {
	if h := fs.closeHandle(id); h != nil {
		fs.nodes.unpin(h.node)
	}
}

// closeHandle returns the handle, if there is one, with its node still pinned.
func (fs *fileSystem) closeHandle(id uint64) *handle {
	t := fs.handles
	t.mu.Lock()
	h := t.byID[id]
	if h == nil {
		t.mu.Unlock()
		return nil
	}
	delete(t.byID, id)
	t.used -= h.weight()
	t.mu.Unlock()
	// No write may still be under way when the file counts as having no writer.
	h.users.Lock()
	h.file.Close() // FLUSH has reported any error
	h.users.Unlock()
	if h.writes {
		fs.nodes.addWriters(h.node, -1)
	}
	return h
}

// releaseHandles must not run beside a request.
func (fs *fileSystem) releaseHandles(match func(*handle) bool) {
	for id, h := range fs.handles.byID {
		if match(h) {
			fs.releaseHandle(id)
		}
	}
}
