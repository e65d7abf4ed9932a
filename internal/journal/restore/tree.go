package restore

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/internal/beneath"
	"github.com/agentvm/agentvm/internal/journal"
	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/runtime/paths"
)

// Tree is a run's changes, together with the host's files as they are now. It follows no link, since a guest can plant one anywhere.
type Tree struct {
	*journal.Changes
	// anchors are the run's volumes, outermost first.
	anchors []*anchor
	// names has the paths at which the run left each version.
	names map[*journal.Version][]string
	// searched has the inodes whose other names have been looked for.
	searched map[journal.ID]bool
}

// anchor is a volume, and its directory: the volume itself, or the one that a file is in.
type anchor struct {
	journal.Mount
	index int
	dir   string
	fd    int
	err   error
}

// Open reads a run's changes. With runs, which may be nil, it also takes what later ones did into account.
func Open(run *journal.Run, runs []*journal.Run) (*Tree, error) {
	changes, err := run.Changes()
	if err != nil {
		return nil, err
	}
	t := &Tree{Changes: changes, names: map[*journal.Version][]string{}, searched: map[journal.ID]bool{}}
	for i, m := range run.Journal.Mounts {
		a := &anchor{Mount: m, index: i, dir: m.Path}
		if m.IsFile {
			a.dir = path.Dir(m.Path)
		}
		a.fd, a.err = unix.Openat2(unix.AT_FDCWD, a.dir, &unix.OpenHow{Flags: unix.O_PATH | unix.O_DIRECTORY | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS})
		if a.err != nil {
			a.err = fmt.Errorf("%s has been moved or removed; put a directory there again (%s)", a.dir, a.err.Error())
		}
		t.anchors = append(t.anchors, a)
	}
	slices.SortStableFunc(t.anchors, func(a, b *anchor) int { return len(a.Path) - len(b.Path) })
	if runs != nil {
		t.Follow(runs)
	}
	for _, c := range t.ByPath {
		if c.Result != nil {
			t.names[c.Result] = append(t.names[c.Result], c.Path)
		}
		// A rename whose outcome is not on record may have brought a file here.
		if c.Unfinished {
			if now, err := t.Stat(c.Path); err == nil && t.VersionOf(now) != nil {
				t.names[t.VersionOf(now)] = append(t.names[t.VersionOf(now)], c.Path)
			}
		}
	}
	// For a count, a file needs one name. The names of one that only moved or went matter to an undo alone.
	t.findOtherNames(func(v *journal.Version) bool { return isEdited(v) && (runs != nil || v.LastPath == "") })
	return t, nil
}

// Close releases the volumes.
func (t *Tree) Close() {
	for _, a := range t.anchors {
		if a.err == nil {
			_ = unix.Close(a.fd)
		}
	}
}

// anchorOf returns the outermost volume that has a path of the run.
func (t *Tree) anchorOf(file string) (*anchor, error) {
	for _, a := range t.anchors {
		if file == a.Path || !a.IsFile && policy.Within(a.Path, file) {
			return a, a.err
		}
	}
	return nil, errOutside
}

// CheckVolumes fails if the run has a change at or below some paths, or any, in a volume that cannot be opened.
func (t *Tree) CheckVolumes(paths []string) error {
	for file := range t.ByPath {
		if a, err := t.anchorOf(file); a != nil && err != nil && Selects(paths, file) {
			return err
		}
	}
	return nil
}

var errOutside = errors.New("it is in none of the run's volumes")

// isMounted reports whether a path is a volume, whose inode must stay.
func (t *Tree) isMounted(file string) bool {
	return slices.ContainsFunc(t.anchors, func(a *anchor) bool { return a.Path == file })
}

// open returns an O_PATH descriptor.
func (t *Tree) open(file string) (int, error) {
	a, err := t.anchorOf(file)
	if err != nil {
		return -1, err
	}
	return beneath.Open(a.fd, "./"+strings.TrimPrefix(file, a.dir), unix.O_PATH)
}

func isAbsent(err error) bool {
	return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP)
}

// Stat returns what is at a path now.
func (t *Tree) Stat(file string) (journal.State, error) {
	fd, err := t.open(file)
	if isAbsent(err) {
		return journal.State{}, nil
	} else if err != nil {
		return journal.State{}, err
	}
	defer unix.Close(fd)
	s, err := journal.Stat(fd, "")
	if err == nil && (s.IsRegular() || s.IsDir()) {
		xattrs, err := journal.ReadXattrs(fd)
		s.Xattrs, s.HasXattrs = xattrs, err == nil
	}
	return s, err
}

var errChanged = errors.New("it has just been changed; try again")

