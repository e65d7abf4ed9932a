package writeback

import (
	"io"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/runtime/share/gitstore"
)

// This file finds the commits that a change to a ref would name. githistory.go judges them.

// state returns the class of a file whose changes a check judges.
func (r repository) state(name string, private bool, check func(j *judge, before, after *io.SectionReader)) Class {
	run := func(before, after *io.SectionReader, explains bool) Report {
		j := r.newJudge(name, explains)
		defer j.close()
		check(j, before, after)
		return *j.report
	}
	return Class{
		By:       policy.GitProtection,
		Harmless: func(before, after *io.SectionReader) bool { return run(before, after, false).IsClean() },
		State: &State{
			Name: r.nameInCommon(name), Private: private,
			Explain: func(before, after *io.SectionReader) Report { return run(before, after, true) },
		},
	}
}

func (r repository) classifyRefs(name string) Class {
	switch {
	case name == "packed-refs":
		return r.state(name, false, (*judge).packedRefs)
	case name == "shallow":
		return r.state(name, false, (*judge).shallowList)
	case name == tableList:
		return r.state(name, false, (*judge).tables)
	case strings.HasPrefix(name, "reftable/"):
		return r.classifyTable(strings.TrimPrefix(name, "reftable/"))
	}
	return r.state(name, strings.HasPrefix(name, "refs/remotes/") || strings.HasPrefix(name, "refs/prefetch/"), (*judge).looseRef)
}

// A repository with reftables has these in refs/heads and HEAD, to stop older versions of git.
const stubRefs, stubHead = "this repository uses the reftable format\n", "ref: refs/heads/.invalid\n"

func (j *judge) looseRef(before, after *io.SectionReader) {
	oldText, _ := textOf(before) // a damaged ref names nothing
	old, _ := gitstore.ParseRef(oldText)
	text, ok := textOf(after)
	ref, parsed := gitstore.ParseRef(text)
	switch {
	case j.name == "refs/heads" && text == stubRefs:
	case text == "" && j.name != "HEAD" && j.host.IsHeld(j.common+"/packed-refs"):
		j.giveUp(Waiting) // `git pack-refs` has moved the branch there
	case text == "":
		// The packed value comes to count.
		j.withFile(j.common+"/packed-refs", func(file *io.SectionReader) bool {
			packed, _ := gitstore.ParsePackedRefs(file) // it was judged when it was written
			j.checkout(j.name, packed[j.name].ID)
			return true
		})
		j.remember(old.ID)
	case j.name == "HEAD" && before.Size() == 0 && isDotGit(j.gitDir) && j.newTopExposes(path.Dir(j.gitDir)):
		j.giveUp("in the new repository, git would not ignore the files with hidden credentials")
	case j.name == "HEAD" && text == stubHead:
	case !ok || !parsed:
		j.giveUp(j.name + " is not a ref")
	default:
		if j.name == "refs/stash" && j.host.IsHeld(j.common+"/logs/refs/stash") {
			j.giveUp(Waiting) // the log is the list of stashes
		}
		j.ref(j.name, old, ref)
	}
}

// ref judges one ref's new value.
func (j *judge) ref(name string, old, ref gitstore.Ref) {
	switch {
	case ref == old:
		return
	case strings.HasPrefix(strings.ToLower(name), "refs/replace/") && ref != gitstore.Ref{}:
		j.giveUp(name + " would replace one object with another")
	case name == "HEAD" && j.isForeign():
		j.giveUp("HEAD is that of a worktree that the sandbox does not have")
	case ref.Target == "":
		j.tip(name, ref.ID)
		j.object(ref.ID)
		j.object(ref.Peeled)
		j.checkout(name, ref.ID)
		j.awaitIndex(name, ref.ID)
	case name == "HEAD" && strings.HasPrefix(ref.Target, "refs/heads/"):
		j.switchTo(ref.Target)
	case !strings.HasPrefix(name, "refs/remotes/") || !strings.HasPrefix(ref.Target, "refs/remotes/"):
		j.giveUp(name + " would lead to " + ref.Target)
	}
	j.remember(old.ID)
}

// switchTo judges a HEAD that comes to name a branch.
func (j *judge) switchTo(branch string) {
	if j.host.IsHeld(j.common + "/" + branch) {
		j.giveUp(Waiting)
	}
	id := j.pending[branch].ID
	if id == "" {
		id, _ = j.refs.Resolve(branch) // git cannot use a damaged ref either
	}
	j.checkout("HEAD", id)
	j.awaitIndex("HEAD", id)
}

// awaitIndex keeps the checked-out commit from moving while the index that belongs to it is held.
// With the old index, the user's next commit would revert the sandbox's.
func (j *judge) awaitIndex(name string, id gitstore.ID) {
	for _, gitDir := range j.gitDirsOn(name) {
		withOpened(j.host.OpenHeld, gitDir+"/index", func(index *io.SectionReader) bool {
			inner := j.repositoryAt(gitDir).newJudge("index", false)
			defer inner.close()
			commit, err := j.objects.Commit(id)
			trees := inner.reviewed()
			if err != nil || commit.Tree == j.treeOf(inner.refs, "HEAD") {
				return true
			}
			inner.reviewed, inner.takesCaches = func() []gitstore.ID { return append(trees, commit.Tree) }, true
			if !j.withFile(gitDir+"/index", func(old *io.SectionReader) bool { inner.index(old, index); return true }) {
				inner.index(sectionOf(""), index)
			}
			if !inner.report.IsClean() {
				j.giveUp(Waiting)
			}
			return true
		})
	}
}

// gitDirsOn returns those of the worktrees whose HEAD follows a ref.
func (j *judge) gitDirsOn(name string) []string {
	if name == "HEAD" {
		return []string{j.gitDir}
	}
	return slices.DeleteFunc(j.gitDirs(), func(gitDir string) bool {
		head, _ := gitstore.OpenRefs(j.host, gitDir, j.common, j.reftable).Lookup("HEAD") // git cannot use a damaged one
		return head.Target != name && !j.isHypothetical
	})
}

// refChanges judges the refs of a file that holds many.
func (j *judge) refChanges(old, refs map[string]gitstore.Ref) {
	j.pending = refs
	for _, name := range slices.Sorted(maps.Keys(refs)) {
		switch {
		case j.isDone() && refs[name] != old[name]:
			j.tip(name, refs[name].ID)
		case j.name == "packed-refs" || name == "HEAD" || strings.HasPrefix(name, "refs/"):
			j.ref(name, old[name], refs[name])
		case !inert().MatchString(name):
			j.object(refs[name].ID)
			if refs[name].Target != "" {
				j.giveUp(name + " would lead to " + refs[name].Target)
			}
		}
	}
	for name, ref := range old {
		if refs[name] == (gitstore.Ref{}) {
			j.remember(ref.ID)
		}
	}
}

func (j *judge) packedRefs(before, after *io.SectionReader) {
	old, _ := gitstore.ParsePackedRefs(before) // all is then judged
	refs, err := gitstore.ParsePackedRefs(after)
	if err != nil {
		j.giveUp("packed-refs: " + err.Error())
		return
	}
	j.refChanges(old, refs)
}
