package notify

import (
	"encoding/binary"
	"slices"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/guest-agent/api"
	"github.com/agentvm/agentvm/runtime/share/exportfs"
)

// maxQueued is what Linux allows an inotify queue by default.
const maxQueued = 16384

// elsewhere is the other end of a move into or out of what the guest watches.
var elsewhere = entry{Dir: fuse.FUSE_ROOT_ID, Name: "elsewhere"}

// event is a change to an entry. One without a name is to the node at.Dir itself.
type event struct {
	change api.FileChange
	isDir  bool
	at, to entry
	// cookie joins the halves of a move.
	cookie uint32
	// ended, if set, is a removed node whose own watch has not heard of that.
	ended uint64
}

// queue holds the events that wait for their replay.
type queue struct {
	events []event
	// overflowed is set when one was dropped.
	overflowed bool
	ready      chan struct{}
}

// add merges an event with one just like it, as inotify does.
func (q *queue) add(e event) {
	switch n := len(q.events); {
	case n == maxQueued:
		q.overflowed = true
	case n == 0 || q.events[n-1] != e:
		q.events = append(q.events, e)
	}
	select {
	case q.ready <- struct{}{}:
	default:
	}
}

// arrive completes the move that has the cookie, or adds one from elsewhere.
func (q *queue) arrive(to entry, isDir bool, cookie uint32, files *exportfs.Server) {
	const lookBack = 16
	for i := len(q.events) - 1; i >= max(len(q.events)-lookBack, 0); i-- {
		if e := &q.events[i]; e.cookie == cookie && e.to == elsewhere && files.InOneExport(e.at.Dir, to.Dir) {
			e.to = to
			return
		}
	}
	q.add(event{change: api.FileMoved, isDir: isDir, at: elsewhere, to: to})
}

// listen takes the host's events as they come.
func (r *Relay) listen() {
	if conn, err := r.inotify.SyscallConn(); err == nil {
		_ = conn.Read(func(uintptr) (done bool) { // it is never closed
			r.mu.Lock()
			defer r.mu.Unlock()
			r.drain()
			return false
		})
	}
}

// drain takes the events that the host's kernel has. mu must be held.
func (r *Relay) drain() {
	r.control(func(fd int) {
		var buf [4096]byte
		// More than the kernel's queue holds, so that a busy host cannot keep the lock.
		for range maxQueued / 8 {
			n, _ := unix.Read(fd, buf[:])
			if n <= 0 {
				return
			}
			for rest := buf[:n]; len(rest) > 0; {
				word := func(i int) uint32 { return binary.NativeEndian.Uint32(rest[4*i:]) }
				end := unix.SizeofInotifyEvent + word(3)
				r.take(int32(word(0)), word(1), word(2), unix.ByteSliceToString(rest[unix.SizeofInotifyEvent:end]))
				rest = rest[end:]
			}
		}
	})
}

var changes = map[uint32]api.FileChange{
	unix.IN_CREATE: api.FileCreated, unix.IN_DELETE: api.FileRemoved,
	unix.IN_MODIFY: api.FileModified, unix.IN_ATTRIB: api.FileTouched, unix.IN_CLOSE_WRITE: api.FileClosed,
}

func (r *Relay) take(descriptor int32, mask, cookie uint32, name string) {
	kind, isDir := mask&^unix.IN_ISDIR, mask&unix.IN_ISDIR != 0
	r.queue.overflowed = r.queue.overflowed || kind == unix.IN_Q_OVERFLOW
	for _, id := range r.nodes[descriptor] {
		at := entry{Dir: id, Name: name}
		if r.own.underWay[at] > 0 || !r.wants(at) {
			continue
		}
		if change, ok := changes[kind]; ok {
			r.queue.add(event{change: change, isDir: isDir, at: at})
		} else if kind == unix.IN_MOVED_FROM {
			r.queue.add(event{change: api.FileMoved, isDir: isDir, at: at, to: elsewhere, cookie: cookie})
		} else if kind == unix.IN_MOVED_TO {
			r.queue.arrive(at, isDir, cookie, r.files)
		}
	}
}

func (r *Relay) wants(at entry) bool {
	w := r.byNode[at.Dir]
	if at.Name == "" {
		// Any other node has a parent that reports the same.
		own, _, _ := r.files.EntryOf(at.Dir)
		return w.whole && own.Dir == fuse.FUSE_ROOT_ID
	}
	return w.whole || len(w.children[at.Name]) > 0
}

// next returns the oldest event. After an overflow, every watch hears that something changed.
func (r *Relay) next() (e event, ok bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	q := &r.queue
	if len(q.events) == 0 && q.overflowed {
		for id, w := range r.byNode {
			q.add(event{change: api.FileTouched, at: entry{Dir: id}})
			for name := range w.children {
				q.add(event{change: api.FileTouched, at: entry{Dir: id, Name: name}})
			}
		}
		q.overflowed = false
	}
	if len(q.events) == 0 {
		q.events = nil
		return e, false
	}
	e, q.events = q.events[0], q.events[1:]
	return e, true
}

// reappear keeps a late replay from leaving watchers with the idea that a file is
// gone, when the guest has made it again.
func (r *Relay) reappear(at entry, isDir bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.drain()
	if !slices.ContainsFunc(r.queue.events, func(e event) bool { return e.at == at || e.to == at }) {
		r.queue.add(event{change: api.FileCreated, isDir: isDir, at: at})
	}
}
