package main

import (
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/agentvm/agentvm/internal/statefile"
	"github.com/agentvm/agentvm/launcher/agent"
	"github.com/agentvm/agentvm/launcher/project"
	"github.com/agentvm/agentvm/launcher/session"
	"github.com/agentvm/agentvm/launcher/worktree"
	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/policy/plan"
)

// wisher works out, from the flags and the working directory, which sandbox is wanted, and attaches to it.
type wisher struct {
	source
	consent
	launching
	worktree string
	rebuild  bool
}

// wish changes nothing. program is what will run, and is empty for a shell.
func (r *wisher) wish(cmd *cobra.Command, program string) (*session.Wish, error) {
	r.request.Run, r.request.Program = session.Defaults(), program
	stack, err := r.load(cmd, nil)
	if err != nil {
		return nil, err
	}
	id := project.Identity{Project: stack.Checkout.Top(), Worktree: r.worktree, Tier: stack.Tier}
	// That sandbox is removed afterwards, with its home.
	if r.request.SigningIn && id.Project != stack.Checkout.Dir {
		return nil, fmt.Errorf("signing in needs a directory outside any project, and %s is in %s; set XDG_RUNTIME_DIR to another", stack.Checkout.Dir, id.Project)
	}
	if id.Environment, err = session.ChooseEnvironment(stack); err != nil {
		return nil, err
	}
	if err := nameWorktree(cmd, &id); err != nil {
		return nil, err
	}
	w := &session.Wish{Rebuild: r.rebuild, SigningIn: r.request.SigningIn}
	if w.Record, err = r.Store.Load(id); errors.Is(err, statefile.ErrDamaged) {
		tell(cmd, "warning: %v, and is written again; the sandbox keeps its files, and forgets which agent it last ran", err)
	} else if err != nil {
		return nil, err
	}
	// A command that no profile claims gets the sandbox as its agent has it.
	again := false
	if _, isAgent := agent.Find(program); isAgent {
		w.Record.Agent = program
	} else if stack.Claimed {
		w.Record.Agent = ""
	} else if w.Record.Agent != "" {
		r.request.Program, again = w.Record.Agent, true
	}
	w.Agent, _ = agent.Find(w.Record.Agent)
	if err := r.inherit(cmd, id); err != nil {
		return nil, err
	}
	if id.Environment == policy.InSolitary {
		if r.request.Flags, err = session.Solitary(r.request.Flags); err != nil {
			return nil, err
		}
	}
	if r.request.Environment = id.Environment; again || r.Engine != nil || id.Environment != policy.InSandbox {
		if stack, err = r.load(cmd, nil); err != nil {
			return nil, err
		}
	}
	if w.Plan, err = plan.New(stack, plan.Options{Tier: stack.Tier}); err != nil {
		return nil, err
	}
	w.Stack = stack
	return w, w.Complete(r.Store)
}

func nameWorktree(cmd *cobra.Command, id *project.Identity) error {
	if id.Environment == policy.InWorktree && id.Worktree == "" {
		id.Worktree = time.Now().Format("run-20060102-150405.000")
	}
	if id.Worktree == "" && !cmd.Flags().Changed("worktree") {
		return nil
	}
	return worktree.CheckName(id.Worktree)
}

// inherit reaches containerd only if the sandbox has sessions.
func (r *wisher) inherit(cmd *cobra.Command, id project.Identity) error {
	if !id.Environment.HasContainer() || !r.Store.Place(id.Name()).HasSessions() {
		return nil
	}
	if err := r.connect(cmd, false); err != nil || r.Engine == nil {
		return err
	}
	return r.Inherit(cmd.Context(), id.Name(), &r.request)
}

// notes leaves out how a ceiling cuts a bundled profile, which nobody has asked for and nobody can mend.
func notes(w *session.Wish) []policy.Note {
	if !w.Record.Environment.Isolates() {
		return nil
	}
	return slices.DeleteFunc(slices.Concat(w.Plan.Notes, w.Plan.Stops(), w.LoginNotes(), w.SecretNotes()), func(n policy.Note) bool {
		return n.Layer == policy.BundledLayer || n.Layer == policy.RunLayer ||
			n.Layer == policy.ProfileLayer && !filepath.IsAbs(n.Place)
	})
}

