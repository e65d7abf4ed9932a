package main

import (
	"context"
	"errors"
	"fmt"
	"text/tabwriter"
	"time"

	"github.com/agentvm/agentvm/integration/world"
	"github.com/agentvm/agentvm/policy/compile"
)

func printIdleMemory(ctx context.Context, w *world.World, table *tabwriter.Writer) error {
	if _, err := world.Run(ctx, "ctr", "run", "-d", "--null-io", "--runtime", compile.Runtime, world.Image, "idle", "sleep", "600"); err != nil {
		return err
	}
	defer func() { _ = remove(ctx, "idle") }()
	time.Sleep(settleTime)
	fmt.Fprintln(table, "one idle sandbox\tMiB")
	var total, guest float64
	for _, p := range w.Processes() {
		// Guest memory is counted whole below, mapped or not.
		own := mebibytes(p, "Pss") - mebibytes(p, "Pss_Shmem")
		fmt.Fprintf(table, "%s (PSS)\t%.0f\n", p.Name, own)
		total, guest = total+own, max(guest, float64(p.GuestMemory())/(1<<20))
	}
	fmt.Fprintf(table, "guest memory in use\t%.0f\ntotal\t%.0f\n", guest, total+guest)
	return nil
}

func remove(ctx context.Context, id string) error {
	_, taskErr := world.Run(ctx, "ctr", "tasks", "rm", "-f", id)
	_, err := world.Run(ctx, "ctr", "containers", "rm", id)
	return errors.Join(taskErr, err)
}

func mebibytes(p world.Process, field string) float64 {
	var kib float64
	_, _ = fmt.Sscanf(p.Field("smaps_rollup", field), "%f kB", &kib)
	return kib / 1024
}
