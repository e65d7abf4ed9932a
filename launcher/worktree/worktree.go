// Package worktree gives a run a branch and a checkout of its own.
//
// The checkout is a clone, and not one of git's worktrees, which could change every branch.
// Once a sandbox has had it, the host's git never runs in it: commits come back as a bundle.
package worktree

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	"github.com/agentvm/agentvm/policy/hosttool"
	"github.com/agentvm/agentvm/policy/layers"
)

// Worktree is one run's.
type Worktree struct {
	Name string
	// Project is the top of the main tree, and Dir that of the checkout.
	Project, Dir string
	Tools        hosttool.Runner
}

var validName = regexp.MustCompile(`^[A-Za-z0-9]+([_.-][A-Za-z0-9]+)*$`)

// CheckName fails for a name that is not safe as a branch's.
func CheckName(name string) error {
	if !validName.MatchString(name) || len(name) > 60 || strings.HasSuffix(name, ".lock") {
		return fmt.Errorf("%.100q is not a worktree's name, which has up to 60 letters and digits, with _, . or - between them", name)
	}
	return nil
}

// Branch returns the name of its branch, in the checkout and in the project.
func (w Worktree) Branch() string { return "agentvm/" + w.Name }

func (w Worktree) git(ctx context.Context, dir string, args ...string) (string, error) {
	output, err := w.Tools.Await(ctx, nil, "git", append([]string{"-C", dir, "-c", "core.hooksPath=/dev/null"}, args...)...)
	return strings.TrimSpace(string(output)), err
}

// Create makes the checkout, unless an earlier run has left it. It starts at the branch if the project has that, and otherwise at HEAD.
func (w Worktree) Create(ctx context.Context) error {
	if _, err := os.Stat(w.Dir); err == nil {
		return nil
	}
	start, err := w.git(ctx, w.Project, "rev-parse", "--verify", "refs/heads/"+w.Branch())
	if err != nil {
		if start, err = w.git(ctx, w.Project, "rev-parse", "--verify", "HEAD"); err != nil {
			return fmt.Errorf("a worktree needs a git repository with a commit: %w", err)
		}
	}
	// A sandbox can have written that file, and would get the commits of the repository that it names.
	if _, err := os.Lstat(filepath.Join(layers.GitDirOf(w.Project), "objects/info/alternates")); err == nil {
		return errors.New("the repository borrows objects through objects/info/alternates, and a worktree needs one that has its own")
	}
	draft := w.Dir + ".new"
	defer os.RemoveAll(draft)
	if err := errors.Join(os.RemoveAll(draft), os.MkdirAll(filepath.Dir(draft), 0o700)); err != nil {
		return err
	}
	// Through a hard link, the sandbox could change the project's own objects.
	steps := [][]string{
		{"clone", "--quiet", "--no-hardlinks", "--no-checkout", "--template=", "--origin", "origin", w.Project, draft},
		{"-C", draft, "checkout", "--quiet", "-B", w.Branch(), start},
		{"-C", draft, "update-ref", baseRef, start},
	}
	if origin, err := w.git(ctx, w.Project, "config", "remote.origin.url"); err == nil {
		steps = append(steps, []string{"-C", draft, "config", "--", "remote.origin.url", withoutPassword(origin)})
	}
	for _, args := range steps {
		if err := w.plainGit(ctx, args); err != nil {
			return fmt.Errorf("make the worktree: %w", err)
		}
	}
	return os.Rename(draft, w.Dir)
}

// plainGit has none of the user's settings, among which are filters that a commit can call on.
func (w Worktree) plainGit(ctx context.Context, args []string) error {
	cmd, err := w.Tools.Command(ctx, "git", args...)
	if err != nil {
		return err
	}
	if args[0] != "clone" { // that checks nothing out, and may need safe.directory
		cmd.Env = append(cmd.Env, "GIT_CONFIG_GLOBAL=/dev/null", "GIT_CONFIG_NOSYSTEM=1")
	}
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("git: %w: %.300s", err, output)
	}
	return nil
}

