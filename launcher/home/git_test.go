package home

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/agentvm/agentvm/launcher/gitconfig"
	"github.com/agentvm/agentvm/launcher/inside"
	"github.com/agentvm/agentvm/launcher/inside/commands"
	"github.com/agentvm/agentvm/policy/hosttool"
)

// TestMain lets the test binary be the program in the sandbox.
func TestMain(m *testing.M) {
	if len(os.Args) > 1 && os.Args[1] == inside.GitFilter {
		commands.Main()
		return
	}
	os.Exit(m.Run())
}

// twoGits is a repository, with the user's git and one that has only what a sandbox is given.
type twoGits struct {
	t                     *testing.T
	repository, host, box string
	// path has the sandbox's programs.
	path string
}

func newTwoGits(t *testing.T, setup string, programs ...string) twoGits {
	t.Helper()
	g := twoGits{t, t.TempDir(), t.TempDir(), t.TempDir(), t.TempDir()}
	t.Setenv("HOME", g.host)
	t.Setenv("XDG_CONFIG_HOME", "")
	t.Setenv("GIT_CONFIG_NOSYSTEM", "1")
	g.onHost(`git config --global user.name 'Dev "D" \ E'; git config --global user.email dev@example.com; git init -q; ` + setup + `
		for program in git sh cat touch ls ` + strings.Join(programs, " ") + `; do ln -s "$(command -v $program)" ` + g.path + `; done`)
	config, err := gitconfig.Read(t.Context(), hosttool.Runner{}, g.repository)
	if err != nil {
		t.Fatal(err)
	}
	files := Files{Exposed: func(string) bool { return false }}
	files.Git(GitSetup{Config: config, Identity: true})
	if err := files.GitPatterns(config, g.repository); err != nil {
		t.Fatal(err)
	}
	self, _ := os.Executable()
	for _, file := range files.List {
		if file.ForProgram != "" && !slices.Contains(programs, file.ForProgram) {
			continue
		}
		path := filepath.Join(g.box, file.Path)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(strings.ReplaceAll(string(file.Data), inside.Program, self)), file.Mode); err != nil {
			t.Fatal(err)
		}
	}
	return g
}

func (g twoGits) sh(script string, env ...string) (string, error) {
	cmd := exec.CommandContext(g.t.Context(), "sh", "-ec", script)
	cmd.Dir, cmd.Env = g.repository, append(os.Environ(), env...)
	output, err := cmd.CombinedOutput()
	return strings.TrimSpace(string(output)), err
}

func (g twoGits) onHost(script string) string {
	g.t.Helper()
	output, err := g.sh(script)
	if err != nil {
		g.t.Fatalf("%s: %v: %s", script, err, output)
	}
	return output
}

// inBox requires a script's output, or if it fails a part of its output.
func (g twoGits) inBox(script string, succeeds bool, want string) {
	g.t.Helper()
	output, err := g.sh(script, "HOME="+g.box, "PATH="+g.path)
	if succeeds && (err != nil || output != want) || !succeeds && (err == nil || !strings.Contains(output, want)) {
		g.t.Errorf("%s: %v: got %q, want %q", script, err, output, want)
	}
}

func TestGitAgreesWithTheHosts(t *testing.T) {
	for name, setup := range map[string]string{
		"default places": "mkdir -p ~/.config/git; cd ~/.config/git; echo '*.mine' > ignore; echo '*.raw -text' > attributes",
		"included by the repository": `mkdir -p ~/.config/git; echo '*.mine' > .git/info/exclude; echo '*.raw -text' > .git/info/attributes
			git config --global --unset core.autocrlf; git config -f ~/work core.autocrlf input; git config include.path '~/work'`,
		"named files": `mkdir ~/dotfiles; printf '\357\273\277*.mine\r\n' > ~/dotfiles/i; ln -s dotfiles/i ~/.i; echo '*.raw -text' > ~/a
			git config --global includeIf.gitdir:$PWD/.path ~/work; git config -f ~/work core.excludesFile '~/.i'; git config --global core.attributesFile ~/a`,
	} {
		t.Run(name, func(t *testing.T) {
			g := newTwoGits(t, "git config --global core.autocrlf input; git config --global core.safecrlf false; "+setup)
			g.inBox(`touch notes.mine; printf 'a\r\n' > a.txt; cat a.txt > a.raw; git add -A; git commit -qm one; git clean -qfd
				ls notes.mine; git ls-files; git cat-file -s :a.txt; git cat-file -s :a.raw; git log --format=%an`, true, "notes.mine\na.raw\na.txt\n2\n3\nDev \"D\" \\ E")
			if changes := g.onHost("touch a.*; git status --porcelain"); changes != "" {
				t.Errorf("the host's git sees %q", changes)
			}
		})
	}
}

func TestAFilterThatTheSandboxLacksDoesNoDamage(t *testing.T) {
	cipher := func(scope string) string {
		return `for direction in clean smudge; do git config ` + scope + ` "filter.it's%f.$direction" 'tr a-z n-za-m # hunter2'; done`
	}
	for name, c := range map[string]struct{ setup, filter, refusal string }{
		"global":    {cipher("--global"), "it's%f", `it needs the filter "it's%f", which your git has`},
		"local":     {cipher("--local"), "it's%f", "tr: not found"},
		"LFS":       {"git lfs install --skip-repo", "lfs", "Install git-lfs in the sandbox"},
		"LFS local": {"git lfs install --local --skip-repo", "lfs", "git-lfs: not found"},
	} {
		t.Run(name, func(t *testing.T) {
			g := newTwoGits(t, fmt.Sprintf(`%s; git config core.hooksPath /dev/null; echo "*.secret filter=%s" > .gitattributes; mkdir sub
				for text in old plain; do echo $text > "sub/a b.secret"; touch -d "2001-01-0${#text}" sub/*; git add -A; git commit -qm $text; done`, c.setup, c.filter))
			stored := g.onHost("git ls-files -s sub")
			// Like another owner, another inode makes git look at the file again.
			g.onHost("cp -p sub/* copy; mv copy sub/*; git config core.trustctime false")
			g.inBox("cd sub; git status --porcelain; echo x > ../other; git add -A; git commit -qm other; git ls-files -s --full-name", true, stored)
			g.inBox("echo new > new.secret; git add -A", false, c.refusal)
			g.inBox(`echo PLAIN > "sub/a b.secret"; git commit -qam changed`, false, c.refusal)
			g.inBox("git checkout HEAD~2 -- sub", false, c.refusal)
			if got := g.onHost("git ls-files -s sub new.secret; cat sub/* 2>/dev/null | grep -vx PLAIN || true; ! grep -r hunter2 " + g.box); got != stored {
				t.Errorf("the host has %q, want %q", got, stored)
			}
		})
	}
}

func TestAKnownFilterRunsWhereTheSandboxHasIt(t *testing.T) {
	g := newTwoGits(t, `git lfs install; printf '*.bin filter=lfs\n*.ipynb filter=nb\n' > .gitattributes
		git config --global filter.nb.clean '"/opt/python3" -m nbstripout'; git config --global filter.nb.smudge cat`, "git-lfs", "rm")
	g.onHost(`printf '#!/bin/sh\ncat > /dev/null; echo stripped\n' > ` + g.path + "/nbstripout; chmod +x " + g.path + "/nbstripout")
	g.inBox(`echo real > a.bin; echo outputs > a.ipynb; git add -A; git commit -qm one; rm a.*; git checkout -q .
		cat a.bin a.ipynb; git cat-file -s :a.bin; git lfs install > /dev/null`, true, "real\nstripped\n126")
}
