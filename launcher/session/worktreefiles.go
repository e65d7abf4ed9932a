package session

import (
	"context"
	"errors"
	"time"

	"github.com/agentvm/agentvm/launcher/worktree"
)

// WorktreeState says what has become of a worktree run.
type WorktreeState string

// The states.
const (
	WorktreeRunning WorktreeState = "running"
	// WorktreeInReview has changes that are held.
	WorktreeInReview WorktreeState = "review"
	// WorktreeKept is there for the next run of its name, and never expires.
	WorktreeKept     WorktreeState = "kept"
	WorktreeFinished WorktreeState = "finished"
)

// WorktreeFiles says where a run's files are.
type WorktreeFiles struct {
	Name     string        `json:"name"`
	Project  string        `json:"project"`
	State    WorktreeState `json:"state"`
	Checkout string        `json:"checkout"`
	// Home has the agent's transcript.
	Home    string    `json:"home"`
	Expires time.Time `json:"expires,omitzero"`
}

// ListWorktrees returns the runs of the projects at, above and below a directory, and the archives of commits that those projects have.
func (l *Launcher) ListWorktrees(dir, store string) (runs []WorktreeFiles, archives []string, err error) {
	for _, tree := range l.Worktrees(dir) {
		state := WorktreeKept
		if l.Store.Place(tree.ID.Name()).HasSessions() {
			state = WorktreeRunning
		} else if hasHeld(store, tree.Dir()) {
			state = WorktreeInReview
		}
		runs = append(runs, WorktreeFiles{Name: tree.ID.Worktree, Project: tree.ID.Project, State: state, Checkout: tree.Dir(), Home: l.Store.Home(tree.ID)})
	}
	finished, err := worktree.ListFinished(l.Store)
	for _, f := range finished {
		if isRelated(f.Project, dir) {
			runs = append(runs, WorktreeFiles{f.Worktree, f.Project, WorktreeFinished, f.Checkout(), f.Home(), f.Expires()})
		}
	}
	return runs, worktree.Archives(l.Store, dir), err
}

// PruneFinished removes the files of the worktree runs that have expired, or that ended before then. It returns their directories.
func (l *Launcher) PruneFinished(ctx context.Context, before time.Time, dryRun bool) (dirs []string, problems error) {
	finished, problems := worktree.ListFinished(l.Store)
	for _, f := range finished {
		if !f.Ended.Before(before) && time.Now().Before(f.Expires()) {
			continue
		}
		var err error
		if !dryRun {
			err = f.Prune(ctx, l.Store)
		}
		if err == nil {
			dirs = append(dirs, f.Dir)
		}
		problems = errors.Join(problems, unlessBusy(err))
	}
	if !dryRun {
		l.Store.SweepScratch()
	}
	return dirs, problems
}
