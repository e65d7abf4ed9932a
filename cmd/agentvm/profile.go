package main

import (
	"cmp"
	"errors"
	"strings"

	"github.com/spf13/cobra"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/policy/layers"
)

func profileCommand() *cobra.Command {
	return group("profile", "List and show profiles",
		&cobra.Command{Use: "list", Aliases: []string{"ls"}, Short: "List the bundled profiles, yours and the node's", Args: cobra.NoArgs, RunE: listProfiles},
		&cobra.Command{
			Use: "show NAME", Short: "Print a profile, as a file to copy", Args: cobra.ExactArgs(1), RunE: showProfile,
			ValidArgsFunction: completeProfiles,
		})
}

func findProfiles(cmd *cobra.Command) (policy.Profiles, error) {
	config, configErr := nodeConfig(cmd)
	dirs, dirsErr := layers.UserDirs()
	return dirs.Profiles(config.Node), errors.Join(configErr, dirsErr)
}

func completeProfiles(cmd *cobra.Command, _ []string, _ string) ([]cobra.Completion, cobra.ShellCompDirective) {
	profiles, _ := findProfiles(cmd) // completion has nowhere to report a mistake
	names, _, _ := profiles.Names()
	return names, cobra.ShellCompDirectiveNoFileComp
}

type profileEntry struct {
	Name      string   `json:"name"`
	Path      string   `json:"path,omitempty"`
	Summary   string   `json:"summary"`
	AppliesTo []string `json:"applies_to,omitempty"`
	Text      string   `json:"text,omitempty"`
}

func entryOf(p policy.Profile) profileEntry {
	return profileEntry{Name: p.Name, Path: p.Path, Summary: p.Summary(), AppliesTo: p.Settings.Values(policy.KeyAppliesTo)}
}

// listProfiles lists those that load, and then fails for the others.
func listProfiles(cmd *cobra.Command, _ []string) error {
	profiles, err := findProfiles(cmd)
	if err != nil {
		return err
	}
	names, notes, problems := profiles.Names()
	warn(cmd, notes)
	var entries []profileEntry
	rows := [][]string{row("NAME", "FROM", "CLAIMS", "SUMMARY")}
	for _, name := range names {
		chain, err := profiles.Chain(name)
		if problems = errors.Join(problems, err); err == nil {
			e := entryOf(chain[len(chain)-1])
			entries, rows = append(entries, e), append(rows, row(e.Name, cmp.Or(e.Path, "bundled"), cmp.Or(strings.Join(e.AppliesTo, " "), "-"), e.Summary))
		}
	}
	return errors.Join(show(cmd, entries, rows...), problems)
}

func showProfile(cmd *cobra.Command, args []string) error {
	profiles, err := findProfiles(cmd)
	if err != nil {
		return err
	}
	p, err := profiles.Load(args[0])
	if err != nil {
		return err
	}
	_, notes, err := profiles.Names()
	if warn(cmd, notes); wantsJSON(cmd) {
		e := entryOf(p)
		e.Text = string(p.Text)
		return errors.Join(err, show(cmd, e)) // independent: a profile with mistakes is shown too
	}
	_, err = cmd.OutOrStdout().Write(p.Text)
	return err
}
