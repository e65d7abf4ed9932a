package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/agentvm/agentvm/integration/world"
)

const (
	few, some, many = 5, 10, 50
	// settleTime lets the guests hand back their free pages.
	settleTime = 10 * time.Second
	// idleWindow holds one round of each thing that a sandbox does by the clock.
	idleWindow  = 10 * time.Second
	idleWindows = 3
)

// crowd is idle containers of one runtime.
type crowd struct {
	runtime oci
	ids     []string
}

func (c *crowd) grow(ctx context.Context, size int) error {
	for len(c.ids) < size {
		id := "idle" + strconv.Itoa(len(c.ids))
		if err := c.runtime.idle(ctx, id); err != nil {
			return fmt.Errorf("sandbox %d: %w", len(c.ids)+1, err)
		}
		c.ids = append(c.ids, id)
	}
	time.Sleep(settleTime)
	return nil
}

func printDensity(ctx context.Context, w *world.World, out io.Writer) error {
	for _, r := range slices.DeleteFunc(runtimes(), func(r oci) bool { return r.name == agentvm.name }) {
		c := &crowd{runtime: r}
		err := c.grow(ctx, some)
		if err == nil {
			printIdle(w, out, c)
		}
		if err := errors.Join(err, remove(ctx, c.ids...)); err != nil { // independent: it cleans up
			return err
		}
	}
	return printGrowth(ctx, w, out)
}

func printGrowth(ctx context.Context, w *world.World, out io.Writer) (err error) {
	c := &crowd{runtime: agentvm}
	defer func() { err = errors.Join(err, remove(ctx, c.ids...)) }()
	var (
		starts [][]samples
		memory []samples
	)
	for _, size := range []int{few, some, many} {
		if err := c.grow(ctx, size); err != nil {
			return err
		}
		if size == some {
			printIdle(w, out, c)
			continue
		}
		memory = append(memory, memoryOf(w)[total])
		times, err := race(rounds, runc.once(ctx), agentvm.once(ctx))
		if err != nil {
			return err
		}
		starts = append(starts, times)
	}
	// Each must still answer.
	for _, id := range c.ids {
		if err := command(ctx, "ctr", "tasks", "exec", "--exec-id", "alive", id, "true")(); err != nil {
			return err
		}
	}
	fmt.Fprintf(out, "sandboxes alive, of which none has failed\t%d\t%d\tgrowth\n", few, many)
	row := func(name string, before, after samples, decimals int, unit string) {
		fmt.Fprintf(out, "%s\t%s\t%s\t%+.0f%%\n", name, before.show(decimals, unit), after.show(decimals, unit), 100*(after.median()/before.median()-1))
	}
	row("one more start", starts[0][1], starts[1][1], 3, "s")
	row("a start under runc beside them", starts[0][0], starts[1][0], 3, "s")
	row("memory of each", memory[0], memory[1], 0, "MiB")
	return nil
}

func printIdle(w *world.World, out io.Writer, c *crowd) {
	fmt.Fprintf(out, "%s: each of %d idle sandboxes\t\n", c.runtime.name, len(c.ids))
	memory := memoryOf(w)
	for _, name := range slices.Sorted(maps.Keys(memory)) {
		fmt.Fprintf(out, "%s\t%s\n", name, memory[name].show(1, "MiB"))
	}
	var shares samples
	for range idleWindows {
		before := runTime(w)
		time.Sleep(idleWindow)
		shares = append(shares, 100*(runTime(w)-before).Seconds()/idleWindow.Seconds()/float64(len(c.ids)))
	}
	fmt.Fprintf(out, "share of a core\t%s\n\n", shares.show(2, "%"))
}

// runTime is how long the threads of the world's containers have run.
func runTime(w *world.World) (sum time.Duration) {
	for _, p := range w.Processes() {
		sum += p.RunTime()
	}
	return sum
}

const total = "total"

// memoryOf returns the MiB of each sandbox, by its parts. The guest's memory counts
// whole, mapped or not, and a file of it that several have is split between them.
func memoryOf(w *world.World) map[string]samples {
	type part struct {
		shim int
		name string
	}
	used, users := map[part]float64{}, map[uint64]float64{}
	processes := w.Processes()
	qemus := slices.DeleteFunc(slices.Clone(processes), func(p world.Process) bool { return !strings.HasPrefix(p.Name, "qemu") })
	add := func(p world.Process, name string, amount float64) {
		used[part{shimOf(p), name}] += amount
		used[part{shimOf(p), total}] += amount
	}
	for _, p := range processes {
		own := mebibytes(p, "Pss")
		if len(qemus) > 0 {
			own -= mebibytes(p, "Pss_Shmem")
		}
		add(p, p.Name+" (PSS)", own)
	}
	for _, p := range qemus {
		for _, file := range p.GuestMemoryFiles() {
			users[file.Inode]++
		}
	}
	for _, p := range qemus {
		for _, file := range p.GuestMemoryFiles() {
			add(p, "the guest's memory", float64(file.Bytes)/(1<<20)/users[file.Inode])
		}
	}
	parts := map[string]samples{}
	for p, amount := range used {
		parts[p.name] = append(parts[p.name], amount)
	}
	return parts
}

// shimOf returns the pid of the shim that a process descends from.
func shimOf(p world.Process) int {
	for {
		parent, err := strconv.Atoi(p.Field("status", "PPid"))
		if err != nil || parent <= 1 {
			return p.Pid
		}
		p.Pid = parent
	}
}

func mebibytes(p world.Process, field string) float64 {
	var kib float64
	_, _ = fmt.Sscanf(p.Field("smaps_rollup", field), "%f kB", &kib)
	return kib / 1024
}
