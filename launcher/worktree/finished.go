package worktree

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/agentvm/agentvm/internal/statefile"
	"github.com/agentvm/agentvm/launcher/project"
)

// Retention is how long the files of a finished run are kept.
const Retention = 7 * 24 * time.Hour

// Finished is a run whose checkout and home have been put aside.
type Finished struct {
	Version int `json:"version"`
	project.Identity
	Ended time.Time `json:"ended"`
	// Dir has them as "checkout" and "home".
	Dir string `json:"dir"`
}

const finishedFile = "run.json"

func finishedDir(store project.Store) string { return filepath.Join(store.Data, "finished") }

// Checkout returns the directory that the run worked in.
func (f Finished) Checkout() string { return filepath.Join(f.Dir, "checkout") }

// Home returns the sandbox's home, which has the agent's transcript.
func (f Finished) Home() string { return filepath.Join(f.Dir, "home") }

// Expires returns when its files may be removed.
func (f Finished) Expires() time.Time { return f.Ended.Add(Retention) }

// Retire puts the checkout and the home aside, so that the next run of the name starts afresh. The sandbox must have stopped.
// Each moves in one step, so a kill leaves each whole in one place or the other.
func (w Worktree) Retire(now time.Time) (Finished, error) {
	f := Finished{Version: recordVersion, Identity: w.ID, Ended: now.UTC()}
	known, err := readRecord(w.Dir())
	if err != nil {
		return f, err
	}
	scratch, err := w.Store.Scratch()
	if err != nil {
		return f, err
	}
	defer scratch.Close()
	// The directory appears with its records, so that nothing in it is ever without them.
	f.Dir = filepath.Join(finishedDir(w.Store), w.ID.Name()+now.UTC().Format("-20060102-150405.000"))
	draft := Finished{Dir: filepath.Join(scratch.Dir, "run")}
	if err := project.WriteJSON(filepath.Join(draft.Dir, finishedFile), f); err != nil {
		return f, err
	}
	if err := project.WriteJSON(recordPath(draft.Checkout()), known); err != nil {
		return f, err
	}
	if err := os.MkdirAll(finishedDir(w.Store), 0o700); err != nil {
		return f, err
	}
	if err := os.Rename(draft.Dir, f.Dir); err != nil {
		return f, err
	}
	if err := project.MoveDir(w.Dir(), f.Checkout()); err != nil {
		return f, err
	}
	if err := project.MoveDir(w.Store.Home(w.ID), f.Home()); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return f, err
	}
	return f, os.RemoveAll(recordPath(w.Dir()))
}

// ListFinished returns the finished runs that can be read, and an error for the others.
func ListFinished(store project.Store) (runs []Finished, problems error) {
	entries, _ := os.ReadDir(finishedDir(store)) // there may be none yet
	for _, entry := range entries {
		dir := filepath.Join(finishedDir(store), entry.Name())
		f, err := statefile.Read[Finished](filepath.Join(dir, finishedFile), recordVersion)
		if err != nil {
			problems = errors.Join(problems, fmt.Errorf("the finished run in %s is left as it is: %w", dir, err))
			continue
		}
		f.Dir = dir
		runs = append(runs, f)
	}
	return runs, problems
}
