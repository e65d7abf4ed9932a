// The benchmarks that `make bench` prints. Each figure is measured beside its
// baseline, in one run.
package main

import (
	"context"
	"fmt"
	"os"
	"runtime"
	"slices"
	"text/tabwriter"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/agentvm/agentvm/integration/world"
	"github.com/agentvm/agentvm/policy/compile"
)

const (
	runc   = "io.containerd.runc.v2"
	rounds = 11
	// settleTime lets a guest finish booting, and hand back its free pages.
	settleTime = 10 * time.Second
)

func main() {
	world.Enter()
	if err := run(context.Background()); err != nil {
		logrus.Fatal(err)
	}
}

func run(ctx context.Context) error {
	w, err := world.Start(ctx)
	if err != nil {
		return err
	}
	fmt.Printf("accelerator %s, %d cores, default settings\n\n", w.Accelerator, runtime.NumCPU())
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 3, ' ', 0)
	defer table.Flush()
	if err := printStartTimes(ctx, table); err != nil {
		return err
	}
	fmt.Fprintln(table)
	if err := printIdleMemory(ctx, w, table); err != nil {
		return err
	}
	fmt.Fprintln(table)
	if err := printGatewayMemory(ctx, w, table); err != nil {
		return err
	}
	fmt.Fprintln(table)
	return printMatching(table)
}

func printStartTimes(ctx context.Context, table *tabwriter.Writer) error {
	runtimes := []string{runc, compile.Runtime}
	times := map[string][]float64{}
	// The runtimes take turns, so that both meet the same load. The first round warms caches.
	for round := range rounds + 1 {
		for _, name := range runtimes {
			start := time.Now()
			if _, err := world.Run(ctx, "ctr", "run", "--rm", "--runtime", name, world.Image, "bench", "true"); err != nil {
				return err
			}
			if round > 0 {
				times[name] = append(times[name], time.Since(start).Seconds())
			}
		}
	}
	fmt.Fprintf(table, "ctr run --rm ... true\tmedian of %d\trange\tagainst runc\n", rounds)
	for _, name := range runtimes {
		t := times[name]
		slices.Sort(t)
		fmt.Fprintf(table, "%s\t%.2f s\t%.2f to %.2f\t%.1f times\n", name, t[rounds/2], t[0], t[rounds-1], t[rounds/2]/times[runc][rounds/2])
	}
	return nil
}
