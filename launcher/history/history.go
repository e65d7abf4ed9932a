// Package history finds the runs that have changed a project's files, shows what they changed, and undoes them.
package history

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"al.essio.dev/pkg/shellescape"
	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/internal/journal"
	"github.com/agentvm/agentvm/internal/journal/restore"
	"github.com/agentvm/agentvm/launcher/project"
	"github.com/agentvm/agentvm/launcher/worktree"
	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/runtime/node"
)

// History is the runs in a node's undo journals, seen from a directory.
type History struct {
	node node.Config
	dir  string
	runs []*journal.Run
	// Problems say which journals or runs cannot be read. They hide no others.
	Problems []error
}

// Open takes an absolute directory with no link in its path.
func Open(config node.Config, dir string) (*History, error) {
	runs, problems, err := config.Undo.Store().Runs()
	if errors.Is(err, fs.ErrPermission) {
		return nil, fmt.Errorf("the undo journals of the system's containerd are root's, so this takes sudo: %w", err)
	}
	return &History{config, dir, runs, problems}, err
}

// Entry describes a run.
type Entry struct {
	ID      string    `json:"id"`
	Sandbox string    `json:"sandbox"`
	Started time.Time `json:"started"`
	// Command is missing for what a sandbox changed outside `agentvm run`, and Undoes is set for an undo.
	Command []string `json:"command,omitempty"`
	Undoes  string   `json:"undoes,omitempty"`
	Mounts  []string `json:"mounts"`
	Running bool     `json:"running"`
	Undone  bool     `json:"undone"`
	// Overlapped is set if the changes include those of other runs in the sandbox at the time.
	Overlapped bool `json:"overlapped"`
	restore.Summary
}

// What says what ran.
func (e Entry) What() string {
	switch {
	case e.Undoes != "":
		return "agentvm undo " + e.Undoes
	case e.Command != nil:
		return shellescape.QuoteCommand(e.Command)
	case project.IsName(e.Sandbox):
		return "(between runs)"
	}
	return fmt.Sprintf("(container %.12s)", e.Sandbox)
}

func (h *History) entry(tree *restore.Tree, changed []*journal.Change) Entry {
	run := tree.Run
	e := Entry{
		ID: run.ID, Sandbox: run.Journal.Sandbox, Started: run.Started, Command: run.Command,
		Running: run.Running, Undone: h.isUndone(run), Overlapped: run.Overlapped, Summary: tree.Summarize(changed),
	}
	if undo := run.Journal.Undo; undo != nil {
		e.Undoes = undo.Run
	}
	for _, m := range run.Journal.Mounts {
		e.Mounts = append(e.Mounts, m.Path)
	}
	return e
}

// isUndone reports whether all of a run has been undone, by an undo that stands.
func (h *History) isUndone(run *journal.Run) bool {
	return slices.ContainsFunc(h.runs, func(other *journal.Run) bool {
		undo := other.Journal.Undo
		return undo != nil && undo.Run == run.ID && undo.Finished && len(undo.Paths) == 0 && other.Started.After(run.Started) && !h.isUndone(other)
	})
}

// describe returns false for a run that changed nothing, or cannot be read.
func (h *History) describe(run *journal.Run) (Entry, bool) {
	tree, err := restore.Open(run, nil)
	if err != nil {
		h.Problems = append(h.Problems, fmt.Errorf("run %s: %w", run.ID, err))
		return Entry{}, false
	}
	defer tree.Close()
	e := h.entry(tree, tree.Changed())
	return e, !e.IsZero()
}

// isHere reports whether a run could change the directory.
func (h *History) isHere(run *journal.Run) bool {
	return slices.ContainsFunc(run.Journal.Mounts, func(m journal.Mount) bool {
		return policy.Within(m.Path, h.dir) || m.IsFile && filepath.Dir(m.Path) == h.dir
	})
}

