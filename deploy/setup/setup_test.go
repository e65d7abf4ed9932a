package setup

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/agentvm/agentvm/deploy"
)

func edit(t *testing.T, path string, handlers []byte) Plan {
	t.Helper()
	plan, err := editConfig(path, handlers)
	if err == nil {
		err = plan.Apply()
	}
	if err != nil {
		t.Fatal(err)
	}
	return plan
}

var handlers = deploy.Handlers("/opt/a b/shim")

func TestNoConfig(t *testing.T) {
	path := filepath.Join(t.TempDir(), "containerd", "config.toml")
	edit(t, path, handlers)
	if text, err := os.ReadFile(path); strings.Count(string(text), `runtime_path = "/opt/a b/shim"`) != 4 {
		t.Errorf("got %q, %v; want four handlers", text, err)
	}
	edit(t, path, nil)
	if _, err := os.Stat(path); err == nil {
		t.Error("undoing left a config")
	}
}

func TestTwiceAndUndone(t *testing.T) {
	for original, wantRestart := range map[string]bool{
		"":                               true,
		"# mine\r\nversion = 2\r\n":      true,
		"version = 3":                    true,
		"disabled_plugins = [\"cri\"]\n": false,
	} {
		path := filepath.Join(t.TempDir(), "config.toml")
		if err := os.WriteFile(path, []byte(original), 0o600); err != nil {
			t.Fatal(err)
		}
		if plan := edit(t, path, handlers); plan.Restart != wantRestart || (plan.Note == "") != wantRestart {
			t.Errorf("%q: got %+v, want a restart = %v", original, plan, wantRestart)
		}
		if plan := edit(t, path, handlers); len(plan.Changes) > 0 {
			t.Errorf("%q: a second run planned %+v", original, plan)
		}
		edit(t, path, nil)
		if got, err := os.ReadFile(path); err != nil || string(got) != original {
			t.Errorf("undoing gave %q, %v; want %q", got, err, original)
		}
		if info, err := os.Stat(path); err != nil || info.Mode() != 0o600 {
			t.Errorf("%q: the mode was not kept: %v, %v", original, info, err)
		}
	}
}
