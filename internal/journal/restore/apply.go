package restore

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/internal/journal"
	"github.com/agentvm/agentvm/policy"
)

// undoer carries out a plan. Each of its changes goes through its own journal, which the plan's versions follow.
// So any order of steps works: what one removes can still be copied from there.
type undoer struct {
	*Plan
	lease    *journal.Lease
	recorder *journal.Recorder
	volumes  map[*anchor]*journal.Volume
	// placed has a path at which each version is back, for its other names.
	placed map[*journal.Version]string
	// opened has the mode of each directory that had to be opened to its owner.
	opened map[string]uint32
	// finished has the steps that have been taken.
	finished map[*Step]bool
}

// Apply carries the plan out, and returns the undo as a run. A step that fails has the action [Fail] afterwards, and
// the others go on. If any has failed, the undo can be repeated.
func (p *Plan) Apply(store journal.Store) (*journal.Run, error) {
	header := p.Run.Journal.Header
	header.Undo, header.MapsOwners = &journal.Undo{Run: p.Run.ID, Paths: p.Paths}, false
	if err := p.cutLiveJournals(store); err != nil {
		return nil, fmt.Errorf("mark the undo in a sandbox's journal: %w", err)
	}
	lease, err := store.Create(header)
	if err != nil {
		return nil, fmt.Errorf("start the undo's own journal: %w", err)
	}
	defer lease.Release()
	segments, marks, err := lease.Files()
	if err != nil {
		return nil, err
	}
	u := undoer{
		Plan: p, lease: lease, recorder: journal.NewRecorder(segments, marks, math.MaxInt64/2), volumes: map[*anchor]*journal.Volume{},
		placed: map[*journal.Version]string{}, opened: map[string]uint32{}, finished: map[*Step]bool{},
	}
	defer u.recorder.Close()
	p.Watch(lease, u.recorder)
	for _, a := range p.anchors {
		u.volumes[a] = u.recorder.Volume(a.index, a.Path, a.fd)
	}
	u.run()
	// What a sandbox does from now on comes after the undo.
	_ = p.cutLiveJournals(store) // without the mark, its changes join those before
	lease.Undo.Finished = !slices.ContainsFunc(p.steps, func(s *Step) bool { return s.Action == Fail })
	if err := u.recorder.Sync(); err != nil {
		return nil, err
	}
	if err := lease.Save(); err != nil {
		return nil, err
	}
	runs, err := lease.Runs()
	if err != nil {
		return nil, err
	}
	return runs[0], nil
}

func (p *Plan) cutLiveJournals(store journal.Store) error {
	journals, _, err := store.Journals()
	for _, j := range journals {
		if err == nil && j.Undo == nil && j.Overlaps(p.Run.Journal) && j.IsLive() {
			err = j.Cut()
		}
	}
	return err
}

func (u *undoer) run() {
	for _, s := range u.steps {
		if s.Action == done && s.target != nil && s.target.Links > 1 && !s.IsDir {
			u.noteInPlace(s)
		}
	}
	// No ref may lead to an object that is not back yet.
	for _, s := range u.steps {
		if s.Action == Restore && (s.IsDir || s.GitDir != "" && journal.IsGitObject(strings.TrimPrefix(s.Path, s.GitDir))) {
			u.take(s)
		}
	}
	for _, s := range u.steps {
		if s.Action == Restore {
			u.take(s)
		}
	}
	for _, s := range slices.Backward(u.steps) {
		if s.Action == Remove {
			u.take(s)
		}
	}
	for _, s := range u.steps {
		if s.Action == Keep || s.Reason == changedMeanwhile {
			s.note(u.copyAside(s))
		}
	}
	u.closeDirectories()
}

// noteInPlace lets a version's other names be linked to a path that needs nothing.
func (u *undoer) noteInPlace(s *Step) {
	if now, err := u.Stat(s.Path); err == nil && u.Same(now, s.target.State) && (u.isInode(now, s.target) || u.IsResumed()) {
		u.placed[s.target] = s.Path
	}
}

// note makes a step one that has failed, if there is an error.
func (s *Step) note(err error) {
	if err != nil {
		s.Action, s.Reason, s.Missing = Fail, err.Error(), false
	}
}

