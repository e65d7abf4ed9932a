package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/policy/compile"
)

func compileCommand() *cobra.Command {
	var format, path string
	cmd := &cobra.Command{
		Use:   "compile",
		Short: "Turn a policy file into a container tool's flags",
		Example: `  flags=$(agentvm compile --format nerdctl) &&
    eval "nerdctl run --rm $flags IMAGE COMMAND"`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if format != "nerdctl" {
				return fmt.Errorf("unknown format %q; the only one is nerdctl", format)
			}
			file, err := policy.Load(path)
			if err != nil {
				return err
			}
			flags, err := compile.Nerdctl(file)
			if err != nil {
				return err
			}
			_, err = fmt.Fprintln(cmd.OutOrStdout(), flags)
			return err
		},
	}
	cmd.Flags().StringVar(&format, "format", "nerdctl", "the tool to write for: nerdctl")
	cmd.Flags().StringVar(&path, "policy", policy.FileName, "the policy file")
	return cmd
}
