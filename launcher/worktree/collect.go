package worktree

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/agentvm/agentvm/launcher/gitconfig"
	"github.com/agentvm/agentvm/launcher/project"
	"github.com/agentvm/agentvm/policy/layers"
)

// Outcome is what a run has left.
type Outcome struct {
	// Branch is the run's, and Commits is how many it has gained in the project.
	Branch  string `json:"branch"`
	Commits int    `json:"commits"`
	// Others are the other branches that have gained commits, in the project and its submodules.
	Others []Delivery `json:"others,omitempty"`
	// Dirty is set if the checkout has work in progress: uncommitted changes, a stash, or commits that the run's branch could not take.
	Dirty bool `json:"dirty"`
	// Held is set if changes in the checkout wait for review.
	Held bool `json:"held,omitempty"`
	// Kept is the checkout, if the next run of its name will go on there.
	Kept string `json:"kept,omitempty"`
	// Finished is where the checkout and the home have gone otherwise.
	Finished *Finished `json:"finished,omitempty"`
}

// Delivery is a branch that has gained commits.
type Delivery struct {
	// Submodule is the path of the one that has the branch, if it is not the project's.
	Submodule string `json:"submodule,omitempty"`
	Branch    string `json:"branch"`
	Commits   int    `json:"commits"`
}

// Bounds on one collection. What is past them stays in the checkout.
const (
	maxBranches = 100
	collectTime = 15 * time.Minute
)

// Collect brings the commits of the checkout's branches to the project and its submodules. It never rewrites a branch.
// It needs no sandbox, and can be repeated.
func (w Worktree) Collect(ctx context.Context) (Outcome, error) {
	ctx, cancel := context.WithTimeout(ctx, collectTime)
	defer cancel()
	o := Outcome{Branch: w.Branch(), Kept: w.Dir()}
	known, err := readRecord(w.Dir())
	if err != nil {
		return o, err
	}
	// Submodules come first, so that the project has no commit that leads to a missing one.
	for i := range slices.Backward(known.Repositories) {
		r := &known.Repositories[i]
		if problem := w.collectFrom(ctx, r, &o); problem != nil {
			err = errors.Join(err, fmt.Errorf("bring the commits to %s: %w", filepath.Join(w.ID.Project, r.Path), problem))
		}
	}
	if problem := project.WriteJSON(recordPath(w.Dir()), known); problem != nil {
		err = errors.Join(err, problem)
	}
	return o, err
}

// collector brings one repository's commits from a snapshot of its clone.
type collector struct {
	*repository
	from *snapshot
	to   repo
	// branch is the run's, and known are the commits that the project has or has had.
	branch string
	known  []string
	done   []Delivery
}

func (w Worktree) collectFrom(ctx context.Context, r *repository, o *Outcome) error {
	if _, err := os.Lstat(filepath.Join(w.Dir(), r.GitDir)); r.Path != "." && (errors.Is(err, fs.ErrNotExist) || !w.hasRepository(r.Path)) {
		return nil // any commits are left to [Finished.Prune]
	}
	if !w.hasRepository(r.Path) {
		return errors.New("it is no longer a git repository")
	}
	if dir := filepath.Join(w.Dir(), r.GitDir); r.Path == "." && !isWholeGitDir(dir) {
		return fmt.Errorf("the sandbox has removed parts of %s, but no commit; in that checkout, run `agentvm undo` and then `git fsck --lost-found`", dir)
	}
	from, err := w.takeSnapshot(ctx, w.Dir(), r.GitDir)
	if err != nil {
		return err
	}
	defer from.close()
	// The file server does not judge the refs of a submodule's directory that git would not take for a repository.
	// This check follows the snapshot, since the sandbox may still be at work.
	if r.Path != "." && !isWholeGitDir(filepath.Join(w.Dir(), r.GitDir)) {
		return nil
	}
	c := collector{repository: r, from: from, to: w.inProject(r.Path), branch: w.Branch()}
	if err := c.prepare(ctx, w.Dir()); err != nil {
		return err
	}
	diverged, err := c.deliverAll(ctx)
	o.Dirty = o.Dirty || diverged || from.commit(ctx, "refs/stash") != ""
	for _, d := range c.done {
		if r.Path == "." && d.Branch == o.Branch {
			o.Commits += d.Commits
		} else {
			o.Others = append(o.Others, d)
		}
	}
	return err
}

func isWholeGitDir(dir string) bool {
	return !slices.ContainsFunc([]string{"HEAD", "objects", "refs"}, func(name string) bool {
		_, err := os.Lstat(filepath.Join(dir, name))
		return err != nil
	})
}

// oldBaseRef is where 56bf0a0 kept [repository.Base].
const oldBaseRef = "refs/agentvm/base"

func (c *collector) prepare(ctx context.Context, checkout string) error {
	gitDir := layers.GitDirOf(c.to.dir)
	c.Base = cmp.Or(c.Base, c.from.commit(ctx, oldBaseRef))
	if err := c.from.borrow(gitDir); err != nil {
		return err
	}
	refs, err := c.to.refs(ctx)
	if err != nil {
		return err
	}
	c.known = slices.Concat(idsOf(refs), c.Delivered, []string{c.Base})
	return bringLargeFiles(ctx, lfsStore{checkout, filepath.Join(c.GitDir, "lfs/objects")}, c.to)
}

