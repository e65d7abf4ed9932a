package held

import (
	"path"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/runtime/share/writeback"
)

// Leftovers are the held changes of a run that go when it is undone: its removals, and what it has in git directories.
// Otherwise the next sandbox would not see the files that have come back.
type Leftovers struct {
	Project Project
	// Paths are the project's. Tips are the held commits, whose objects stay in the repository.
	Paths []string
	Tips  []writeback.Tip
}

// changedAt returns when the guest last wrote or removed a held file.
func (t *Tree) changedAt(file string, state State) time.Time {
	name := Name(file)
	if state == Removed {
		name = marked(file, removedMark)
	}
	var st unix.Stat_t
	_ = unix.Fstatat(t.FD(), name, &st, unix.AT_SYMLINK_NOFOLLOW) // one that has gone is in no run
	return time.Unix(st.Ctim.Unix())
}

// UndoneRun says when a run was, and what its undo does at a path on the host.
type UndoneRun struct {
	Started, Ended            time.Time
	Covers, KeepsRepositoryOf func(file string) bool
}

func (r UndoneRun) has(file string, changed time.Time) bool {
	return changed.After(r.Started) && changed.Before(r.Ended) && r.Covers(file)
}

// LeftoversOf returns a run's. A repository's refs and index go together, and stay if the undo keeps the repository
// or any of them is newer than the run.
func (p Project) LeftoversOf(run UndoneRun) (Leftovers, error) {
	found := Leftovers{Project: p}
	tree, err := p.tree()
	if err != nil {
		return found, err
	}
	defer tree.Close()
	type repository struct {
		Leftovers
		// refs is set if more than the index is held, and the others if the run changed those.
		refs, runsRefs, runsIndex bool
		stays                     bool
	}
	repositories := map[string]*repository{}
	err = tree.Walk("", func(file string, state State) {
		changed, kept := tree.changedAt(file, state), run.KeepsRepositoryOf(p.Path+file)
		ofRun := run.has(p.Path+file, changed)
		note, err := tree.Note(file)
		if err != nil || note.Private {
			if ofRun && (state == Removed || !kept && strings.Contains(p.Path+file, ".git/")) {
				found.Paths = append(found.Paths, file)
			}
			return
		}
		r := repositories[note.Repository(file)]
		if r == nil {
			r = &repository{}
			repositories[note.Repository(file)] = r
		}
		r.Paths, r.Tips = append(r.Paths, file), append(r.Tips, note.Report.Tips...)
		r.stays = r.stays || kept || !changed.Before(run.Ended)
		if path.Base(file) == "index" {
			r.runsIndex = r.runsIndex || ofRun
		} else {
			r.refs, r.runsRefs = true, r.runsRefs || ofRun
		}
	})
	for _, r := range repositories {
		// `git status` rewrites an index that an earlier run has left held.
		if !r.stays && (r.runsRefs || r.runsIndex && !r.refs) {
			found.Paths, found.Tips = append(found.Paths, r.Paths...), append(found.Tips, r.Tips...)
		}
	}
	slices.Sort(found.Paths)
	return found, err
}

// Drop forgets them.
func (l Leftovers) Drop() error {
	if len(l.Paths) == 0 {
		return nil
	}
	tree, err := l.Project.tree()
	if err != nil {
		return err
	}
	defer tree.Close()
	for _, file := range l.Paths {
		if err := tree.Clear(file); err != nil {
			return err
		}
	}
	return nil
}
