package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/agentvm/agentvm/launcher/agent"
	"github.com/agentvm/agentvm/launcher/login"
	"github.com/agentvm/agentvm/launcher/session"
	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/policy/configfile"
	"github.com/agentvm/agentvm/policy/layers"
)

func namedAgent(args []string) (agent.Agent, error) {
	names := strings.Join(agent.Names(), ", ")
	if len(args) == 0 {
		return agent.Agent{}, fmt.Errorf("name an agent: %s", names)
	}
	a, ok := agent.Find(args[0])
	if !ok {
		return a, fmt.Errorf("%q is none of the agents %s%s", args[0], names, configfile.Suggest(args[0], agent.Names()))
	}
	return a, nil
}

func loginCommand() *cobra.Command {
	r := &runner{}
	cmd := &cobra.Command{
		Use:   "login AGENT [-- ARGUMENT...]",
		Short: "Sign an agent in once, for every project",
		Long: `Sign an agent in once, for every project.

The agent's own sign-in runs in a new sandbox that has no project. Its tokens stay on this
machine, which refreshes them, and sandboxes get placeholders.`,
		Example:           "  agentvm login claude\n  agentvm login opencode -- --provider github-copilot",
		Args:              ownArgs(1),
		ValidArgsFunction: choices(agent.Names()...),
		RunE:              r.login,
	}
	r.addLaunchFlags(cmd)
	r.source.register(cmd, policy.KeyImage)
	return cmd
}

func (r *runner) login(cmd *cobra.Command, args []string) error {
	own, extra := splitCommand(cmd, args)
	a, err := namedAgent(own)
	if err != nil {
		return err
	}
	if err := r.prepare(cmd); err != nil {
		return err
	}
	// No project's files or programs have a say in which account every project gets.
	dir := filepath.Join(r.Store.Runtime, "login-"+a.Name)
	if err := r.enterEmpty(dir); err != nil {
		return err
	}
	r.request.Flags, r.request.SigningIn = append(r.request.Flags, signInFlags(a)...), true
	w, result, err := r.execute(cmd, slices.Concat([]string{a.Name}, a.LoginArgs, extra))
	if w != nil {
		// independent: both are removed however the sign-in went
		err = errors.Join(err, r.Remove(context.WithoutCancel(cmd.Context()), w.Record.Identity, session.All, true), os.RemoveAll(dir))
		r.refreshSSHConfig(cmd)
	}
	if err != nil {
		return err
	}
	if len(result.SignedIn) == 0 {
		return errors.Join(r.showReceipt(cmd, result), fmt.Errorf("%s did not sign in", a.Name))
	}
	if homes := login.Store(w.Stack.Dirs.Logins()).HomesSignedIn(a.Name); len(homes) > 0 {
		tell(cmd, "%s keeps a login of its own; `agentvm logout %s` removes those too", strings.Join(homes, ", "), a.Name)
	}
	return show(cmd, result.SignedIn, row(fmt.Sprintf("Signed %s in for every project (%s).", a.Name, strings.Join(result.SignedIn, ", "))))
}

// signInFlags keep the agent's keys out, since they can be for another provider than the one that it signs in to.
func signInFlags(a agent.Agent) policy.Settings {
	flags := policy.Settings{{Key: policy.KeyProfile, Value: a.Name}, {Key: policy.KeyEnvironment, Value: string(policy.InSandbox)}}
	for _, name := range a.Keys {
		flags = append(flags, policy.Setting{Key: policy.KeyEnvDeny, Value: name})
	}
	for i := range flags {
		flags[i].Source = policy.Source{Layer: policy.FlagLayer, Place: "agentvm login"}
	}
	return flags
}

func (r *runner) enterEmpty(dir string) error {
	if err := os.RemoveAll(dir); err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	if err := os.Chdir(dir); err != nil {
		return err
	}
	return os.Setenv("PWD", dir)
}

func logoutCommand() *cobra.Command {
	return &cobra.Command{
		Use: "logout AGENT", Short: "Remove an agent's logins from this machine's store, for running sandboxes too",
		Args: cobra.MaximumNArgs(1), ValidArgsFunction: choices(agent.Names()...),
		RunE: func(cmd *cobra.Command, args []string) error {
			a, err := namedAgent(args)
			if err != nil {
				return err
			}
			dirs, err := layers.UserDirs()
			if err != nil {
				return err
			}
			store := login.Store(dirs.Logins())
			count, err := store.Logout(cmd.Context(), a.Name)
			if err != nil {
				return err
			}
			left, err := login.View{Store: store, Agent: a.Name, HostFiles: login.HostFiles(a.Name, os.Getenv)}.Logins()
			for _, found := range left {
				path, _ := found.OnHost()
				tell(cmd, "sandboxes still use the login that %s has on this machine, in %s; sign out there, or set session.copy_settings = false", a.Name, path)
			}
			said := "Signed " + a.Name + " out."
			if count == 0 {
				said = "No login of " + a.Name + " is stored."
			}
			return errors.Join(show(cmd, count, row(said)), err)
		},
	}
}
