package session

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/agentvm/agentvm/launcher/box"
	"github.com/agentvm/agentvm/launcher/inside"
	"github.com/agentvm/agentvm/launcher/notice"
	"github.com/agentvm/agentvm/launcher/project"
	"github.com/agentvm/agentvm/launcher/receipt"
	"github.com/agentvm/agentvm/launcher/terminal"
	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/runtime/node"
)

// The statuses that are not a command's own, as timeout and the shell have them.
const (
	TimedOutStatus  = 124
	NoProgramStatus = 127
)

var errTimeout = errors.New("timed out")

// Job returns the process for a command, or without one for a shell. An agent's prompts stay on where no VM is the boundary.
func (w *Wish) Job(command []string) box.Process {
	p := box.Process{Args: command}
	w.command = command
	switch {
	case len(command) == 0 && w.Record.Environment.HasContainer():
		p.Args = []string{inside.Program, inside.Shell}
	case len(command) == 0:
		p.Args = []string{cmp.Or(os.Getenv("SHELL"), "sh")}
	case command[0] == w.Agent.Name && w.Record.Environment.Isolates() && w.Plan.Settings.IsOn(policy.KeySkipPermissions):
		args := w.Agent.UnaskingArgs
		if w.Agent.TrustArgs != nil {
			args = slices.Concat(args, w.Agent.TrustArgs(w.trustedDirs()))
		}
		p.Args, p.Env = slices.Concat(command[:1], args, command[1:]), w.Agent.UnaskingEnv
	}
	return p
}

// Run is one command, from when its place is ready.
type Run struct {
	*Launcher
	Wish *Wish
	// Session is nil on the host. Do closes it.
	Session *Session
	Job     box.Process
	Node    node.Config
	// Since is when the sandbox's refusals begin to be this run's.
	Since time.Time
}

// Do runs the command, and clears up. The receipt holds even if there is an error.
func (r Run) Do(ctx context.Context) (receipt.Receipt, error) {
	w, id := r.Wish, r.Wish.Record.Identity
	result := receipt.Receipt{Sandbox: id.Name(), Profile: w.Plan.Profile, Tier: id.Tier, Environment: id.Environment, Enforced: []string{}}
	notifier := &notice.Notifier{Ways: w.Plan.Settings.Values(policy.KeyNotify), Sandbox: id.ShortName(), Tools: w.Stack.Checkout.Tools()}
	watch := &receipt.Watch{}
	if id.Environment.Isolates() {
		result.Accelerator, result.Isolated, result.Enforced = r.Node.Accelerator, r.Node.Accelerator == node.KVM, r.Session.Enforced
		watch = receipt.NewWatch(r.Node.Audit.Dir, id.Name(), r.Since)
	}
	endSignIn, err := r.permitSignIn(ctx)
	if err != nil {
		r.UI.Warn("the sandbox will not be able to sign in: " + err.Error())
	}
	stopWatching := keepWatch(ctx, watch, notifier)
	endRun := r.markRun()
	status, err := r.command(ctx, notifier)
	result.Changed = endRun()
	stopWatching()
	logins, signInErr := endSignIn()
	for _, found := range logins {
		result.SignedIn = append(result.SignedIn, found.Flow.Account)
	}
	if signInErr != nil {
		r.UI.Warn("keep the new login: " + signInErr.Error())
	}
	result.Status, result.Tally = status, watch.Tally
	switch {
	case errors.Is(err, errTimeout):
		result.Status, result.TimedOut, err = TimedOutStatus, true, nil
	case errors.Is(err, errSignedIn):
		err = nil
	case errors.Is(err, ErrNoProgram):
		result.Status, err = NoProgramStatus, fmt.Errorf("%q: %w", r.Job.Args[0], err)
	}
	succeeded := err == nil && result.Status == 0
	if id.Worktree != "" {
		err = errors.Join(err, r.finishWorktree(ctx, &result, succeeded)) // independent: a run that failed can have commits
	} else if r.Session != nil {
		r.Session.Close()
	}
	if result.Worktree != nil && result.Worktree.Kept == "" {
		result.Changed = nil // the files are no longer there
	}
	// What the command has started must not run on past the limit.
	if result.TimedOut && r.Session != nil {
		err = errors.Join(err, unlessBusy(r.Remove(ctx, id, VM, false))) // independent: the limit holds whatever failed
	}
	notifier.Tell(ctx, map[bool]notice.Event{true: notice.Ended, false: notice.Failed}[succeeded && err == nil])
	return result, err
}

func unlessBusy(err error) error {
	if errors.Is(err, project.ErrBusy) {
		return nil
	}
	return err
}

func keepWatch(ctx context.Context, watch *receipt.Watch, notifier *notice.Notifier) (stop func()) {
	var watching sync.WaitGroup
	ticker, done := time.NewTicker(time.Second), make(chan struct{})
	watching.Go(func() {
		for {
			select {
			case now := <-ticker.C:
				notifier.Tell(ctx, notifier.Due(now, watch.Update())...)
			case <-done:
				watch.Update()
				return
			}
		}
	})
	return func() {
		ticker.Stop()
		close(done)
		watching.Wait()
	}
}

func (r Run) command(ctx context.Context, notifier *notice.Notifier) (int, error) {
	if limit := r.Wish.Timeout(); limit > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, limit, errTimeout)
		defer cancel()
	}
	ctx, cancel := r.untilSignedIn(ctx)
	defer cancel()
	job := r.Job
	if job.Dir = r.dir(); r.Session == nil {
		return r.Wish.RunOnHost(ctx, job.Args, job.Dir)
	}
	job.Env = slices.Concat(r.Session.Env, job.Env)
	status, err := terminal.Run(ctx, r.Session.Box, job, r.Wish.Plan.Settings.IsOn(policy.KeyClipboard), notifier.Typed, notifier.Printed)
	if err != nil && ctx.Err() == nil {
		if missing, _ := r.Session.Missing(ctx, job.Args[0]); len(missing) > 0 {
			return 0, fmt.Errorf("%w in the sandbox; --image chooses what that has", ErrNoProgram)
		}
	}
	return status, err
}

// dir returns the working directory. A worktree's checkout may lack it.
func (r Run) dir() string {
	id, dir := r.Wish.Record.Identity, r.Wish.Stack.Checkout.Dir
	if id.Worktree == "" {
		return dir
	}
	below, _ := filepath.Rel(id.Project, dir) // both are absolute
	if info, err := os.Lstat(filepath.Join(r.Store.Checkout(id), below)); err != nil || !info.IsDir() {
		below = "."
	}
	if r.Session == nil {
		return filepath.Join(r.Store.Checkout(id), below)
	}
	return filepath.Join(id.Project, below)
}
