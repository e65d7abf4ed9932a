package exportfs

import (
	"cmp"

	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/runtime/audit"
	"github.com/agentvm/agentvm/runtime/share/credentials"
	"github.com/agentvm/agentvm/runtime/share/held"
)

// This file tells the write-back guard which files must stay out of git's index. An index that adds one reaches the host
// without it. Holding the index instead would leave the host's git with new commits and an old index.

func (v hostView) screenAt(file string) screen {
	if e, inside := v.find(file); e != nil {
		return e.rules.Load().screenAt(inside)
	}
	return screen{}
}

// MayHide implements [writeback.Credentials].
func (v hostView) MayHide(file string) bool { return !v.screenAt(file).rule.IsZero() }

// Hides implements [writeback.Credentials].
func (v hostView) Hides(file, id string) (hides bool) {
	v.with(file, func(fd int) {
		view := v.screenAt(file).inspect(fd)
		hides = view.Hides() && !view.HasID(id)
	})
	return hides
}

// unstage returns the held index at a spot without the hidden files that it adds and the caches that cannot be verified, or nil if it has neither.
func (s spot) unstage() (*credentials.Edit, error) {
	before, beforeErr := openContents(s.dir, s.name)
	defer before.close()
	after, err := openContents(s.export.held.FD(), held.Name(s.path))
	defer after.close()
	if err := cmp.Or(beforeErr, err); err != nil {
		return nil, err
	}
	index, withheld := s.guard.CleanIndex(s.path, before.SectionReader, after.SectionReader)
	if index == nil {
		return nil, nil
	}
	for _, file := range withheld {
		e, inside := hostView{s.fs}.find(file)
		s.fs.report(e, inside, audit.Decision{
			Verdict: audit.Blocked, Request: "stage", Rule: policy.KeyHideCredentials.Path,
			Reason: "the file has hidden credentials, so git's index does not take it; add it to .gitignore",
		})
	}
	return &credentials.Edit{Text: string(index)}, nil
}

// checkStagedMove fails if renaming a directory could bring a hidden file to a path that an index has already.
func checkStagedMove(from, to spot) error {
	if !from.export.screener.MayTrack(to.path) {
		return nil
	}
	return from.walk(func(file string, dir int, name string, _ *unix.Statx_t) error {
		if from.screenAt(from.path+file).inspectAt(dir, name).Hides() && to.export.screener.MayTrack(to.path+file) {
			return errCopy
		}
		return nil
	})
}
