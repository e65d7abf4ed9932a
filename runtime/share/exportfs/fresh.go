package exportfs

import (
	"sync"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/runtime/share/wire"
)

// virtio-fs cannot take back what a guest has cached, so this file keeps that short, and checks each open.
const (
	// cacheTime is how long the guest may trust a directory's name, and attributes.
	cacheTime = time.Second
	// nameTime is that for the name of any other file, whose lookup also refreshes its attributes. The
	// guest makes it one or two ticks, of 4 ms. With none it would drop the file's pages after each use.
	nameTime = time.Nanosecond
	// Past these numbers of nodes, the guest is told to keep no more files, and then directories, than it is using.
	maxCached, maxCachedDirs = maxNodes / 4, maxNodes / 2
	// settleTime is longer than the coarsest tick of any file system's timestamps.
	settleTime = 2 * time.Second
)

// stamp changes with a file. One without links tells only the size, and the zero value nothing.
type stamp struct {
	size         uint64
	links        uint32
	mtime, ctime unix.StatxTimestamp
}

func stampOf(st *unix.Statx_t) stamp { return stamp{st.Size, st.Nlink, st.Mtime, st.Ctime} }

// serversOwn is the thread of the requests that are not the guest's.
const serversOwn = 0

// tell notes what a thread of the guest has been told of a file.
func (t *nodeTable) tell(n *node, st *unix.Statx_t, thread uint32) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if thread == serversOwn {
		return
	}
	if n.told != (stamp{}) && n.told.size != st.Size {
		n.doubt = doubt{open: true}
	}
	n.doubt.settle(thread)
	if n.doubt.thread != thread {
		n.doubt.thread, n.doubt.answers = thread, 0
	}
	n.doubt.answers, n.told = min(n.doubt.answers+1, sureAnswers), stampOf(st)
}

// doubt is whether the guest has a file's new size. Its kernel drops an answer if it has taken another
// since it asked, even an older one. Only one older answer can win so, as that puts the rest out of date.
type doubt struct {
	// thread was the last to be told, so many times in a row.
	thread  uint32
	answers uint8
	open    bool
}

const (
	sureAnswers = 2
	// overtakeTime lets another thread take an answer that is on its way, before the one that opens asks again.
	overtakeTime = 5 * time.Millisecond
)

// settle is for a thread's next request, by which it has taken its answers.
func (d *doubt) settle(thread uint32) {
	d.open = d.open && (d.thread != thread || d.answers < sureAnswers)
}

// wrote notes a write of the guest's. It works the size out by itself, and asks again for the times.
func (t *nodeTable) wrote(n *node, end uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	n.told = stamp{size: max(n.told.size, end)}
}

// setTimeouts is for an entry that the guest is given.
func (fs *fileSystem) setTimeouts(n *node, st *unix.Statx_t, thread uint32, out *fuse.EntryOut) {
	out.SetAttrTimeout(cacheTime)
	t := fs.nodes
	if n.kind != unix.S_IFDIR {
		t.tell(n, st, thread)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case n.kind == unix.S_IFDIR && t.size < maxCachedDirs:
		out.SetEntryTimeout(cacheTime)
	case n.kind == unix.S_IFREG && !n.held && t.size < maxCached && !fs.retries.has(thread):
		out.SetEntryTimeout(nameTime)
	}
}

// checkOpen makes the guest look a file up again if the host has changed or replaced it.
func (fs *fileSystem) checkOpen(n *node, st *unix.Statx_t, thread uint32) error {
	t := fs.nodes
	t.mu.Lock()
	n.doubt.settle(thread)
	told, at, doubt := n.told, n.location, n.doubt
	t.mu.Unlock()
	switch whole := told.links > 0; {
	case fs.retries.take(thread) || at.parent == nil || n.held:
	case doubt.open, told.size != st.Size:
		if doubt.thread != thread {
			time.Sleep(overtakeTime)
		}
		return unix.ESTALE
	case whole && told != stampOf(st), (!whole || !isSettled(st)) && !t.isInPlace(n):
		return unix.ESTALE
	}
	return nil
}

// isSettled is false while another change could come within the same tick, and not show.
func isSettled(st *unix.Statx_t) bool {
	return time.Since(time.Unix(st.Ctime.Sec, int64(st.Ctime.Nsec))) > settleTime
}

// opened reports whether the guest may keep the pages that it has.
func (t *nodeTable) opened(n *node, st *unix.Statx_t) (unchanged bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	before := n.cached
	if n.cached = (unix.StatxTimestamp{}); isSettled(st) {
		n.cached = st.Ctime
	}
	return isSettled(st) && before == st.Ctime
}

func (t *nodeTable) isInPlace(n *node) bool {
	t.moves.RLock()
	defer t.moves.RUnlock()
	return t.hasName(n)
}

// retries are the guest's threads that have been answered ESTALE. Their kernel then goes
// through the path afresh, but only once: a second such answer would reach the program.
type retries struct {
	mu    sync.Mutex
	since map[uint32]time.Time
}

const (
	retryTime  = 2 * time.Second
	maxRetries = 4096
)

// note takes each request's outcome.
func (r *retries) note(h wire.Header, status fuse.Status) {
	switch {
	case status == fuse.Status(unix.ESTALE):
		r.add(h.Thread)
	case status.Ok() && (h.Opcode == wire.Lookup || h.Opcode == wire.GetAttr || h.Opcode == wire.Readlink), h.Opcode == wire.Release:
	default:
		// That is no step on the way to an open, so the retry is over.
		r.take(h.Thread)
	}
}

func (r *retries) add(thread uint32) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.since == nil || len(r.since) == maxRetries {
		r.since = map[uint32]time.Time{}
	}
	r.since[thread] = time.Now()
}

func (r *retries) has(thread uint32) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	since, ok := r.since[thread]
	return ok && time.Since(since) < retryTime
}

// take is has, for the request with which a retry ends.
func (r *retries) take(thread uint32) bool {
	if !r.has(thread) {
		return false
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.since, thread)
	return true
}
