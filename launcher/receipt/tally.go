package receipt

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/agentvm/agentvm/runtime/audit"
)

// maxNamed bounds each of a tally's lists.
const maxNamed = 100

// Tally is what a sandbox was refused while a run was in it.
type Tally struct {
	// Blocked has one refusal for each destination or file, and Held the paths of changes that wait for review.
	Blocked []audit.Decision `json:"blocked"`
	Held    []string         `json:"held"`
	// Hidden has the files whose credentials the sandbox came across, and did not get.
	Hidden []HiddenFile `json:"hidden"`
	// Unknown says why those lists may lack something.
	Unknown string `json:"unknown,omitempty"`

	// gitState has those of the held paths that are refs, indexes and the like.
	gitState []string
}

// Add takes a record, and reports whether it is a refusal.
func (t *Tally) Add(d audit.Decision) bool {
	if d.Verdict == audit.Hidden {
		t.addHidden(d)
	}
	if d.Verdict == audit.Allowed && d.Protocol == audit.File {
		t.Held = slices.DeleteFunc(t.Held, func(path string) bool { return path == d.Destination })
	}
	if d.Verdict == audit.Held && len(t.Held) < maxNamed && !slices.Contains(t.Held, d.Destination) {
		if t.Held = append(t.Held, d.Destination); d.Request == audit.CommitRequest && !slices.Contains(t.gitState, d.Destination) {
			t.gitState = append(t.gitState, d.Destination)
		}
	}
	if d.Verdict == audit.Blocked && len(t.Blocked) < maxNamed && !slices.ContainsFunc(t.Blocked, func(other audit.Decision) bool { return other.Destination == d.Destination }) {
		t.Blocked = append(t.Blocked, d)
	}
	return d.Verdict == audit.Blocked
}

func andMore(n int) string {
	switch n {
	case 1:
		return ""
	case maxNamed:
		return " and many more"
	}
	return fmt.Sprintf(" and %d more", n-1)
}

func (t Tally) events(sandbox string) (parts []string) {
	if len(t.Blocked) > 0 {
		first := t.Blocked[0]
		part := fmt.Sprintf("blocked %.100s%s", first.Destination, andMore(len(t.Blocked)))
		switch rule := first.Grant(); {
		case first.Grantable && rule != "" && len(t.Blocked) == 1:
			part += ": allow it with `agentvm allow --save " + rule + "`"
		case !slices.ContainsFunc(t.Blocked, func(d audit.Decision) bool { return d.Reason != first.Reason }) && (len(t.Blocked) == 1 || first.Protocol == audit.File):
			part += ": " + first.Reason
		default:
			part += ": see `agentvm audit --blocked " + sandbox + "`, and `agentvm allow`"
		}
		parts = append(parts, part)
	}
	if len(t.Held) > 0 {
		parts = append(parts, "held "+t.describeHeld()+": see `agentvm review`")
	}
	if t.Unknown != "" {
		parts = append(parts, "what was blocked is not known: "+t.Unknown)
	}
	return parts
}

func (t Tally) describeHeld() string {
	var parts []string
	files := slices.DeleteFunc(slices.Clone(t.Held), func(path string) bool { return slices.Contains(t.gitState, path) })
	if len(files) > 0 {
		parts = append(parts, fmt.Sprintf("the change to %.200s%s", files[0], andMore(len(files))))
	}
	if len(files) < len(t.Held) {
		parts = append(parts, "what the sandbox committed or staged")
	}
	return strings.Join(parts, ", and ")
}

// Watch reads a sandbox's audit log, from some time on.
type Watch struct {
	Tally
	since time.Time
	run   *audit.Run
}

// NewWatch is for a sandbox that is running.
func NewWatch(dir, sandbox string, since time.Time) *Watch {
	w := &Watch{Tally: Tally{Blocked: []audit.Decision{}, Held: []string{}, Hidden: []HiddenFile{}}, since: since}
	runs, err := audit.Runs(dir, nil)
	for _, run := range runs {
		if run.Sandbox == sandbox {
			w.run = run
		}
	}
	if w.run == nil {
		w.Unknown = dir + " has no log of it that you can read"
		logrus.WithError(err).Info("read the audit log")
	}
	return w
}

// Update reports whether there are new refusals.
func (w *Watch) Update() (refused bool) {
	if w.run == nil {
		return false
	}
	records, err := w.run.Next()
	if err != nil {
		w.Unknown = err.Error()
	}
	for _, r := range records {
		refused = !r.Time.Before(w.since) && w.Add(r.Decision) || refused
	}
	return refused
}
