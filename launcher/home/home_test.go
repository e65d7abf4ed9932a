package home

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"
)

const key = "sk-ant-api03-0123456789abcdefghijklmnopqrstuvwxyzABCD"

func TestCredentialsAreLeftOut(t *testing.T) {
	for _, c := range []struct{ name, text, kept string }{
		{"settings.json", `{"theme": "dark", "env": {"X": "hidden"}, "apiKeyHelper": "echo hidden", "maxTokens": 5}`, `"maxTokens": 5`},
		{"settings.json", "\ufeff{\r\n// mine\r\n\"theme\": \"dark\", \"mcpServers\": {\"a\": {\"args\": [\"hidden\"]}},}", "dark"},
		{"SETTINGS.JSON", `{"allow": ["Bash(ls)", "Bash(curl -H 'x: ` + key + `')"]}`, "Bash(ls)"},
		{"settings.json", `{"proxy": "https://me:hidden@proxy.example", "a": {"b": {"GitHubToken": "hidden"}}, "theme": "dark"}`, "dark"},
		{"config.toml", "model = 'o9'\n[model_providers.x]\nexperimental_bearer_token = 'hidden'\nhttp_headers = {a = 'hidden'}", "o9"},
		{"CLAUDE.md", "Keep each token short.", "short"},
		{"CLAUDE.md", "Use " + key, ""},
		{"skills/x/.env", "A=hidden", ""},
		{"settings.json", `{"token": "hidden`, ""},
	} {
		data, err := withoutCredentials(c.name, []byte(c.text))
		if all := fmt.Sprint(string(data), err); strings.Contains(all, "hidden") || strings.Contains(all, key) || (err != nil) != (c.kept == "") || !strings.Contains(all, c.kept) {
			t.Errorf("%s: got %s, %v", c.text, data, err)
		}
	}
}

func TestOnlyTheUsersOwnLinksAreFollowed(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("HOME", dir)
	f := Files{Exposed: func(path string) bool { return strings.Contains(path, "/dotfiles") }}
	link := func(target string) *fstest.MapFile {
		return &fstest.MapFile{Mode: fs.ModeSymlink, Data: []byte(target)}
	}
	if err := os.CopyFS(dir, fstest.MapFS{
		"dotfiles/commands/a.md": {}, "private": {},
		"dotfiles/commands/b.md": link(dir + "/private"), ".claude": link("dotfiles"), "dotfiles/skills": link(dir),
	}); err != nil {
		t.Fatal(err)
	}
	if err := f.CopySettings([]string{".claude/commands", ".claude/skills", ".claude/missing"}); err != nil || len(f.List) != 1 || f.List[0].Path != ".claude/commands/a.md" {
		t.Errorf("got %v, %v", f.List, err)
	}
}

func TestTooMuchIsRefused(t *testing.T) {
	large := filepath.Join(t.TempDir(), "large")
	if err := os.WriteFile(large, nil, 0o644); err != nil {
		t.Fatal(err)
	}
	if err := os.Truncate(large, int64(maxBytes)+1); err != nil {
		t.Fatal(err)
	}
	if err := new(Files).Copy("x", large); !strings.Contains(fmt.Sprint(err), "mount what is large") {
		t.Errorf("got %v", err)
	}
}
