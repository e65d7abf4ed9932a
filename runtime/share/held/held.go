// Package held keeps the changes that a guest has made to a project's protected files,
// and that the host has not been given. The guest sees them in place of the host's.
//
// A project has a directory with project.json and a tree. The tree mirrors the project's, with
// a letter before each name: d for a directory that leads on, f for the guest's file or link,
// x for what the guest has removed, and n for a [Note]. So no name in it means anything to any program, and
// no link of the guest's is on any path.
package held

import (
	"errors"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/internal/beneath"
)

// The letters before the names.
const dirMark, fileMark, removedMark, noteMark, draftMark = "d", "f", "x", "n", "t"

// State is what the guest has done at a path.
type State uint8

// The states.
const (
	Untouched State = iota
	Written
	Removed
)

// Tree is a project's. Paths are the project's, and start with /, or are empty for its top.
// A nil one holds nothing.
type Tree struct{ dir *os.File }

// NewTree takes a descriptor of the directory.
func NewTree(dir *os.File) *Tree { return &Tree{dir} }

// Close closes the directory.
func (t *Tree) Close() {
	if t != nil {
		t.dir.Close()
	}
}

// FD returns what [Name] is relative to.
func (t *Tree) FD() int { return int(t.dir.Fd()) }

func container(dir string) string { return "." + strings.ReplaceAll(dir, "/", "/"+dirMark) }

func marked(file, mark string) string {
	dir, name := path.Split(file)
	return container(strings.TrimSuffix(dir, "/")) + "/" + mark + name
}

// Name returns where the guest's version of a file is.
func Name(file string) string { return marked(file, fileMark) }

// PathOf undoes [Name], given a name that starts with / in place of ./.
func PathOf(name string) (file string) {
	for part := range strings.FieldsFuncSeq(name, func(r rune) bool { return r == '/' }) {
		file += "/" + part[1:]
	}
	return file
}

// OpenBeneath follows no link. A tree is its project's owner's, and root may be the one who reviews it.
func OpenBeneath(dir int, name string, flags uint64) (int, error) {
	return beneath.Open(dir, name, flags)
}

func (t *Tree) has(name string, flags uint64) bool {
	if t == nil {
		return false
	}
	fd, err := OpenBeneath(t.FD(), name, unix.O_PATH|flags)
	return err == nil && unix.Close(fd) == nil
}

// State returns that of a path.
func (t *Tree) State(file string) State {
	switch {
	case file == "":
	case t.has(Name(file), 0):
		return Written
	case t.has(marked(file, removedMark), 0):
		return Removed
	}
	return Untouched
}

// HasBelow reports whether anything in a directory is held.
func (t *Tree) HasBelow(dir string) bool { return t.has(container(dir), unix.O_DIRECTORY) }

// List returns the state of each name in a directory that has one, and the directories that hold more.
func (t *Tree) List(dir string) (states map[string]State, below []string, err error) {
	if !t.HasBelow(dir) {
		return nil, nil, nil
	}
	fd, err := OpenBeneath(t.FD(), container(dir), unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return nil, nil, err
	}
	listing := os.NewFile(uintptr(fd), dir)
	defer listing.Close()
	names, err := listing.Readdirnames(0)
	states = map[string]State{}
	for _, name := range names {
		switch mark, name := name[:1], name[1:]; {
		case name == "" || name == "." || name == "..":
		case mark == dirMark:
			below = append(below, name)
		case mark == fileMark:
			states[name] = Written
		case mark == removedMark && states[name] == Untouched:
			states[name] = Removed
		}
	}
	return states, below, err
}

// Walk calls visit for each path that has a state, at or below a directory. What is in a directory comes before it.
func (t *Tree) Walk(dir string, visit func(file string, s State)) error {
	states, below, err := t.List(dir)
	for _, name := range below {
		err = errors.Join(err, t.Walk(dir+"/"+name, visit))
	}
	for name, state := range states {
		visit(dir+"/"+name, state)
	}
	return err
}

// Prepare makes the directories for a file's [Name]. They get the tree's owner, who reviews them.
func (t *Tree) Prepare(file string) error {
	dir := strings.TrimSuffix(path.Dir(file), "/")
	if t.HasBelow(dir) {
		return nil
	}
	var top unix.Statx_t
	if err := unix.Statx(t.FD(), ".", 0, unix.STATX_UID|unix.STATX_GID, &top); err != nil {
		return err
	}
	if err := t.Prepare(dir); err != nil {
		return err
	}
	if err := unix.Mkdirat(t.FD(), container(dir), 0o700); err != nil && !errors.Is(err, unix.EEXIST) {
		return err
	}
	return unix.Fchownat(t.FD(), container(dir), int(top.Uid), int(top.Gid), unix.AT_SYMLINK_NOFOLLOW)
}

// MarkRemoved hides the host's file, and drops any of the guest's.
func (t *Tree) MarkRemoved(file string) error {
	if err := t.Prepare(file); err != nil {
		return err
	}
	if err := unix.Mknodat(t.FD(), marked(file, removedMark), unix.S_IFREG|0o600, 0); err != nil && !errors.Is(err, unix.EEXIST) {
		return err
	}
	return t.unlink(Name(file), 0)
}

// Clear lets the guest see the host's file again.
func (t *Tree) Clear(file string) error {
	defer t.tidy(file)
	// The removal's mark goes first: left alone, it would read as a removal of the host's file.
	// The note goes last, so that no file of a repository's state is ever reviewed without it.
	for _, mark := range []string{removedMark, fileMark, draftMark, noteMark} {
		if err := t.unlink(marked(file, mark), 0); err != nil {
			return err
		}
	}
	return nil
}

func (t *Tree) unlink(name string, flags int) error {
	dir, err := OpenBeneath(t.FD(), path.Dir(name), unix.O_PATH|unix.O_DIRECTORY)
	if err == nil {
		defer unix.Close(dir)
		err = unix.Unlinkat(dir, path.Base(name), flags)
	}
	if errors.Is(err, unix.ENOENT) {
		return nil
	}
	return err
}

// tidy removes the directories above a file that have become empty.
func (t *Tree) tidy(file string) {
	for dir := path.Dir(file); dir != "/" && t.unlink(container(dir), unix.AT_REMOVEDIR) == nil; {
		dir = path.Dir(dir)
	}
}

// MoveBelow follows the rename of a directory.
func (t *Tree) MoveBelow(from, to string) error {
	if !t.HasBelow(from) {
		return nil
	}
	if err := t.Prepare(to); err != nil {
		return err
	}
	defer t.tidy(from)
	return unix.Renameat2(t.FD(), container(from), t.FD(), container(to), 0)
}