// settle has what the project asks for approved, and makes what the sandbox will mount.
func (r *wisher) settle(cmd *cobra.Command, w *session.Wish) error {
	warn(cmd, notes(w))
	if len(w.Stack.Changes) > 0 {
		if err := r.ask(cmd, w.Stack, describeChanges(w.Stack.Changes)); err != nil {
			return err
		}
	}
	r.UI.Approve = func(text string) error {
		if tell(cmd, "%s", text); !r.yes && !confirm(cmd, "Approve?") {
			return errors.New("that is not approved; agree to it in a terminal, or add --yes")
		}
		return nil
	}
	if err := w.Stack.Accept(); err != nil {
		return err
	}
	if err := r.FetchSecrets(cmd.Context(), w, cmd.ErrOrStderr()); err != nil {
		return err
	}
	if err := w.Plan.Prepare(); err != nil || w.Record.Worktree == "" {
		return err
	}
	defer r.UI.Begin("making the worktree")()
	return r.CreateWorktree(cmd.Context(), w)
}

func (r *wisher) attach(cmd *cobra.Command, w *session.Wish) (*session.Session, error) {
	if r.Engine == nil {
		if err := r.connect(cmd, true); err != nil {
			return nil, err
		}
	}
	// The shim would say the same, after the image has been pulled. The system's has rights that this user may lack.
	if config, err := nodeConfig(cmd); err == nil && r.Rootless && w.Record.Environment.Isolates() {
		if err := config.CheckAccelerator(); err != nil {
			return nil, err
		}
	}
	s, err := r.Attach(cmd.Context(), w)
	if err != nil {
		r.reporter.Failed()
		return nil, err
	}
	r.refreshSSHConfig(cmd)
	return s, nil
}

// intent is what --dry-run shows.
type intent struct {
	Sandbox     string             `json:"sandbox"`
	Environment policy.Environment `json:"environment"`
	Command     []string           `json:"command"`
	Dockerfile  string             `json:"dockerfile,omitempty"`
	Tools       []string           `json:"tools"`
	Home        string             `json:"home"`
	*plan.Plan
	Annotations policy.Annotations `json:"annotations"`
	Unapproved  []string           `json:"unapproved,omitempty"`
}

func (r *wisher) showIntent(cmd *cobra.Command, w *session.Wish, command []string) error {
	warn(cmd, notes(w))
	shown := *w.Plan
	i := intent{
		Sandbox: w.Record.Name(), Environment: w.Record.Environment, Command: command, Tools: []string{}, Home: r.Store.Home(w.Record.Identity),
		Plan: &shown, Annotations: w.Spec.Annotations, Unapproved: describeChanges(w.Stack.Changes),
	}
	i.Dockerfile, shown.Image = w.Base()
	// A secret's value can be among them.
	shown.Env = nil
	for _, v := range w.Plan.Env {
		shown.Env = append(shown.Env, plan.Variable{Name: v.Name, FromHost: v.FromHost})
	}
	for _, tool := range w.Tools() {
		i.Tools = append(i.Tools, tool.Program)
	}
	rows := [][]string{row("sandbox", i.Sandbox), row("environment", string(i.Environment)), row("command", strings.Join(command, " "))}
	if i.Environment.HasContainer() {
		rows = append(rows, row("profile", i.Profile), row("tier", i.Tier.String()),
			row("image", strings.Join(append([]string{i.Dockerfile + i.Image}, i.Tools...), " + ")))
		for _, m := range w.Spec.Mounts {
			rows = append(rows, row("mount", fmt.Sprintf("%s at %s, %s", filepath.Clean(m.Source), m.Destination, map[bool]string{true: "writable", false: "read-only"}[m.Writable])))
		}
		for _, name := range slices.Sorted(maps.Keys(i.Annotations)) {
			rows = append(rows, row(name, i.Annotations[name]))
		}
	}
	for _, line := range i.Unapproved {
		rows = append(rows, row("to approve", line))
	}
	return show(cmd, i, rows...)
}
