package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/agentvm/agentvm/integration/world"
	"github.com/agentvm/agentvm/policy/compile"
)

// oci is a runtime, by the flags with which ctr chooses it.
type oci struct {
	name  string
	flags []string
}

var (
	runc    = oci{"runc", []string{"--runtime", "io.containerd.runc.v2"}}
	agentvm = oci{"agentvm", []string{"--runtime", compile.Runtime}}
)

// runtimes are runc, agentvm, and gVisor if it is installed. Not every package of that has
// a shim, so runc's drives it. ctr gives a container no network, which runsc must be told.
func runtimes() []oci {
	const wrapper = "/opt/runsc"
	if _, err := exec.LookPath("runsc"); err != nil || os.WriteFile(wrapper, []byte("#!/bin/sh\nexec runsc --network=none \"$@\"\n"), 0o755) != nil {
		return []oci{runc, agentvm}
	}
	return []oci{runc, agentvm, {"gVisor", append(slices.Clip(runc.flags), "--runc-binary", wrapper)}}
}

func command(ctx context.Context, name string, args ...string) func() error {
	return func() error {
		_, err := world.Run(ctx, name, args...)
		return err
	}
}

// once runs true in a new container.
func (r oci) once(ctx context.Context) contender {
	return contender{name: r.name, run: command(ctx, "ctr", slices.Concat([]string{"run", "--rm"}, r.flags, []string{world.Image, "once", "true"})...)}
}

// idle starts a container that sleeps.
func (r oci) idle(ctx context.Context, id string) error {
	return command(ctx, "ctr", slices.Concat([]string{"run", "-d", "--null-io"}, r.flags, []string{world.Image, id, "sleep", "3600"})...)()
}

func remove(ctx context.Context, ids ...string) (err error) {
	for _, id := range ids {
		// independent: there may be no task
		err = errors.Join(err, command(ctx, "ctr", "tasks", "rm", "-f", id)(), command(ctx, "ctr", "containers", "rm", id)())
	}
	return err
}

// printTimes races contenders, of which the first is runc.
func printTimes(out io.Writer, title string, contenders []contender) error {
	times, err := race(rounds, contenders...)
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "%s\tof %d\tagainst runc\n", title, rounds)
	for i, c := range contenders {
		fmt.Fprintf(out, "%s\t%s\t%.1f times\n", c.name, times[i].show(3, "s"), times[i].median()/times[0].median())
	}
	return nil
}

func printStart(ctx context.Context, w *world.World, out io.Writer) error {
	boot, err := emptyBoot(ctx, w)
	if err != nil {
		return err
	}
	var contenders []contender
	for _, r := range runtimes() {
		contenders = append(contenders, r.once(ctx))
	}
	logged := len(w.Log())
	if err := printTimes(out, "ctr run --rm ... true", append(contenders, boot)); err != nil {
		return err
	}
	printSteps(out, w.Log()[logged:])
	return nil
}

// printNerdctl times starts that have a network and a seccomp profile too.
func printNerdctl(ctx context.Context, w *world.World, out io.Writer) error {
	viaNerdctl := func(name string, r oci, config string) contender {
		return contender{
			name: name, prepare: func() error { return w.SetNodeConfig(config) },
			run: command(ctx, "nerdctl", slices.Concat([]string{"run", "--rm", "--log-driver", "none"}, r.flags, []string{world.Image, "true"})...),
		}
	}
	first := viaNerdctl("agentvm making its template", agentvm, "")
	first.prepare = func() error {
		const store = "/var/cache/agentvm/first"
		if err := os.RemoveAll(store); err != nil {
			return err
		}
		return w.SetNodeConfig(fmt.Sprintf("templates.dir = %q", store))
	}
	err := printTimes(out, "nerdctl run --rm ... true", []contender{
		viaNerdctl("runc", runc, ""), viaNerdctl("agentvm", agentvm, ""), viaNerdctl("agentvm without templates", agentvm, "templates.enabled = false"), first,
	})
	return errors.Join(err, w.SetNodeConfig("")) // independent: it cleans up
}

var timeline = regexp.MustCompile(`milliseconds to start: ([^"]*)`)

// printSteps sums up what the shims have logged of their starts, but for the first.
func printSteps(out io.Writer, log string) {
	var order []string
	steps := map[string]samples{}
	for _, line := range timeline.FindAllStringSubmatch(log, -1)[1:] {
		for step := range strings.SplitSeq(line[1], ", ") {
			name, text, _ := strings.Cut(step, " ")
			milliseconds, _ := strconv.ParseFloat(text, 64)
			if steps[name] = append(steps[name], milliseconds); len(steps[name]) == 1 {
				order = append(order, name)
			}
		}
	}
	fmt.Fprintln(out, "\nthe steps of agentvm's start\t")
	for _, name := range order {
		fmt.Fprintf(out, "%s\t%s\n", name, steps[name].show(0, "ms"))
	}
}

func printExec(ctx context.Context, _ *world.World, out io.Writer) (err error) {
	var contenders []contender
	for _, r := range runtimes() {
		if err := r.idle(ctx, r.name); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, remove(ctx, r.name)) }()
		contenders = append(contenders, contender{name: r.name, run: command(ctx, "ctr", "tasks", "exec", "--exec-id", "once", r.name, "true")})
	}
	return printTimes(out, "ctr tasks exec ... true", contenders)
}
