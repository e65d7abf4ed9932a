// Package gittest runs tests with real git: the machine's, and that of Debian 13 in each format of a repository.
package gittest

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// Git is a git program, and the format of the repositories that it makes.
type Git struct {
	// Name is the subtest's, and Program the path of git.
	Name, Program string
	// Reftable and HashSize are the format.
	Reftable bool
	HashSize int
}

// All returns each git. The machine's comes first. It fails if `make unit` or `make test-tools` has not fetched the other.
func All(t testing.TB) []Git {
	t.Helper()
	own, err := exec.LookPath("git")
	if err != nil {
		t.Fatal(err)
	}
	dir, err := os.Getwd()
	if err != nil {
		t.Fatal(err)
	}
	for ; dir != "/"; dir = filepath.Dir(dir) {
		newer := filepath.Join(dir, "_output/tools/git-13/bin/git")
		if _, err := os.Stat(newer); err == nil {
			return []Git{
				{Name: "machine", Program: own, HashSize: 20},
				{Name: "debian13", Program: newer, HashSize: 20},
				{Name: "reftable", Program: newer, HashSize: 20, Reftable: true},
				{Name: "sha256", Program: newer, HashSize: 32},
				{Name: "reftable-sha256", Program: newer, HashSize: 32, Reftable: true},
			}
		}
	}
	t.Fatal("the git of Debian 13 is missing; run `make git-13`")
	return nil
}

// Each runs a subtest with each git.
func Each(t *testing.T, test func(*testing.T, Git)) {
	t.Helper()
	for _, git := range All(t) {
		t.Run(git.Name, func(t *testing.T) { test(t, git) })
	}
}

// Env returns an environment in which `git` is this one, has an identity, and reads no config of the user's or the machine's.
// In it, `git init` and `git clone` make this format.
func (g Git) Env() []string {
	refs, hash := "files", "sha1"
	if g.Reftable {
		refs = "reftable"
	}
	if g.HashSize == 32 {
		hash = "sha256"
	}
	return []string{
		"PATH=" + filepath.Dir(g.Program) + ":" + os.Getenv("PATH"), "HOME=/nonexistent", "LC_ALL=C",
		"GIT_CONFIG_NOSYSTEM=1", "GIT_DEFAULT_REF_FORMAT=" + refs, "GIT_DEFAULT_HASH=" + hash, "GIT_EDITOR=true",
		"GIT_AUTHOR_NAME=Test", "GIT_AUTHOR_EMAIL=test@example.com", "GIT_COMMITTER_NAME=Test", "GIT_COMMITTER_EMAIL=test@example.com",
		"GIT_CONFIG_COUNT=3", "GIT_CONFIG_KEY_0=init.defaultBranch", "GIT_CONFIG_VALUE_0=main",
		"GIT_CONFIG_KEY_1=gc.autoDetach", "GIT_CONFIG_VALUE_1=false", "GIT_CONFIG_KEY_2=protocol.file.allow", "GIT_CONFIG_VALUE_2=always",
	}
}

// Command returns a git command that runs in a directory.
func (g Git) Command(t testing.TB, dir string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), g.Program, args...)
	cmd.Dir, cmd.Env = dir, g.Env()
	return cmd
}

// Run runs git in a directory, and returns its output without the last newline. It fails the test if git fails.
func (g Git) Run(t testing.TB, dir string, args ...string) string {
	t.Helper()
	return g.Input(t, dir, "", args...)
}

// Input is Run with a text as standard input.
func (g Git) Input(t testing.TB, dir, input string, args ...string) string {
	t.Helper()
	cmd := g.Command(t, dir, args...)
	cmd.Stdin = strings.NewReader(input)
	return output(t, cmd)
}

// Shell is Run for a script, which stops at the first command that fails.
func (g Git) Shell(t testing.TB, dir, script string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "sh", "-ec", script)
	cmd.Dir, cmd.Env = dir, g.Env()
	return output(t, cmd)
}

// Init returns the working tree of a new repository, whose branch is main.
func (g Git) Init(t testing.TB) string {
	t.Helper()
	dir := t.TempDir()
	g.Run(t, dir, "init", "-q")
	return dir
}

func output(t testing.TB, cmd *exec.Cmd) string {
	t.Helper()
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, &stderr)
	}
	return strings.TrimSuffix(string(out), "\n")
}
