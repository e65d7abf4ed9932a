// Package receipt is what a run says at its end: what held it, what it was refused, and what it has left.
package receipt

import (
	"fmt"
	"slices"
	"strings"

	"github.com/agentvm/agentvm/launcher/worktree"
	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/runtime/node"
)

// Receipt is one run's.
type Receipt struct {
	Sandbox     string             `json:"sandbox"`
	Profile     string             `json:"profile"`
	Tier        policy.Tier        `json:"tier"`
	Environment policy.Environment `json:"environment"`
	// Isolated is false under emulation too.
	Isolated    bool             `json:"isolated"`
	Accelerator node.Accelerator `json:"accelerator,omitempty"`
	Enforced    []string         `json:"enforced"`
	Status      int              `json:"status"`
	TimedOut    bool             `json:"timed_out,omitempty"`
	Tally
	// Changed is missing if the sandbox keeps no undo journal.
	Changed *Changed `json:"changed,omitempty"`
	// SignedIn names the accounts of the logins that were made during the run.
	SignedIn []string          `json:"signed_in,omitempty"`
	Worktree *worktree.Outcome `json:"worktree,omitempty"`
}

func count(n int, thing string) string {
	if n == 1 {
		return "1 " + thing
	}
	return fmt.Sprintf("%d %ss", n, thing)
}

// Enforced sums up a sandbox's settings.
func Enforced(settings policy.Settings) (parts []string) {
	p := settings.Policy()
	switch n := p.Network; {
	case n.Closed():
		parts = append(parts, "no network")
	case n.Learn:
		parts = append(parts, "egress open for learning")
	case len(n.Classes) > 0 || slices.Contains(settings.Values(policy.KeyEgressAllow), "*"):
		parts = append(parts, "egress open")
	default:
		parts = append(parts, "egress by "+count(len(n.Reachable()), "rule"))
	}
	secrets := map[string]bool{}
	for _, s := range settings.Of(policy.KeySecret) {
		secrets[s.Name] = true
	}
	if len(secrets) > 0 {
		parts = append(parts, count(len(secrets), "secret")+" hidden")
	}
	if p.Filesystem.HideCredentials {
		parts = append(parts, "credentials in files hidden")
	}
	if n := len(p.Filesystem.Deny); n > 0 {
		parts = append(parts, count(n, "path")+" denied")
	}
	if len(p.Filesystem.Protections()) > 0 {
		parts = append(parts, "write-back protection")
	}
	return parts
}

// Lines returns the receipt for a person. They may quote a guest.
func (r Receipt) Lines() []string {
	how := strings.ToUpper(string(r.Accelerator))
	if r.Accelerator == node.TCG {
		how = "emulated (tcg), which is no security boundary"
	}
	lines := []string{fmt.Sprintf("profile %s, %s tier, %s; %s", r.Profile, r.Tier, how, strings.Join(r.Enforced, ", "))}
	if !r.Environment.Isolates() {
		lines[0] = fmt.Sprintf("not isolated (environment %s), %s tier; no policy was enforced", r.Environment, r.Tier)
	}
	if r.TimedOut {
		lines[0] = "timed out; " + lines[0]
	}
	if events := r.events(r.Sandbox); len(events) > 0 {
		lines = append(lines, strings.Join(events, "; "))
	}
	lines = append(lines, r.changedLines()...)
	if len(r.Hidden) > 0 {
		lines = append(lines, describeHidden(r.Hidden))
	}
	if len(r.SignedIn) > 0 {
		lines = append(lines, "signed in ("+strings.Join(r.SignedIn, ", ")+"); the host keeps the login, and `agentvm logout` removes it")
	}
	if r.Worktree != nil {
		lines = append(lines, WorktreeLines(*r.Worktree)...)
	}
	return lines
}
