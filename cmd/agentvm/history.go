package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/agentvm/agentvm/launcher/history"
	"github.com/agentvm/agentvm/launcher/receipt"
	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/policy/layers"
)

func historyCommand() *cobra.Command {
	var all bool
	cmd := &cobra.Command{
		Use:   "history",
		Short: "List the runs that changed this project's files",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			h, _, err := openHistory(cmd)
			if err != nil {
				return err
			}
			entries := h.List(all)
			warnOfJournals(cmd, h)
			if len(entries) == 0 {
				return show(cmd, entries, row("No run has changed files here."))
			}
			rows := [][]string{row("RUN", "STARTED", "CHANGED", "STATE", "COMMAND")}
			if all {
				rows[0] = append(rows[0], "SANDBOX")
			}
			for _, e := range entries {
				cells := row(e.ID, e.Started.Local().Format(time.DateTime), receipt.DescribeChanges(e.Summary), stateOf(e), shorten(e.What()))
				if all {
					cells = append(cells, shorten(e.Sandbox))
				}
				rows = append(rows, cells)
			}
			return show(cmd, entries, rows...)
		},
	}
	cmd.Flags().BoolVarP(&all, "all", "a", false, "list every project's runs")
	return cmd
}

func stateOf(e history.Entry) string {
	switch {
	case e.Running:
		return "running"
	case e.Undone:
		return "undone"
	}
	return "-"
}

func shorten(text string) string {
	const most = 60
	if short := fmt.Sprintf("%.*s", most, text); short != text {
		return short + "..."
	}
	return text
}

// openHistory also returns the working directory, with links resolved.
func openHistory(cmd *cobra.Command) (*history.History, workDir, error) {
	config, err := nodeConfig(cmd)
	if err != nil {
		return nil, "", err
	}
	dir, err := os.Getwd()
	if err != nil {
		return nil, "", fmt.Errorf("the working directory is gone; change to the project's top: %w", err)
	}
	dir = layers.Resolve(dir)
	h, err := history.Open(config, dir)
	return h, workDir(dir), err
}

func warnOfJournals(cmd *cobra.Command, h *history.History) {
	for _, problem := range h.Problems {
		tell(cmd, "warning: %v", problem)
	}
}

// noteLaterWorktree is for a command without RUN, whose user may have meant the worktree's run.
func noteLaterWorktree(cmd *cobra.Command, args []string, h *history.History, taken history.Entry) {
	var l launching
	if own, _ := splitCommand(cmd, args); len(own) > 0 || l.prepare(cmd) != nil { // a user without directories has no worktrees
		return
	}
	if name := h.WorktreeAfter(taken, l.Store); name != "" {
		tell(cmd, "run %s is the last that changed files here. The later one in the worktree %s has its work on its branch; see `agentvm worktrees`", taken.ID, escape(name))
	}
}

// workDir is what the paths of a command line and of its output are relative to.
type workDir string

// runAndPaths takes the arguments [RUN] [-- PATH...]. It follows no link in a project, since a sandbox can have made that.
func (dir workDir) runAndPaths(cmd *cobra.Command, args []string) (run string, paths []string) {
	own, rest := splitCommand(cmd, args)
	spelt, _ := os.Getwd() // openHistory has checked it
	for _, file := range rest {
		if !filepath.IsAbs(file) {
			file = filepath.Join(string(dir), file)
		} else if file = filepath.Clean(file); policy.Within(spelt, file) {
			file = filepath.Join(string(dir), strings.TrimPrefix(file, spelt))
		}
		paths = append(paths, file)
	}
	return append(own[:len(own):len(own)], "")[0], paths
}

func runArgs(cmd *cobra.Command, args []string) error {
	switch own, paths := splitCommand(cmd, args); {
	case len(own) > 1:
		return fmt.Errorf("unexpected argument %q; paths go after --", own[1])
	case len(own) == 1 && strings.TrimSpace(own[0]) == "":
		return errors.New("RUN is empty; give an ID from `agentvm history`, or leave it out for the last run")
	case slices.Contains(paths, ""):
		return errors.New("a PATH is empty; write . for this directory")
	}
	return nil
}

// name returns a path as the user would type it.
func (dir workDir) name(file string) string {
	relative, err := filepath.Rel(string(dir), file)
	if err != nil || len(relative) > len(file) {
		return file
	}
	return relative
}

func describeRun(e history.Entry) string {
	text := fmt.Sprintf("run %s of %s, %s", e.ID, e.Started.Local().Format(time.DateTime), shorten(e.What()))
	if e.Overlapped {
		text += ", with what other runs in the sandbox changed meanwhile"
	}
	return text
}
