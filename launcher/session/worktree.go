package session

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/agentvm/agentvm/launcher/box"
	"github.com/agentvm/agentvm/launcher/login"
	"github.com/agentvm/agentvm/launcher/project"
	"github.com/agentvm/agentvm/launcher/receipt"
	"github.com/agentvm/agentvm/launcher/worktree"
	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/policy/layers"
	"github.com/agentvm/agentvm/runtime/share/held"
)

// statusTime bounds the wait for a guest's git, which the run may have replaced.
const statusTime = 15 * time.Minute

// checkoutInUse is held from when a run has found the checkout, which is before it has a session.
const checkoutInUse = "checkout"

// CreateWorktree makes the checkout of a wish that names one, unless it is there.
func (l *Launcher) CreateWorktree(ctx context.Context, w *Wish) error {
	place := l.Store.Place(w.Record.Name())
	lock, err := l.lock(ctx, w.Record.Name())
	if err != nil {
		return err
	}
	defer lock.Close()
	// The record comes first, so that no checkout is without one that leads to it.
	if err := l.Store.Save(w.Record); err != nil {
		return err
	}
	tree := worktree.New(l.Store, w.Record.Identity, w.Stack.Checkout.Tools())
	w.newCheckout = !tree.Exists()
	notes, err := tree.Create(ctx)
	if err != nil {
		return errors.Join(err, l.Store.Forget(w.Record.Identity))
	}
	for _, note := range notes {
		l.UI.Warn(note)
	}
	if w.checkoutHold, err = place.Hold(checkoutInUse); err == nil && !w.Record.Environment.HasContainer() {
		w.hold, err = place.Join()
	}
	return err
}

// Abandon removes a checkout that was made for a run that has not come about, unless another run has had it meanwhile.
func (r Run) Abandon(ctx context.Context) {
	if !r.Wish.newCheckout {
		return
	}
	if r.Wish.checkoutHold.Close(); worktree.Of(r.Store, r.Wish.Record.Identity).IsReused() {
		return
	}
	if err := unlessBusy(r.Remove(context.WithoutCancel(ctx), r.Wish.Record.Identity, All, false)); err != nil {
		r.UI.Warn(err.Error())
	}
}

// finishWorktree closes the session, brings the commits to the project, and retires the checkout of a clean run.
func (r Run) finishWorktree(ctx context.Context, result *receipt.Receipt, succeeded bool) error {
	defer r.UI.Begin("collecting the commits")()
	id := r.Wish.Record.Identity
	tree, place := worktree.New(r.Store, id, r.Wish.Stack.Checkout.Tools()), r.Store.Place(id.Name())
	dirty := r.hasUncommitted(ctx, tree, result.TimedOut)
	if r.Session != nil {
		r.Session.Close()
	}
	r.Wish.hold.Close()
	r.Wish.checkoutHold.Close()
	result.Worktree = &worktree.Outcome{Branch: tree.Branch(), Dirty: dirty, Kept: tree.Dir()}
	lock, err := r.lock(ctx, id.Name())
	if err != nil {
		return err
	}
	defer lock.Close()
	// The VM stops first, since what runs in its background could still commit.
	done := succeeded && !dirty && !place.HasSessions() && !place.IsHeld(checkoutInUse)
	if done {
		err = r.stop(ctx, id.Name())
	}
	outcome, collectErr := tree.Collect(ctx)
	outcome.Dirty, outcome.Held = outcome.Dirty || dirty, hasHeld(r.Node.HeldDir, tree.Dir())
	result.Worktree = &outcome
	if err := errors.Join(err, collectErr); err != nil || !done || outcome.Dirty {
		return err
	}
	if err := r.removeRoot(ctx, id.Name()); err != nil {
		return err
	}
	if outcome.Held {
		return tree.MarkDone()
	}
	result.Held = []string{}
	return r.retire(tree, &outcome, r.Node.HeldDir)
}

// hasUncommitted asks the git that the run had, which alone has its filters and sees what is held.
// A wrong answer costs nothing at once, as a clean checkout is kept for a week too.
func (r Run) hasUncommitted(ctx context.Context, tree worktree.Worktree, isLate bool) bool {
	ctx, cancel := context.WithTimeout(ctx, map[bool]time.Duration{false: statusTime, true: time.Minute}[isLate])
	defer cancel()
	var (
		args    = []string{"--no-optional-locks", "status", "--porcelain", "--untracked-files=normal", "--ignore-submodules=none"}
		changes string
		err     error
	)
	if r.Session != nil {
		changes, err = r.Session.Check(ctx, box.Process{Args: append([]string{"git"}, args...)})
	} else {
		var output []byte
		output, err = tree.Tools.Await(ctx, nil, "git", append([]string{"-C", tree.Dir()}, args...)...)
		changes = string(output)
	}
	if err != nil {
		logrus.WithError(err).Info("look for uncommitted changes in the checkout")
	}
	return err != nil || strings.TrimSpace(changes) != ""
}

