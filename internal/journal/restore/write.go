package restore

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/internal/journal"
	"github.com/agentvm/agentvm/runtime/paths"
)

// restore puts a step's version at its place, which has what the run left, or nothing.
func (u *undoer) restore(s *Step, at place, now journal.State) error {
	v := s.target
	// Its inode can be in a directory that the run has closed.
	if v.LeftOut || !v.IsWhole() || v.Links > 1 {
		for _, file := range u.placesOf(v) {
			if from, err := u.entry(file, false); err == nil {
				from.close()
			}
		}
	}
	if v.IsDir() {
		return u.restoreDir(v, at, now)
	}
	journal.AwaitTagWindow(at.Entry)
	// make and its kind must see that the contents have changed.
	modified := v.Modified
	if now.IsRegular() && v.IsRegular() && !s.quiet && !u.hasContents(at.file, now, v) {
		modified = time.Now().UnixNano()
		if err := u.recorder.Rewritten(v.State, v.ID, modified); err != nil {
			return err
		}
	}
	err := u.restoreFile(v, at, now, modified)
	if err != nil || u.placed[v] != "" {
		return err
	}
	u.placed[v] = at.file
	// The undo of an earlier run must find its other names.
	if now, err = journal.Stat(at.Dir, at.Name); err != nil || now.ID == v.ID {
		return err
	}
	return u.recorder.Rewritten(v.State, now.ID, now.Modified)
}

func (u *undoer) restoreFile(v *journal.Version, at place, now journal.State, modified int64) error {
	if other := u.placed[v]; other != "" {
		if there, err := u.Stat(other); err != nil || there.ID == now.ID {
			return err
		}
		return u.bring(other, at, now, false)
	}
	if u.isInode(now, v) && (!v.WroteLast || now.Links > 1 || !v.IsWhole()) && u.canRepair(at.file, now, v, modified) ||
		u.isMounted(at.file) && now.IsRegular() && v.IsRegular() {
		return u.repair(v, at, modified)
	}
	if from, leaves := u.reusableInode(v, modified); from != "" && from != at.file {
		if err := u.bring(from, at, now, leaves); err == nil {
			return u.repair(v, at, modified)
		} else if !errors.Is(err, unix.EXDEV) {
			return err
		}
	}
	return u.recreate(v, at, modified)
}

// reusableInode returns where a version's inode is, if that is as the run left it and is better than a copy: it costs
// less, or has other names. It also reports whether the undo takes it from there.
func (u *undoer) reusableInode(v *journal.Version, modified int64) (from string, leaves bool) {
	from, there := u.findInode(v)
	step, whole := u.byPath[from], v.IsWhole()
	switch {
	case step == nil, !u.Same(there, v.Left), v.Superseded && !whole, v.Wrote && whole && there.Links == 1, !u.canRepair(from, there, v, modified):
	case step.target == v && (step.Action == Restore || step.Action == done):
		return from, false
	case step.target != v && (step.Action == Restore || step.Action == Remove) && !u.finished[step] && !u.isMounted(from):
		return from, true
	}
	return "", false
}

// canRepair reports whether [undoer.repair] would turn a version's inode into the version, and change no one else's file.
func (u *undoer) canRepair(file string, now journal.State, v *journal.Version, modified int64) bool {
	if !v.IsRegular() {
		return true
	}
	if !u.hasUnknownNames(now, v) {
		// Where the journal leaves files out, one can be changed and keep its size and time.
		return v.WroteLast || !v.IsWhole() || isClosed(now) && now.Mode&0o400 == 0 || u.hasContents(file, now, v)
	}
	// A name that it had before the run has the run's attributes too.
	return u.hasContents(file, now, v) && (now.Links <= v.Links || u.hasAttributes(now, v.State) && now.Modified == modified)
}

// hasUnknownNames reports whether a version's inode has a hard link that is not the run's, as in a backup.
func (t *Tree) hasUnknownNames(now journal.State, v *journal.Version) bool {
	if now.Links < 2 {
		return false
	}
	var known uint32
	for _, file := range slices.Compact(slices.Sorted(slices.Values(t.placesOf(v)))) {
		if there, err := t.Stat(file); err == nil && there.ID == now.ID {
			known++
		}
	}
	return now.Links > known
}

