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

// LeftoversOf returns those for which isRuns is true, given a path on the host and the time of its change.
// A repository's refs and index go together.
func (p Project) LeftoversOf(isRuns func(file string, changed time.Time) bool) (Leftovers, error) {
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
	}
	repositories := map[string]*repository{}
	err = tree.Walk("", func(file string, state State) {
		ofRun := isRuns(p.Path+file, tree.changedAt(file, state))
		note, err := tree.Note(file)
		if err != nil || note.Private {
			if ofRun && (state == Removed || strings.Contains(p.Path+file, ".git/")) {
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
		if path.Base(file) == "index" {
			r.runsIndex = r.runsIndex || ofRun
		} else {
			r.refs, r.runsRefs = true, r.runsRefs || ofRun
		}
	})
	for _, r := range repositories {
		// `git status` rewrites an index that an earlier run has left held.
		if r.runsRefs || r.runsIndex && !r.refs {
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