// baseRef is the newest commit of the checkout's branch that the project has.
const baseRef = "refs/agentvm/base"

func withoutPassword(address string) string {
	if u, err := url.Parse(address); err == nil && strings.HasPrefix(u.Scheme, "http") {
		u.User = nil
		return u.String()
	}
	return address
}

// Git runs git in the checkout, wherever the run was. It returns the output, unless it is given a writer for that.
type Git func(ctx context.Context, stdout io.Writer, args ...string) (string, error)

// Outcome is what a run has left.
type Outcome struct {
	Branch string `json:"branch"`
	// Commits is how many the project's branch has gained.
	Commits int `json:"commits"`
	// Dirty is set if the checkout holds work that the branch lacks.
	Dirty bool `json:"dirty"`
	// Kept is the checkout, if it has not been removed.
	Kept string `json:"kept,omitempty"`
}

// Collect brings the checkout's commits to the project's branch. It never rewrites that.
func (w Worktree) Collect(ctx context.Context, git Git) (Outcome, error) {
	o := Outcome{Branch: w.Branch(), Dirty: true}
	count, err := git(ctx, nil, "rev-list", "--count", baseRef+"..HEAD")
	if err != nil {
		return o, err
	}
	if commits, _ := strconv.Atoi(strings.TrimSpace(count)); commits > 0 {
		if err := w.fetch(ctx, git); err != nil {
			return o, fmt.Errorf("bring the commits to %s: %w", w.Branch(), err)
		}
		o.Commits = commits
	}
	changes, changesErr := git(ctx, nil, "status", "--porcelain", "--untracked-files=normal")
	elsewhere, err := git(ctx, nil, "rev-list", "--max-count=1", "--branches", "--glob=refs/stas[h]", "--not", "HEAD", "--remotes")
	if err := cmp.Or(changesErr, err); err != nil {
		return o, err
	}
	o.Dirty = changes+elsewhere != ""
	return o, nil
}

// maxBundle is the default quota of the checkout.
const maxBundle = 16 << 30

// bounded fails past maxBundle.
type bounded struct {
	to      io.Writer
	written int64
}

func (b *bounded) Write(p []byte) (int, error) {
	if b.written += int64(len(p)); b.written > maxBundle {
		return 0, errors.New("the commits are too large")
	}
	return b.to.Write(p)
}

func (w Worktree) fetch(ctx context.Context, git Git) error {
	bundle, err := os.CreateTemp(filepath.Dir(w.Dir), "*.bundle")
	if err != nil {
		return err
	}
	defer os.Remove(bundle.Name())
	_, err = git(ctx, &bounded{to: bundle}, "bundle", "create", "--quiet", "-", baseRef+"..HEAD")
	if err := errors.Join(err, bundle.Close()); err != nil {
		return err
	}
	// Anything else by that name, git would take for a file that leads to another repository.
	if _, err := w.git(ctx, w.Project, "bundle", "verify", "--quiet", bundle.Name()); err != nil {
		return err
	}
	if _, err := w.git(ctx, w.Project, "-c", "fetch.fsckObjects=true", "fetch", "--no-tags", "--no-recurse-submodules", "--no-write-fetch-head",
		"--no-auto-maintenance", bundle.Name(), "HEAD:refs/heads/"+w.Branch()); err != nil {
		return err
	}
	tip, err := w.git(ctx, w.Project, "rev-parse", "refs/heads/"+w.Branch())
	if err == nil {
		_, err = git(ctx, nil, "update-ref", baseRef, tip)
	}
	return err
}

// OnHost is [Git] for a run that had no sandbox.
func (w Worktree) OnHost(ctx context.Context, stdout io.Writer, args ...string) (string, error) {
	output, err := w.Tools.Await(ctx, nil, "git", append([]string{"-C", w.Dir}, args...)...)
	if err == nil && stdout != nil {
		_, err = stdout.Write(output)
	}
	return string(output), err
}
