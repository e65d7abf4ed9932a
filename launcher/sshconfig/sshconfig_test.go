package sshconfig

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// OpenSSH itself runs the command, which writes its argument down.
func TestAProxysWordsStayWords(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "a b")
	config, hosts, heard := dir+"/config", dir+"/hosts", dir+"/heard"
	const word = `it's 100% "$(id)" %h; #x`
	if err := Write(hosts, []Host{{Names: []string{"app", "app-1"}, Proxy: []string{"sh", "-c", `printf %s "$0" > "$1"`, word, heard}}}); err != nil {
		t.Fatal(err)
	}
	if err := SetIncluded(config, hosts, true); err != nil {
		t.Fatal(err)
	}
	output, _ := exec.CommandContext(t.Context(), "ssh", "-F", config, "app-1.agentvm").CombinedOutput() // nothing answers it
	if got, err := os.ReadFile(heard); string(got) != word {
		t.Errorf("the command got %q (%v); ssh said %s", got, err, output)
	}
	if _, err := Text([]Host{{Names: []string{"app"}, Proxy: []string{"x\nLocalCommand y"}}}); err == nil {
		t.Error("a line break was taken")
	}
}

func TestAUsersConfigComesBackAsItWas(t *testing.T) {
	for _, own := range []string{"", "Host a\n  User b\n", "Host a\r\n  User b\r\n", "Host a", "\ufeff# caf\xe9\n"} {
		dir := t.TempDir()
		config, target := dir+"/config", dir+"/dotfile"
		if err := os.WriteFile(target, []byte(own), 0o640); err != nil {
			t.Fatal(err)
		}
		if err := os.Symlink(target, config); err != nil {
			t.Fatal(err)
		}
		for _, step := range []struct {
			included bool
			want     string
		}{{true, "Include \"/hosts\"\n" + own}, {true, "Include \"/hosts\"\n" + own}, {false, own}} {
			err := SetIncluded(config, "/hosts", step.included)
			if got, _ := os.ReadFile(target); err != nil || string(got) != step.want {
				t.Errorf("got %q (%v), want %q", got, err, step.want)
			}
		}
	}
}
