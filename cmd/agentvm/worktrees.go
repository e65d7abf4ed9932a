package main

import (
	"cmp"
	"errors"
	"os"

	"github.com/spf13/cobra"

	"github.com/agentvm/agentvm/launcher/receipt"
	"github.com/agentvm/agentvm/launcher/session"
	"github.com/agentvm/agentvm/policy/layers"
)

type listedWorktrees struct {
	Runs []session.WorktreeFiles `json:"runs"`
	// Archives hold the commits of pruned runs that are on no branch of the project.
	Archives []string `json:"archives"`
}

func worktreesCommand() *cobra.Command {
	var (
		l   launching
		all bool
	)
	cmd := &cobra.Command{
		Use: "worktrees", Short: "List this project's worktree runs, and where their checkouts and transcripts are", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := l.prepare(cmd); err != nil {
				return err
			}
			config, err := nodeConfig(cmd)
			if err != nil {
				return err
			}
			dir, err := os.Getwd()
			if err != nil {
				return err
			}
			if all {
				dir = "/"
			}
			runs, archives, problems := l.ListWorktrees(layers.Resolve(dir), config.HeldDir)
			if problems != nil {
				tell(cmd, "warning: %v", problems)
			}
			listed := listedWorktrees{append([]session.WorktreeFiles{}, runs...), append([]string{}, archives...)}
			return show(cmd, listed, listed.rows()...)
		},
	}
	cmd.Flags().BoolVarP(&all, "all", "a", false, "list every project's runs")
	return cmd
}

func (l listedWorktrees) rows() [][]string {
	rows := [][]string{row("NAME", "STATE", "EXPIRES", "CHECKOUT", "HOME")}
	for _, r := range l.Runs {
		expires := ""
		if !r.Expires.IsZero() {
			expires = r.Expires.Local().Format("2006-01-02")
		}
		rows = append(rows, row(r.Name, string(r.State), cmp.Or(expires, "never"), r.Checkout, r.Home))
	}
	for _, dir := range l.Archives {
		rows = append(rows, row("Other commits of earlier runs are in "+dir+"."))
	}
	return rows
}

// checkoutsOf returns those of the worktree runs of the projects at, above and below a directory.
func checkoutsOf(cmd *cobra.Command, dir string) map[string]bool {
	var l launching
	checkouts := map[string]bool{}
	if l.prepare(cmd) == nil { // a user without directories has no runs
		for _, tree := range l.Worktrees(dir) {
			checkouts[layers.Resolve(tree.Dir())] = true
		}
	}
	return checkouts
}

// collectingReviewed returns a review that ends by bringing worktrees' commits to their projects.
func collectingReviewed(review func(*cobra.Command, []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		var l launching
		config, err := nodeConfig(cmd)
		if err != nil || l.prepare(cmd) != nil {
			return review(cmd, args)
		}
		end := l.BeginReview(config.HeldDir)
		reviewErr := review(cmd, args)
		outcomes, err := end(cmd.Context())
		for _, outcome := range outcomes {
			for _, line := range receipt.WorktreeLines(outcome) {
				l.reporter.Say(line)
			}
		}
		return errors.Join(reviewErr, err)
	}
}
