package main

import (
	"os"

	"github.com/spf13/cobra"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/policy/layers"
)

func configCommand() *cobra.Command {
	return group("config", "Show where settings live, and what they may hold",
		&cobra.Command{Use: "paths", Short: "List the files and directories that count here, lowest layer first", Args: cobra.NoArgs, RunE: showPaths},
		&cobra.Command{Use: "schema", Short: "Print the JSON Schema of a policy file", Args: cobra.NoArgs, RunE: showSchema})
}

// showPaths works whatever is wrong inside the files, since it is how one finds them.
func showPaths(cmd *cobra.Command, _ []string) error {
	config, _ := nodeConfig(cmd)
	places, err := layers.Places(cmd.Context(), config.Node)
	if err != nil {
		return err
	}
	var rows [][]string
	for i, place := range places {
		state := "absent"
		if _, err := os.Stat(place.Path); err == nil {
			places[i].Exists, state = true, "exists"
		}
		rows = append(rows, row(place.Role, state, place.Path))
	}
	return show(cmd, places, rows...)
}

func showSchema(cmd *cobra.Command, _ []string) error {
	text, err := policy.JSONSchema()
	if err == nil {
		_, err = cmd.OutOrStdout().Write(text)
	}
	return err
}