// clear makes room at a place.
func (u *undoer) clear(at place) error {
	now, err := journal.Stat(at.Dir, at.Name)
	if err != nil || !now.Exists() {
		return err
	}
	return u.remove(at, now)
}

// bring moves or links the file at another path to a place.
func (u *undoer) bring(file string, at place, now journal.State, move bool) error {
	from, err := u.entry(file, false)
	if err != nil {
		return err
	}
	defer from.close()
	if from.volume != at.volume {
		return unix.EXDEV
	}
	if now.IsDir() && move && strings.HasPrefix(file, at.file+"/") {
		return unix.EXDEV // it must go before its directory can
	}
	if err := u.clear(at); err != nil {
		return err
	}
	if !move {
		return at.volume.Create(at.Entry, func() error { return unix.Linkat(from.Dir, from.Name, at.Dir, at.Name, 0) })
	}
	moved, err := journal.Stat(from.Dir, from.Name)
	if err != nil {
		return err
	}
	return u.withAccess(from, moved, func() error {
		return at.volume.Rename(from.Entry, at.Entry, func() error { return unix.Renameat2(from.Dir, from.Name, at.Dir, at.Name, unix.RENAME_NOREPLACE) })
	})
}

func (u *undoer) restoreDir(v *journal.Version, at place, now journal.State) (err error) {
	if v.LeftOut && now.ID != v.ID {
		if from, _ := u.findInode(v); from != "" {
			err = u.bring(from, at, now, true)
		}
	} else if !now.IsDir() {
		if err = u.clear(at); err == nil {
			err = at.volume.Create(at.Entry, func() error { return unix.Mkdirat(at.Dir, at.Name, v.Mode&0o777|0o700) })
		}
	}
	if err != nil {
		return err
	}
	i, err := at.open()
	if err != nil {
		return err
	}
	defer i.close()
	if !i.IsDir() {
		return errChanged
	}
	// It gets its mode when all is in it.
	open := v.State
	if open.Mode |= 0o700; open.Mode != v.Mode || u.opened[at.file] != 0 {
		u.opened[at.file] = v.Mode
	}
	return u.setAttributes(i, open, 0)
}

// recreate writes a version afresh. A regular file gets its name only when it is complete, where the file system allows.
func (u *undoer) recreate(v *journal.Version, at place, modified int64) error {
	if !v.IsRegular() {
		if err := u.clear(at); err != nil {
			return err
		}
		if err := at.volume.Create(at.Entry, func() error { return makeSpecial(v.State, at.Dir, at.Name) }); err != nil {
			return err
		}
		return u.repair(v, at, modified)
	}
	fd, err := unix.Openat(at.Dir, ".", unix.O_TMPFILE|unix.O_WRONLY|unix.O_CLOEXEC, 0o600)
	if errors.Is(err, unix.EOPNOTSUPP) {
		return u.recreateByName(v, at, modified)
	} else if err != nil {
		return err
	}
	defer unix.Close(fd)
	if err := u.fill(fd, v); err != nil {
		return err
	}
	draft, err := journal.Stat(fd, "")
	if err == nil {
		err = u.setAttributes(inode{fd: fd, State: draft}, v.State, modified)
	}
	if err == nil {
		err = u.clear(at)
	}
	if err != nil {
		return err
	}
	return at.volume.Create(at.Entry, func() error {
		return unix.Linkat(unix.AT_FDCWD, paths.OfFD(fd), at.Dir, at.Name, unix.AT_SYMLINK_FOLLOW)
	})
}

func (u *undoer) recreateByName(v *journal.Version, at place, modified int64) error {
	if err := u.clear(at); err != nil {
		return err
	}
	if err := at.volume.Create(at.Entry, func() error { return unix.Mknodat(at.Dir, at.Name, unix.S_IFREG|0o600, 0) }); err != nil {
		return err
	}
	i, err := at.open()
	if err != nil {
		return err
	}
	defer i.close()
	if err := i.write(journal.Everything, func(file int) error { return u.fill(file, v) }); err != nil {
		return err
	}
	return u.setAttributes(i, v.State, modified)
}

