package worktree

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/agentvm/agentvm/launcher/project"
	"github.com/agentvm/agentvm/policy"
)

// fixture is a user's home with a project that has one commit, and its worktree x.
type fixture struct {
	Worktree
	t    *testing.T
	home string
}

func newFixture(t *testing.T) *fixture {
	t.Helper()
	home, err := filepath.EvalSymlinks(t.TempDir())
	must(t, err)
	t.Setenv("HOME", home)
	t.Setenv("XDG_CONFIG_HOME", home+"/.config")
	t.Setenv("GIT_CONFIG_NOSYSTEM", "1")
	f := &fixture{t: t, home: home, Worktree: worktreeIn(home)}
	f.sh(home, `git config --global user.name Dev; git config --global user.email dev@example.com
		git config --global init.defaultBranch main; git config --global protocol.file.allow always
		git init -q "My App"; cd "My App"; echo one > file; echo out > .gitignore; git add -A; git commit -qm one`)
	return f
}

func worktreeIn(home string) Worktree {
	store := project.Store{State: home + "/state", Data: home + "/data", Runtime: home + "/run"}
	return Of(store, project.Identity{Project: home + "/My App", Worktree: "x", Tier: policy.Owner, Environment: policy.InSandbox})
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// sh returns a script's output. The script's `commit NAME` makes a commit with a file of that name.
func (f *fixture) sh(dir, script string) string {
	f.t.Helper()
	cmd := exec.CommandContext(f.t.Context(), "sh", "-ec", `commit() { echo "$1" > "$1"; git add "$1"; git commit -qm "$1"; }; `+script)
	var stderr strings.Builder
	cmd.Dir, cmd.Stderr = dir, &stderr
	output, err := cmd.Output()
	if err != nil {
		f.t.Fatalf("%s: %v\n%s", script, err, &stderr)
	}
	return strings.TrimSpace(string(output))
}

func (f *fixture) inMain(script string) string {
	f.t.Helper()
	return f.sh(f.ID.Project, script)
}

func (f *fixture) inCheckout(script string) string {
	f.t.Helper()
	return f.sh(f.Dir(), script)
}

func (f *fixture) create() string {
	f.t.Helper()
	notes, err := f.Create(f.t.Context())
	must(f.t, err)
	return strings.Join(notes, "\n")
}

func (f *fixture) collect() Outcome {
	f.t.Helper()
	outcome, err := f.Collect(f.t.Context())
	must(f.t, err)
	return outcome
}

// run is a whole run up to its collection.
func (f *fixture) run(script string) Outcome {
	f.t.Helper()
	f.create()
	f.inCheckout(script)
	return f.collect()
}

func (f *fixture) retire() Finished {
	f.t.Helper()
	finished, err := f.Retire(time.Now())
	must(f.t, err)
	return finished
}

// expire retires the checkout and prunes it.
func (f *fixture) expire() {
	f.t.Helper()
	finished := f.retire()
	must(f.t, finished.Prune(f.t.Context(), f.Store))
	if _, err := os.Lstat(finished.Dir); err == nil {
		f.t.Errorf("%s was not removed", finished.Dir)
	}
}

// archived returns the subjects of the commits that the archives have after a collection of their garbage.
func (f *fixture) archived() string {
	f.t.Helper()
	return f.sh(f.home, `for dir in data/commits/v1/*/*.git; do
		if [ -e "$dir" ]; then git -C "$dir" gc -q --prune=now; git -C "$dir" fsck >&2; git -C "$dir" log --all --format=%s; fi; done | sort -u`)
}

const listBranches = "git branch --format='%(refname:short) %(subject)'"

func (f *fixture) expect(got string, want ...string) {
	f.t.Helper()
	if got != strings.Join(want, "\n") {
		f.t.Errorf("got:\n%s\nwant:\n%s", got, strings.Join(want, "\n"))
	}
}

func (f *fixture) expectIn(text string, parts ...string) {
	f.t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			f.t.Errorf("%q is not in:\n%s", part, text)
		}
	}
}
