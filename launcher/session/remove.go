package session

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/containerd/errdefs"

	"github.com/agentvm/agentvm/launcher/box"
	"github.com/agentvm/agentvm/launcher/image"
	"github.com/agentvm/agentvm/launcher/keeper"
	"github.com/agentvm/agentvm/launcher/project"
	"github.com/agentvm/agentvm/launcher/worktree"
)

// Extent is the set of a sandbox's parts that go, besides its VM.
type Extent int

// The extents.
const (
	// Root is what was written outside the home and the mounts.
	Root Extent = 1 << iota
	Home
	// Checkout is a worktree's.
	Checkout

	// VM leaves all files, and All none.
	VM  Extent = 0
	All        = Root | Home | Checkout
)

// Remove takes a sandbox down. Unless evenIfBusy, it returns [project.ErrBusy] for one that has sessions.
func (l *Launcher) Remove(ctx context.Context, id project.Identity, extent Extent, evenIfBusy bool) error {
	name := id.Name()
	lock, err := l.takeDown(ctx, name, evenIfBusy)
	if err != nil {
		return err
	}
	defer lock.Close()
	if extent&Root != 0 {
		if err := l.removeRoot(ctx, name); err != nil {
			return err
		}
	}
	if extent&Home != 0 {
		err = l.removeHome(id)
	}
	if err == nil && extent&Checkout != 0 {
		err = worktree.Of(l.Store, id).Remove()
	}
	if err == nil && extent&Root != 0 {
		err = l.Store.Forget(id)
	}
	return err
}

// StopUnlisted stops the VMs of the sandboxes whose records cannot be read, and returns their names.
func (l *Launcher) StopUnlisted(ctx context.Context) (stopped []string, problems error) {
	_, unread := l.Store.List()
	stopped = []string{}
	for _, name := range slices.Sorted(maps.Keys(unread)) {
		if !project.IsName(name) {
			continue
		}
		lock, err := l.takeDown(ctx, name, true)
		if err != nil {
			problems = errors.Join(problems, fmt.Errorf("%s: %w", name, err))
			continue
		}
		lock.Close()
		stopped = append(stopped, name)
	}
	return stopped, problems
}

// takeDown stops a sandbox's VM, and returns the lock that keeps it stopped.
func (l *Launcher) takeDown(ctx context.Context, name string, evenIfBusy bool) (*os.File, error) {
	if evenIfBusy && l.Engine != nil {
		_ = l.Stop(ctx, name) // this frees the lock from a start that hangs, and is tried again
	}
	lock, err := l.lock(ctx, name)
	if err != nil {
		return nil, err
	}
	if !evenIfBusy && l.Store.Place(name).HasSessions() {
		err = project.ErrBusy
	} else {
		err = l.stop(ctx, name)
	}
	if err != nil {
		lock.Close()
		return nil, err
	}
	return lock, nil
}

func (l *Launcher) removeRoot(ctx context.Context, name string) error {
	if l.Engine == nil {
		return nil
	}
	if err := l.SnapshotService(l.Snapshotter).Remove(ctx, snapshotOf(name)); !errdefs.IsNotFound(err) {
		return err
	}
	return nil
}

// removeHome also removes the logins that the host keeps for that home alone.
func (l *Launcher) removeHome(id project.Identity) error {
	if err := l.Store.Discard(l.Store.Home(id)); err != nil {
		return err
	}
	return l.forgetLogins(id)
}

// stop needs the sandbox's lock.
func (l *Launcher) stop(ctx context.Context, name string) error {
	if l.Engine == nil {
		return nil
	}
	place := l.Store.Place(name)
	if err := l.Stop(ctx, name); err != nil {
		return err
	}
	// There may be neither.
	_, _ = keeper.Ask(place, keeper.Request{Quit: true})
	_ = os.Remove(place.Path(stateFile))
	return nil
}

// Status is a sandbox's.
type Status string

// The statuses.
const (
	Busy    Status = "busy"
	Idle    Status = "idle"
	Stopped Status = "stopped"
	// Removed has only its home or checkout left.
	Removed Status = "removed"
)

// Status returns that of a sandbox.
func (l *Launcher) Status(ctx context.Context, name string) (Status, error) {
	if l.Store.Place(name).HasSessions() {
		return Busy, nil
	}
	if l.Engine == nil {
		return Stopped, nil
	}
	if running, err := l.Find(ctx, name); running != nil || err != nil {
		return Idle, err
	}
	if _, err := l.SnapshotService(l.Snapshotter).Stat(ctx, snapshotOf(name)); !errdefs.IsNotFound(err) {
		return Stopped, err
	}
	return Removed, nil
}

// Pruned is what has gone, or would.
type Pruned struct {
	Sandboxes []string `json:"sandboxes"`
	Images    []string `json:"images"`
	// Worktrees are the directories of finished worktree runs.
	Worktrees []string `json:"worktrees"`
}

// Prune removes the stopped sandboxes and the images that were last used before then, and the files of finished worktree runs.
// It takes no other home or checkout.
func (l *Launcher) Prune(ctx context.Context, before time.Time, dryRun bool) (Pruned, error) {
	pruned := Pruned{Sandboxes: []string{}, Images: []string{}}
	records, _ := l.Store.List() // the age of the others is not known, so they stay
	var problems error
	for _, r := range records {
		if !r.Used.Before(before) {
			continue
		}
		status, err := l.Status(ctx, r.Name())
		if err == nil && status == Stopped && !dryRun {
			err = l.Remove(ctx, r.Identity, Root, false)
		}
		if problems = errors.Join(problems, err); err == nil && status == Stopped {
			pruned.Sandboxes = append(pruned.Sandboxes, r.Name())
		}
	}
	if !dryRun {
		problems = errors.Join(problems, l.removeAbandonedSteps(ctx)) // independent: each part prunes what it can
	}
	finished, err := l.PruneFinished(ctx, before, dryRun)
	pruned.Worktrees, problems = append([]string{}, finished...), errors.Join(problems, err)
	images, err := image.Prune(ctx, l.Engine, before, dryRun)
	pruned.Images = append(pruned.Images, images...)
	return pruned, errors.Join(problems, err)
}

// removeAbandonedSteps is for builds whose client was killed.
func (l *Launcher) removeAbandonedSteps(ctx context.Context) error {
	all, err := l.ContainerService().List(ctx, box.Mine())
	for _, c := range all {
		if strings.HasPrefix(c.ID, image.BuildPrefix) && c.SnapshotKey == c.ID && time.Since(c.CreatedAt) > 24*time.Hour {
			err = errors.Join(err, l.Stop(ctx, c.ID))
		}
	}
	return err
}
