package exportfs

import (
	"time"

	"golang.org/x/sys/unix"
)

// maxDepth bounds the walk to an evicted node. Moves on the host can leave the
// recorded locations in a loop.
const maxDepth = unix.PathMax

// pin returns a node and its descriptor, which stays open until unpin. ESTALE
// makes the guest's kernel look the path up again.
func (t *nodeTable) pin(id uint64) (*node, int, error) {
	t.mu.Lock()
	n := t.byID[id]
	if n == nil || n.export.removed {
		t.mu.Unlock()
		return nil, -1, unix.ESTALE
	}
	if fd := n.fd; fd >= 0 {
		t.hold(n)
		t.mu.Unlock()
		return n, fd, nil
	}
	t.mu.Unlock()
	t.moves.RLock()
	defer t.moves.RUnlock()
	fd, err := t.reopen(n, 0)
	return n, fd, err
}

// pinOpen pins the node of a handle, unless the handle has gone or has moved to another.
func (t *nodeTable) pinOpen(n *node) (fd int, ok bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if n.fd < 0 || n.replaced.Load() {
		return -1, false
	}
	t.hold(n)
	return n.fd, true
}

// hasName reports whether a node is still where it was last seen. moves must be held.
func (t *nodeTable) hasName(n *node) bool {
	t.mu.Lock()
	at := n.location
	t.mu.Unlock()
	if at.parent == nil {
		return false
	}
	dir, err := t.reopen(at.parent, 0)
	if err != nil {
		return false
	}
	defer t.unpin(at.parent)
	st, err := statAt(dir, at.name)
	return err == nil && identityOf(&st) == n.identity
}

// reopen pins n, and opens it again at its location if it was evicted.
func (t *nodeTable) reopen(n *node, depth int) (int, error) {
	t.mu.Lock()
	fd, at := n.fd, n.location
	if fd >= 0 {
		t.hold(n)
	}
	t.mu.Unlock()
	if fd >= 0 {
		return fd, nil
	}
	if at.parent == nil || depth == maxDepth {
		return -1, unix.ESTALE
	}
	dir, err := t.reopen(at.parent, depth+1)
	if err != nil {
		return -1, err
	}
	var st unix.Statx_t
	s, err := spotAt(at.parent, dir, at.name)
	if err == nil {
		fd, st, err = s.open()
	}
	t.unpin(at.parent)
	if err != nil {
		return -1, unix.ESTALE
	}
	if identityOf(&st) != n.identity {
		closeFD(fd)
		return -1, unix.ESTALE
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.install(n, fd)
	return n.fd, nil
}

// install pins n, and gives it fd unless it has one. mu must be held.
func (t *nodeTable) install(n *node, fd int) {
	if n.fd < 0 {
		n.fd = fd
	} else {
		closeFD(fd)
	}
	t.hold(n)
}

// hold pins a node that has a descriptor. mu must be held.
func (t *nodeTable) hold(n *node) {
	n.pins++
	t.leaveIdle(n)
}

func (t *nodeTable) unpin(n *node) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.unpinLocked(n)
}

func (t *nodeTable) unpinLocked(n *node) {
	if n.pins--; n.pins > 0 {
		return
	}
	if n.lookups == 0 || n.export.removed {
		t.evict(n)
		return
	}
	n.idle = t.idle.PushBack(n)
	if !t.sweeping && n.keepsSpace() {
		t.sweeping = true
		time.AfterFunc(sweepDelay, t.sweep)
	}
	if t.idle.Len() > t.maxIdle {
		t.evict(t.idle.Front().Value.(*node))
	}
}

// sweepDelay is how long a file that the guest has only looked at keeps its space when the host removes it.
const sweepDelay = 5 * time.Second

func (n *node) keepsSpace() bool {
	return n.kind == unix.S_IFREG && n.export.HostPath != "" && !n.orphan && !n.watched
}

func (t *nodeTable) sweep() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.sweeping = false
	t.evictIdle((*node).keepsSpace)
}

// evictIdle needs mu.
func (t *nodeTable) evictIdle(match func(*node) bool) {
	for element := t.idle.Front(); element != nil; {
		n := element.Value.(*node)
		if element = element.Next(); match(n) {
			t.evict(n)
		}
	}
}

// evict closes the descriptor of a node without pins. mu must be held.
func (t *nodeTable) evict(n *node) {
	t.leaveIdle(n)
	if n.fd >= 0 {
		if n.orphan {
			n.creditIfGone()
		}
		closeFD(n.fd)
		n.fd = -1
	}
}

func (t *nodeTable) leaveIdle(n *node) {
	if n.idle != nil {
		t.idle.Remove(n.idle)
		n.idle = nil
	}
}
