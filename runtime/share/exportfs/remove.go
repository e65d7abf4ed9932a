package exportfs

import (
	"cmp"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/runtime/share/held"
	"github.com/agentvm/agentvm/runtime/share/writeback"
)

func (fs *fileSystem) Unlink(_ <-chan struct{}, in *fuse.InHeader, name string) fuse.Status {
	return fs.removeEntry(in.NodeId, name, func(s spot) error {
		if s.rules == nil {
			return fs.unlink(s, 0)
		}
		st, err := s.stat()
		if err == nil && st.Mode&unix.S_IFMT == unix.S_IFDIR {
			err = unix.EISDIR
		}
		if err := cmp.Or(err, s.checkChange("remove", s.path)); err != nil {
			return err
		}
		if err := s.checkCredential("remove"); err != nil {
			return err
		}
		return s.remove()
	})
}

// unlink removes the host's entry.
func (fs *fileSystem) unlink(s spot, flags int) error {
	credit := fs.creditFor(s.parent.export, s.dir, s.name)
	err := s.journaledReplace("remove", func() error { return unix.Unlinkat(s.dir, s.name, flags) })
	if err == nil {
		credit()
	}
	return err
}

// remove takes away what the guest sees at a spot, which is no directory. The host keeps a file that is covered.
func (s spot) remove() error {
	st, err := statAt(s.dir, s.name)
	if err != nil && (!isAbsent(err) || s.state == held.Untouched) {
		return err
	}
	if err == nil {
		class := s.classify(st.Mode)
		removal := class.OnRemoval()
		if removal == writeback.Discard && s.state == held.Untouched && s.judgeStateIfDue(false) {
			removal = s.classify(st.Mode).OnRemoval() // the state that needed the file may have reached the host
		}
		switch {
		case removal == writeback.Refuse:
			return s.refuseClass("remove", s.path, class)
		case removal == writeback.Discard:
		case st.Mode&unix.S_IFMT == unix.S_IFDIR || s.hasMovedOn(class) || !releases(class, s.dir, s.name):
			return s.hide(class)
		case s.onHost().IsPrecious():
			return s.hide(writeback.Class{By: policy.KeyHideCredentials.Path})
		default:
			if err := s.fs.unlink(s, 0); err != nil {
				return err
			}
		}
	}
	if s.state == held.Untouched {
		return nil
	}
	return s.clearHeld(s.path)
}

func (s spot) hide(class writeback.Class) error {
	if s.export.held == nil {
		return unix.EPERM
	}
	s.export.holding.Lock()
	defer s.export.holding.Unlock()
	s.creditHeld(s.path)
	err := s.export.held.MarkRemoved(s.path)
	if err == nil {
		s.keepHeld("remove", class)
	}
	return err
}

func (fs *fileSystem) Rmdir(_ <-chan struct{}, in *fuse.InHeader, name string) fuse.Status {
	return fs.removeEntry(in.NodeId, name, func(s spot) error {
		if s.rules == nil {
			return fs.unlink(s, unix.AT_REMOVEDIR)
		}
		fd, st, err := s.open()
		if err != nil {
			return err
		}
		defer closeFD(fd)
		if err := s.checkChange("remove", s.path); err != nil || s.state == held.Written {
			return cmp.Or(err, error(unix.ENOTDIR))
		}
		states, _, err := s.export.held.List(s.path)
		if err != nil {
			return err
		}
		if len(states) == 0 && !s.keepsRepository() {
			return fs.unlink(s, unix.AT_REMOVEDIR)
		}
		// To the guest it is empty if all that the host has in it is hidden.
		err = eachEntry(fd, func(entry fuse.DirEntry) error {
			if states[entry.Name] != held.Removed {
				return unix.ENOTEMPTY
			}
			return nil
		})
		for _, state := range states {
			if state == held.Written {
				err = unix.ENOTEMPTY
			}
		}
		if err != nil {
			return err
		}
		// The guest's kernel takes its node for dead, also if the directory comes back.
		fs.nodes.disown(s.export, &st)
		return s.hide(writeback.Class{})
	})
}
