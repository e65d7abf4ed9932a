package main

import (
	"cmp"
	"errors"

	"github.com/spf13/cobra"

	"github.com/agentvm/agentvm/runtime/doctor"
)

func doctorCommand() *cobra.Command {
	var options doctor.Options
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Show what this host has and lacks, with the fix for each",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			options.Config = cmp.Or(options.Config, cmd.Flag(nodeConfigFlag).Value.String())
			report := doctor.Examine(cmd.Context(), options)
			var rows [][]string
			for _, f := range report {
				rows = append(rows, row(string(f.Status), f.Name, f.Details))
			}
			return errors.Join(show(cmd, report, rows...), report.Err())
		},
	}
	cmd.Flags().StringVar(&options.Config, "config", "", "the same as --"+nodeConfigFlag)
	cmd.Flags().StringVar(&options.Address, "address", "", "containerd's socket, if not the one that agentvm would use")
	return cmd
}
