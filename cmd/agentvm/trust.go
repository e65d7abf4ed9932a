package main

import (
	"errors"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/policy/approval"
	"github.com/agentvm/agentvm/policy/layers"
)

type truster struct {
	source
	consent
	list, dryRun bool
}

func trustCommand() *cobra.Command {
	var t truster
	cmd := &cobra.Command{
		Use:   "trust [-- COMMAND...]",
		Short: "Review what this project's files ask for, and approve it",
		Args:  ownArgs(0),
		RunE:  t.run,
	}
	cmd.Flags().BoolVar(&t.list, "list", false, "list all that has been approved")
	cmd.Flags().BoolVar(&t.dryRun, "dry-run", false, "only show what waits for approval")
	cmd.Flags().BoolVar(&t.request.MoveTop, "top", false, "also accept the project's top directory as git now finds it")
	t.consent.register(cmd)
	t.source.register(cmd, policy.KeyProfile)
	return cmd
}

func (t *truster) run(cmd *cobra.Command, args []string) error {
	if t.list {
		return listApprovals(cmd)
	}
	t.request.Review = true
	stack, err := t.load(cmd, args)
	if err != nil {
		return err
	}
	if stack.Tier == policy.Untrusted {
		return errors.New("nothing can be approved in the untrusted tier, where a checkout's files only narrow")
	}
	warn(cmd, stack.Notes)
	result := struct {
		Approved bool              `json:"approved"`
		Changes  []approval.Change `json:"changes"`
		Origin   string            `json:"origin,omitempty"`
	}{!t.dryRun, append([]approval.Change{}, stack.Changes...), stack.Repinning()}
	lines, summary := describeChanges(stack.Changes), "Approved."
	if result.Origin != "" {
		lines = append(lines, "by this checkout's origin, the sandbox will:", "  + "+result.Origin)
	}
	switch {
	case len(lines) == 0:
		summary = "Nothing here waits for approval."
	case t.dryRun:
		rows := make([][]string, len(lines))
		for i, line := range lines {
			rows[i] = row(line)
		}
		return show(cmd, result, rows...)
	default:
		err = t.ask(cmd, stack, lines)
	}
	if err == nil && !t.dryRun {
		if err = stack.Accept(); err == nil && result.Origin != "" {
			err = stack.Repin()
		}
	}
	if err != nil {
		return err
	}
	return show(cmd, result, row(summary))
}

func listApprovals(cmd *cobra.Command) error {
	dirs, err := layers.UserDirs()
	if err != nil {
		return err
	}
	records, unread, err := dirs.Approvals().Approved()
	warnOfEach(cmd, unread)
	if err != nil {
		return err
	}
	var rows [][]string
	for _, r := range records {
		rows = append(rows, row(r.Path+", since "+r.ApprovedAt.Local().Format(time.DateTime)+", may:"))
		for _, item := range r.Grants {
			rows = append(rows, row("  "+item.Text))
		}
	}
	return show(cmd, records, rows...)
}

func untrustCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "untrust [PATH]",
		Short: "Withdraw the approvals of this project, or of the one at PATH",
		Args:  cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			dirs, err := layers.UserDirs()
			if err != nil {
				return err
			}
			path, err := filepath.Abs(append(args, ".")[0])
			if err != nil {
				return err
			}
			revoked, unread, err := dirs.Approvals().RevokeAround(layers.Resolve(path))
			warnOfEach(cmd, unread)
			if err != nil {
				return err
			}
			var rows [][]string
			for _, path := range revoked {
				rows = append(rows, row("No longer approved: "+path))
			}
			if len(rows) == 0 {
				rows = append(rows, row("Nothing was approved there."))
			}
			return show(cmd, revoked, rows...)
		},
	}
}
