package session

import (
	"context"
	"errors"
	"io"
	"os"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/agentvm/agentvm/launcher/box"
	"github.com/agentvm/agentvm/launcher/receipt"
	"github.com/agentvm/agentvm/launcher/worktree"
	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/policy/layers"
	"github.com/agentvm/agentvm/runtime/share/held"
)

// collectTime bounds the wait for a guest's git, which the run may have replaced.
// lateCollectTime is for a run that is past its timeout.
const collectTime, lateCollectTime = 15 * time.Minute, 2 * time.Minute

func (l *Launcher) worktreeOf(w *Wish) worktree.Worktree {
	id := w.Record.Identity
	return worktree.Worktree{Name: id.Worktree, Project: id.Project, Dir: l.Store.Checkout(id), Tools: w.Stack.Checkout.Tools()}
}

// CreateWorktree makes the checkout of a wish that names one, unless it is there.
func (l *Launcher) CreateWorktree(ctx context.Context, w *Wish) error {
	lock, err := l.lock(ctx, w.Record.Name())
	if err != nil {
		return err
	}
	defer lock.Close()
	_, missing := os.Stat(l.Store.Checkout(w.Record.Identity))
	if err := l.worktreeOf(w).Create(ctx); err != nil {
		return err
	}
	if w.newCheckout = missing != nil; !w.Record.Environment.HasContainer() {
		w.hold, err = l.Store.Place(w.Record.Name()).Join()
	}
	return errors.Join(err, l.Store.Save(w.Record))
}

// Abandon removes a checkout that was made for a run that has not come about.
func (r Run) Abandon(ctx context.Context) {
	if r.Wish.newCheckout {
		if err := unlessBusy(r.Remove(context.WithoutCancel(ctx), r.Wish.Record.Identity, All, false)); err != nil {
			r.UI.Warn(err.Error())
		}
	}
}

// finishWorktree brings the commits home, closes the session, and removes what a clean run leaves.
func (r Run) finishWorktree(ctx context.Context, result *receipt.Receipt, succeeded bool) error {
	defer r.UI.Begin("collecting the commits")()
	tree := r.worktreeOf(r.Wish)
	git := tree.OnHost
	if r.Session != nil {
		git = func(ctx context.Context, stdout io.Writer, args ...string) (string, error) {
			return r.Session.Check(ctx, box.Process{Args: append([]string{"git"}, args...), Stdout: stdout})
		}
	}
	collecting, cancel := context.WithTimeout(ctx, map[bool]time.Duration{false: collectTime, true: lateCollectTime}[result.TimedOut])
	defer cancel()
	outcome, err := tree.Collect(collecting, git)
	if result.Worktree, outcome.Kept = &outcome, tree.Dir; r.Session != nil {
		r.Session.Close()
	} else {
		r.Wish.hold.Close()
	}
	if err != nil || !succeeded || outcome.Dirty {
		return err
	}
	dir := layers.Resolve(tree.Dir)
	if err := r.Remove(ctx, r.Wish.Record.Identity, All, false); err != nil {
		return unlessBusy(err)
	}
	// What was committed of those is on the branch.
	outcome.Kept, result.Held = "", []string{}
	dropHeld(r.Node.HeldDir, dir)
	return nil
}

// dropHeld forgets the changes that wait for a directory that is gone.
func dropHeld(store, dir string) {
	projects, problems := held.Projects(store)
	for _, p := range projects {
		if !policy.Within(dir, p.Path) {
			continue
		}
		changes, err := p.Changes()
		for _, change := range changes {
			err = errors.Join(err, change.Drop())
		}
		problems = errors.Join(problems, err)
	}
	if problems != nil {
		logrus.WithError(problems).Info("drop what was held for the worktree")
	}
}
