package exportfs

import (
	"sync"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

// virtio-fs cannot take back what a guest has cached, so this file keeps that short, and checks each open.
const (
	// cacheTime is how long the guest may trust a directory's name, and attributes.
	cacheTime = time.Second
	// nameTime is that for the name of any other file, whose lookup also refreshes its attributes. The
	// guest makes it one or two ticks, of 4 ms. With none it would drop the file's pages after each use.
	nameTime = time.Nanosecond
	// maxCached bounds the memory for files that the guest is not using.
	maxCached = 1 << 17
	// settleTime is longer than the coarsest tick of any file system's timestamps.
	settleTime = 2 * time.Second
)

// stamp changes with a file. The zero value is none.
type stamp struct {
	size         uint64
	links        uint32
	mtime, ctime unix.StatxTimestamp
}

func stampOf(st *unix.Statx_t) stamp { return stamp{st.Size, st.Nlink, st.Mtime, st.Ctime} }

// tell notes what the guest now believes of a file.
func (t *nodeTable) tell(n *node, s stamp) {
	t.mu.Lock()
	defer t.mu.Unlock()
	n.told = s
}

// setTimeouts is for an entry that the guest is given.
func (fs *fileSystem) setTimeouts(n *node, st *unix.Statx_t, thread uint32, out *fuse.EntryOut) {
	out.SetAttrTimeout(cacheTime)
	if n.kind == unix.S_IFDIR {
		out.SetEntryTimeout(cacheTime)
		return
	}
	t := fs.nodes
	t.mu.Lock()
	defer t.mu.Unlock()
	if n.told = stampOf(st); n.kind == unix.S_IFREG && !n.held && len(t.byID) < maxCached && !fs.retries.has(thread) {
		out.SetEntryTimeout(nameTime)
	}
}

// checkOpen makes the guest look a file up again if the host has changed or replaced it.
// It reports whether the guest may keep the pages that it has.
func (fs *fileSystem) checkOpen(n *node, fd int, thread uint32) (keep bool, err error) {
	st, err := statFD(fd)
	if err != nil {
		return false, err
	}
	// Another change within the same tick would not show.
	settled := time.Since(time.Unix(st.Ctime.Sec, int64(st.Ctime.Nsec))) > settleTime
	t := fs.nodes
	t.mu.Lock()
	told, at := n.told, n.location
	keep = settled && n.cached == st.Ctime
	if n.cached = (unix.StatxTimestamp{}); settled {
		n.cached = st.Ctime
	}
	t.mu.Unlock()
	if fs.retries.take(thread) || at.parent == nil || n.held {
		return keep, nil
	}
	if told != (stamp{}) && told != stampOf(&st) || (told == stamp{} || !settled) && !t.isAt(n, at) {
		// The pages have not been dropped.
		t.mu.Lock()
		defer t.mu.Unlock()
		n.cached = unix.StatxTimestamp{}
		return false, unix.ESTALE
	}
	return keep, nil
}

func (t *nodeTable) isAt(n *node, at location) bool {
	dir, fd, err := t.pin(at.parent.id)
	if err != nil {
		return false
	}
	defer t.unpin(dir)
	st, err := statAt(fd, at.name)
	return err == nil && identityOf(&st) == n.identity
}

// retries are the guest's threads that have been answered ESTALE. Their kernel then goes
// through the path afresh, but only once: a second such answer would reach the program.
type retries struct {
	mu    sync.Mutex
	since map[uint32]time.Time
}

const (
	retryTime  = 10 * time.Second
	maxRetries = 4096
)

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
