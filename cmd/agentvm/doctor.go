package main

import (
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
			return doctor.Examine(cmd.Context(), options).Print(cmd.OutOrStdout())
		},
	}
	cmd.Flags().StringVar(&options.Config, "config", "", "the node config, if a runtime handler names its own")
	cmd.Flags().StringVar(&options.Address, "address", doctor.DefaultAddress(), "containerd's socket")
	return cmd
}
