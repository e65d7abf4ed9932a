package history

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"time"

	"github.com/agentvm/agentvm/internal/journal"
	"github.com/agentvm/agentvm/internal/journal/restore"
	"github.com/agentvm/agentvm/runtime/share/held"
	"github.com/agentvm/agentvm/runtime/share/writeback"
)

// Undo is the undo of a run, which has been planned.
type Undo struct {
	run     Entry
	history *History
	// ended is when the run did, or when the undo was planned.
	ended     time.Time
	plan      *restore.Plan
	leftovers []held.Leftovers
	waiting   int
	id        string
}

// Report says what an undo will do, or has done.
type Report struct {
	Run   Entry           `json:"run"`
	Steps []*restore.Step `json:"steps"`
	// Dropped has the paths of the run's held removals and git state, and Commits the held commits among those.
	Dropped []string        `json:"dropped_held"`
	Commits []writeback.Tip `json:"dropped_commits,omitempty"`
	// KeptRepositories has the git directories whose refs stay as they are, with the run's commits.
	KeptRepositories []string `json:"kept_repositories,omitempty"`
	// Waiting is how many held changes in the run's volumes still wait for review, once the undo is done.
	Waiting int `json:"waiting_for_review,omitempty"`
	// ID is that of the undo itself, once it is done.
	ID string `json:"id,omitempty"`
}

// Undo plans the undo of the run with an ID, or of the directory's last. It takes some absolute paths and what is below them, or all.
func (h *History) Undo(id string, paths []string) (*Undo, error) {
	tree, err := h.open(id, paths)
	if err != nil {
		return nil, err
	}
	u := &Undo{run: h.entry(tree, tree.Changed()), history: h, ended: h.endOf(tree.Run)}
	if tree.Run.Running {
		err = fmt.Errorf("run %s is still going on; wait for it, or end it with `agentvm stop`", tree.Run.ID)
	} else {
		u.plan = tree.Plan(paths)
		u.leftovers, err = u.findLeftovers()
	}
	if err != nil {
		tree.Close()
		return nil, err
	}
	return u, nil
}

// clockLag is how far a file's time can be behind the clock.
const clockLag = 10 * time.Millisecond

func (h *History) endOf(run *journal.Run) time.Time {
	end := run.Ended
	if end.IsZero() {
		end = time.Now()
		// Its VM has stopped, and the next one's changes are not its own.
		if i := slices.IndexFunc(h.runs, func(r *journal.Run) bool {
			return r.Started.After(run.LastChange()) && r.Journal != run.Journal && r.Journal.Overlaps(run.Journal)
		}); i >= 0 {
			end = h.runs[i].Started
		}
	}
	return end
}

// projects returns those that hold changes to the run's volumes.
func (u *Undo) projects() []held.Project {
	j := u.plan.Run.Journal
	projects, _ := held.Projects(u.history.node.HeldDir) // `agentvm review` reports those that cannot be read
	return slices.DeleteFunc(projects, func(p held.Project) bool {
		return p.Tier != j.Tier || !slices.Contains(j.Mounts, journal.Mount{Path: p.Path})
	})
}

func (u *Undo) findLeftovers() (all []held.Leftovers, err error) {
	run := u.plan.Run
	if run.Journal.Undo != nil {
		return nil, nil
	}
	for _, p := range u.projects() {
		found, err := p.LeftoversOf(held.UndoneRun{
			Started: run.Started.Add(-clockLag), Ended: u.ended, Covers: u.plan.Covers, KeepsRepositoryOf: u.plan.KeepsRepositoryOf,
		})
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, fmt.Errorf("read what is held for %s: %w", p.Path, err)
		}
		all = append(all, found)
	}
	return all, nil
}

// Close releases the run's volumes.
func (u *Undo) Close() { u.plan.Close() }

// Report returns the plan, or after [Undo.Apply] the outcome.
func (u *Undo) Report() Report {
	r := Report{Run: u.run, Steps: u.plan.Steps(), Dropped: []string{}, KeptRepositories: u.plan.KeptRepositories(), Waiting: u.waiting, ID: u.id}
	for _, l := range u.leftovers {
		for _, file := range l.Paths {
			r.Dropped = append(r.Dropped, l.Project.Path+file)
		}
		r.Commits = append(r.Commits, l.Tips...)
	}
	return r
}

// Count returns how many steps have an action, other than those whose path stays missing.
func (r Report) Count(action restore.Action) (n int) {
	for _, s := range r.Steps {
		if s.Action == action && !s.Missing {
			n++
		}
	}
	return n
}

// Apply carries the undo out. It fails if any path does, and can then be repeated.
func (u *Undo) Apply() error {
	// What is held has no journal, so it goes last.
	u.leftovers = nil
	run, err := u.plan.Apply(u.history.node.Undo.Store())
	if err != nil {
		return err
	}
	u.id = run.ID
	if failed := u.Report().Count(restore.Fail); failed > 0 {
		return fmt.Errorf("%d of the paths could not be restored; nothing is lost, and `agentvm undo %s` tries them again", failed, u.run.ID)
	}
	// A sandbox may have held more while the plan waited for the user.
	leftovers, err := u.findLeftovers()
	if err != nil {
		return err
	}
	for _, l := range leftovers {
		if err := l.Drop(); err != nil {
			return fmt.Errorf("drop what the run has left held in %s: %w", l.Project.Path, err)
		}
		u.leftovers = append(u.leftovers, l)
	}
	for _, p := range u.projects() {
		changes, _ := p.Changes() // `agentvm review` reports what cannot be read
		u.waiting += len(changes)
	}
	return nil
}
