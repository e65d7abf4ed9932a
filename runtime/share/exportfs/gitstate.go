package exportfs

import (
	"cmp"
	"io"
	"maps"
	"path"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sirupsen/logrus"
	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/runtime/audit"
	"github.com/agentvm/agentvm/runtime/share/credentials"
	"github.com/agentvm/agentvm/runtime/share/held"
	"github.com/agentvm/agentvm/runtime/share/writeback"
)

// This file looks after the held refs, indexes and other state of repositories. Unlike a held hook, such a file
// can become harmless later, and the user's git can change the host's version while it waits.

// heldState is an export's schedule for judging those files again.
type heldState struct {
	// exists is set while the export may have any.
	exists atomic.Bool
	// isJudging and nextLook are guarded by fileSystem.layout. nextLook is as next, for the look at what the user has changed.
	isJudging bool
	nextLook  time.Time

	mu    sync.Mutex
	timer *time.Timer
	// next is when the last round will have taken a tenth of the time since it began.
	next time.Time
}

// stateDelay is how long the guest must leave its files alone before they are judged again.
const stateDelay = 200 * time.Millisecond

func (r *rules) baseOf(file, name string) string {
	return (&writeback.Bases{Host: hostView{r.fs}}).Of(r.export.HostPath+file, name)
}

// mayLandLater reports whether a held file of some class can reach the host without a review.
func mayLandLater(class writeback.Class) bool {
	return class.State != nil || class.Harmless != nil && class.Write == writeback.Hold
}

// beginState gives such a file its note, before the guest gets its own version.
func (r *rules) beginState(file string) error {
	class := r.guard.Classify(file, writeback.File)
	if !mayLandLater(class) {
		return nil
	}
	state := cmp.Or(class.State, &writeback.State{})
	if _, err := r.export.held.Note(file); err == nil && r.export.held.State(file) != held.Untouched {
		return nil
	}
	r.export.state.exists.Store(true)
	return r.setNote(file, held.Note{Name: state.Name, Private: state.Private, Base: r.baseOf(file, state.Name)})
}

func (r *rules) setNote(file string, note held.Note) error {
	data := note.Encode()
	if growth := int64(len(data)) - r.export.held.NoteSize(file); growth <= 0 {
		r.export.heldQuota.add(growth)
	} else if !r.export.heldQuota.take(growth) {
		return r.refuseHeld(file)
	}
	return r.export.held.SetNote(file, data)
}

// hasMovedOn reports whether the user's git has changed the host's file since the guest got its own.
func (s spot) hasMovedOn(class writeback.Class) bool {
	if !mayLandLater(class) {
		return false
	}
	note, err := s.export.held.Note(s.path)
	return err == nil && note.Base != s.baseOf(s.path, note.Name)
}

// explain puts in a held file's note why it is held.
func (s spot) explain(state *writeback.State) error {
	if err := s.beginState(s.path); err != nil {
		return err
	}
	note, err := s.export.held.Note(s.path)
	if err != nil {
		return err
	}
	before, beforeErr := openContents(s.dir, s.name)
	defer before.close()
	after, err := openContents(s.export.held.FD(), held.Name(s.path))
	defer after.close()
	if err := cmp.Or(beforeErr, err); err != nil {
		return err
	}
	if note.Sum, err = held.Sum(io.NewSectionReader(after, 0, after.Size())); err != nil {
		return err
	}
	if !state.Private {
		note.Report = state.Explain(before.SectionReader, after.SectionReader)
	}
	if state.Name == writeback.SetAsideName && len(note.Report.Tips) == 0 {
		return s.clearHeld(s.path) // the user's git has all those commits
	}
	return s.setNote(s.path, note)
}

// keepHeld puts a change on record as held.
func (s spot) keepHeld(verb string, class writeback.Class) {
	if class.State != nil {
		verb = audit.CommitRequest
		if err := s.explain(class.State); err != nil {
			logrus.WithError(err).Warnf("say why %q is held", s.path)
		}
	}
	if class.By != "" && (class.State == nil || !class.State.Private) && s.export.held.State(s.path) != held.Untouched {
		s.noteHeld(verb, s.path, class.By)
	}
}

// notes returns those of the export's held state, by their paths.
func (r *rules) notes() map[string]held.Note {
	notes := map[string]held.Note{}
	_ = r.export.held.Walk("", func(file string, _ held.State) { // what cannot be read stays held
		if note, err := r.export.held.Note(file); err == nil && note.Name != "" {
			notes[file] = note
		}
	})
	return notes
}

// judgeState settles the held state again: all of it, or only what waits for other state. fs.layout must be held for writing.
func (r *rules) judgeState(all bool) {
	state := &r.export.state
	if r.guard == nil || state.isJudging || !state.exists.Load() {
		return
	}
	state.isJudging = true
	defer func() { state.isJudging = false }()
	if all {
		r.setAside(r.notes())
	}
	// Each file that reaches the host can free another: a branch frees HEAD, and that the index.
	for notes, left := r.notes(), -1; len(notes) != left; notes = r.notes() {
		left = len(notes)
		state.exists.Store(left > 0)
		for _, file := range slices.Sorted(maps.Keys(notes)) {
			// A file without a sum has just been copied for the guest, which is about to open it.
			// One with a lock file is about to be replaced.
			note := notes[file]
			if isDue := all || path.Base(file) == "index" || note.Report.Incomplete == writeback.Waiting; isDue && note.Sum != "" && !r.isLocked(file) {
				r.settle(file)
			}
		}
	}
}