// retire needs the sandbox's lock, and its VM to have stopped.
func (l *Launcher) retire(tree worktree.Worktree, outcome *worktree.Outcome, store string) error {
	projects := heldProjects(store, tree.Dir())
	finished, err := tree.Retire(time.Now())
	if !tree.Exists() {
		outcome.Kept, outcome.Finished = "", &finished
	}
	if err != nil {
		return fmt.Errorf("put the finished checkout aside: %w", err)
	}
	// What is left there was only for the sandbox to see, such as its remote-tracking branches.
	for _, p := range projects {
		if err := p.Forget(); err != nil {
			logrus.WithError(err).Info("drop what was held for the worktree")
		}
	}
	if err := l.forgetLogins(tree.ID); err != nil {
		return err
	}
	return l.Store.Forget(tree.ID)
}

// forgetLogins removes those that the host keeps for one home alone.
func (l *Launcher) forgetLogins(id project.Identity) error {
	return login.Store(layers.Dirs{State: l.Store.State}.Logins()).ForgetHome(id.Name())
}

func hasHeld(store, checkout string) bool { return countHeld(store, checkout) > 0 }

// countHeld returns how many changes in a checkout wait for review. Those that cannot be read count as one.
func countHeld(store, checkout string) (n int) {
	for _, p := range heldProjects(store, checkout) {
		changes, err := p.Changes()
		if n += len(changes); err != nil && !errors.Is(err, fs.ErrNotExist) {
			n++
		}
	}
	return n
}

// heldProjects leaves out those of an earlier checkout at that path.
func heldProjects(store, checkout string) []held.Project {
	checkout = layers.Resolve(checkout)
	projects, _ := held.Projects(store, checkout) // a record that cannot be repaired is another directory's
	return slices.DeleteFunc(projects, func(p held.Project) bool { return !policy.Within(checkout, p.Path) || p.IsGone() })
}

// Worktrees returns those whose checkouts are in place, for the projects at, above and below a directory.
func (l *Launcher) Worktrees(dir string) (trees []worktree.Worktree) {
	records, _ := l.Store.List() // `agentvm ls` reports the others
	for _, r := range records {
		if tree := worktree.Of(l.Store, r.Identity); r.Worktree != "" && isRelated(r.Project, dir) && tree.Exists() {
			trees = append(trees, tree)
		}
	}
	return trees
}

func isRelated(a, b string) bool { return policy.Within(a, b) || policy.Within(b, a) }

// BeginReview notes what is held for the worktrees. The function that it returns is for the review's end:
// it brings to the projects the commits that the review has let into the checkouts.
func (l *Launcher) BeginReview(store string) (end func(context.Context) ([]worktree.Outcome, error)) {
	trees, before := l.Worktrees("/"), map[string]int{}
	for _, tree := range trees {
		before[tree.Dir()] = countHeld(store, tree.Dir())
	}
	return func(ctx context.Context) (outcomes []worktree.Outcome, problems error) {
		for _, tree := range trees {
			if before[tree.Dir()] > 0 && countHeld(store, tree.Dir()) != before[tree.Dir()] {
				outcome, err := l.collectReviewed(ctx, tree, store)
				outcomes, problems = append(outcomes, outcome), errors.Join(problems, err)
			}
		}
		return outcomes, problems
	}
}

func (l *Launcher) collectReviewed(ctx context.Context, tree worktree.Worktree, store string) (worktree.Outcome, error) {
	lock, err := l.lock(ctx, tree.ID.Name())
	if err != nil {
		return worktree.Outcome{Branch: tree.Branch(), Kept: tree.Dir()}, err
	}
	defer lock.Close()
	outcome, err := tree.Collect(ctx)
	if outcome.Held = hasHeld(store, tree.Dir()); err == nil && tree.IsDone() && !outcome.Held && !outcome.Dirty {
		err = l.retire(tree, &outcome, store)
	}
	return outcome, err
}