// OpenFile opens a regular file for reading, if it is still the inode of a state.
func (t *Tree) OpenFile(file string, s journal.State) (*os.File, error) {
	fd, err := t.open(file)
	if err != nil {
		return nil, err
	}
	defer unix.Close(fd)
	if now, err := journal.Stat(fd, ""); err != nil || now.ID != s.ID || !now.IsRegular() {
		return nil, errChanged
	}
	return os.Open(paths.OfFD(fd))
}

// isInode reports whether a file is a version's inode, or an undo's copy of one that has been removed.
func (t *Tree) isInode(now journal.State, v *journal.Version) bool {
	return now.Kind() == v.Kind() && (now.ID == v.ID || slices.Contains(slices.Collect(t.Originals(now)), v.ID) && v.IsWhole())
}

// placesOf returns the paths that may have a version's inode.
func (t *Tree) placesOf(v *journal.Version) []string {
	return append(slices.Clip(t.names[v]), v.LastPath)
}

// findInode returns a path that has a version's inode, and its state.
func (t *Tree) findInode(v *journal.Version) (string, journal.State) {
	for _, file := range t.placesOf(v) {
		if now, err := t.Stat(file); err == nil && t.isInode(now, v) {
			return file, now
		}
	}
	return "", journal.State{}
}

// ErrIncomplete is the error of a version that depends on a file that someone else has changed since.
var ErrIncomplete = errors.New("the run only moved the file or changed a part of it, and it has been changed or removed since")

// openRest returns the file that has what is not saved of a version, or nil if all is.
func (t *Tree) openRest(v *journal.Version) (*os.File, error) {
	unsaved := v.Unsaved()
	switch {
	case v.Mixed:
		return nil, ErrIncomplete
	case len(unsaved) == 0:
		return nil, nil
	}
	file, now := t.findInode(v)
	if file == "" || now.Size < unsaved[len(unsaved)-1].End || v.Superseded || !t.Same(now, v.Last) {
		return nil, ErrIncomplete
	}
	return t.OpenFile(file, now)
}

type readCloser struct {
	io.Reader
	rest *os.File
}

func (r readCloser) Close() error {
	if r.rest == nil {
		return nil
	}
	return r.rest.Close()
}

// Contents returns those of a version of a regular file.
func (t *Tree) Contents(v *journal.Version) (io.ReadCloser, error) {
	rest, err := t.openRest(v)
	if err != nil {
		return nil, err
	}
	return readCloser{v.Reader(rest), rest}, nil
}

// hasContents reports whether the file at a path has a version's contents. It is false if that cannot be told.
func (t *Tree) hasContents(file string, now journal.State, v *journal.Version) bool {
	if now.Kind() != v.Kind() || now.Size != v.Size || now.Target != v.Target {
		return false
	}
	if !v.IsRegular() || now.ID == v.ID && !v.WroteLast && len(v.Extents()) == 0 {
		return true
	}
	earlier, err := t.Contents(v)
	if err != nil {
		return false
	}
	defer earlier.Close()
	present, err := t.OpenFile(file, now)
	if err != nil {
		return false
	}
	defer present.Close()
	a, b := make([]byte, min(v.Size+1, 256<<10)), make([]byte, min(v.Size+1, 256<<10))
	for {
		n, errA := io.ReadFull(earlier, a)
		m, errB := io.ReadFull(present, b)
		if same := bytes.Equal(a[:n], b[:m]); !same || errA != nil || errB != nil {
			return same && (errors.Is(errB, io.EOF) || errors.Is(errB, io.ErrUnexpectedEOF))
		}
	}
}

// walk visits what can be read below a directory, and enters those for which visit is true.
func (t *Tree) walk(dir string, visit func(file string, s journal.State) bool) {
	t.walkUntil(dir, func() bool { return false }, visit)
}

// walkUntil enters no more directories once isDone is true.
func (t *Tree) walkUntil(dir string, isDone func() bool, visit func(file string, s journal.State) bool) {
	if isDone() {
		return
	}
	fd, err := t.open(dir)
	if err != nil {
		return
	}
	var below []string
	if listing, err := os.OpenFile(paths.OfFD(fd), os.O_RDONLY|unix.O_DIRECTORY, 0); err == nil {
		names, _ := listing.Readdirnames(0) // it returns those before an error
		listing.Close()
		for _, name := range names {
			if s, err := journal.Stat(fd, name); err == nil && visit(path.Join(dir, name), s) && s.IsDir() {
				below = append(below, path.Join(dir, name))
			}
		}
	}
	_ = unix.Close(fd)
	for _, dir := range below {
		t.walkUntil(dir, isDone, visit)
	}
}
