package main

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/agentvm/agentvm/runtime/audit"
)

// followInterval is how often --follow looks for records.
const followInterval = 250 * time.Millisecond

// maxUnderWay records can be written to one of a run's files while the next is read. A segment holds more.
const maxUnderWay = 100

type auditor struct {
	follow, all, blocked, suggest, list bool
	// dir holds the logs, and seen those of its runs that have been looked at.
	dir, sandbox string
	seen         map[string]bool
	// wanted selects the runs to show.
	wanted  func(*audit.Run) bool
	warned  map[*audit.Run]bool
	skipped []string
}

func auditCommand() *cobra.Command {
	a := auditor{seen: map[string]bool{}, warned: map[*audit.Run]bool{}}
	cmd := &cobra.Command{
		Use:   "audit [SANDBOX]",
		Short: "Show what a sandbox reached and what was blocked",
		Long: `Show what a sandbox reached and what was blocked.

SANDBOX is the name of a container or pod, or its id. The run is its latest, or without
SANDBOX the latest of this project; from your home directory, the latest of all.
With --json, each record is one line.`,
		Example: `  sudo agentvm audit --follow --blocked
  sudo agentvm audit --suggest my-agent > suggested.toml`,
		Args: cobra.MaximumNArgs(1),
		RunE: a.run,
	}
	cmd.Flags().BoolVarP(&a.follow, "follow", "f", false, "go on showing records, also those of sandboxes that start later")
	cmd.Flags().BoolVarP(&a.all, "all", "a", false, "take every run, and not only the latest")
	cmd.Flags().BoolVar(&a.blocked, "blocked", false, "show only refusals, and changes that are held")
	cmd.Flags().BoolVar(&a.suggest, "suggest", false, "print the smallest policy that would have allowed the run")
	cmd.Flags().BoolVar(&a.list, "list", false, "list the runs")
	cmd.MarkFlagsMutuallyExclusive("follow", "suggest", "list")
	return cmd
}

func (a *auditor) run(cmd *cobra.Command, args []string) error {
	config, err := nodeConfig(cmd)
	if err != nil {
		return err
	}
	a.dir, a.sandbox = config.Audit.Dir, append(args, "")[0]
	if err := a.selectRuns(cmd); err != nil {
		return err
	}
	runs, err := a.newRuns(cmd)
	switch {
	case errors.Is(err, fs.ErrPermission):
		return fmt.Errorf("%w; reading the audit log takes root, or its directory's group", err)
	case err != nil:
		return err
	case a.list:
		return listRuns(cmd, runs)
	case len(runs) == 0 && !a.follow && a.sandbox != "":
		return fmt.Errorf("%s has no run of %q; `agentvm audit --list` lists them", a.dir, a.sandbox)
	case len(runs) == 0 && !a.follow:
		return fmt.Errorf("%s has no run yet for this project; `agentvm audit --list` lists all", a.dir)
	case !a.all && len(runs) > 0:
		latest := runs[len(runs)-1]
		runs = slices.DeleteFunc(runs, func(r *audit.Run) bool { return r != latest && (!a.follow || !r.Live()) })
	}
	if a.suggest {
		return a.showSuggestion(cmd, runs)
	}
	return a.showRecords(cmd, runs)
}

func (a *auditor) selectRuns(cmd *cobra.Command) error {
	if a.sandbox != "" || a.list {
		a.wanted = func(r *audit.Run) bool { return a.sandbox == "" || r.Is(a.sandbox) }
		return nil
	}
	here, err := locate(cmd.Context())
	a.wanted = runsAt(here)
	return err
}

// newRuns returns those of the sandbox that it has not returned before.
func (a *auditor) newRuns(cmd *cobra.Command) ([]*audit.Run, error) {
	runs, err := audit.Runs(a.dir, a.seen)
	for _, r := range runs {
		a.seen[r.Dir] = true
	}
	return slices.DeleteFunc(runs, func(r *audit.Run) bool { return !a.wanted(r) }), a.unlessSkipped(cmd, err)
}

// unlessSkipped turns a damaged part of a log into a warning, which it gives once.
func (a *auditor) unlessSkipped(cmd *cobra.Command, err error) error {
	if !errors.Is(err, audit.ErrSkipped) {
		return err
	}
	if !slices.Contains(a.skipped, err.Error()) {
		a.skipped = append(a.skipped, err.Error())
		tell(cmd, "warning: %v", err)
	}
	return nil
}

func (a *auditor) next(cmd *cobra.Command, run *audit.Run) ([]audit.Record, error) {
	records, err := run.Next()
	err = a.unlessSkipped(cmd, err)
	if missing := run.Missing(); missing > maxUnderWay && !a.warned[run] {
		a.warned[run] = true
		tell(cmd, "warning: %d records of %s have been rotated away", missing, run.Name())
	}
	return slices.DeleteFunc(records, func(r audit.Record) bool { return a.blocked && r.Verdict != audit.Blocked && r.Verdict != audit.Held }), err
}

func (a *auditor) showSuggestion(cmd *cobra.Command, runs []*audit.Run) error {
	var all []audit.Record
	for _, run := range runs {
		records, err := a.next(cmd, run)
		if err != nil {
			return err
		}
		all = append(all, records...)
	}
	suggestion := audit.Suggest(all)
	if wantsJSON(cmd) {
		return show(cmd, suggestion)
	}
	_, err := io.WriteString(cmd.OutOrStdout(), escapeLines(suggestion.TOML()))
	return err
}

func (a *auditor) showRecords(cmd *cobra.Command, runs []*audit.Run) error {
	table := newRecordTable(cmd.OutOrStdout())
	write := table.write
	if wantsJSON(cmd) {
		write = func(records []audit.Record) (err error) {
			for i := 0; i < len(records) && err == nil; i++ {
				err = jsonEncoder(cmd.OutOrStdout()).Encode(records[i])
			}
			return err
		}
	}
	for {
		var live []*audit.Run
		for _, run := range runs {
			// It is asked first, so that a run's last records are read after it has ended.
			if run.Live() {
				live = append(live, run)
			}
			records, err := a.next(cmd, run)
			if err == nil {
				err = write(records)
			}
			if err != nil {
				return err
			}
		}
		if !a.follow {
			return nil
		}
		select {
		case <-cmd.Context().Done():
			return nil
		case <-time.After(followInterval):
		}
		started, err := a.newRuns(cmd)
		if runs = slices.Concat(live, started); err != nil {
			return err
		}
	}
}

func listRuns(cmd *cobra.Command, runs []*audit.Run) error {
	rows := [][]string{row("STARTED", "SANDBOX", "ID", "TIER", "STATE")}
	for _, r := range runs {
		state := map[bool]string{true: "running", false: "ended"}[r.Live()]
		rows = append(rows, row(r.Time.Local().Format(time.DateTime), r.Name(), fmt.Sprintf("%.12s", r.Sandbox), r.Tier.String(), state))
	}
	return show(cmd, append([]*audit.Run{}, runs...), rows...)
}
