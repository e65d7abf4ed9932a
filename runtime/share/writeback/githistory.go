package writeback

import (
	"container/heap"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/agentvm/agentvm/runtime/share/gitstore"
)

// history finds the commits that the host's refs do not reach, as `git rev-list ID --not --all` does.
// Wrong dates can make it take a trusted commit for a new one, but never the reverse.
type history struct {
	*judge
	began time.Time
	nodes map[gitstore.ID]*commitNode
	// known are the host's refs, and the new commits that have been judged.
	known, hostTips map[gitstore.ID]bool
	// hasTips is set once known has all the host's refs, and hasQueuedTips once the queue has them.
	hasHead, hasTips, hasQueuedTips bool
	// trustedQueue has the trusted commits whose parents have yet to be marked.
	trustedQueue commitQueue
	// recent has the trees of the first trusted commits to leave the queue.
	recent []gitstore.ID
	// hasGaps is set once a trusted commit was found missing.
	hasGaps bool
}

type commitNode struct {
	gitstore.Commit
	id      gitstore.ID
	trusted bool
}

func newHistory(j *judge) *history {
	return &history{judge: j, began: time.Now(), nodes: map[gitstore.ID]*commitNode{}, known: map[gitstore.ID]bool{}, hostTips: map[gitstore.ID]bool{}}
}

var errTooManyCommits = fmt.Errorf("it takes more than %d commits to check", maxCommits)

func (h *history) node(id gitstore.ID) (*commitNode, error) {
	if n := h.nodes[id]; n != nil {
		return n, nil
	}
	if h.commits++; h.commits > maxCommits {
		return nil, errTooManyCommits
	}
	commit, err := h.objects.Commit(id)
	if err != nil {
		return nil, fmt.Errorf("commit %s: %w", id, err)
	}
	h.nodes[id] = &commitNode{Commit: commit, id: id}
	return h.nodes[id], nil
}

// isKnown reports whether an id is a ref's, or has been judged. It reads all refs only if HEAD is not the answer.
func (h *history) isKnown(id gitstore.ID, searchRefs bool) bool {
	if h.isHypothetical {
		return h.known[id] // its refs are the ones to be judged
	}
	if !h.hasHead {
		head, _ := h.refs.Resolve("HEAD") // a ref that cannot be read vouches for nothing
		h.hasHead, h.known[head] = true, true
	}
	if !h.known[id] && searchRefs {
		h.readTips()
	}
	return h.known[id] || h.nodes[id] != nil && h.nodes[id].trusted
}

func (h *history) readTips() {
	if h.hasTips || h.isHypothetical {
		return
	}
	h.hasTips = true
	refs, _ := h.refs.All() // a ref that cannot be read vouches for nothing
	for _, ref := range refs {
		h.known[ref.ID], h.hostTips[ref.ID] = true, true
	}
	for _, id := range h.stashes() {
		h.known[id], h.hostTips[id] = true, true
	}
	for _, tip := range h.memory.formerTips.Keys() {
		h.known[tip.id] = h.known[tip.id] || tip.common == h.common
	}
}

func (h *history) isHostTip(id gitstore.ID) bool {
	h.readTips()
	return h.hostTips[id]
}

// maxRecent is how many of the host's latest commits vouch for a version of a file.
const maxRecent = 500

// recentlyHad reports whether one of those has a version. A rebase makes each of a branch's versions again.
func (h *history) recentlyHad(c change) bool {
	if h.isHypothetical {
		return false
	}
	h.readTips()
	for h.markTrusted(math.MaxInt64, 0); len(h.recent) < maxRecent && len(h.trustedQueue) > 0; {
		h.markTrusted(math.MaxInt64, 1)
	}
	return slices.ContainsFunc(h.recent, func(tree gitstore.ID) bool {
		v, _ := h.versionIn(tree, c.path)
		return v == c.new
	})
}

func (h *history) trust(id gitstore.ID) {
	if n, err := h.node(id); err != nil {
		h.hasGaps = true
	} else if !n.trusted {
		n.trusted = true
		heap.Push(&h.trustedQueue, n)
	}
}

// isNeeded reports whether the host's refs may reach a commit that is missing.
func (h *history) isNeeded(id gitstore.ID) bool {
	if h.isKnown(id, true) {
		return true
	}
	h.markTrusted(math.MinInt64, 0)
	return h.hasGaps
}

// slop is how many commits older than the one in question are marked too, for the clocks that were wrong.
const slop = 32

