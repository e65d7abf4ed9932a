package containerdconfig

import (
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/pelletier/go-toml/v2"
)

func TestWithHandlers(t *testing.T) {
	handler, err := os.ReadFile("../containerd.toml")
	if err != nil {
		t.Fatal(err)
	}
	const ours = "agentvm agentvm-collaborator agentvm-owner agentvm-untrusted "
	for _, c := range []struct{ config, plugin, runtimes string }{
		{"", criPlugin2, ours + "runc"},
		{"# only a comment\n", criPlugin2, ours + "runc"},
		{"version = 3 # and no end of line", criPlugin3, ours + "runc"},
		{"# mine\r\nversion = 2\r\n[plugins.'" + criPlugin2 + "']\r\nsandbox_image = 'pause'\r\n", criPlugin2, ours + "runc"},
		{"version = 3\n[plugins.'" + criPlugin3 + "'.containerd.runtimes.crun]\nruntime_type = 'x'\n", criPlugin3, ours + "crun"},
	} {
		installed, err := WithHandlers([]byte(c.config), handler)
		var parsed containerdConfig
		if err != nil || toml.Unmarshal(installed, &parsed) != nil {
			t.Fatalf("%q became %q, %v", c.config, installed, err)
		}
		if got := strings.Join(slices.Sorted(maps.Keys(parsed.Plugins[c.plugin].Containerd.Runtimes)), " "); got != c.runtimes || parsed.Version < 2 {
			t.Errorf("%q has the runtimes %q, want %q", installed, got, c.runtimes)
		}
		if again, err := WithHandlers(installed, handler); err != nil || string(again) != string(installed) {
			t.Errorf("a second install gave %q, %v", again, err)
		}
		if removed, err := WithHandlers(installed, nil); err != nil || removed == nil || string(removed) != c.config {
			t.Errorf("uninstalling gave %q, %v; want %q", removed, err, c.config)
		}
	}
	made, _ := WithHandlers(nil, handler)
	if got, err := WithHandlers(made, nil); err != nil || got != nil {
		t.Errorf("uninstalling from a file that was made for it gave %q, %v; want no file", got, err)
	}
	if got, err := WithHandlers(append(made, "[debug]\n"...), nil); err != nil || string(got) != "version = 2\n[debug]\n" {
		t.Errorf("uninstalling from under added settings gave %q, %v", got, err)
	}
	for config, want := range map[string]string{
		"[plugins.cri]":                   "version 1",
		"version = 2\n" + string(handler): "outside the marks",
		"version = ":                      "toml",
		"version = 2\nplugins = {}":       "toml",
	} {
		if _, err := WithHandlers([]byte(config), handler); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got the error %v, want %q", config, err, want)
		}
	}
}
