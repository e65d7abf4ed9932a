package exportfs

import (
	"container/list"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

// maxNodes bounds the files that a guest can know at once, with the directories that lead to them.
// A guest is told to cache at most half as many, so the rest is for those that it has in use.
const maxNodes = 1 << 19

// identity tells one host file from another.
type identity struct {
	mount, device, inode uint64
	kind                 uint16
}

type inode struct{ device, number uint64 }

func identityOf(st *unix.Statx_t) identity {
	return identity{mount: st.Mnt_id, device: deviceOf(st), inode: st.Ino, kind: st.Mode & unix.S_IFMT}
}

func deviceOf(st *unix.Statx_t) uint64 { return unix.Mkdev(st.Dev_major, st.Dev_minor) }

// location is where a node was last seen.
type location struct {
	parent *node
	name   string
}

// nodeKey says which lookups give the same node.
type nodeKey struct {
	export *export
	identity
	// link is set for a file that may only seem to be the same as another. Hard
	// links in an overlay's lower layer part ways on the first write to one.
	link location
}

// keyOf makes a socket or FIFO one node in every export. The guest's kernel joins
// their ends by inode, and a pod's containers may mount a volume in different ways.
func keyOf(e *export, st *unix.Statx_t) nodeKey {
	key := nodeKey{export: e, identity: identityOf(st)}
	if key.kind == unix.S_IFSOCK || key.kind == unix.S_IFIFO {
		key.export, key.mount = nil, 0
	}
	return key
}

// node is a host file that the guest knows.
type node struct {
	id     uint64
	key    nodeKey
	export *export
	identity
	// held is set for the guest's own version of a file.
	held bool
	// masked is set if its last name was one whose contents, and so its size, can differ from the host's.
	masked atomic.Bool
	// replaced is set once another node has its id.
	replaced atomic.Bool
	// growing is held across a change of size.
	growing sync.Mutex

	// The rest is guarded by nodeTable.mu.
	location
	lookups uint64
	// refs counts the nodes that have this one as their parent, and one more while it has lookups.
	refs int
	// point is set for a mount point's node, and for the root of an export that has any.
	point *mountPoint
	// fd is an O_PATH descriptor, or -1 while it is evicted.
	fd int
	// pins counts the users of fd. Without any, it is in nodeTable.idle.
	pins int
	idle *list.Element
	// cached is the change time of the contents that the guest may have cached.
	cached unix.StatxTimestamp
	// told is what the guest last heard of it.
	told  stamp
	doubt doubt
	// orphan is set if it may have no name, and watched once the guest has asked for its events.
	orphan, watched bool
}

// nodeTable holds the nodes, and keeps their descriptors within a budget.
type nodeTable struct {
	// moves is held for writing across a rename and its bookkeeping, and across a link. It is held
	// for reading while a location is recorded or followed, and while a file's names are counted.
	moves sync.RWMutex

	mu      sync.Mutex
	exports map[string]*export
	byID    map[uint64]*node
	byKey   map[nodeKey]*node
	// written counts the handles that can write each file.
	written map[inode]int
	lastID  uint64
	idle    list.List // of *node, least recently used first
	maxIdle int
	// size counts the nodes that have refs.
	size, maxSize int
	// sweeping is set while a sweep is due.
	sweeping bool
}

func newNodeTable(maxIdle int) *nodeTable {
	return &nodeTable{
		exports: map[string]*export{},
		byID:    map[uint64]*node{},
		byKey:   map[nodeKey]*node{},
		written: map[inode]int{},
		lastID:  fuse.FUSE_ROOT_ID,
		maxIdle: maxIdle,
		maxSize: maxNodes,
	}
}

// addExport takes fd if it succeeds. The root stays pinned until removeExport.
func (t *nodeTable) addExport(name string, e *export, fd int, st *unix.Statx_t) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.exports[name] != nil {
		return fmt.Errorf("export %q exists", name)
	}
	t.lastID++
	e.root = &node{id: t.lastID, key: keyOf(e, st), export: e, identity: identityOf(st), fd: fd, pins: 1}
	t.exports[name] = e
	return nil
}

func (t *nodeTable) removeExport(name string) *export {
	t.mu.Lock()
	defer t.mu.Unlock()
	e := t.exports[name]
	if e == nil {
		return nil
	}
	delete(t.exports, name)
	e.removed = true
	t.detach(e.root.point)
	t.evictIdle(func(n *node) bool { return n.export == e })
	t.unpinLocked(e.root)
	return e
}

func (t *nodeTable) export(name string) *export {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.exports[name]
}

func (t *nodeTable) allExports() []*export {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Collect(maps.Values(t.exports))
}

// rememberExport counts a lookup of an export's root, and returns its id.
func (t *nodeTable) rememberExport(name string) (uint64, bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	e := t.exports[name]
	if e == nil {
		return 0, false
	}
	t.count(e.root)
	return e.root.id, true
}

