package exportfs

import (
	"sync/atomic"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/runtime/audit"
)

// Quota bounds what the guest adds to some exports. The zero value does not.
type Quota struct {
	// Pool is the same for the exports that share it.
	Pool  string
	Bytes int64
	// Key is the policy's, for the record. Past filesystem.quota a write gets EDQUOT, and otherwise ENOSPC.
	Key string
}

// What a name and a directory count as, besides any blocks.
const (
	entryCost = 512
	dirCost   = 4096
)

// quota is a pool. A nil one has room for anything.
type quota struct {
	Quota
	used atomic.Int64
	// recount is set for held files, which review removes unseen. It reports whether it has counted them again.
	recount func() bool
}

func (q *quota) take(n int64) bool {
	for q != nil && n > 0 {
		used := q.used.Load()
		if n > q.Bytes-used {
			return q.recount != nil && q.recount() && q.take(n)
		}
		if q.used.CompareAndSwap(used, used+n) {
			break
		}
	}
	return true
}

// add never goes below nothing, so removing what the host had makes no more room than the quota.
func (q *quota) add(n int64) {
	for q != nil {
		if used := q.used.Load(); q.used.CompareAndSwap(used, max(used+n, 0)) {
			return
		}
	}
}

// limit makes df show what is left.
func (q *quota) limit(out *fuse.StatfsOut) {
	if q != nil && out.Frsize > 0 {
		left := uint64(max(q.Bytes-q.used.Load(), 0)) / uint64(out.Frsize)
		if left < out.Bavail {
			out.Blocks, out.Bfree, out.Bavail = uint64(q.Bytes)/uint64(out.Frsize), left, left
		}
	}
}

// usage is a file's blocks. A held file counts its holes too, which a copy or a review fills in.
func (q *quota) usage(st *unix.Statx_t) int64 {
	if q != nil && q.recount != nil {
		return max(int64(st.Blocks)*512, int64(st.Size))
	}
	return int64(st.Blocks) * 512
}

func (n *node) quota() *quota {
	if n.held {
		return n.export.heldQuota
	}
	return n.export.quota
}

// take fails, and puts that on record, unless a node's quota has room.
func (fs *fileSystem) take(n *node, fd int, bytes int64) error {
	q := n.quota()
	if q.take(bytes) {
		return nil
	}
	at, _ := n.export.locate(n, fd) // the export's own path does as well
	fs.report(n.export, at.path, audit.Decision{Verdict: audit.Blocked, Request: "write", Rule: q.Key, Reason: q.Key + " is used up, at " + policy.Size(q.Bytes).String()})
	if q.Key == policy.KeyQuota.Path || n.held {
		return unix.EDQUOT
	}
	return unix.ENOSPC
}

// grow runs a change that can add length bytes to an open file, from offset on, which is -1 for its
// end. It fails whole if they might not fit, and charges what the file has then gained.
func (fs *fileSystem) grow(n *node, fd int, offset, length int64, change func() error) error {
	q := n.quota()
	if q == nil {
		return change()
	}
	n.growing.Lock()
	defer n.growing.Unlock()
	before, err := statFD(fd)
	if err != nil {
		return err
	}
	size, reserved := int64(before.Size), length
	if offset >= 0 && offset <= size && q.usage(&before) >= size && q.used.Load() <= q.Bytes {
		reserved -= min(length, size-offset) // that much is overwritten, unless its blocks are past its end
	} else if n.held && offset > size {
		reserved += min(offset-size, q.Bytes+1)
	}
	if err := fs.take(n, fd, reserved); err != nil {
		return err
	}
	err = change()
	after, statErr := statFD(fd)
	if statErr != nil {
		return err
	}
	gained := q.usage(&after) - q.usage(&before)
	if grown := min(int64(after.Size)-size, length); grown > 0 {
		gained = max(gained, min(grown, int64(after.Size)-q.usage(&before))) // some file systems count blocks only later
	}
	q.add(gained - reserved)
	return err
}

// creditFor returns what to call once an entry has been removed.
func (fs *fileSystem) creditFor(e *export, dir int, name string) func() {
	if e.quota == nil {
		return func() {}
	}
	st, err := statAt(dir, name)
	return func() {
		switch {
		case err != nil:
		case st.Mode&unix.S_IFMT == unix.S_IFDIR:
			e.quota.add(-dirCost)
		case st.Mode&unix.S_IFMT == unix.S_IFLNK:
			e.quota.add(-entryCost - int64(st.Size))
		default:
			e.quota.add(-entryCost)
			fs.nodes.creditWhenGone(e, e.quota, &st)
		}
	}
}

// creditWhenGone gives back the blocks of a file that loses a name, if that is its last.
// While a node has a descriptor for it, they are still in use.
func (t *nodeTable) creditWhenGone(e *export, q *quota, st *unix.Statx_t) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if n := t.byKey[keyOf(e, st)]; n != nil && n.fd >= 0 {
		n.orphan = true
	} else if st.Nlink == 1 {
		q.add(-q.usage(st))
	}
}

// creditIfGone is for a node whose descriptor is about to be closed.
func (n *node) creditIfGone() {
	if st, err := statFD(n.fd); err == nil && st.Nlink == 0 {
		n.quota().add(-n.quota().usage(&st))
	}
	n.orphan = false
}

// unnamedBytes is what an export's held files take that the guest has removed, and still keeps open.
func (t *nodeTable) unnamedBytes(e *export) (bytes int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, n := range t.byID {
		if n.export == e && n.held && n.orphan {
			if st, err := statFD(n.fd); err == nil && st.Nlink == 0 {
				bytes += e.heldQuota.usage(&st)
			}
		}
	}
	return bytes
}