// take carries out a step, once. It judges the path again, since the plan has waited for the user.
func (u *undoer) take(s *Step) {
	if u.finished[s] {
		return
	}
	u.finished[s] = true
	at, err := u.entry(s.Path, s.Action == Restore)
	switch {
	case isAbsent(err) && s.Action == Remove:
		return
	case isAbsent(err):
		s.Action, s.Reason = Keep, parentKept
		return
	case err != nil:
		s.note(err)
		return
	}
	defer at.close()
	now, err := u.statAsFound(s.Path)
	if err != nil {
		s.note(err)
		return
	}
	switch action, reason := u.judge(s, now); {
	case action == Keep && (reason != changedMeanwhile || s.Reason != reason):
		s.Action, s.Reason = action, reason
	case action == Remove:
		err = u.remove(at, now)
	case action == Restore, s.Action == Restore && u.placed[s.target] != "":
		err = u.restore(s, at, now)
	}
	if errors.Is(err, unix.ENOTEMPTY) {
		s.Action, s.Reason = Keep, notEmpty
	} else {
		s.note(err)
	}
}

// statAsFound gives a directory the mode that it had before it was opened.
func (u *undoer) statAsFound(file string) (journal.State, error) {
	now, err := u.Stat(file)
	if mode, ok := u.opened[file]; ok && now.IsDir() {
		now.Mode = mode
	}
	return now, err
}

// place is an entry with its volume and its path on the host. Its directory is open.
type place struct {
	journal.Entry
	volume *journal.Volume
	file   string
}

func (p place) close() { _ = unix.Close(p.Dir) }

func (a *anchor) inside(file string) string { return path.Join("/", strings.TrimPrefix(file, a.Path)) }

// entry opens the directory of a path, and each above it to its owner. With create, it makes those that are missing.
func (u *undoer) entry(file string, create bool) (place, error) {
	a, err := u.anchorOf(file)
	if err != nil {
		return place{}, err
	}
	at := place{journal.Entry{Name: path.Base(file), Path: a.inside(file)}, u.volumes[a], file}
	if file == a.Path {
		if !a.IsFile {
			at.Name = ""
		}
		at.Dir, err = unix.FcntlInt(uintptr(a.fd), unix.F_DUPFD_CLOEXEC, 0)
		return at, err
	}
	at.Dir, err = u.openDir(a, path.Dir(file), create)
	return at, err
}

func (u *undoer) openDir(a *anchor, dir string, create bool) (int, error) {
	fd, err := u.open(dir)
	if dir != a.Path && (errors.Is(err, unix.EACCES) || create && errors.Is(err, unix.ENOENT)) {
		var at place
		if at, err = u.entry(dir, create); err != nil {
			return -1, err
		}
		defer at.close()
		if fd, err = u.open(dir); create && errors.Is(err, unix.ENOENT) {
			if err = at.volume.Create(at.Entry, func() error { return unix.Mkdirat(at.Dir, at.Name, 0o777) }); err == nil {
				fd, err = u.open(dir)
			}
		}
	}
	if err != nil {
		return -1, err
	}
	s, err := journal.Stat(fd, "")
	if err == nil && !s.IsDir() {
		err = unix.ENOTDIR
	}
	if err == nil && s.Mode&0o700 != 0o700 && os.Geteuid() != 0 {
		if err = (inode{fd, s, u.volumes[a], a.inside(dir)}).chmod(s.Mode | 0o700); err == nil {
			u.opened[dir] = s.Mode
		}
	}
	if err != nil {
		_ = unix.Close(fd)
		return -1, err
	}
	return fd, nil
}

// closeDirectories gives them their modes, the deepest first.
func (u *undoer) closeDirectories() {
	for _, dir := range slices.Backward(slices.SortedFunc(maps.Keys(u.opened), comparePaths)) {
		a, _ := u.anchorOf(dir) // it has been opened there
		fd, err := u.open(dir)
		if err != nil {
			continue // it has been removed
		}
		s, err := journal.Stat(fd, "")
		if err == nil && s.IsDir() {
			err = inode{fd, s, u.volumes[a], a.inside(dir)}.chmod(u.opened[dir])
		}
		if _ = unix.Close(fd); u.byPath[dir] != nil {
			u.byPath[dir].note(err)
		}
	}
}

// remove takes away whatever the run left at a place. A directory's steps come first.
func (u *undoer) remove(at place, now journal.State) error {
	flags := 0
	if now.IsDir() {
		first, _ := slices.BinarySearchFunc(u.steps, at.file, func(s *Step, file string) int { return comparePaths(s.Path, file) })
		end := first + 1
		for end < len(u.steps) && policy.Within(at.file, u.steps[end].Path) {
			end++
		}
		for _, s := range slices.Backward(u.steps[first+1 : end]) {
			if s.Action == Remove {
				u.take(s)
			}
		}
		flags = unix.AT_REMOVEDIR
	}
	err := u.withAccess(at, now, func() error {
		return at.volume.Replace(at.Entry, func() error { return unix.Unlinkat(at.Dir, at.Name, flags) })
	})
	if err == nil {
		delete(u.opened, at.file)
	}
	return err
}
