package agent

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/pelletier/go-toml/v2"

	"github.com/agentvm/agentvm/launcher/jsonfile"
	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/policy/signin"
)

// prepared returns a file of the agent's in the sandbox's home, given the same file on the host.
func prepared(t *testing.T, name, file, onHost string, s Setup) *jsonfile.Object {
	t.Helper()
	host := t.TempDir()
	if err := os.MkdirAll(filepath.Dir(filepath.Join(host, file)), 0o700); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(filepath.Join(host, file), []byte(onHost), 0o600); err != nil {
		t.Fatal(err)
	}
	s.Home, s.HostEnv = t.TempDir(), append(s.HostEnv, "HOME="+host)
	a, _ := Find(name)
	for range 2 {
		if err := a.Prepare(s); err != nil {
			t.Fatal(err)
		}
	}
	o, err := jsonfile.File{Dir: s.Home, Name: file}.Read()
	if err != nil {
		t.Fatal(err)
	}
	return o
}

func TestClaudeOpensAtItsPrompt(t *testing.T) {
	const key, dir = "sk-ant-api03-0123456789abcdefghijklmnop", "/home/me/my.app *|#"
	placeholder := policy.Placeholder("ANTHROPIC_API_KEY", key)
	s := Setup{Trusted: []string{dir}, Env: []string{"ANTHROPIC_API_KEY=" + placeholder}, HostEnv: []string{"ANTHROPIC_API_KEY=" + key}, HasCredential: true}
	onHost := `{"theme": "light", "primaryApiKey": "other", "customApiKeyResponses": {"rejected": ["` + claudeKeyID(key) + `"]}}`
	o := prepared(t, "claude", ".claude.json", onHost, s)
	if !o.Get("hasCompletedOnboarding").Bool() || o.Get("theme").Str != "light" || o.Get("primaryApiKey").Exists() ||
		!o.Get("projects").Map()[dir].Get("hasTrustDialogAccepted").Bool() || !slices.Equal(o.Strings("customApiKeyResponses.approved"), []string{claudeKeyID(placeholder)}) {
		t.Errorf("got %s", o.Get("@this"))
	}

	// With a subscription, a key that was declined on the host is declined in the sandbox.
	s.Logins = []*signin.Flow{signin.Claude}
	if o = prepared(t, "claude", ".claude.json", onHost, s); len(o.Strings("customApiKeyResponses.approved")) > 0 || len(o.Strings("customApiKeyResponses.rejected")) != 1 {
		t.Errorf("got %s", o.Get("@this"))
	}
	if o = prepared(t, "claude", ".claude.json", "", Setup{}); o.Get("@this").Raw != "{}" {
		t.Errorf("without a credential, and with its prompts on: %s", o.Get("@this"))
	}
}

func TestGeminiUsesACredentialThatItHas(t *testing.T) {
	key, login := []string{"GEMINI_API_KEY=placeholder"}, []*signin.Flow{signin.Gemini}
	for _, c := range []struct {
		onHost string
		setup  Setup
		want   string
	}{
		{"oauth-personal", Setup{}, ""},
		{"oauth-personal", Setup{Env: key}, "gemini-api-key"},
		{"gemini-api-key", Setup{Env: key, Logins: login}, "gemini-api-key"},
		{"", Setup{Env: key, Logins: login}, "oauth-personal"},
		{"gemini-api-key", Setup{Env: key, SigningIn: true}, "oauth-personal"},
		{"", Setup{Env: []string{"GOOGLE_GENAI_USE_VERTEXAI=true"}}, "vertex-ai"},
	} {
		o := prepared(t, "gemini", ".gemini/settings.json", `{"security": {"auth": {"selectedType": "`+c.onHost+`"}}}`, c.setup)
		if got := o.Get("security.auth.selectedType").Str; got != c.want {
			t.Errorf("%+v: got %q", c, got)
		}
	}
}

func TestCodexIsGivenAPathAsText(t *testing.T) {
	const dir = "/a.b/\"}, x={\\ <é>\n"
	var config struct{ Projects map[string]map[string]string }
	if err := toml.Unmarshal([]byte(trustInCodex([]string{dir})[1]), &config); err != nil || len(config.Projects) != 1 || config.Projects[dir]["trust_level"] != "trusted" {
		t.Errorf("got %v, %v", config, err)
	}
}
