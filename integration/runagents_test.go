//go:build conformance

package integration

import (
	"path/filepath"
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
