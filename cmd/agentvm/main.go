// agentvm compiles policies for the agentvm runtime, and checks a host for it.
package main

import (
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/agentvm/agentvm/runtime/printable"
	"github.com/agentvm/agentvm/version"
)

func main() {
	root := &cobra.Command{
		Use:           "agentvm",
		Short:         "Run coding agents in microVMs, under a policy",
		Version:       version.Version,
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	doctor := doctorCommand()
	root.AddCommand(compileCommand(), doctor)
	if failed, err := root.ExecuteC(); err != nil {
		// A command that is misspelt may have been meant for compile.
		if failed != doctor {
			stopCaller()
		}
		// A policy file, which an error may quote, can be an agent's work.
		for line := range strings.Lines("agentvm: " + err.Error()) {
			fmt.Fprintln(os.Stderr, printable.Line(line))
		}
		os.Exit(1)
	}
}
