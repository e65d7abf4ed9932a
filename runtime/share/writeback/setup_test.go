package writeback

import (
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func TestProtectedBySetup(t *testing.T) {
	top, _ := filepath.EvalSymlinks(t.TempDir())
	cmd := exec.CommandContext(t.Context(), "sh", "-ec", `git init -q; git init -q lib; mkdir hooks
		printf '[submodule "a"]\npath = lib\n[submodule "b"]\npath = .\n' > .gitmodules; git -C lib config core.hooksPath own
		git config includeIf.onbranch:other.path ../team.conf; git config -f team.conf core.hooksPath hooks; git config include.path /etc/outside
		ln -s ../scripts/lint hooks/pre-commit; mkdir -p .git/hooks; ln -s ../../scripts/test .git/hooks/pre-push
		ln -s scripts/Env .envrc; mkdir -p shared/hooks; touch shared/notes.md; ln -s shared .claude; ln -s . .vscode; ln -s scripts/plain README`)
	cmd.Dir = top
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	var got []string
	for _, path := range ProtectedBySetup(top, []string{"git", "direnv", "claude", "vscode"}) {
		got = append(got, strings.TrimPrefix(path, top+"/"))
	}
	if want := []string{"hooks", "hooks/pre-commit", "lib/own", "scripts/Env", "scripts/lint", "scripts/test", "shared/hooks", "team.conf"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
