package writeback

import (
	"sync/atomic"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/agentvm/agentvm/runtime/share/gitstore"
)

// memory is what a guard keeps between judgements.
type memory struct {
	soundPacks *lru.Cache[string, struct{}]
	// formerTips were the host's refs until the guest moved them. `git branch -m` removes a branch before it makes the new one.
	formerTips *lru.Cache[formerTip, struct{}]
	// last is the history of the last judgement, if that found nothing. A fetch writes thousands of refs, one at a time.
	last *atomic.Pointer[keptHistory]
}

type formerTip struct {
	common string
	id     gitstore.ID
}

func newMemory() memory {
	// Those fail only for a size that is not positive.
	packs, _ := lru.New[string, struct{}](16)
	tips, _ := lru.New[formerTip, struct{}](256)
	return memory{packs, tips, &atomic.Pointer[keptHistory]{}}
}

func (j *judge) remember(id gitstore.ID) {
	if !id.IsZero() && !j.isHypothetical {
		j.memory.formerTips.Add(formerTip{j.common, id}, struct{}{})
	}
}

type keptHistory struct {
	history *history
	common  string
}

// A history is used for historyLife, unless it has more than maxKeptCommits. It may lack the host's latest
// refs. A change that fails for that reason is judged again without it.
const historyLife, maxKeptCommits = 10 * time.Second, 50_000

func (j *judge) sharesHistory() bool {
	return !j.isHypothetical && !j.explains && len(j.hostShallow) == 0 && j.name != "shallow"
}

func (m memory) takeHistory(j *judge) *history {
	if !j.sharesHistory() {
		return newHistory(j)
	}
	kept := m.last.Swap(nil)
	if kept == nil || kept.common != j.common || time.Since(kept.history.began) > historyLife {
		return newHistory(j)
	}
	kept.history.judge, kept.history.hasHead = j, false
	return kept.history
}

func (m memory) keepHistory(j *judge) {
	if h := j.history; j.sharesHistory() && j.report.IsClean() && h.hasTips && len(h.nodes)+len(h.known) <= maxKeptCommits {
		h.judge = nil
		m.last.Store(&keptHistory{h, j.common})
	}
}
