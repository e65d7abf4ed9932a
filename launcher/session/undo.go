package session

import (
	"errors"
	"io/fs"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/agentvm/agentvm/internal/journal"
	"github.com/agentvm/agentvm/internal/journal/restore"
	"github.com/agentvm/agentvm/launcher/receipt"
)

// markRun notes the run's start in its sandbox's undo journal. What it returns notes the end, and counts the changes.
// Without the marks the journal keeps the changes all the same, together with those before.
func (r Run) markRun() (end func() *receipt.Changed) {
	w, nothing := r.Wish, func() *receipt.Changed { return nil }
	if !w.Record.Environment.Isolates() {
		return nothing
	}
	command := w.command
	if len(command) == 0 {
		command = []string{"shell"}
	}
	running, err := r.Node.Undo.Store().Begin(w.Record.Name(), command)
	isWanted := w.Plan.Settings.Policy().Filesystem.Undo > 0
	if errors.Is(err, journal.ErrNoJournal) && isWanted && r.Session.Outdated {
		r.UI.Warn("the sandbox keeps no undo journal until it starts again, so this run cannot be undone")
	}
	switch {
	case err == nil:
	case errors.Is(err, journal.ErrNoJournal), !isWanted:
		return nothing
	case errors.Is(err, fs.ErrPermission):
		return func() *receipt.Changed {
			return &receipt.Changed{Unknown: "the undo journal is root's; see `sudo agentvm diff`"}
		}
	default:
		return func() *receipt.Changed { return &receipt.Changed{Unknown: err.Error()} }
	}
	return func() *receipt.Changed {
		changed, err := countChanges(running)
		if err != nil {
			return &receipt.Changed{Unknown: err.Error()}
		}
		if changed.Run != "" {
			if err := r.Node.Undo.Prune(time.Now()); err != nil {
				logrus.WithError(err).Warn("prune the undo journals")
			}
		}
		return changed
	}
}

func countChanges(running *journal.Running) (*receipt.Changed, error) {
	run, err := running.End()
	if err != nil {
		return nil, err
	}
	tree, err := restore.Open(run, nil)
	if err != nil {
		return nil, err
	}
	defer tree.Close()
	changed := &receipt.Changed{Summary: tree.Summarize(tree.Changed())}
	if !changed.IsZero() {
		changed.Run, changed.Overlapped = run.ID, run.Overlapped
	}
	return changed, nil
}
