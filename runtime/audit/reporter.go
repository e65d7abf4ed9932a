package audit

import (
	"encoding/json"
	"io"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sirupsen/logrus"
)

const (
	// openAfter is how long something lasts before it is reported as open.
	openAfter = 2 * time.Second
	// maxText bounds each text of a decision.
	maxText = 400
)

// Reporter is a helper's end. It is safe for concurrent use, and blocks while its reader is behind.
type Reporter struct {
	mu      sync.Mutex
	out     *json.Encoder
	entries map[*Entry]bool
	flows   uint64
}

// NewReporter writes for [Log.Receive].
func NewReporter(out io.Writer) *Reporter {
	return &Reporter{out: json.NewEncoder(out), entries: map[*Entry]bool{}}
}

// Report reports a decision that is over.
func (r *Reporter) Report(d Decision) {
	if d.Verdict == Blocked {
		logrus.Warn(d.clipped().Explain())
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.write(d)
}

func (r *Reporter) write(d Decision) {
	_ = r.out.Encode(d.clipped()) // the reader goes only with the sandbox
}

func (d Decision) clipped() Decision {
	for _, text := range []*string{&d.Destination, &d.Request, &d.Rule, &d.Reason, &d.Secret, &d.Error} {
		if len(*text) > maxText {
			*text = (*text)[:maxText] + "..."
		}
	}
	return d
}

// Entry is something allowed that is under way.
type Entry struct {
	Sent, Received atomic.Int64

	reporter *Reporter
	timer    *time.Timer
	decision Decision // guarded by reporter.mu
}

// Begin returns an entry, which must be ended or dropped.
func (r *Reporter) Begin(d Decision) *Entry {
	e := &Entry{reporter: r, decision: d}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.entries[e] = true
	e.timer = time.AfterFunc(openAfter, func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		if r.entries[e] {
			r.flows++
			e.decision.Flow = r.flows
			r.write(e.now(true))
		}
	})
	return e
}

func (e *Entry) now(open bool) Decision {
	d := e.decision
	d.Sent, d.Received, d.Open = e.Sent.Load(), e.Received.Load(), open
	return d
}

// Amend changes what will be reported.
func (e *Entry) Amend(change func(*Decision)) {
	e.reporter.mu.Lock()
	defer e.reporter.mu.Unlock()
	change(&e.decision)
}

// Become replaces the decision. If bytes have been sent to another destination, they get their own record.
func (e *Entry) Become(d Decision) {
	r := e.reporter
	r.mu.Lock()
	defer r.mu.Unlock()
	if d.Flow = e.decision.Flow; r.entries[e] && d.Destination != e.decision.Destination && e.Sent.Load() > 0 {
		past := e.decision
		past.Sent, past.Received, d.Flow = e.Sent.Swap(0), e.Received.Swap(0), 0
		r.write(past)
		e.timer.Reset(openAfter)
	}
	e.decision = d
}

// Fail notes why it failed, unless err is nil.
func (e *Entry) Fail(err error) {
	if err != nil {
		e.Amend(func(d *Decision) { d.Error = err.Error() })
	}
}

// End reports the entry. Only the first call of End or Drop counts.
func (e *Entry) End() { e.close(true) }

// Drop leaves an entry to other records, unless it has been reported as open or has moved bytes.
func (e *Entry) Drop() { e.close(false) }

func (e *Entry) close(always bool) {
	r := e.reporter
	r.mu.Lock()
	defer r.mu.Unlock()
	if d := e.now(false); r.entries[e] && (always || d.Flow != 0 || d.Sent+d.Received > 0) {
		r.write(d)
	}
	e.timer.Stop()
	delete(r.entries, e)
}

// Finish ends every entry, for a sandbox that is stopping.
func (r *Reporter) Finish() {
	r.mu.Lock()
	entries := slices.Collect(maps.Keys(r.entries))
	r.mu.Unlock()
	for _, e := range entries {
		e.End()
	}
}
