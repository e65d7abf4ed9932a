package main

import (
	"errors"
	"fmt"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/agentvm/agentvm/launcher/agent"
	"github.com/agentvm/agentvm/launcher/receipt"
	"github.com/agentvm/agentvm/launcher/session"
	"github.com/agentvm/agentvm/policy/configfile"
)

// failedStatus is the status of a failure of agentvm's own, as with docker and env.
const failedStatus = 125

type runner struct {
	wisher
	dryRun, shell bool
}

func runCommand() *cobra.Command {
	return new(runner).command(&cobra.Command{
		Use:   "run [AGENT] [-- ARGUMENT...] | run -- COMMAND...",
		Short: "Run an agent or a command in this project's sandbox",
		Long: `Run an agent or a command in this project's sandbox.

AGENT is one of ` + strings.Join(agent.Names(), ", ") + `, or without one the last
that ran here. The exit status is the command's, or else 124 for a timeout, 125 for a
failure of agentvm's own, and 127 for a command that is not there.`,
		Example: `  agentvm run claude
  agentvm run codex --worktree fix-login --timeout 1h -- exec "fix the login test"
  agentvm run -- make test`,
		Args:              ownArgs(1),
		ValidArgsFunction: choices(agent.Names()...),
	})
}

func shellCommand() *cobra.Command {
	return (&runner{shell: true}).command(&cobra.Command{Use: "shell", Short: "Open a shell in this project's sandbox", Args: cobra.NoArgs})
}

func (r *runner) command(cmd *cobra.Command) *cobra.Command {
	flags := cmd.Flags()
	flags.StringVarP(&r.worktree, "worktree", "w", "", "work in a checkout of its own, on the branch agentvm/`NAME`")
	flags.BoolVar(&r.rebuild, "rebuild", false, "pull and build the image again, which upgrades the agent")
	flags.BoolVar(&r.dryRun, "dry-run", false, "show what would run, and change nothing")
	r.consent.register(cmd)
	r.addLaunchFlags(cmd)
	r.registerAll(cmd)
	cmd.SetFlagErrorFunc(func(_ *cobra.Command, err error) error {
		if strings.HasPrefix(err.Error(), "unknown") && !r.shell {
			err = fmt.Errorf("%w; an agent's own flags go after --", err)
		}
		return exitError{failedStatus, err}
	})
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		status, err := r.run(cmd, args)
		if err != nil && status == 0 {
			status = failedStatus
		}
		if status == 0 {
			return nil
		}
		return exitError{status, err}
	}
	return cmd
}

// commandOf returns nothing for a shell, and for the last agent an empty program.
func (r *runner) commandOf(cmd *cobra.Command, args []string) ([]string, error) {
	own, command := splitCommand(cmd, args)
	switch {
	case r.shell:
		return nil, nil
	case len(args) == 0:
		return []string{""}, nil
	case len(own) > 0 && !slices.Contains(agent.Names(), own[0]):
		return nil, fmt.Errorf("%q is none of the agents %s%s; any other command goes after --",
			own[0], strings.Join(agent.Names(), ", "), configfile.Suggest(own[0], agent.Names()))
	case args[0] == "":
		return nil, errors.New("the command is empty")
	}
	return slices.Concat(own, command), nil
}

func (r *runner) run(cmd *cobra.Command, args []string) (int, error) {
	command, err := r.commandOf(cmd, args)
	if err != nil {
		return 0, err
	}
	if err := r.prepare(cmd); err != nil {
		return 0, err
	}
	_, result, err := r.execute(cmd, command)
	if result.Sandbox == "" {
		return 0, err
	}
	return result.Status, errors.Join(err, r.showReceipt(cmd, result)) // independent: a run that failed has a receipt too
}

// execute returns the receipt if the command was run, and what was asked for once that is known.
func (r *runner) execute(cmd *cobra.Command, command []string) (w *session.Wish, result receipt.Receipt, err error) {
	// Until the command runs, a signal ends what is under way in good order.
	lasting := cmd.Context()
	ctx, stopCatching := signal.NotifyContext(lasting, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	defer stopCatching()
	cmd.SetContext(ctx)
	if len(command) > 0 && slices.Contains(agent.Names(), command[0]) {
		r.request.Args = command[1:]
	}
	if w, err = r.wish(cmd, append(command, "")[0]); err != nil {
		return nil, result, err
	}
	if len(command) > 0 && command[0] == "" {
		if command[0] = w.Agent.Name; command[0] == "" {
			return w, result, fmt.Errorf("name an agent (%s), or a command after --", strings.Join(agent.Names(), ", "))
		}
	}
	job := w.Job(command)
	if r.dryRun {
		return w, result, r.showIntent(cmd, w, job.Args)
	}
	if err := r.settle(cmd, w); err != nil {
		return w, result, err
	}
	run := session.Run{Launcher: &r.Launcher, Wish: w, Job: job, Since: time.Now()}
	if w.Record.Environment.HasContainer() {
		if run.Session, err = r.attach(cmd, w); err != nil {
			run.Abandon(ctx)
			return w, result, err
		}
		r.showPorts(run.Session.Ports)
	}
	// Where the node keeps its files depends on which containerd has been found, or started.
	if run.Node, err = nodeConfig(cmd); err != nil {
		return w, result, err
	}
	stopCatching()
	result, err = run.Do(lasting)
	if r.Engine != nil {
		r.pruneDaily(lasting)
	} else if _, err := r.PruneFinished(lasting, time.Time{}, false); err != nil {
		r.UI.Warn(err.Error())
	}
	r.refreshSSHConfig(cmd)
	return w, result, err
}

// showReceipt uses the standard error, since the output is the command's.
func (r *runner) showReceipt(cmd *cobra.Command, result receipt.Receipt) error {
	if wantsJSON(cmd) {
		return jsonEncoder(cmd.ErrOrStderr()).Encode(result)
	}
	// What was not isolated, was cut short or has been left somewhere is never passed over.
	if !r.reporter.Quiet || !result.Environment.Isolates() || result.TimedOut || result.Worktree != nil && result.Worktree.Kept != "" {
		for _, line := range result.Lines() {
			r.reporter.Say(line)
		}
	}
	return nil
}