// markTrusted follows the host's refs back to a time.
func (h *history) markTrusted(until int64, extra int) {
	if !h.hasQueuedTips {
		h.hasQueuedTips = true
		for id, isKnown := range h.known {
			if !isKnown || id.IsZero() {
				continue
			}
			commit, kind, err := h.objects.Peel(id)
			if h.hasGaps = h.hasGaps || err != nil; err == nil && kind == gitstore.CommitType {
				h.trust(commit)
			}
		}
	}
	for len(h.trustedQueue) > 0 {
		if h.trustedQueue[0].Time < until {
			if extra--; extra < 0 {
				return
			}
		}
		n := heap.Pop(&h.trustedQueue).(*commitNode)
		if len(h.recent) < maxRecent {
			h.recent = append(h.recent, n.Tree)
		}
		if !h.hostShallow[n.id] {
			for _, parent := range n.Parents {
				h.trust(parent)
			}
		}
	}
}

func (h *history) parents(n *commitNode) []gitstore.ID {
	if h.shallow[n.id] {
		return nil
	}
	return n.Parents
}

// newCommits returns those that a commit reaches and the host's refs do not, newest first. They then count as known.
func (h *history) newCommits(tip gitstore.ID) ([]*commitNode, error) {
	first, err := h.node(tip)
	if err != nil || h.isKnown(tip, true) {
		return nil, err
	}
	var found []*commitNode
	seen := map[gitstore.ID]bool{tip: true}
	for queue := (commitQueue{first}); len(queue) > 0; {
		n := heap.Pop(&queue).(*commitNode)
		if h.markTrusted(n.Time, 0); n.trusted {
			continue
		}
		found = append(found, n)
		for _, id := range h.parents(n) {
			if seen[id] || h.isKnown(id, true) {
				continue
			}
			parent, err := h.node(id)
			if err != nil {
				return nil, err
			}
			seen[id] = true
			heap.Push(&queue, parent)
		}
	}
	if len(found) > 0 {
		h.markTrusted(found[len(found)-1].Time, slop)
	}
	found = slices.DeleteFunc(found, func(n *commitNode) bool { return n.trusted })
	for _, n := range found {
		h.known[n.id] = true
	}
	return found, nil
}

// object judges whatever an id leads to.
func (j *judge) object(id gitstore.ID) {
	if id.IsZero() || j.isDone() || j.history.isKnown(id, false) || isDotGit(j.common) && j.inDependencies(j.common) {
		return
	}
	peeled, kind, err := j.objects.Peel(id)
	switch {
	case errors.Is(err, gitstore.ErrMissing) && j.history.isKnown(id, true):
	case err != nil:
		j.giveUp(fmt.Sprintf("object %s: %v", id, err))
	case kind == gitstore.TreeType:
		j.compare(&comparison{judge: j, source: "tree " + id.String(), visit: j.version}, peeled, j.reviewed())
	case kind == gitstore.CommitType && !j.isPlainChild(peeled):
		commits, err := j.history.newCommits(peeled)
		if err != nil {
			j.giveUp(err.Error())
		}
		for _, n := range commits {
			j.commit(n)
		}
	}
}

// isPlainChild reports whether a commit follows HEAD and is harmless. That is the common case, and it needs no other ref.
func (j *judge) isPlainChild(id gitstore.ID) bool {
	n, err := j.history.node(id)
	if err != nil || len(n.Parents) != 1 || !j.history.isKnown(n.Parents[0], false) {
		return false
	}
	trial := *j
	trial.explains, trial.budget = false, &budget{report: &Report{}, commits: j.commits, entries: j.entries}
	trial.commit(n)
	j.entries = trial.entries
	return trial.report.IsClean()
}

func (j *judge) commit(n *commitNode) {
	var bases []gitstore.ID
	var parents []*commitNode
	for _, id := range j.history.parents(n) {
		parent, err := j.history.node(id)
		if err != nil {
			j.giveUp(err.Error())
			return
		}
		bases, parents = append(bases, parent.Tree), append(parents, parent)
	}
	source := fmt.Sprintf("commit %.12s (%.80s)", n.id, n.Subject)
	j.compare(&comparison{judge: j, source: source, visit: j.version}, n.Tree, bases)
	if len(parents) == 1 {
		j.renames(source, n, parents[0])
	} else {
		j.merge(source, n, parents)
	}
}

// commitQueue is a heap with the newest commit first.
type commitQueue []*commitNode

func (q commitQueue) Len() int           { return len(q) }
func (q commitQueue) Less(a, b int) bool { return q[a].Time > q[b].Time }
func (q commitQueue) Swap(a, b int)      { q[a], q[b] = q[b], q[a] }
func (q *commitQueue) Push(n any)        { *q = append(*q, n.(*commitNode)) }

func (q *commitQueue) Pop() any {
	last := (*q)[len(*q)-1]
	*q = (*q)[:len(*q)-1]
	return last
}
