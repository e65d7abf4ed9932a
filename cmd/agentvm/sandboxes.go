package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/sirupsen/logrus"
	"github.com/spf13/cobra"

	"github.com/agentvm/agentvm/internal/atomicfile"
	"github.com/agentvm/agentvm/launcher/project"
	"github.com/agentvm/agentvm/launcher/session"
	"github.com/agentvm/agentvm/policy"
)

type listed struct {
	Name   string         `json:"name"`
	Status session.Status `json:"status"`
	Home   string         `json:"home"`
	project.Record
}

func lsCommand() *cobra.Command {
	var l launching
	cmd := &cobra.Command{Use: "ls", Short: "List your sandboxes", Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error {
		records, err := l.open(cmd, false)
		if err != nil {
			return err
		}
		all, rows := []listed{}, [][]string{row("NAME", "STATUS", "AGENT", "LAST USED", "PROJECT")}
		for _, r := range records {
			status, err := l.Status(cmd.Context(), r.Name())
			if err != nil {
				return err
			}
			all = append(all, listed{r.Name(), status, l.Store.Home(r.Identity), r})
			rows = append(rows, row(r.Name(), string(status), cmp.Or(r.Agent, "-"), r.Used.Local().Format("2006-01-02 15:04"), r.Project))
		}
		return show(cmd, all, rows...)
	}}
	l.addLaunchFlags(cmd)
	return cmd
}

// remover is stop, rm or home reset.
type remover struct {
	launching
	extent          session.Extent
	all, force, yes bool
	// done is what is said of each.
	done string
}

func (r *remover) command(use, short string) *cobra.Command {
	cmd := &cobra.Command{
		Use: use + " [NAME...]", Short: short, ValidArgsFunction: completeSandboxes, RunE: r.run,
		Long: short + ".\n\nWithout a NAME, that is this project's.",
	}
	r.addLaunchFlags(cmd)
	if r.extent != session.VM {
		cmd.Flags().BoolVarP(&r.force, "force", "f", false, "end the sessions that are in it")
		cmd.Flags().BoolVarP(&r.yes, "yes", "y", false, "remove files without asking")
	}
	return cmd
}

func stopCommand() *cobra.Command {
	r := &remover{extent: session.VM, force: true, done: "Stopped"}
	cmd := r.command("stop", "Stop a sandbox's VM, and keep its files")
	cmd.Flags().BoolVarP(&r.all, "all", "a", false, "stop all of yours")
	return cmd
}

func rmCommand() *cobra.Command {
	r := &remover{extent: session.Root, done: "Removed"}
	cmd := r.command("rm", "Remove a sandbox, and keep its home")
	cmd.Flags().BoolFunc("files", "also remove its home, and a worktree's checkout", func(value string) error {
		if on, err := strconv.ParseBool(value); err != nil || !on {
			return err
		}
		r.extent = session.All
		return nil
	})
	return cmd
}

func homeCommand() *cobra.Command {
	r := &remover{extent: session.Home, done: "Emptied the home of"}
	return group("home", "Manage a sandbox's home", r.command("reset", "Empty a sandbox's home, with its sign-ins and history"))
}

func (r *remover) run(cmd *cobra.Command, args []string) error {
	records, err := r.open(cmd, r.extent&session.Root != 0)
	if err == nil && r.all && len(args) > 0 {
		err = errors.New("give either names or --all")
	} else if err == nil && !r.all {
		records, err = choose(cmd, records, args)
	}
	if err != nil {
		return err
	}
	names, rows := []string{}, [][]string(nil)
	if r.all {
		names, err = r.StopUnlisted(cmd.Context())
	}
	for _, record := range records {
		if problem := r.remove(cmd, record); problem != nil {
			err = errors.Join(err, fmt.Errorf("%s: %w", record.Name(), problem))
			continue
		}
		names = append(names, record.Name())
	}
	for _, name := range names {
		if !r.reporter.Quiet {
			rows = append(rows, row(r.done+" "+name+"."))
		}
	}
	r.refreshSSHConfig(cmd)
	return errors.Join(show(cmd, names, rows...), err)
}

func (r *remover) remove(cmd *cobra.Command, record project.Record) error {
	if r.extent&session.Home != 0 && !r.yes && r.Store.HasFiles(record.Identity) {
		dirs := r.Store.Home(record.Identity)
		if r.extent&session.Checkout != 0 && record.Worktree != "" {
			dirs += " and " + r.Store.Checkout(record.Identity)
		}
		if !confirm(cmd, "Remove all in "+dirs+"?") {
			return errors.New("its files stay; agree in a terminal, or add --yes")
		}
	}
	err := r.Remove(cmd.Context(), record.Identity, r.extent, r.force)
	if errors.Is(err, project.ErrBusy) {
		return fmt.Errorf("%w; --force ends its sessions", err)
	}
	return err
}

const pruneAge = 30 * 24 * time.Hour

func pruneCommand() *cobra.Command {
	var (
		l      launching
		age    string
		dryRun bool
	)
	cmd := &cobra.Command{
		Use: "prune", Short: "Remove the stopped sandboxes, images and finished worktree runs that have not been used for a while", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			limit, err := policy.ParseDuration(age)
			if err != nil {
				return fmt.Errorf("--older-than: %w", err)
			}
			if err := l.prepare(cmd); err != nil {
				return err
			}
			if err := l.connect(cmd, true); err != nil {
				return err
			}
			l.list(cmd) // for its warnings
			pruned, err := l.Prune(cmd.Context(), time.Now().Add(-time.Duration(limit)), dryRun)
			verb, rows := map[bool]string{false: "Removed", true: "Would remove"}[dryRun], [][]string(nil)
			for _, name := range pruned.Sandboxes {
				rows = append(rows, row(verb+" the sandbox "+name+", but not its home."))
			}
			for _, dir := range pruned.Worktrees {
				rows = append(rows, row(verb+" the finished worktree run in "+dir+", but not its commits."))
			}
			for _, name := range pruned.Images {
				rows = append(rows, row(verb+" the image "+name+"."))
			}
			if len(rows) == 0 {
				rows = append(rows, row("Nothing has been unused for "+limit.String()+"."))
			}
			return errors.Join(show(cmd, pruned, rows...), err)
		},
	}
	cmd.Flags().StringVar(&age, "older-than", policy.Duration(pruneAge).String(), "the `DURATION` for which it must not have been used")
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "only list them")
	l.addLaunchFlags(cmd)
	return cmd
}

// pruneDaily is for the end of a run, which its failure does not concern.
func (l *launching) pruneDaily(ctx context.Context) {
	stamp := filepath.Join(l.Store.State, "pruned")
	if info, err := os.Stat(stamp); err == nil && time.Since(info.ModTime()) < 24*time.Hour {
		return
	}
	defer l.UI.Begin("pruning old sandboxes and images")()
	_, err := l.Prune(ctx, time.Now().Add(-pruneAge), false)
	if err := errors.Join(err, atomicfile.Write(stamp, []byte("\n"), 0o600)); err != nil { // independent: one that fails also waits a day
		logrus.WithError(err).Warn("prune old sandboxes and images")
	}
}
