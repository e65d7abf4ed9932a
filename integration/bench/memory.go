package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"text/tabwriter"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/integration/world"
	"github.com/agentvm/agentvm/policy/compile"
)

func printIdleMemory(ctx context.Context, w *world.World, table *tabwriter.Writer) error {
	if _, err := world.Run(ctx, "ctr", "run", "-d", "--null-io", "--runtime", compile.Runtime, world.Image, "idle", "sleep", "600"); err != nil {
		return err
	}
	time.Sleep(settleTime)
	fmt.Fprintln(table, "one idle sandbox\tMiB")
	var total, guest float64
	for _, p := range w.Processes() {
		// Guest memory is counted whole below, mapped or not.
		own := mebibytes(p, "Pss") - mebibytes(p, "Pss_Shmem")
		fmt.Fprintf(table, "%s (PSS)\t%.0f\n", p.Name, own)
		total, guest = total+own, max(guest, guestMemory(p))
	}
	fmt.Fprintf(table, "guest memory in use\t%.0f\ntotal\t%.0f\n", guest, total+guest)
	return nil
}

func mebibytes(p world.Process, field string) float64 {
	var kib float64
	_, _ = fmt.Sscanf(p.Field("smaps_rollup", field), "%f kB", &kib)
	return kib / 1024
}

// guestMemory returns the MiB that the host has given to a QEMU's memory file.
func guestMemory(p world.Process) float64 {
	descriptors, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", p.Pid))
	for _, path := range descriptors {
		var st unix.Stat_t
		if target, _ := os.Readlink(path); strings.HasPrefix(target, "/memfd:memory-backend") && unix.Stat(path, &st) == nil {
			return float64(st.Blocks) * 512 / (1 << 20)
		}
	}
	return 0
}
