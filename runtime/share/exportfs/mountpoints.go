package exportfs

import (
	"errors"
	"strings"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/runtime/share/writeback"
)

// The guest's kernel drops a mount when a name on the way to it comes to lead to another node id, or to none.
// The container would then write the host's files that the mount was meant to cover. So such a name keeps its id:
// the id passes to whatever the host puts there, and stays with the old file while the host has nothing.

// mountPoint is a name in an export that has a mount on it or below it. It is guarded by nodeTable.mu.
type mountPoint struct {
	below map[string]*mountPoint
	// node is pinned, and is nil while the guest does not know the name.
	node *node
	// isGone is set while the host has nothing of the node's type there.
	isGone bool
}

func (p *mountPoint) child(name string) *mountPoint {
	if p == nil {
		return nil
	}
	return p.below[name]
}

func (p *mountPoint) isKnown() bool { return p != nil && p.node != nil }

// AddMountPoints takes the paths in an export at which a container has other mounts.
func (s *Server) AddMountPoints(name string, points []string) {
	s.session.Lock()
	defer s.session.Unlock()
	e := s.fs.nodes.export(name)
	if e == nil || e.HostPath == "" {
		return
	}
	for _, point := range points {
		// The container's runtime follows links.
		if target := writeback.Resolve(hostView{s.fs}, e.HostPath+point); policy.Within(e.HostPath, target) {
			s.fs.nodes.addMountPoint(e, strings.TrimPrefix(target, e.HostPath))
		}
	}
}

// IsMountPoint reports whether a name must keep its node, whatever the host does to it.
func (s *Server) IsMountPoint(at Entry) bool {
	t := s.fs.nodes
	t.mu.Lock()
	defer t.mu.Unlock()
	dir := t.byID[at.Dir]
	return dir != nil && dir.point.child(at.Name).isKnown()
}

func (t *nodeTable) addMountPoint(e *export, file string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if e.root.point == nil {
		e.root.point = &mountPoint{}
	}
	p := e.root.point
	for name := range strings.FieldsFuncSeq(file, func(r rune) bool { return r == '/' }) {
		if p.below == nil {
			p.below = map[string]*mountPoint{}
		}
		if p.below[name] == nil {
			p.below[name] = &mountPoint{}
		}
		p = p.below[name]
	}
}

// attach makes a pinned node a mount point's, if there is one and a mount can be on such a file. mu must be held.
func (t *nodeTable) attach(p *mountPoint, n *node) {
	if p != nil && (n.kind == unix.S_IFDIR || n.kind == unix.S_IFREG) {
		p.node, p.isGone, n.point = n, false, p
		t.hold(n)
	}
}

// detach makes the nodes at and below a mount point ordinary ones. mu must be held.
func (t *nodeTable) detach(p *mountPoint) {
	if p == nil {
		return
	}
	for _, below := range p.below {
		t.detach(below)
	}
	if n := p.node; n != nil {
		p.node, p.isGone, n.point = nil, false, nil
		t.unpinLocked(n)
	}
}

// rememberMountPoint is remember for one that the guest knows. mu must be held.
func (t *nodeTable) rememberMountPoint(p *mountPoint, at location, isHeld bool, fd int, st *unix.Statx_t) (*node, error) {
	n := p.node
	switch {
	case n.identity == identityOf(st) && n.held == isHeld:
		closeFD(fd)
	case n.kind == st.Mode&unix.S_IFMT:
		n = t.replaceLocked(n, isHeld, fd, st)
		t.unpinLocked(n)
	default:
		closeFD(fd)
		return nil, unix.ENOENT
	}
	p.isGone = false
	t.count(n)
	t.place(n, at)
	return n, nil
}

// rememberGone counts a lookup of a name that has failed, if the guest knows it as a mount point.
func (t *nodeTable) rememberGone(dir *node, name string) (id uint64, ok bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	p := dir.point.child(name)
	if !p.isKnown() {
		return 0, false
	}
	p.isGone = true
	t.count(p.node)
	return p.node.id, true
}

// mountState reports whether a node is a mount point's, and whether the host has removed it or moved it away.
func (t *nodeTable) mountState(n *node) (isPoint, isGone bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return n.point.isKnown(), n.point.isKnown() && n.point.isGone
}

// mountPointsIn returns the nodes of those in a directory, by name.
func (t *nodeTable) mountPointsIn(dir *node) (nodes map[string]*node) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if dir.point == nil {
		return nil
	}
	nodes = map[string]*node{}
	for name, p := range dir.point.below {
		if p.isKnown() {
			nodes[name] = p.node
		}
	}
	return nodes
}

// vacated is told of a name that the guest itself has removed, renamed or replaced.
func (t *nodeTable) vacated(dir *node, name string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.detach(dir.point.child(name))
}

// lookupOrGone runs a lookup in a directory, and answers for a mount point that the host does not have.
func (fs *fileSystem) lookupOrGone(dir *node, name string, out *fuse.EntryOut, lookup func() error) error {
	var err error = unix.ENOENT
	if _, isGone := fs.nodes.mountState(dir); !isGone {
		if err = lookup(); err == nil {
			return nil
		}
	}
	id, ok := fs.nodes.rememberGone(dir, name)
	if !ok {
		return err
	}
	var attr fuse.AttrOut
	if status := fs.GetAttr(nil, &fuse.GetAttrIn{InHeader: fuse.InHeader{NodeId: id}}, &attr); !status.Ok() {
		fs.nodes.forget(id, 1)
		return unix.Errno(status)
	}
	// With no timeouts, the guest sees the host's next file at once.
	out.NodeId, out.Attr = id, attr.Attr
	return nil
}

// removeEntry is changeEntry for a removal.
func (fs *fileSystem) removeEntry(id uint64, name string, remove func(spot) error) fuse.Status {
	return fs.changeEntry(id, name, func(s spot) error {
		err := remove(s)
		if n := fs.nodes.mountPointsIn(s.parent)[name]; n != nil && isAbsent(err) {
			if len(fs.nodes.mountPointsIn(n)) > 0 {
				return unix.ENOTEMPTY
			}
			err = nil // only the guest had it
		}
		if err == nil {
			fs.nodes.vacated(s.parent, name)
		}
		return err
	})
}

// remakeIfGone gives the host a directory again that it has removed above a mount, before the guest changes
// anything in it. It returns errReplaced if it has done so.
func (fs *fileSystem) remakeIfGone(n *node, fd int) error {
	if _, isGone := fs.nodes.mountState(n); !isGone || n.kind != unix.S_IFDIR {
		return nil
	}
	fs.nodes.mu.Lock()
	at := n.location
	fs.nodes.mu.Unlock()
	st, err := statFD(fd)
	if err != nil || at.parent == nil {
		return unix.ESTALE
	}
	header := fuse.InHeader{NodeId: at.parent.id, Caller: fuse.Caller{Owner: fuse.Owner{Uid: st.Uid, Gid: st.Gid}}}
	var out fuse.EntryOut
	status := fs.Mkdir(nil, &fuse.MkdirIn{InHeader: header, Mode: uint32(st.Mode)}, at.name, &out)
	if errors.Is(unix.Errno(status), unix.EEXIST) {
		status = fs.lookup(&header, at.name, &out)
	}
	if !status.Ok() {
		return unix.Errno(status)
	}
	fs.nodes.forget(out.NodeId, 1)
	return errReplaced
}
