package providers

import (
	"maps"
	"math/rand/v2"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/agentvm/agentvm/policy"
)

// resolve has one directory stand for the home and for /etc.
func resolve(agent, dir string, environ ...string) (Setup, error) {
	never := func(string) bool { return false }
	offer := policy.Settings{{Key: policy.KeySecret, Name: "ANTHROPIC_API_KEY", Value: "@anthropic"}, {Key: policy.KeySecret, Name: "OPENAI_API_KEY", Value: "@openai"}}
	return Resolve(Input{Agent: agent, Policy: offer, SystemDir: dir, Environ: append(environ, "HOME="+dir), Stored: never, Exposed: never})
}

// Whatever a base URL holds, it is refused, or its own host alone gets the key, also after the trip through annotations.
func TestBaseURLOpensOnlyItsOwnHost(t *testing.T) {
	random, accepted := rand.New(rand.NewPCG(1, 2)), 0
	pieces := []string{"gateway", ".test", ".test", "/", "/v1", ":8443", ":0", "*", ",", "@", "evil.test", "%2F", "%2C", "..", "?", "#", " ", "%20", "$", "[", "{", "\\", ";", "é"}
	for range 3000 {
		base := "https://a"
		for range random.IntN(6) {
			base += pieces[random.IntN(len(pieces))]
		}
		r := &resolver{variables: newVariables(Input{})}
		to, err := routeTo(value{name: "URL", text: strings.TrimSpace(base)}, anthropicAPI)
		if err != nil || r.add(to) != nil {
			continue
		}
		accepted++
		annotations, err := r.setup.Egress.Annotations()
		if err != nil {
			t.Fatalf("%q: %v", base, err)
		}
		run, err := policy.Node{}.Admit(policy.Launch{Annotations: annotations})
		if err != nil {
			t.Fatalf("%q: %v", base, err)
		}
		u, _ := url.Parse(strings.TrimSpace(base))
		d, err := policy.ParseDestination("https://" + u.Host)
		d.Class = policy.Public
		verdict := policy.NewEgress(run.Network).JudgeRequest(d, "POST", strings.TrimSuffix(u.EscapedPath(), "/")+"/v1/messages")
		if hosts := run.Network.Reachable(); err != nil || len(hosts) != 1 || !strings.HasPrefix(hosts[0].String(), u.Hostname()+":") || !verdict.Allowed {
			t.Errorf("%q opens %v, and its own request is %+v (%v)", base, hosts, verdict, err)
		}
	}
	if accepted < 300 {
		t.Errorf("only %d URLs were accepted", accepted)
	}
}

func TestAnotherTerminalTakesAKeyOnlyWithItsBaseURL(t *testing.T) {
	const key, base = "made-up-key-of-the-first", "https://gateway.test"
	setup, err := resolve("claude", t.TempDir(), "ANTHROPIC_AUTH_TOKEN="+key, "ANTHROPIC_BASE_URL="+base, "ANTHROPIC_MODEL=large")
	if err != nil {
		t.Fatal(err)
	}
	keyOf := func(name string) string { return map[string]string{"ANTHROPIC_AUTH_TOKEN": key}[name] }
	for _, c := range []struct{ has, want map[string]string }{
		{nil, map[string]string{"ANTHROPIC_BASE_URL": base, "ANTHROPIC_MODEL": "large"}},
		{map[string]string{"ANTHROPIC_AUTH_TOKEN": key, "ANTHROPIC_MODEL": "small"}, map[string]string{"ANTHROPIC_BASE_URL": base}},
		{map[string]string{"ANTHROPIC_AUTH_TOKEN": "a rotated key", "ANTHROPIC_BASE_URL": base}, map[string]string{"ANTHROPIC_MODEL": "large"}},
		{map[string]string{"ANTHROPIC_API_KEY": "Anthropic's own key"}, nil},
		{map[string]string{"ANTHROPIC_BASE_URL": "https://other.test"}, nil},
		{map[string]string{useBedrock: "1"}, nil},
	} {
		got, ok := setup.Origin.Missing(func(name string) string { return c.has[name] }, keyOf)
		if ok != (c.want != nil) || !maps.Equal(got, c.want) {
			t.Errorf("a terminal with %v gets %v (%v), want %v", c.has, got, ok, c.want)
		}
	}
}

func TestAdministratorsSettingsChooseTheProvider(t *testing.T) {
	for _, c := range []struct{ agent, file, text string }{
		{"claude", "claude-code/managed-settings.json", `{"env": {"ANTHROPIC_BASE_URL": "https://gateway.test"}}`},
		{"claude", "claude-code/managed-settings.d/10-gateway.json", `{"env": {"ANTHROPIC_BASE_URL": "https://gateway.test"}}`},
		{"codex", "codex/config.toml", `openai_base_url = "https://gateway.test"`},
		{"codex", "codex/managed_config.toml", `openai_base_url = "https://gateway.test"`},
		{"opencode", "opencode/opencode.json", `{"provider": {"openai": {"options": {"baseURL": "https://gateway.test"}}}}`},
	} {
		dir := t.TempDir()
		path := filepath.Join(dir, c.file)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(c.text), 0o600); err != nil {
			t.Fatal(err)
		}
		setup, err := resolve(c.agent, dir, "ANTHROPIC_API_KEY=made-up-key", "OPENAI_API_KEY=made-up-key")
		if hosts := setup.Settings.Values(policy.KeySecret); err != nil || !setup.Own || len(hosts) != 1 || hosts[0] != "gateway.test:443" {
			t.Errorf("with %s the key goes to %q (%v)", c.file, hosts, err)
		}
	}
}
