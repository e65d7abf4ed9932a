// Package restore undoes a run from its journal: it compares the run's changes with the host's files, plans, and carries that out.
//
// An undo has a journal of its own, written as a sandbox's is. So it can be undone, and one that is killed loses nothing.
package restore

import (
	"cmp"
	"errors"
	"io/fs"
	"path"
	"slices"

	"github.com/agentvm/agentvm/internal/journal"
	"github.com/agentvm/agentvm/policy"
)

// Action is what an undo does at a path.
type Action string

// The actions.
const (
	// Restore puts the earlier version back.
	Restore Action = "restore"
	// Remove takes away what the run made.
	Remove Action = "remove"
	// Keep leaves the path as it is.
	Keep Action = "keep"
	// Fail is for a path that cannot be restored.
	Fail Action = "fail"

	done Action = "done"
)

// Step is the undo of one path.
type Step struct {
	Path   string `json:"path"`
	Action Action `json:"action"`
	IsDir  bool   `json:"directory,omitempty"`
	// Reason says why the path is kept or fails, or why the version from before the run is not the one restored.
	Reason string `json:"reason,omitempty"`
	// Missing is set if nothing is at a path that is kept, so that what the run removed does not come back.
	Missing bool `json:"missing,omitempty"`
	// Copies are where the earlier versions have been written that were not put in place.
	Copies []string `json:"copies,omitempty"`
	// GitDir is set for a path in a git directory.
	GitDir string `json:"git_dir,omitempty"`

	change *journal.Change
	target *journal.Version
	// quiet is set if no more than a time or an inode changes.
	quiet bool
	// accepted is a state that counts as the run's although it is not on record.
	accepted journal.State
}

// The reasons.
const (
	changedSince     = "it has been changed since the run"
	changedMeanwhile = "it was also changed outside the sandbox during the run, and that version stays"
	unknownOutcome   = "the sandbox was killed while it changed it"
	notEmpty         = "it has files that are not the run's, or that stay"
	notReinstalled   = "the journal leaves out its contents, so install or build them again"
	notJournaled     = "the journal leaves out its contents, which a tool can remake"
	sourceKept       = "the run moved it here, and it cannot go back"
	parentKept       = "its directory has been replaced since the run"
)

// Plan is what an undo will do.
type Plan struct {
	*Tree
	// Paths are those that were asked for, or none for all.
	Paths []string
	// steps is sorted by path, and has those with nothing to do too.
	steps []*Step
	// covered is Paths, with each git directory whole.
	covered []string
	byPath  map[string]*Step
	// keptRepositories has the directories in which git's state stays as it is.
	keptRepositories []string
}

// Plan works out the undo of some absolute paths and what is below them, or without any of the whole run.
func (t *Tree) Plan(paths []string) *Plan {
	t.findOtherNames(func(*journal.Version) bool { return true })
	p := &Plan{Tree: t, Paths: paths, byPath: map[string]*Step{}}
	for _, file := range paths {
		p.covered = append(p.covered, cmp.Or(t.GitDir(file), file))
	}
	for _, c := range t.sorted() {
		// A path needs the directories above it.
		isNeeded := isDir(c.Earlier) && !isDir(c.Result) && slices.ContainsFunc(paths, func(file string) bool { return policy.Within(c.Path, file) })
		if !p.Covers(c.Path) && !isNeeded {
			continue
		}
		s := &Step{Path: c.Path, GitDir: t.GitDir(c.Path), change: c, target: c.Earlier, Action: done}
		s.IsDir = isDir(s.target) || s.target == nil && isDir(c.Result)
		if differs(c, c.Earlier) || differs(c, c.Original) {
			p.planStep(s)
		}
		p.steps, p.byPath[c.Path] = append(p.steps, s), s
	}
	p.planRepositories()
	p.planMoves()
	p.planDirectories()
	p.markMissing()
	return p
}

func (p *Plan) markMissing() {
	for _, s := range p.steps {
		if s.Action != Keep || s.target == nil || s.GitDir != "" || s.Reason == movedAndUsed {
			continue
		}
		now, err := p.Stat(s.Path)
		if s.Missing = err == nil && !now.Exists(); s.Missing && s.Reason == notJournaled {
			s.Reason = notReinstalled
		}
	}
}

// Selects reports whether a path is at or below one of some, or there are none.
func Selects(paths []string, file string) bool {
	return len(paths) == 0 || slices.ContainsFunc(paths, func(dir string) bool { return policy.Within(dir, file) })
}

// Covers reports whether the plan is for a path.
func (p *Plan) Covers(file string) bool { return Selects(p.covered, file) }

