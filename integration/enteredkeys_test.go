//go:build integration

package integration

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

func TestAKeyTypedIntoAnAgentThatHasALoginMovesToTheHost(t *testing.T) {
	d := newDeveloper(t)
	d.withClaudeLogin()
	d.cli("login", "claude").ok()
	api := serveSite(t, "api.anthropic.com")
	enter := func(key string) string { return fmt.Sprintf(`echo '{"primaryApiKey": "%s"}' > ~/.claude.json`, key) }
	const askWithKey = `curl -sS -o /dev/null -w '%{http_code}\n' -H "X-Api-Key: $(token primaryApiKey ~/.claude.json)" https://api.anthropic.com/echo`
	answer := func(key, reply string) {
		term := d.onTerminal("agentvm", "run", "claude", "--", "true")
		term.await(t, fmt.Sprintf("ending in %q", key[len(key)-6:]))
		term.enter(t, reply+"\r", "hidden")
		must(t, term.cmd.Wait())
	}

	strangers, own := madeUpKey("sk-ant-api03-"), madeUpKey("sk-ant-api03-")
	d.asClaude(enter(strangers) + "; " + askWithKey).says("has moved to the host").prints("403")
	d.asClaude("! grep -r " + strangers + " ~ && ask").says("is not in use").prints("200")
	answer(strangers, "n")
	d.asClaude("token primaryApiKey ~/.claude.json; " + enter(own)).prints()
	answer(own, "y")
	d.asClaude(askWithKey).prints("200")
	if sent := strings.Join(api.take(), "\n"); !strings.Contains(sent, own) || strings.Contains(sent, strangers) {
		t.Errorf("the provider got %s", sent)
	}
	d.expectOnlyInStore([]string{own, strangers})
	d.inProject("other").asClaude("token primaryApiKey ~/.claude.json; ask").prints("200")
}

func TestASandboxWaitsForTheRefreshOfTheAgentOnTheHost(t *testing.T) {
	d := newDeveloper(t)
	server := d.withClaudeLogin()
	access, refresh := server.issue()
	d.write("~/.claude/.credentials.json", claudeCredentials(access, refresh, time.Now().Add(-time.Hour)))
	d.asClaude("true").ok()
	// The agent has spent the token, and writes the new one only when the sandbox has begun to ask.
	d.onHost(likeClaude + "mkdir ~/.claude/.oauth_refresh.lock; refresh > ~/new").ok()
	done := make(chan result)
	go func() { done <- d.asClaude("touch asking; ask") }()
	d.onHost(likeClaude + `until [ -e asking ]; do sleep 0.1; done; sleep 2
		printf '` + claudeCredentials("%s", "%s", time.Now().Add(time.Hour)) + `' $(token access_token ~/new) $(token refresh_token ~/new) > $file
		rmdir ~/.claude/.oauth_refresh.lock`).ok()
	(<-done).prints("200")
	server.expectCounts(0, 1)
}
