package main

import (
	"fmt"
	"os"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/policy/compile"
)

// stopCaller makes `nerdctl run $(agentvm compile)` fail when compile does. With
// no flags at all, nerdctl would run the container under runc.
func stopCaller() {
	if !term.IsTerminal(int(os.Stdout.Fd())) {
		fmt.Println("--agentvm-compile-failed")
	}
}

func compileCommand() *cobra.Command {
	var format, path string
	cmd := &cobra.Command{
		Use:     "compile",
		Short:   "Turn a policy file into a container tool's flags",
		Example: `  eval "nerdctl run --rm $(agentvm compile --format nerdctl) IMAGE COMMAND"`,
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			flags, err := compileFile(format, path)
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

func compileFile(format, path string) (compile.Flags, error) {
	if format != "nerdctl" {
		return nil, fmt.Errorf("unknown format %q; the only one is nerdctl", format)
	}
	file, err := policy.Load(path)
	if err != nil {
		return nil, err
	}
	return compile.Nerdctl(file)
}
