package main

import (
	"github.com/spf13/cobra"

	"github.com/agentvm/agentvm/launcher/hostsecret"
)

func awsCommand() *cobra.Command {
	return &cobra.Command{
		Use: hostsecret.AWSCommand + " REGION", Short: "Find the credentials that sign a sandbox's requests", Hidden: true, Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return hostsecret.PrintAWSCredentials(cmd.Context(), cmd.OutOrStdout(), args[0])
		},
	}
}
