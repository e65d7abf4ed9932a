// agentvm runs coding agents in sandboxes. It also writes, checks, explains and compiles
// policies for the agentvm runtime, and checks a host for it.
package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/sirupsen/logrus"
	"github.com/spf13/cobra"

	"github.com/agentvm/agentvm/policy/configfile"
	"github.com/agentvm/agentvm/version"
)

func main() {
	logrus.SetFormatter(&logrus.TextFormatter{DisableTimestamp: true, DisableColors: true})
	logrus.SetLevel(logrus.WarnLevel)
	os.Exit(run(rootCommand()))
}

func rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "agentvm",
		Short:         "Run coding agents in microVMs, under a policy",
		Version:       version.Version,
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	root.PersistentFlags().Bool(jsonFlag, false, "print JSON")
	root.PersistentFlags().String(nodeConfigFlag, "", "the node config, if a runtime handler names its own")
	root.PersistentFlags().Var(logLevel{}, "log-level", "how much to log: error, warn, info or debug")
	root.AddCommand(
		runCommand(), shellCommand(), loginCommand(), logoutCommand(), lsCommand(), stopCommand(), rmCommand(), pruneCommand(), homeCommand(),
		portCommand(), sshConfigCommand(), sshProxyCommand(), keepCommand(), awsCommand(),
		initCommand(), checkCommand(), explainCommand(), compileCommand(), trustCommand(), untrustCommand(),
		allowCommand(), denyCommand(), cpCommand(), auditCommand(), reviewCommand(), secretCommand(), profileCommand(), configCommand(), doctorCommand())
	root.AddCommand(worktreesCommand())
	root.AddCommand(setupCommand())
	root.AddCommand(historyCommand(), diffCommand(), undoCommand())
	return root
}

// exitError ends the program with a status, after any error has been told.
type exitError struct {
	status int
	err    error
}

func (e exitError) Error() string { return fmt.Sprint("exit status ", e.status) }

// run returns the exit status.
func run(root *cobra.Command) int {
	failed, err := root.ExecuteC()
	if err == nil {
		return 0
	}
	if exit, ok := errors.AsType[exitError](err); ok {
		if exit.err != nil {
			tell(root, "%v", exit.err)
		}
		return exit.status
	}
	// `nerdctl run $(agentvm compile)` must fail when compile does: with no flags at all,
	// nerdctl would use runc. A command that is misspelt may have been meant for compile.
	if (failed == root || failed.Name() == "compile") && !isTerminal(root.OutOrStdout()) {
		fmt.Fprintln(root.OutOrStdout(), "--agentvm-compile-failed")
	}
	tell(root, "%v", err)
	return 1
}

// group returns a command that only holds others, and fails for a name that is none of them.
func group(name, short string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{Use: name, Short: short, SuggestionsMinimumDistance: 2, RunE: func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 {
			return cmd.Help()
		}
		return fmt.Errorf("unknown command %q for %q%s", args[0], cmd.CommandPath(), configfile.Suggest(args[0], cmd.SuggestionsFor(args[0])))
	}}
	cmd.AddCommand(commands...)
	return cmd
}