func makeSpecial(s journal.State, dir int, name string) error {
	switch s.Kind() {
	case unix.S_IFLNK:
		return unix.Symlinkat(s.Target, dir, name)
	case unix.S_IFIFO, unix.S_IFSOCK:
		return unix.Mknodat(dir, name, s.Kind()|0o600, 0)
	}
	return errors.New("it was a device node, which undo does not make")
}

// fill writes a version to an empty file.
func (t *Tree) fill(file int, v *journal.Version) error {
	rest, err := t.openRest(v)
	if err != nil {
		return err
	}
	if rest != nil {
		defer rest.Close()
	}
	for _, span := range v.Unsaved() {
		if err := journal.CopyRange(file, span.Start, int(rest.Fd()), span.Start, span.End-span.Start); err != nil {
			return err
		}
	}
	for _, e := range v.Extents() {
		if err := e.CopyTo(file); err != nil {
			return err
		}
	}
	return unix.Ftruncate(file, v.Size)
}

// repair turns the inode at a place into a version, and writes only the ranges that were saved.
func (u *undoer) repair(v *journal.Version, at place, modified int64) error {
	i, err := at.open()
	if err != nil {
		return err
	}
	defer i.close()
	// A sandbox that is running can have put another file there.
	if i.Kind() != v.Kind() || v.IsRegular() && !u.isInode(i.State, v) && !u.isMounted(at.file) {
		return errChanged
	}
	if isOwn := i.ID == v.ID; v.IsRegular() && (v.WroteLast || v.Superseded || !isOwn) {
		if v.Mixed || !v.IsWhole() && (!isOwn || v.Superseded) {
			return ErrIncomplete
		}
		if err := i.patch(v); err != nil {
			return err
		}
	}
	return u.setAttributes(i, v.State, modified)
}

// copyAside writes the versions that a step did not put in place into the undo's journal. In the project
// a copy would be neither ignored by git nor hidden from the next sandbox.
func (u *undoer) copyAside(s *Step) error {
	c := s.change
	if s.Reason == ErrIncomplete.Error() && c.Original != nil && len(c.Original.Extents()) == 0 {
		return nil
	}
	if v := c.Original; s.Reason == movedAndUsed && v != nil && !v.Wrote && len(u.names[v]) > 0 {
		return nil // it stays under its new name
	}
	versions := map[string]*journal.Version{"before": c.Original}
	if c.Earlier != c.Original && s.Action == Keep && s.Reason != changedMeanwhile {
		versions["during"] = c.Earlier
	}
	for _, when := range []string{"before", "during"} {
		v := versions[when]
		if v == nil || !v.IsRegular() && v.Kind() != unix.S_IFLNK || v == c.Result && !v.Wrote {
			continue
		}
		file := filepath.Join(u.lease.KeptDir(), when, s.Path)
		if err := u.writeCopy(v, file); errors.Is(err, ErrIncomplete) {
			s.Reason = err.Error()
			continue
		} else if err != nil {
			return fmt.Errorf("%s, and its earlier version cannot be written: %w", s.Reason, err)
		}
		s.Copies = append(s.Copies, file)
	}
	return nil
}

func (u *undoer) writeCopy(v *journal.Version, file string) error {
	// An earlier copy can be a link, so each directory is made below the last.
	root, err := os.OpenRoot(u.lease.Dir)
	if err != nil {
		return err
	}
	defer root.Close()
	name := strings.TrimPrefix(file, u.lease.Dir+"/")
	if err := root.MkdirAll(filepath.Dir(name), 0o700); err != nil {
		return err
	}
	if !v.IsRegular() {
		return root.Symlink(v.Target, name)
	}
	copied, err := root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, os.FileMode(v.Mode&0o777|0o600))
	if err != nil {
		return err
	}
	defer copied.Close()
	if err := u.fill(int(copied.Fd()), v); err != nil {
		_ = root.Remove(name)
		return err
	}
	return copied.Close()
}
