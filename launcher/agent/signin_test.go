package agent

import (
	"strings"
	"testing"
)

func TestSignsIn(t *testing.T) {
	for command, want := range map[string]bool{
		"codex login --device-auth": true, "claude auth login": true, "opencode providers login": true,
		"codex login status": false, "copilot login --help": false, "claude /login": false, "codex exec login": false,
	} {
		words := strings.Fields(command)
		if a, _ := Find(words[0]); a.SignsIn(words[1:]) != want {
			t.Errorf("%s: want %v", command, want)
		}
	}
}
