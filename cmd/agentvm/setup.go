package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/agentvm/agentvm/deploy/setup"
)

func setupCommand() *cobra.Command {
	var (
		config       string
		undo, dryRun bool
	)
	cmd := &cobra.Command{
		Use:   "setup",
		Short: "Register the runtime with this machine's containerd",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			self, err := os.Executable()
			if err != nil {
				return err
			}
			plan, err := setup.Prepare(filepath.Join(filepath.Dir(self), setup.ShimName), config, undo)
			if err == nil && !dryRun {
				err = plan.Apply()
			}
			if errors.Is(err, fs.ErrPermission) {
				return fmt.Errorf("%w; run this as root", err)
			} else if err != nil {
				return err
			}
			tell(cmd, "%s", plan.Note)
			return show(cmd, plan, setupRows(plan, dryRun)...)
		},
	}
	cmd.Flags().StringVar(&config, "containerd-config", "/etc/containerd/config.toml", "containerd's config")
	cmd.Flags().BoolVar(&undo, "undo", false, "take out what setup added")
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "only say what would change")
	return cmd
}

func setupRows(plan setup.Plan, dryRun bool) (rows [][]string) {
	status, restart := "done:", "restart containerd for this to take effect: systemctl restart containerd"
	if dryRun {
		status, restart = "would", "containerd would then need a restart"
	}
	for _, change := range plan.Changes {
		rows = append(rows, row(status+" "+change.Action+" "+change.Path))
	}
	switch {
	case len(rows) == 0:
		return append(rows, row("nothing to change"))
	case plan.Restart:
		return append(rows, row(restart))
	}
	return append(rows, row("containerd needs no restart"))
}
