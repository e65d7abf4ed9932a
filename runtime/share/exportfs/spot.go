package exportfs

import (
	"cmp"
	"errors"

	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/runtime/share/credentials"
	"github.com/agentvm/agentvm/runtime/share/held"
	"github.com/agentvm/agentvm/runtime/share/writeback"
)

// spot is a name in a directory. Its rules are nil, and the rest is unset, in an export that has none.
type spot struct {
	*rules
	location
	dir   int
	path  string
	state held.State
}

func spotAt(dir *node, fd int, name string) (spot, error) {
	s := spot{rules: dir.export.rules.Load(), location: location{parent: dir, name: name}, dir: fd}
	if s.rules == nil {
		return s, nil
	}
	if dir.kind != unix.S_IFDIR {
		return s, unix.ENOTDIR
	}
	at, err := dir.export.locate(dir, fd)
	s.path = at.path + "/" + name
	if err == nil && dir.export.held.HasBelow(at.path) {
		s.state = dir.export.held.State(s.path)
	}
	return s, err
}

// shown returns what the guest has at the spot, as a directory and a name in it.
func (s spot) shown() (dir int, name string, err error) {
	switch s.state {
	case held.Written:
		return s.export.held.FD(), held.Name(s.path), nil
	case held.Removed:
		return -1, "", unix.ENOENT
	default:
		return s.dir, s.name, nil
	}
}

// open returns an O_PATH descriptor for that.
func (s spot) open() (int, unix.Statx_t, error) {
	dir, name, err := s.shown()
	if err != nil {
		return -1, unix.Statx_t{}, err
	}
	return openChild(dir, name)
}

func (s spot) stat() (unix.Statx_t, error) {
	dir, name, err := s.shown()
	if err != nil {
		return unix.Statx_t{}, err
	}
	return statAt(dir, name)
}

// walk visits what the host has below the spot.
func (s spot) walk(visit visitor) error {
	fd, _, err := openChild(s.dir, s.name)
	if err != nil {
		return err
	}
	defer closeFD(fd)
	return walk(fd, "", visit)
}

func (s spot) classify(mode uint16) writeback.Class { return s.guard.Classify(s.path, kindOf(mode)) }

// checkRepository refuses the entry with which a directory would become a repository whose
// files have not been judged. Holding those instead would take the user's own from the host.
func (s spot) checkRepository(verb string) error {
	err := s.unjudgedInRepository()
	if file := unjudged(""); errors.As(err, &file) {
		return s.refuse(unix.EPERM, verb, s.path, policy.GitProtection, file.Error())
	}
	return err
}

// unjudged is the path of a file that would need a review as part of a repository.
type unjudged string

func (file unjudged) Error() string {
	return "that would make a git repository with " + string(file) + " in it"
}

func (s spot) unjudgedInRepository() error {
	after := s.guard.AfterMaking(s.path)
	if after == nil {
		return nil
	}
	dir := s.path[:len(s.path)-len(s.name)-1]
	return walk(s.dir, "", func(file string, parent int, name string, st *unix.Statx_t) error {
		if class := after.Classify(dir+file, kindOf(st.Mode)); !s.admits(class, nil, parent, name, st) {
			return unjudged(s.export.Destination + dir + file)
		}
		return nil
	})
}

// keepsRepository reports whether the entry must stay on the host, because without it the covered files beside it would be plain.
func (s spot) keepsRepository() bool {
	dir := s.path[:len(s.path)-len(s.name)-1]
	return s.guard.MakesRepository(s.path) && walk(s.dir, "", func(file string, parent int, name string, st *unix.Statx_t) error {
		if !releases(s.guard.Classify(dir+file, kindOf(st.Mode)), parent, name) {
			return unix.EPERM
		}
		return nil
	}) != nil
}

// admits reports whether a file, as it is, may come to have a class in the place of old, which may
// be nil. One that has another name or a writer could be changed afterwards.
func (r *rules) admits(class writeback.Class, old *spot, dir int, name string, st *unix.Statx_t) bool {
	return r.admitsEdit(class, old, dir, name, st, nil)
}

// admitsEdit is admits for a file that is to have the contents of an edit, if there is one.
func (r *rules) admitsEdit(class writeback.Class, old *spot, dir int, name string, st *unix.Statx_t, edit *credentials.Edit) bool {
	if class.IsPlain() {
		return true
	}
	if class.Harmless == nil || st.Mode&unix.S_IFMT != unix.S_IFREG || st.Mode&unix.S_IRUSR == 0 || st.Nlink > 1 || r.fs.nodes.hasWriters(st) {
		return false
	}
	before, beforeErr := noContents(), error(nil)
	if old != nil {
		if st, err := statAt(old.dir, old.name); err == nil && st.Mode&unix.S_IFMT != unix.S_IFREG {
			return false
		}
		before, beforeErr = openContents(old.dir, old.name)
	}
	defer before.close()
	after, err := editedContents(dir, name, edit)
	defer after.close()
	return cmp.Or(beforeErr, err) == nil && class.Harmless(before.SectionReader, after.SectionReader)
}

// releases reports whether the host may lose a file of a class.
func releases(class writeback.Class, dir int, name string) bool {
	if removal := class.OnRemoval(); removal != writeback.Hold {
		return removal == writeback.Pass
	}
	if class.Harmless == nil {
		return class.IsPlain()
	}
	before, err := openContents(dir, name)
	defer before.close()
	return err == nil && class.Harmless(before.SectionReader, noContents().SectionReader)
}