// remember counts a lookup of the file at fd, and takes fd. moves must be held.
func (t *nodeTable) remember(at location, isHeld bool, fd int, st *unix.Statx_t) (*node, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	e, point := at.parent.export, at.parent.point.child(at.name)
	if point.isKnown() {
		return t.rememberMountPoint(point, at, isHeld, fd, st)
	}
	key := keyOf(e, st)
	// A file that is known under the plain key once had a single name, so it is
	// in the upper layer, where links are real.
	if t.byKey[key] == nil && e.overlay && key.kind != unix.S_IFDIR && st.Nlink > 1 {
		key.link = at
	}
	n := t.byKey[key]
	// A mount point's node stays at its name when the host moves its file.
	if n == nil || n.export.removed || n.held != isHeld || n.point.isKnown() {
		if t.size >= t.maxSize {
			closeFD(fd)
			return nil, unix.ENOMEM
		}
		t.lastID++
		n = &node{id: t.lastID, key: key, export: e, identity: identityOf(st), held: isHeld, fd: -1}
	}
	if t.count(n); n.export != e {
		closeFD(fd) // it would keep this export's mount
		return n, nil
	}
	if n.fd >= 0 && n.kind != unix.S_IFDIR && (e.rules.Load() != nil || e.HostPath != "" && n.location != at) {
		// A change is judged by the descriptor's path, and the old one may be for a name that has gone.
		_ = unix.Dup3(fd, n.fd, unix.O_CLOEXEC)
	}
	t.place(n, at)
	t.install(n, fd)
	t.attach(point, n)
	t.unpinLocked(n)
	return n, nil
}

func (t *nodeTable) count(n *node) {
	if n.lookups++; n.lookups == 1 {
		t.byID[n.id], t.byKey[n.key] = n, n
		t.ref(n)
	}
}

// place sets the location of a node that has refs. mu must be held, as for ref and unref.
func (t *nodeTable) place(n *node, at location) {
	t.ref(at.parent)
	defer t.unref(n.parent)
	n.location = at
}

func (t *nodeTable) ref(n *node) {
	if n.refs++; n.refs == 1 {
		t.size++
	}
}

// unref lets go of a node, and of the directories above it that nothing else needs.
func (t *nodeTable) unref(n *node) {
	for n != nil {
		if n.refs--; n.refs > 0 {
			return
		}
		t.size--
		parent := n.parent
		n.location = location{}
		n = parent
	}
}

// replace gives a pinned node's id and lookups to the file at fd, which it takes. It returns the new node, pinned.
func (t *nodeTable) replace(old *node, fd int, st *unix.Statx_t) *node {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.replaceLocked(old, old.held, fd, st)
}

func (t *nodeTable) replaceLocked(old *node, isHeld bool, fd int, st *unix.Statx_t) *node {
	n := &node{
		id: old.id, key: keyOf(old.export, st), export: old.export, identity: identityOf(st), held: isHeld,
		fd: fd, pins: 1, told: old.told, watched: old.watched,
	}
	if point := old.point; point.isKnown() && point.node == old {
		t.attach(point, n)
		t.unpinLocked(old)
	}
	n.masked.Store(old.masked.Load())
	old.replaced.Store(true)
	if lookups, at := old.lookups, old.location; lookups > 0 {
		t.ref(at.parent) // it may have no other
		t.forgetLocked(old, lookups)
		t.count(n)
		n.lookups, n.location = lookups, at
	}
	return n
}

// moved records the new location of whatever is at it now. moves must be held.
func (t *nodeTable) moved(to location, dir int) {
	fd, st, err := openChild(dir, to.name)
	if err != nil {
		return
	}
	closeFD(fd)
	t.mu.Lock()
	defer t.mu.Unlock()
	if n := t.byKey[keyOf(to.parent.export, &st)]; n != nil && n.export == to.parent.export {
		t.place(n, to)
	}
}

// hasWriters reports whether a file is open for writing, through any export.
func (t *nodeTable) hasWriters(st *unix.Statx_t) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.written[inode{deviceOf(st), st.Ino}] > 0
}

func (t *nodeTable) isWritten(n *node) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.written[inode{n.device, n.inode}] > 0
}

func (t *nodeTable) addWriters(n *node, count int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	file := inode{n.device, n.inode}
	if t.written[file] += count; t.written[file] == 0 {
		delete(t.written, file)
	}
}

// disown makes the next lookup of a file give a new node.
func (t *nodeTable) disown(e *export, st *unix.Statx_t) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.byKey, keyOf(e, st))
}

func (t *nodeTable) forget(id, lookups uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if n := t.byID[id]; n != nil {
		t.forgetLocked(n, lookups)
	}
}

func (t *nodeTable) forgetAll() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, n := range t.byID {
		t.forgetLocked(n, n.lookups)
	}
}

func (t *nodeTable) forgetLocked(n *node, lookups uint64) {
	if n.lookups -= min(lookups, n.lookups); n.lookups > 0 {
		return
	}
	delete(t.byID, n.id)
	if t.byKey[n.key] == n {
		delete(t.byKey, n.key)
	}
	t.unref(n)
	if n.point.isKnown() && n.point.node == n {
		t.detach(n.point)
	}
	if n.pins == 0 {
		t.evict(n)
	}
}
