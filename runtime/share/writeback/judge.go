package writeback

import (
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/agentvm/agentvm/runtime/share/gitstore"
)

// A judgement gives up after it has read maxCommits commits or maxEntries entries of trees. The change is then held.
const maxCommits, maxEntries = 500_000, 20_000_000

// judge decides on one change to a repository's state.
//
// Every ref that the host has is trusted, with its whole history: the user made it, or it has passed here.
// Any other commit must bring no unreviewed version of a protected file.
type judge struct {
	repository
	// name is the changed file's, in the git directory.
	name     string
	hashSize int
	reftable bool
	objects  *gitstore.Objects
	refs     *gitstore.Refs
	// pending are the refs that change together.
	pending map[string]gitstore.Ref
	// hostShallow are the commits at which the host's history ends, and shallow those at which it will.
	hostShallow, shallow map[gitstore.ID]bool
	history              *history
	// places are the working trees in which the repository's files are judged.
	places func() []string
	// reviewed are the trees whose files the user has seen.
	reviewed func() []gitstore.ID

	// explains is set if the report is wanted, and not only whether it is clean.
	explains bool
	// takesCaches is set if an index is judged as [Guard.CleanIndex] would leave it.
	takesCaches bool
	// depth counts the superprojects above a submodule.
	depth int
	*budget
}

// budget is shared with the judges of submodules.
type budget struct {
	report                   *Report
	commits, entries, stored int
}

func (r repository) newJudge(name string, explains bool) *judge {
	j := &judge{repository: r, name: name, explains: explains, budget: &budget{report: &Report{}}}
	j.hashSize, j.reftable = r.format()
	j.objects = gitstore.OpenObjects(r.host, r.common, j.hashSize)
	j.refs = gitstore.OpenRefs(r.host, r.gitDir, r.common, j.reftable)
	j.hostShallow = parseShallow(r.host.Read(r.common + "/shallow"))
	j.shallow = j.hostShallow
	j.history = r.memory.takeHistory(j)
	j.places = sync.OnceValue(r.worktrees)
	j.reviewed = sync.OnceValue(j.reviewedTrees)
	return j
}

func (j *judge) close() {
	j.objects.Close()
	j.memory.keepHistory(j)
}

// isDone reports whether more work would change nothing.
func (j *judge) isDone() bool {
	return j.report.Incomplete != "" && j.report.Incomplete != Waiting || !j.explains && !j.report.IsClean()
}

// Waiting is the Incomplete of a change that is held only because another is.
const Waiting = "it waits for another change to the repository"

func (j *judge) giveUp(reason string) {
	if j.report.Incomplete == "" || j.report.Incomplete == Waiting {
		j.report.Incomplete = reason
	}
}

func (j *judge) find(f Finding) {
	for _, blob := range []*Blob{&f.New, &f.Old} {
		if j.stored+len(blob.Data) > maxReported {
			blob.Data, blob.Omitted = nil, true
		}
		j.stored += len(blob.Data)
	}
	if len(j.report.Findings) == maxFindings {
		j.giveUp(fmt.Sprintf("it has more than %d changes to protected files", maxFindings))
		return
	}
	j.report.Findings = append(j.report.Findings, f)
}

// tip notes a branch's new commit, by which the user can find the work again.
func (j *judge) tip(name string, id gitstore.ID) {
	if !j.explains || id.IsZero() || len(j.report.Tips) == maxTips || strings.HasPrefix(name, "refs/remotes/") {
		return
	}
	peeled, _, _ := j.objects.Peel(id) // the commit is then missing too
	commit, err := j.objects.Commit(peeled)
	if tip := (Tip{name, peeled.String(), fmt.Sprintf("%.80s", commit.Subject)}); err == nil && !j.history.isHostTip(id) && !slices.Contains(j.report.Tips, tip) {
		j.report.Tips = append(j.report.Tips, tip)
	}
}