// bringLargeFiles gives a repository the LFS objects that it lacks.
func bringLargeFiles(ctx context.Context, from lfsStore, to repo) error {
	config, err := gitconfig.Read(ctx, to.tools, to.dir)
	if err != nil {
		return err
	}
	return lfsStoreOf(layers.GitDirOf(to.dir), config).addAll(ctx, from)
}

// deliverAll reports whether the run's branch had to leave its commits to another.
func (c *collector) deliverAll(ctx context.Context) (diverged bool, err error) {
	others, err := c.from.refs(ctx, "refs/heads/")
	if err != nil {
		return false, err
	}
	// The run's branch follows HEAD, unless that would leave out commits of the checkout's branch of that name.
	head, tip := c.from.commit(ctx, "HEAD"), c.from.commit(ctx, "refs/heads/"+c.branch)
	if tip == "" || head != "" && c.from.isAncestor(ctx, tip, head) {
		tip = head
	}
	if tip != "" && tip != c.Base {
		// This branch also takes commits that the project has on others.
		before := []string{c.Base}
		if c.Base == "" {
			before = c.known
		}
		branch, err := c.deliver(ctx, tip, c.branch, before)
		if err != nil {
			return false, err
		}
		if diverged = branch != "" && branch != c.branch; branch == c.branch {
			c.Base = tip
		}
	}
	if head != "" {
		others = append(others, ref{"detached", head})
	}
	return diverged && c.Path == ".", c.deliverOthers(ctx, others)
}

func (c *collector) deliverOthers(ctx context.Context, others []ref) error {
	unknown, err := c.from.revList(ctx, idsOf(others), c.known)
	if err != nil {
		return err
	}
	slices.Sort(unknown)
	others = slices.DeleteFunc(others, func(r ref) bool {
		_, isNew := slices.BinarySearch(unknown, r.id)
		return !isNew
	})
	if len(others) > maxBranches {
		return fmt.Errorf("%d branches have new commits, and the limit is %d", len(others), maxBranches)
	}
	for _, r := range others {
		// No worktree's name has a +, and a / would clash with the run's branch.
		name := c.branch + "+" + strings.ReplaceAll(strings.TrimPrefix(r.name, "refs/heads/"), "/", "-")
		if _, err := c.deliver(ctx, r.id, name, c.known); err != nil {
			return err
		}
	}
	return nil
}

// deliver puts a commit on the first of NAME, NAME+2, NAME+3... that it can be added to, and returns that branch.
// It returns "" if known has the commit already.
func (c *collector) deliver(ctx context.Context, tip, name string, known []string) (string, error) {
	if fresh, err := c.from.revList(ctx, []string{tip}, known, "--max-count=1"); err != nil || len(fresh) == 0 {
		return "", err
	}
	// Moving a branch that is checked out would leave that working tree behind.
	checkedOut, err := c.to.git(ctx, "for-each-ref", "--format=%(if)%(worktreepath)%(then)%(refname)%(end)", "refs/heads/agentvm/")
	if err != nil {
		return "", err
	}
	for n := 1; n <= maxBranches; n++ {
		branch := name
		if n > 1 {
			branch = fmt.Sprintf("%s+%d", name, n)
		}
		old := c.to.commit(ctx, "refs/heads/"+branch)
		switch {
		case old == "":
			return branch, c.fetch(ctx, tip, branch, known)
		case c.from.isAncestor(ctx, tip, old):
			c.noteDelivered(tip)
			return branch, nil
		case c.from.isAncestor(ctx, old, tip) && !slices.Contains(split(checkedOut, '\n'), "refs/heads/"+branch):
			return branch, c.fetch(ctx, tip, branch, []string{old})
		}
	}
	return "", fmt.Errorf("%s and %d branches after it have other commits; delete some", name, maxBranches-1)
}

// fetch has git check each object, and that the branch only gains commits.
func (c *collector) fetch(ctx context.Context, tip, branch string, before []string) error {
	gained, err := c.from.revList(ctx, []string{tip}, before)
	if err != nil {
		return err
	}
	const offered = "refs/agentvm-offered"
	if _, err := c.from.git(ctx, "update-ref", "--no-deref", offered, tip); err != nil {
		return err
	}
	if _, err := c.to.with("fetch.fsckObjects", "true").git(ctx, append(slices.Clip(fetchOptions), c.from.dir, offered+":refs/heads/"+branch)...); err != nil {
		return err
	}
	// Git only warns when it refuses a shallow history.
	if c.to.commit(ctx, "refs/heads/"+branch) != tip {
		return fmt.Errorf("git did not update %s; the checkout's history may be shallow", branch)
	}
	c.noteDelivered(tip)
	c.done = append(c.done, Delivery{Submodule: strings.TrimSuffix(prefixOf(c.Path), "/"), Branch: branch, Commits: len(gained)})
	return nil
}

func (c *collector) noteDelivered(tip string) {
	if !slices.Contains(c.Delivered, tip) {
		c.Delivered, c.known = append(c.Delivered, tip), append(c.known, tip)
	}
}
