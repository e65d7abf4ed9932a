package github

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/agentvm/agentvm/policy"
)

func tierOf(t *testing.T, text string) (policy.Tier, string, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "event.json")
	if err := os.WriteFile(path, []byte(strings.ReplaceAll(text, "'", `"`)), 0o600); err != nil {
		t.Fatal(err)
	}
	return Tier(path, map[string]policy.Tier{"friend": policy.Collaborator, "admin": policy.Owner})
}

func TestTier(t *testing.T) {
	pull := func(author, head string) string {
		return `'pull_request': {'user': {'login': '` + author + `'}, 'author_association': 'OWNER', 'head': {'repo': ` + head + `}}`
	}
	const own, fork = `{'full_name': 'Me/repo'}`, `{'full_name': 'friend/repo'}`
	for _, c := range []struct {
		actor, rest string
		want        policy.Tier
	}{
		{"ME", `'ref': 'main'`, policy.Owner},
		{"admin", `'ref': 'main'`, policy.Owner},
		{"Friend", `'ref': 'main'`, policy.Collaborator},
		{"stranger", `'ref': 'main'`, policy.Untrusted},
		{"", `'schedule': '0 0 * * *'`, policy.Untrusted},
		{"me", pull("me", own), policy.Owner},
		{"me", pull("friend", own), policy.Collaborator},
		{"friend", pull("me", own), policy.Collaborator},
		{"me", pull("stranger", own), policy.Untrusted},
		{"me", pull("", own), policy.Untrusted},
		{"me", pull("me", fork), policy.Untrusted},
		{"me", pull("me", "null"), policy.Untrusted},
		{"me", `'issue': {'user': {'login': 'friend'}}, 'comment': {'user': {'login': 'me'}}`, policy.Collaborator},
		{"me", `'issue': {'user': {'login': 'stranger'}}`, policy.Untrusted},
		{"me", `'issue': {'user': {'login': 'me'}, 'pull_request': {'url': 'u'}}`, policy.Untrusted},
		{"me", `'workflow_run': {'event': 'push', 'actor': {'login': 'friend'}, 'head_repository': ` + own + `}`, policy.Collaborator},
		{"me", `'workflow_run': {'event': 'push', 'actor': {'login': 'me'}, 'head_repository': ` + fork + `}`, policy.Untrusted},
		{"me", `'workflow_run': {'event': 'pull_request_target', 'actor': {'login': 'me'}, 'head_repository': ` + own + `}`, policy.Untrusted},
		{"me", `'deployment': {'sha': 'a'}`, policy.Untrusted},
		{"me", `'merge_group': {}`, policy.Untrusted},
	} {
		event := `{'sender': {'login': '` + c.actor + `'}, 'repository': {'full_name': 'me/repo', 'owner': {'login': 'me', 'type': 'User'}}, ` + c.rest + `}`
		if got, why, err := tierOf(t, event); err != nil || got != c.want || why == "" {
			t.Errorf("%q, %s: got %s (%s), %v; want %s", c.actor, c.rest, got, why, err, c.want)
		}
	}
}

func TestWhatIsNoEvent(t *testing.T) {
	if got, _, err := tierOf(t, "{}"); err != nil || got != policy.Untrusted {
		t.Errorf("an empty event gives %s, %v", got, err)
	}
	for _, text := range []string{"", "[]", "{'sender': 1}", strings.Repeat(" ", maxEventBytes) + "{}"} {
		if got, _, err := tierOf(t, text); err == nil {
			t.Errorf("%.20q gives %s", text, got)
		}
	}
}
