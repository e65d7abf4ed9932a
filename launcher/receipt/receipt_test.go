package receipt

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/runtime/audit"
	"github.com/agentvm/agentvm/runtime/node"
)

func TestAFloodOfRefusalsMakesOneShortLine(t *testing.T) {
	r := Receipt{Sandbox: "app", Profile: "claude", Tier: policy.Owner, Environment: policy.InSandbox, Accelerator: node.KVM, Enforced: []string{"no network"}}
	for i := range 10 * maxNamed {
		r.Add(audit.Decision{Verdict: audit.Blocked, Destination: fmt.Sprintf("host%d.example:443", i/2)})
		r.Add(audit.Decision{Verdict: audit.Allowed, Destination: "fine.example:443"})
	}
	want := []string{
		"profile claude, owner tier, KVM; no network",
		"blocked host0.example:443 and many more: see `agentvm audit --blocked app`, and `agentvm allow`",
	}
	if got := r.Lines(); !slices.Equal(got, want) || len(r.Blocked) != maxNamed {
		t.Errorf("got %q of %d", got, len(r.Blocked))
	}
}

func TestHeldCommitsAndRefusedFilesAreSummedUp(t *testing.T) {
	var tally Tally
	for _, file := range []string{"/a", "/b"} {
		tally.Add(audit.Decision{Verdict: audit.Blocked, Protocol: audit.File, Destination: file, Reason: "it is full"})
		tally.Add(audit.Decision{Verdict: audit.Held, Protocol: audit.File, Destination: "/.git" + file, Request: audit.CommitRequest})
	}
	tally.Add(audit.Decision{Verdict: audit.Held, Protocol: audit.File, Destination: "/.envrc", Request: "write"})
	want := []string{"blocked /a and 1 more: it is full", "held the change to /.envrc, and what the sandbox committed or staged: see `agentvm review`"}
	if got := tally.events("app"); !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}

func TestAMissingLogIsNotTakenForACleanRun(t *testing.T) {
	r := Receipt{Environment: policy.InSandbox, Tally: NewWatch(t.TempDir(), "app", time.Now()).Tally}
	if got := r.Lines(); len(got) != 2 || !strings.Contains(got[1], "not known") {
		t.Errorf("got %q", got)
	}
}
