package exportfs

import (
	"slices"
	"strings"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/runtime/share/held"
)

// This file lets package notify see the files as the guest does.

// Entry is a name in the directory with the node id Dir.
type Entry struct {
	Dir  uint64
	Name string
}

// EntryOf returns where a node was last seen. An export is in the virtual root.
func (s *Server) EntryOf(id uint64) (at Entry, isDir, ok bool) {
	t := s.fs.nodes
	t.mu.Lock()
	defer t.mu.Unlock()
	n := t.byID[id]
	if n == nil || n.export.removed {
		return Entry{}, false, false
	}
	isDir = n.kind == unix.S_IFDIR
	if n.parent != nil {
		return Entry{n.parent.id, n.name}, isDir, true
	}
	name, ok := t.exportName(n)
	return Entry{fuse.FUSE_ROOT_ID, name}, isDir, ok
}

// exportName returns the name of the export whose root is n. mu must be held.
func (t *nodeTable) exportName(n *node) (string, bool) {
	for name, e := range t.exports {
		if e.root == n {
			return name, true
		}
	}
	return "", false
}

// PathOf returns the guest's way to an entry from the virtual root.
func (s *Server) PathOf(at Entry) (path string, ok bool) {
	if at.Dir == fuse.FUSE_ROOT_ID {
		return at.Name, true
	}
	t := s.fs.nodes
	t.mu.Lock()
	defer t.mu.Unlock()
	names, n := []string{at.Name}, t.byID[at.Dir]
	for ; n != nil && n.parent != nil && len(names) < maxDepth; n = n.parent {
		names = append(names, n.name)
	}
	top, ok := t.exportName(n)
	names = append(names, top)
	slices.Reverse(names)
	return strings.Join(names, "/"), ok
}

// WithDescriptor calls f with the O_PATH descriptor of a node that is to be watched. f must not call the server.
func (s *Server) WithDescriptor(id uint64, f func(fd int) error) fuse.Status {
	s.session.RLock()
	defer s.session.RUnlock()
	return s.fs.withNode(id, func(n *node, fd int) error {
		s.fs.nodes.mu.Lock()
		n.watched = true
		s.fs.nodes.mu.Unlock()
		return f(fd)
	})
}

// MayList reports whether the guest could learn the names in a directory.
func (s *Server) MayList(id uint64) bool {
	s.session.RLock()
	defer s.session.RUnlock()
	var out fuse.OpenOut
	header := fuse.InHeader{NodeId: id}
	if !s.fs.OpenDir(nil, &fuse.OpenIn{InHeader: header}, &out).Ok() {
		return false
	}
	s.fs.ReleaseDir(&fuse.ReleaseIn{InHeader: header, Fh: out.Fh})
	return true
}

// Hides reports whether what the host does to a name is nothing to the guest: it may be
// denied, or the guest has its own version, or it is the server's own.
func (s *Server) Hides(at Entry) (hidden bool) {
	s.session.RLock()
	defer s.session.RUnlock()
	e := s.exportOf(at.Dir)
	if e == nil || e.rules.Load() == nil {
		return false
	}
	if !s.fs.withNode(at.Dir, func(dir *node, fd int) error {
		spot, err := spotAt(dir, fd, at.Name)
		hidden = err == nil && (spot.isDenied(spot.path) || spot.state != held.Untouched || strings.HasPrefix(at.Name, held.DraftPrefix))
		return err
	}).Ok() {
		return !e.rules.Load().deny.IsEmpty()
	}
	return hidden
}

// InOneExport reports whether two nodes are.
func (s *Server) InOneExport(a, b uint64) bool { return s.exportOf(a) == s.exportOf(b) }

func (s *Server) exportOf(id uint64) *export {
	t := s.fs.nodes
	t.mu.Lock()
	defer t.mu.Unlock()
	if n := t.byID[id]; n != nil {
		return n.export
	}
	return nil
}

// Lookup is the guest's request of that name. The guest or Forget must take the node back.
func (s *Server) Lookup(at Entry) (out fuse.EntryOut, status fuse.Status) {
	s.session.RLock()
	defer s.session.RUnlock()
	status = s.fs.Lookup(nil, &fuse.InHeader{NodeId: at.Dir}, at.Name, &out)
	return out, status
}

// Remember counts a lookup of a node that the guest still knows.
func (s *Server) Remember(id uint64) bool {
	t := s.fs.nodes
	t.mu.Lock()
	defer t.mu.Unlock()
	n := t.byID[id]
	if n != nil {
		t.count(n)
	}
	return n != nil
}

// Forget undoes one Lookup or Remember.
func (s *Server) Forget(id uint64) { s.fs.Forget(id, 1) }

// GetAttr is the guest's request of that name.
func (s *Server) GetAttr(id uint64) (out fuse.AttrOut, status fuse.Status) {
	s.session.RLock()
	defer s.session.RUnlock()
	status = s.fs.GetAttr(nil, &fuse.GetAttrIn{InHeader: fuse.InHeader{NodeId: id}}, &out)
	return out, status
}
