// Package session brings a project's sandbox to what a run wishes for, and counts the run as in it.
//
//	stopped ──Attach──> running ──no session for a while, or Stop──> stopped ──Remove──> only its home
//	                     │   ^
//	  Attach with another wish: CPUs, memory, egress and ports change in place;
//	  all else starts it again, unless that would end a session and the user does not agree
package session

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/containerd/containerd/v2/core/leases"
	"github.com/containerd/containerd/v2/core/snapshots"
	"github.com/containerd/errdefs"

	"github.com/agentvm/agentvm/launcher/box"
	"github.com/agentvm/agentvm/launcher/inside"
	"github.com/agentvm/agentvm/launcher/keeper"
	"github.com/agentvm/agentvm/launcher/project"
	"github.com/agentvm/agentvm/policy"
)

// UI is the user.
type UI struct {
	// Begin is told of what may take long, and returns what is told of its end.
	Begin func(what string) (end func())
	// Output gets what a guest prints while it is made ready.
	Output io.Writer
	Warn   func(text string)
	// Approve returns nil if the user agrees to a grant, and Confirm true if they agree to ending other sessions.
	Approve func(text string) error
	Confirm func(question string) bool
	// CanConfirm is false if there is nobody to ask.
	CanConfirm func() bool
}

// Launcher has a user's sandboxes in one containerd.
type Launcher struct {
	*box.Engine
	Store project.Store
	UI    UI
	// KeeperArgs returns those with which this program becomes a sandbox's keeper.
	KeeperArgs func(name string) []string
	// inherited names the secrets whose values [Launcher.Inherit] has taken from a running sandbox.
	inherited []string
	// inheritedFrom is that sandbox's [state.Provider].
	inheritedFrom string
}

// Session is one run's hold on a running sandbox.
type Session struct {
	*box.Box
	// Env goes over the container's own, in each process.
	Env []string
	// Outdated is set if the sandbox is not the one that was wished for.
	Outdated bool
	Ports    []policy.PublishedPort
	// Enforced sums up the policy that the sandbox has.
	Enforced []string
	hold     *os.File
}

// Close leaves the sandbox running.
func (s *Session) Close() { s.hold.Close() }

func (l *Launcher) lock(ctx context.Context, name string) (*os.File, error) {
	return l.Store.Place(name).Change(ctx, func() func() { return l.UI.Begin("waiting for another agentvm that is busy with " + name) })
}

// Attach starts the sandbox, or joins it.
func (l *Launcher) Attach(ctx context.Context, w *Wish) (*Session, error) {
	name := w.Record.Name()
	lock, err := l.lock(ctx, name)
	if err != nil {
		return nil, err
	}
	defer lock.Close()
	ctx, release, err := l.WithLease(ctx, leases.WithRandomID(), leases.WithExpiration(24*time.Hour))
	if err != nil {
		return nil, err
	}
	defer func() { _ = release(context.WithoutCancel(ctx)) }() // it expires too

	if w.Spec.Runtime == box.Runc && !l.Rootless {
		w.asClient()
	}
	built, err := l.image(ctx, w)
	if err != nil {
		return nil, err
	}
	w.Spec.Env = w.env(built.Env())
	furnishings, notes, err := w.furnishings(ctx)
	if err != nil {
		return nil, err
	}
	if err := l.offerEntered(ctx, w); err != nil {
		return nil, err
	}
	wished := w.state(built.Snapshot(), furnishings)
	if err := l.checkInherited(wished); err != nil {
		return nil, err
	}
	s, has, err := l.reconcile(ctx, w, &wished)
	if err != nil {
		return nil, err
	}
	if s.Outdated {
		s.Env = has.LoginEnv
		return s, l.join(s, name, has)
	}
	isNew := s.Box == nil
	if isNew {
		// Only now has any VM of an earlier release stopped, whose agent read its login from the home.
		if moved, err := l.migrateLogins(ctx, w); err != nil {
			return nil, err
		} else if moved {
			wished = w.state(built.Snapshot(), furnishings)
		}
		if s.Box, err = l.start(ctx, w, built.Snapshot()); err != nil {
			return nil, err
		}
	}
	if wished.MountSources = has.MountSources; isNew {
		wished.MountSources = sourcesOf(w.Spec.Mounts)
	}
	wished.LoginEnv, err = l.makeReady(ctx, s, w, isNew, func(ctx context.Context) error {
		if has.Home == wished.Home {
			return nil
		}
		return l.furnish(ctx, s, furnishings, notes)
	})
	if err == nil {
		err = l.saveAndJoin(s, w, wished)
	}
	if err != nil && isNew {
		err = errors.Join(err, s.Stop(ctx))
	}
	return s, err
}

