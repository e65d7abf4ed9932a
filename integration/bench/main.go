// The benchmarks that `make bench` prints. Each figure is measured beside its
// baseline, in one run. Arguments name the tables that are wanted.
package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"runtime"
	"slices"
	"text/tabwriter"

	"github.com/sirupsen/logrus"

	"github.com/agentvm/agentvm/integration/world"
)

const (
	rounds     = 11
	toolsImage = "images.test/tools:latest"
)

type table struct {
	name  string
	print func(context.Context, *world.World, io.Writer) error
}

var tables = []table{
	{"start", printStart},
	{"nerdctl", printNerdctl},
	{"exec", printExec},
	{"density", printDensity},
	{"files", printFiles},
	{"undo", printUndo},
	{"network", printNetwork},
	{"stdio", printStdio},
	{"gateway", printGatewayMemory},
	{"matching", printMatching},
}

func main() {
	world.Enter()
	if err := run(context.Background(), os.Args[1:]); err != nil {
		logrus.Fatal(err)
	}
}

func run(ctx context.Context, wanted []string) error {
	var names []string
	for _, t := range tables {
		names = append(names, t.name)
	}
	for _, name := range wanted {
		if !slices.Contains(names, name) {
			return fmt.Errorf("there is no table %q among %q", name, names)
		}
	}
	w, err := world.Start(ctx)
	if err != nil {
		return err
	}
	if err := w.Import(ctx, world.ImageSpec{Name: toolsImage, Programs: []string{"curl", "git", "probe"}}); err != nil {
		return err
	}
	fmt.Printf("accelerator %s, %d cores, default settings; medians, with the least and the most\n", w.Accelerator, runtime.NumCPU())
	for _, t := range tables {
		if len(wanted) > 0 && !slices.Contains(wanted, t.name) {
			continue
		}
		fmt.Println()
		out := tabwriter.NewWriter(os.Stdout, 0, 0, 3, ' ', 0)
		err := t.print(ctx, w, out)
		if _ = out.Flush(); err != nil {
			return fmt.Errorf("%s: %w", t.name, err)
		}
	}
	return nil
}
