package main

import (
	"fmt"
	"io"
	"os"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/policy/configfile"
	"github.com/agentvm/agentvm/policy/layers"
	"github.com/agentvm/agentvm/policy/secretstore"
)

func secretCommand() *cobra.Command {
	return group("secret", "Keep your secrets, for the policies that name them",
		&cobra.Command{
			Use: "set NAME", Short: "Store a secret, whose value is read from the standard input",
			Example: "  agentvm secret set ANTHROPIC_API_KEY\n  gh auth token | agentvm secret set GITHUB_TOKEN",
			Args:    onlyName, RunE: withSecrets(setSecret),
		},
		&cobra.Command{Use: "ls", Aliases: []string{"list"}, Short: "List the names of the stored secrets", Args: cobra.NoArgs, RunE: withSecrets(listSecrets)},
		&cobra.Command{
			Use: "rm NAME", Aliases: []string{"remove"}, Short: "Remove a stored secret", Args: onlyName,
			RunE: withSecrets(func(cmd *cobra.Command, store secretstore.Store, args []string) error {
				if err := store.Remove(args[0]); err != nil {
					return err
				}
				return show(cmd, args[0], row("Removed "+args[0]+"."))
			}),
		})
}

// onlyName quotes no argument, since it may be a value.
func onlyName(_ *cobra.Command, args []string) error {
	if len(args) == 1 {
		if _, err := policy.ParseSecretName(args[0]); err == nil && policy.KeyPrefix(args[0]) == "" {
			return nil
		}
	}
	return fmt.Errorf("give one name, such as GITHUB_TOKEN, of up to 45 letters, digits and _; a value goes on the standard input")
}

func withSecrets(run func(*cobra.Command, secretstore.Store, []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		dirs, err := layers.UserDirs()
		if err != nil {
			return err
		}
		return run(cmd, dirs.Secrets(), args)
	}
}

func setSecret(cmd *cobra.Command, store secretstore.Store, args []string) (err error) {
	var text []byte
	if isTerminal(cmd.InOrStdin()) {
		fmt.Fprintf(cmd.ErrOrStderr(), "Value of %s (not shown): ", args[0])
		text, err = term.ReadPassword(int(cmd.InOrStdin().(*os.File).Fd()))
		fmt.Fprintln(cmd.ErrOrStderr())
	} else if text, err = io.ReadAll(io.LimitReader(cmd.InOrStdin(), configfile.MaxBytes+1)); err == nil {
		text, err = configfile.Text("the value", text)
	}
	if err == nil {
		err = store.Set(args[0], string(text))
	}
	if err != nil {
		return err
	}
	return show(cmd, args[0], row("Stored "+args[0]+"."))
}

func listSecrets(cmd *cobra.Command, store secretstore.Store, _ []string) error {
	entries, err := store.List()
	if err != nil {
		return err
	}
	var rows [][]string
	for _, entry := range entries {
		rows = append(rows, row(entry.Name, "set "+entry.SetAt.Local().Format(time.DateTime)))
	}
	return show(cmd, entries, rows...)
}
