//go:build conformance

package integration

import (
	"fmt"
	"net/http"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// withAgent has npm install one under runc, as that takes an emulated guest minutes. A sandbox then finds the layer cached.
func (d *developer) withAgent(name string) {
	d.onDebian()
	d.cli("run", name, "--environment", "runc", "--", "--version").ok()
}

// Each agent edits a file with no prompt.
func TestRealAgents(t *testing.T) {
	const task = "Write the greeting."
	for _, c := range []struct {
		agent, host, variable, prefix, header, scheme string
		answer                                        func([]byte, string) []string
		args                                          []string
	}{
		{"claude", "api.anthropic.com", "ANTHROPIC_API_KEY", "sk-ant-api03-", "X-Api-Key", "", answerAsAnthropic, []string{"-p", task}},
		{"codex", "api.openai.com", "CODEX_API_KEY", "sk-proj-", "Authorization", "Bearer ", answerAsOpenAI, []string{"exec", task}},
		{"opencode", "api.anthropic.com", "ANTHROPIC_API_KEY", "sk-ant-api03-", "X-Api-Key", "", answerAsAnthropic, []string{"run", task}},
		{"gemini", "generativelanguage.googleapis.com", "GEMINI_API_KEY", "AIza", "X-Goog-Api-Key", "", answerAsGoogle, []string{"-m", "gemini-2.5-pro", "-p", task}},
	} {
		t.Run(c.agent, func(t *testing.T) {
			d, key := newDeveloper(t), madeUpKey(c.prefix)
			d.withAgent(c.agent)
			d.env = append(d.env, c.variable+"="+key)
			t.Cleanup(w.Internet.Host(c.host, &provider{t: t, header: c.header, value: c.scheme + key, answer: c.answer, dir: d.dir}))
			r := d.cli(append([]string{"run", c.agent, "--"}, c.args...)...).ok().says("profile "+c.agent, "1 secret hidden")
			r.has(lastWords)
			t.Log(r.stderr)
			expectFile(t, filepath.Join(d.dir, editedFile), editedText)
			d.onHost("! grep -rl " + key + " ~").prints()
			if c.agent == "claude" {
				expectSignIn(t, d)
			}
		})
	}

	// There is no mock of Copilot's service, so this goes as far as its use of the token.
	t.Run("copilot", func(t *testing.T) {
		d, token := newDeveloper(t), madeUpKey("github_pat_")
		d.withAgent("copilot")
		d.env = append(d.env, "COPILOT_GITHUB_TOKEN="+token)
		api := serveSite(t, "api.github.com")
		r := d.cli("run", "copilot", "--timeout", "5m", "--", "-p", task).says("profile copilot", "1 secret hidden")
		if seen := api.take(); !strings.Contains(strings.Join(seen, "\n"), token) {
			t.Errorf("GitHub saw %q: %s", seen, r)
		}
	})
}

// expectSignIn goes through Claude Code's own, and uses that in a later VM.
func expectSignIn(t *testing.T, d *developer) {
	token := madeUpKey("sk-ant-oat01-")
	d.env = slices.DeleteFunc(d.env, func(v string) bool { return strings.HasPrefix(v, "ANTHROPIC_") })
	t.Cleanup(w.Internet.Host("platform.claude.com", http.HandlerFunc(func(out http.ResponseWriter, _ *http.Request) {
		out.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(out, `{"access_token": %q, "refresh_token": "made-up", "expires_in": 28800, "scope": "user:inference user:profile"}`, token)
	})))
	t.Cleanup(w.Internet.Host("api.anthropic.com", &provider{t: t, header: "Authorization", value: "Bearer " + token, answer: answerAsAnthropic, dir: d.dir}))
	term := d.onTerminal("agentvm", "run", "claude", "--", "auth", "login")
	term.await(t, "Paste code")
	state := regexp.MustCompile(`authorize\?(?:\S*state=)?([\w-]+)`).FindStringSubmatch(term.text())[1]
	term.enter(t, "made-up#"+state+"\r", "profile claude")
	must(t, term.cmd.Wait())
	d.cli("stop").ok()
	d.cli("run", "claude", "--", "-p", "Write the greeting.").ok().has(lastWords)
}