// List returns the runs that changed anything, oldest first: all, or those that had the directory.
func (h *History) List(all bool) []Entry {
	entries := []Entry{}
	for _, run := range h.runs {
		if !all && !h.isHere(run) {
			continue
		}
		if e, ok := h.describe(run); ok {
			entries = append(entries, e)
		}
	}
	return entries
}

// find takes an ID or its start. Without one it returns the directory's last run that changed anything, and is not undone or an undo.
func (h *History) find(id string) (*journal.Run, error) {
	if id == "" {
		return h.last()
	}
	start := strings.ToLower(strings.TrimSpace(id))
	found := slices.DeleteFunc(slices.Clone(h.runs), func(r *journal.Run) bool { return !strings.HasPrefix(r.ID, start) })
	switch len(found) {
	case 0:
		return nil, fmt.Errorf("no run is %.40q; `agentvm history` lists them, and a path goes after --", id)
	case 1:
		return found[0], nil
	}
	return nil, fmt.Errorf("%q could be the run %s or %s", id, found[0].ID, found[1].ID)
}

func (h *History) last() (*journal.Run, error) {
	// Of runs that overlap, that is the one that ended last.
	runs := slices.Clone(h.runs)
	slices.SortStableFunc(runs, func(a, b *journal.Run) int { return a.LastChange().Compare(b.LastChange()) })
	for _, run := range slices.Backward(runs) {
		if !h.isHere(run) || run.Journal.Undo != nil || h.isUndone(run) {
			continue
		}
		known := len(h.Problems)
		if _, ok := h.describe(run); ok {
			return run, nil
		} else if len(h.Problems) > known {
			return nil, h.Problems[known] // an earlier run must not be taken for the last
		}
	}
	return nil, fmt.Errorf("no run has changes in %s that are not undone; `agentvm history --all` lists every run", h.dir)
}

// open returns a run's changes, with what later runs did to its files. It fails if those at some paths, or at any, are out of reach.
func (h *History) open(id string, paths []string) (*restore.Tree, error) {
	run, err := h.find(id)
	if err != nil {
		return nil, err
	}
	if isFinishedWorktree(run) {
		return nil, fmt.Errorf("run %s was in a worktree that has finished, and its work is on its branch; see `agentvm worktrees`", run.ID)
	}
	tree, err := restore.Open(run, h.runs)
	if err != nil {
		return nil, err
	}
	if err := cmp.Or(checkPaths(tree, paths), tree.CheckVolumes(paths)); err != nil {
		tree.Close()
		return nil, err
	}
	return tree, nil
}

// WorktreeAfter returns the name of a worktree of the directory's project that has finished since a run began, or nothing.
func (h *History) WorktreeAfter(e Entry, store project.Store) string {
	finished, _ := worktree.ListFinished(store) // `agentvm worktrees` reports those that cannot be read
	for _, f := range finished {
		if policy.Within(f.Project, h.dir) && f.Ended.After(e.Started) {
			return f.Worktree
		}
	}
	return ""
}

// isFinishedWorktree reports whether a run's checkout has been put aside. A later worktree of its name can be in its place.
func isFinishedWorktree(run *journal.Run) bool {
	return slices.ContainsFunc(run.Journal.Mounts, func(m journal.Mount) bool {
		if !project.IsCheckout(m.Path, run.Journal.Sandbox) {
			return false
		}
		now, err := journal.Stat(unix.AT_FDCWD, m.Path)
		return err == nil && (!now.Exists() || now.Born > run.Started.UnixNano())
	})
}

// checkPaths fails for one at which a run changed nothing, since that is most likely misspelt.
func checkPaths(tree *restore.Tree, paths []string) error {
	for _, wanted := range paths {
		found := false
		for file := range tree.ByPath {
			found = found || policy.Within(wanted, file)
		}
		if !found {
			return fmt.Errorf("run %s changed nothing at %s; `agentvm diff --stat %[1]s` lists what it changed", tree.Run.ID, wanted)
		}
	}
	return nil
}
