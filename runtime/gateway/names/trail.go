package names

import (
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/runtime/audit"
)

const (
	// Queries for one name within lookupSpan are one lookup.
	lookupSpan = 5 * time.Second
	// stemWait is how long a query with a search domain waits to be followed by one without.
	stemWait = 2 * time.Second
	maxTrail = 1024
)

// trail makes one record of a program's lookup. libc asks for each kind of address,
// and with each search domain until one has the name.
type trail struct {
	report func(audit.Decision)

	mu sync.Mutex
	// asked holds when each name was last reported or accounted for, and with which verdict.
	asked *simplelru.LRU[policy.Name, asking]
	// waiting are the reports that a stem may yet take the place of.
	waiting map[policy.Name]func()
}

type asking struct {
	at      time.Time
	verdict audit.Verdict
}

func newTrail(report func(audit.Decision)) *trail {
	return &trail{report: report, asked: newLRU[policy.Name, asking](4 * maxTrail), waiting: map[policy.Name]func(){}}
}

func (t *trail) recent(name policy.Name) (asking, bool) {
	last, ok := t.asked.Peek(name)
	return last, ok && time.Since(last.at) < lookupSpan
}

func (t *trail) note(name policy.Name, stems []policy.Name, d audit.Decision, found bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if last, ok := t.recent(name); ok && last.verdict == d.Verdict {
		return
	}
	t.asked.Add(name, asking{time.Now(), d.Verdict})
	if found || len(stems) == 0 || len(t.waiting) >= maxTrail {
		for _, stem := range stems {
			if _, ok := t.recent(stem); found && !ok {
				t.asked.Add(stem, asking{at: time.Now()})
			}
		}
		t.report(d)
		return
	}
	isAsked := func(stem policy.Name) bool { _, ok := t.recent(stem); return ok }
	if slices.ContainsFunc(stems, isAsked) {
		return
	}
	t.waiting[name] = func() {
		if !slices.ContainsFunc(stems, isAsked) {
			t.report(d)
		}
	}
	time.AfterFunc(stemWait, func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.settle(name)
	})
}

func (t *trail) settle(name policy.Name) {
	if report := t.waiting[name]; report != nil {
		delete(t.waiting, name)
		report()
	}
}

func (t *trail) flush() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for name := range t.waiting {
		t.settle(name)
	}
}