func (l *Launcher) saveAndJoin(s *Session, w *Wish, has state) error {
	if err := l.Store.Save(w.Record); err != nil {
		return err
	}
	if err := has.save(l.Store.Place(w.Record.Name())); err != nil {
		return err
	}
	return l.join(s, w.Record.Name(), has)
}

// makeReady prepares a running sandbox for the session's command, and returns the variables with its logins' placeholders.
func (l *Launcher) makeReady(ctx context.Context, s *Session, w *Wish, isNew bool, fillHome func(context.Context) error) (loginEnv []string, err error) {
	// The guest has a say in how long these take.
	ctx, cancel := w.whileReadying(ctx)
	defer cancel()
	if s.Env = w.Spec.Env; !isNew && w.Record.Environment.Isolates() {
		// Another session may have brought a newer value than the sandbox's first.
		s.Env = box.WithPlaceholders(s.Env, l.inherited)
	}
	if _, err := l.askKeeper(w.Record.Name(), keeper.Request{Secrets: w.secrets()}); err != nil {
		return nil, err
	}
	if err := fillHome(ctx); err != nil {
		return nil, err
	}
	loginEnv = l.setUpAgent(w)
	if s.Env = slices.Concat(s.Env, loginEnv); isNew {
		err = l.runStartCommands(ctx, s, w)
	}
	return loginEnv, err
}

// reconcile returns a session without a box if there is none to join, and otherwise what the box has.
func (l *Launcher) reconcile(ctx context.Context, w *Wish, wished *state) (s *Session, has state, err error) {
	name := w.Record.Name()
	place := l.Store.Place(name)
	s = &Session{}
	if s.Box, err = l.Find(ctx, name); err != nil {
		return nil, has, err
	}
	has = readState(place)
	what, busy := strings.Join(has.differences(*wished), " and "), place.HasSessions()
	if s.Box == nil || what != "" && (!busy ||
		l.UI.Confirm(fmt.Sprintf("The sandbox needs to start again for its new %s, which ends the other sessions in it. Do that now?", what))) {
		return &Session{}, state{}, l.stop(ctx, name)
	}
	if s.Outdated = what != ""; s.Outdated {
		if err := has.checkSources(); err != nil {
			return nil, has, err
		}
		if lack := has.lacks(*wished); lack != "" {
			return nil, has, fmt.Errorf("other sessions are in the sandbox, which lacks %s; end them with `agentvm stop`, or work beside them with --worktree", lack)
		}
		l.UI.Warn(fmt.Sprintf("the sandbox keeps its old %s while other sessions are in it; `agentvm stop` ends them", what))
	}
	if busy && wished.keepDenies(has) {
		l.UI.Warn("the sandbox keeps its other sessions' egress denies")
	}
	err = has.changeTo(ctx, s.Box, place, *wished)
	return s, has, err
}

// Join joins a sandbox as it is, and returns nil if it is not running.
func (l *Launcher) Join(ctx context.Context, name string) (*Session, error) {
	lock, err := l.lock(ctx, name)
	if err != nil {
		return nil, err
	}
	defer lock.Close()
	running, err := l.Find(ctx, name)
	has := readState(l.Store.Place(name))
	if running == nil || has.IdleTimeout == 0 {
		return nil, err
	}
	s := &Session{Box: running, Env: has.LoginEnv}
	return s, l.join(s, name, has)
}

