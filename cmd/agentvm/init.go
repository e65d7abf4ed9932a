package main

import (
	"io"

	"github.com/spf13/cobra"

	"github.com/agentvm/agentvm/policy/layers"
)

func initCommand() *cobra.Command {
	var (
		profile string
		dryRun  bool
	)
	cmd := &cobra.Command{
		Use:   "init",
		Short: "Write a first agentvm.toml at the top of this project",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			starter, err := newStarter(cmd, profile)
			switch {
			case err != nil:
			case dryRun && !wantsJSON(cmd):
				_, err = io.WriteString(cmd.OutOrStdout(), starter.Text)
				return err
			case !dryRun:
				err = starter.Write()
			}
			if err != nil {
				return err
			}
			return show(cmd, starter, row("Wrote "+starter.Path+". Edit it, and then run `agentvm trust`."))
		},
	}
	cmd.Flags().StringVar(&profile, "profile", "", "the profile to name in it")
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "print the file, and do not write it")
	complete(cmd, "profile", completeProfiles)
	return cmd
}

func newStarter(cmd *cobra.Command, profile string) (layers.Starter, error) {
	profiles, err := findProfiles(cmd)
	if err == nil && profile != "" {
		_, err = profiles.Chain(profile)
	}
	if err != nil {
		return layers.Starter{}, err
	}
	dirs, _ := layers.UserDirs() // findProfiles has checked them
	checkout, err := layers.FindCheckout(cmd.Context(), dirs)
	if err != nil {
		return layers.Starter{}, err
	}
	return layers.NewStarter(checkout, profile)
}