func (r *rules) isLocked(file string) bool {
	return hostView{r.fs}.Kind(r.export.HostPath+file+".lock") != writeback.Absent
}

// judgeStateNow takes the lock, and keeps to the schedule unless it is forced.
func (r *rules) judgeStateNow(force bool) {
	if r == nil || r.guard == nil || !r.export.state.exists.Load() {
		return
	}
	state := &r.export.state
	r.fs.layout.Lock()
	defer r.fs.layout.Unlock()
	if start := time.Now(); !r.judgeStateIfDue(force) && start.After(state.nextLook) {
		r.setAside(r.notes())
		state.nextLook = start.Add(10 * time.Since(start))
	}
}

// judgeStateIfDue reports whether it has judged all the held state. fs.layout must be held for writing.
func (r *rules) judgeStateIfDue(force bool) bool {
	state, start := &r.export.state, time.Now()
	state.mu.Lock()
	isDue := force || start.After(state.next)
	state.mu.Unlock()
	if !isDue {
		return false
	}
	r.judgeState(true)
	state.mu.Lock()
	defer state.mu.Unlock()
	state.next = start.Add(10 * time.Since(start))
	return true
}

// judgeStateSoon is for after a change. `cp -r` can bring a repository's refs before its objects.
func (fs *fileSystem) judgeStateSoon(e *export) {
	if !e.state.exists.Load() {
		return
	}
	e.state.mu.Lock()
	defer e.state.mu.Unlock()
	delay := max(stateDelay, time.Until(e.state.next))
	if e.state.timer != nil {
		e.state.timer.Reset(delay)
		return
	}
	e.state.timer = time.AfterFunc(delay, func() {
		fs.session.RLock()
		defer fs.session.RUnlock()
		if slices.Contains(*fs.onHost.Load(), e) {
			e.rules.Load().judgeStateNow(true)
		}
	})
}

// adoptState judges what earlier sandboxes have left held.
func (r *rules) adoptState() {
	if r == nil || r.guard == nil {
		return
	}
	r.fs.layout.Lock()
	defer r.fs.layout.Unlock()
	_ = r.export.held.Walk("", func(file string, _ held.State) { // what cannot be read stays held
		if note, err := r.export.held.Note(file); (err != nil || note.Sum == "") && r.guard.Classify(file, writeback.File).State != nil {
			r.settle(file)
		}
	})
	r.export.state.exists.Store(true)
	r.judgeState(true)
}

// setAside shows the guest the user's state of each repository in which the user's git has moved on.
func (r *rules) setAside(notes map[string]held.Note) {
	movedOn, bases := map[string]bool{}, writeback.Bases{Host: hostView{r.fs}}
	for file, note := range notes {
		switch {
		case note.Sum == "" || note.Base == bases.Of(r.export.HostPath+file, note.Name):
		case note.Private:
			_ = r.clearHeld(file) // it is tried again
		default:
			movedOn[note.Repository(file)] = true
		}
	}
	for dir := range movedOn {
		if err := r.setAsideIn(dir, notes); err != nil {
			logrus.WithError(err).Warnf("set aside the sandbox's commits in %q", dir)
		}
	}
}

func (r *rules) setAsideIn(dir string, notes map[string]held.Note) error {
	var files, lines []string
	list := dir + "/" + writeback.SetAsideName
	for file, note := range notes {
		if !note.Private && note.Repository(file) == dir {
			files, lines = append(files, file), append(lines, note.Report.SetAsideLines()...)
		}
	}
	if slices.Sort(lines); len(lines) > 0 {
		if err := r.writeHeld(list, strings.Join(slices.Compact(lines), "")); err != nil {
			return err
		}
		defer r.settle(list)
	}
	for _, file := range files {
		if file == list && len(lines) > 0 {
			continue
		}
		if err := r.clearHeld(file); err != nil {
			return err
		}
	}
	return nil
}

// writeHeld gives the guest a file with some text, and the owner and mode of the git directory's HEAD.
func (r *rules) writeHeld(file, text string) error {
	dir, err := r.export.openBeneath(path.Dir(file))
	if err != nil {
		return err
	}
	defer closeFD(dir)
	if err := r.prepareHeld(file, int64(len(text))); err != nil {
		return err
	}
	r.creditHeld(file)
	return r.copyEntry(dir, "HEAD", r.export.held.FD(), held.Name(file), &credentials.Edit{Text: text})
}

// noticeGit is for the lookup of a HEAD, with which each git command starts.
func (n *node) noticeGit(fd int) {
	r := n.export.rules.Load()
	if r == nil || r.guard == nil || n.kind != unix.S_IFDIR {
		return
	}
	if at, err := n.export.locate(n, fd); err == nil && n.export.held.HasBelow(at.path) {
		n.export.state.exists.Store(true) // another sandbox may have left it
		r.judgeStateNow(false)
	}
}