// askKeeper starts the sandbox's keeper, if it has none.
func (l *Launcher) askKeeper(name string, request keeper.Request) (keeper.Reply, error) {
	place := l.Store.Place(name)
	reply, err := keeper.Ask(place, request)
	if err != nil {
		if err = keeper.Start(place, l.KeeperArgs(name)...); err == nil {
			reply, err = keeper.Ask(place, request)
		}
	}
	if err != nil {
		err = fmt.Errorf("start the sandbox's keeper, whose log is in %s: %w", place, err)
	}
	return reply, err
}

func (l *Launcher) join(s *Session, name string, has state) error {
	reply, err := l.askKeeper(name, keeper.Request{IdleTimeout: has.IdleTimeout, Ports: has.Ports, Logins: withUsersProxy(has.Logins)})
	if err != nil {
		return err
	}
	for _, problem := range reply.Problems {
		l.UI.Warn(problem)
	}
	s.Ports, s.Enforced = reply.Ports, has.Enforced
	s.hold, err = l.Store.Place(name).Join()
	return err
}

func snapshotOf(name string) string { return "agentvm-" + name }

// start keeps what was written to the sandbox's root, unless its image has changed.
func (l *Launcher) start(ctx context.Context, w *Wish, image string) (*box.Box, error) {
	defer l.UI.Begin("starting the sandbox")()
	name, store := w.Record.Name(), l.SnapshotService(l.Snapshotter)
	if err := l.Store.Save(w.Record); err != nil {
		return nil, err
	}
	if err := os.MkdirAll(l.Store.Home(w.Record.Identity), 0o700); err != nil {
		return nil, err
	}
	if err := os.MkdirAll(keeper.BrokerDir(l.Store.Place(name)), 0o700); err != nil {
		return nil, err
	}
	info, err := store.Stat(ctx, snapshotOf(name))
	if err == nil && info.Parent != image {
		if err = store.Remove(ctx, snapshotOf(name)); err == nil {
			err = errdefs.ErrNotFound
		}
	}
	if errdefs.IsNotFound(err) {
		_, err = store.Prepare(ctx, snapshotOf(name), image, snapshots.WithLabels(map[string]string{"containerd.io/gc.root": "a sandbox of agentvm run"}))
	}
	if err != nil {
		return nil, err
	}
	return l.Start(ctx, name, snapshotOf(name), w.Spec)
}

func (l *Launcher) furnish(ctx context.Context, s *Session, f inside.Furnishings, notes []string) error {
	for _, note := range notes {
		l.UI.Warn(note)
	}
	data, err := json.Marshal(f)
	if err != nil {
		return err
	}
	// The sandbox may have put something in the way, which must not lock its user out.
	if _, err := s.Check(ctx, box.Process{Args: []string{inside.Program, inside.Furnish}, Stdin: bytes.NewReader(data)}); err != nil {
		l.UI.Warn("not all files could be put into the home: " + err.Error())
	}
	return context.Cause(ctx)
}

func (l *Launcher) runStartCommands(ctx context.Context, s *Session, w *Wish) error {
	var err error
	if len(w.Plan.Hooks) > 0 {
		err = s.Require(ctx, "hooks.start", "sh")
	}
	if err == nil && w.Record.Worktree != "" {
		err = s.Require(ctx, "a worktree", "git")
	}
	for _, args := range w.startCommands() {
		if err != nil {
			break
		}
		title := fmt.Sprintf("%.100s", strings.TrimPrefix(strings.TrimPrefix(strings.Join(args, " "), "sh -ec "), inside.Program+" "))
		end := l.UI.Begin("running " + title)
		if _, err = s.Check(ctx, box.Process{Args: args, Stdout: l.UI.Output, Stderr: l.UI.Output}); err != nil {
			err = fmt.Errorf("at the sandbox's start, `%s` failed: %w", title, err)
		}
		end()
	}
	return err
}