func (p *Plan) planStep(s *Step) {
	now, err := p.Stat(s.Path)
	switch {
	case errors.Is(err, fs.ErrPermission):
		// A directory above it is closed, and is opened when the plan is carried out.
		s.Action = s.wanted()
		return
	case err != nil:
		s.Action, s.Reason = Fail, err.Error()
		return
	}
	if s.Action, s.Reason = p.judge(s, now); s.Action != Restore {
		return
	}
	v := s.target
	if s.quiet = now.Exists() && p.hasAttributes(now, v.State) && p.hasContents(s.Path, now, v) && !v.LeftOut; s.quiet {
		return
	}
	if parent := p.byPath[path.Dir(s.Path)]; parent != nil && parent.blocks(p.Tree) {
		s.Action, s.Reason = Keep, parentKept
	} else if v.LeftOut && !p.hasInode(v) {
		s.Action, s.Reason = Keep, notJournaled
	} else if rest, err := p.openRest(v); errors.Is(err, ErrIncomplete) && !p.isBehindClosedDir(v) {
		s.Action, s.Reason = Keep, err.Error()
	} else if rest != nil {
		rest.Close()
	}
}

func (t *Tree) hasInode(v *journal.Version) bool {
	file, _ := t.findInode(v)
	return file != ""
}

func (t *Tree) isBehindClosedDir(v *journal.Version) bool {
	_, err := t.Stat(v.LastPath)
	return errors.Is(err, fs.ErrPermission)
}

// blocks reports whether a directory cannot come back, because something else stays in its place.
func (s *Step) blocks(t *Tree) bool {
	if s.Action != Keep || s.Reason == parentKept {
		return s.Action == Keep
	}
	now, _ := t.Stat(s.Path) // what cannot be seen is found out later
	return now.Exists() && !now.IsDir()
}

func (s *Step) wanted() Action {
	if s.target == nil {
		return Remove
	}
	return Restore
}

// judge says what to do with a path that is in some state.
func (p *Plan) judge(s *Step, now journal.State) (Action, string) {
	c, v, reason := s.change, s.target, ""
	if c.Interleaved && HasFile(c.Original) {
		reason = changedMeanwhile
	}
	switch {
	case !now.Exists() && v == nil:
		if reason != "" {
			return Keep, reason
		}
		return done, ""
	case !now.Exists(), p.isRunsOwn(s, now) && differs(c, v):
		return s.wanted(), reason
	case v != nil && p.hasAttributes(now, v.State) && (p.Same(now, v.State) || p.hasContents(s.Path, now, v)):
		if reason != "" {
			return Keep, reason
		}
		return done, ""
	case c.Unfinished, c.Result != nil && c.Result.Unsettled:
		return Keep, unknownOutcome
	}
	return Keep, changedSince
}

// isRunsOwn reports whether a path is as the run left it.
func (p *Plan) isRunsOwn(s *Step, now journal.State) bool {
	c := s.change
	switch {
	case c.Result != nil && p.Same(now, c.Result.Left), s.accepted.Exists() && p.Same(now, s.accepted), p.IsInterrupted(now):
		return true
	case c.Unfinished:
		return p.VersionOf(now) != nil || c.Result == nil && now.Size == 0
	}
	// A directory's mode is no reason to keep one that is empty.
	return now.IsDir() && isDir(c.Result) && !isDir(s.target)
}

// planMoves keeps a file under its new name if it gets none of its old ones back.
func (p *Plan) planMoves() {
	stranded := map[*journal.Version]bool{}
	for _, s := range p.steps {
		if so, ok := stranded[s.target]; HasFile(s.target) && s.GitDir == "" {
			stranded[s.target] = (so || !ok) && (s.Action == Keep || s.Action == Fail) && s.change.Result != s.target
		}
	}
	for _, s := range p.steps {
		if s.Action == Remove && stranded[s.change.Result] {
			s.Action, s.Reason = Keep, sourceKept
		}
	}
}

// planDirectories keeps those that will not be empty.
func (p *Plan) planDirectories() {
	for _, s := range slices.Backward(p.steps) {
		if s.Action != Remove && s.Action != Restore || isDir(s.target) {
			continue
		}
		p.walk(s.Path, func(file string, _ journal.State) bool {
			if inside := p.byPath[file]; inside == nil || inside.Action != Remove {
				s.Action, s.Reason = Keep, notEmpty
			}
			return false
		})
		if s.Action != Keep || !isLeftOut(s.change) {
			continue
		}
		// One that only moved goes back whole.
		if s.Reason = notJournaled; p.goesBack(s.change.Result) {
			s.Action, s.Reason = s.wanted(), ""
		}
	}
}

func (p *Plan) goesBack(v *journal.Version) bool {
	return v != nil && !v.IsNew() && slices.ContainsFunc(p.steps, func(s *Step) bool { return s.target == v && s.Action == Restore })
}

// Steps returns those that a user would notice, by path.
func (p *Plan) Steps() []*Step {
	return slices.DeleteFunc(append([]*Step{}, p.steps...), func(s *Step) bool { return s.Action == done || s.quiet && s.Action == Restore && s.Reason == "" })
}
