package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/agentvm/agentvm/integration/world"
)

const manyFiles, undoRounds = 200_000, 7

var undoOn = []string{"--annotation", "io.agentvm.fs.undo=16G"}

// printUndo compares a sandbox that keeps an undo journal with one that does not.
func printUndo(ctx context.Context, _ *world.World, out io.Writer) error {
	var shells []*shell
	var volumes []string
	for _, flags := range [][]string{nil, undoOn} {
		volume, err := makeVolume(ctx)
		if err != nil {
			return err
		}
		defer os.RemoveAll(volume)
		s, err := sandboxShell(ctx, slices.Concat([]string{"-v", volume + ":/v"}, filePolicy, flags)...)
		if err != nil {
			return err
		}
		defer s.close()
		shells, volumes = append(shells, s), append(volumes, volume)
	}
	// The host prepares each job, so the journal has to save whatever the job destroys.
	const unpacked, large = "rm -rf unpacked; tar -xmf archive.tar; sleep 1", "rm -f written; cp large written; sleep 1"
	fmt.Fprintf(out, "on a volume, of %d\twithout undo\twith undo\tratio\n", undoRounds)
	for _, job := range []struct{ name, onHost, script string }{
		{"git status, 20,000 files", "sleep 1", "git -C /v/project status --porcelain"},
		{"unpack 1,000 files", "rm -rf unpacked; sleep 1", "tar -C /v -xf /v/archive.tar"},
		{"delete 1,000 of the host's", unpacked, "rm -r /v/unpacked"},
		{"rewrite 1,000 of the host's", unpacked, "for file in /v/unpacked/*/*/*; do echo new > $file; done"},
		{"write 256 MiB", "rm -f written; sleep 1", "dd if=/dev/zero of=/v/written bs=1M count=256 status=none"},
		{"read 256 MiB", "touch large; sleep 1", "dd if=/v/large of=/dev/null bs=1M status=none"},
		{"append 64 MiB to the host's 256", large, "dd if=/dev/zero bs=1M count=64 status=none >> /v/written"},
		{"overwrite 64 MiB of those", large, "dd if=/dev/zero of=/v/written bs=1M count=64 conv=notrunc status=none"},
	} {
		var contenders []contender
		for i, s := range shells {
			contenders = append(contenders, contender{job.name, command(ctx, "sh", "-ec", `cd "$0"; `+job.onHost, volumes[i]), s.expect(job.script, "")})
		}
		if err := printRatio(out, job.name, contenders); err != nil {
			return err
		}
	}
	return printUndoStart(ctx, out)
}

func printRatio(out io.Writer, name string, pair []contender) error {
	times, err := race(undoRounds, pair...)
	if err == nil {
		fmt.Fprintf(out, "%s\t%s\t%s\t%.2f\n", name, times[0].show(2, "s"), times[1].show(2, "s"), times[1].median()/times[0].median())
	}
	return err
}

// printUndoStart starts a sandbox with a journal, on an empty volume and on a large one.
func printUndoStart(ctx context.Context, out io.Writer) error {
	var contenders []contender
	for _, count := range []int{0, manyFiles} {
		volume, err := os.MkdirTemp("", "volume")
		if err != nil {
			return err
		}
		defer os.RemoveAll(volume)
		if err := fillTree(volume, count); err != nil {
			return err
		}
		args := slices.Concat([]string{"run", "--rm", "--log-driver", "none", "-v", volume + ":/v"}, agentvm.flags, undoOn, []string{world.Image, "touch", "/v/new"})
		contenders = append(contenders, contender{name: "start", run: command(ctx, "nerdctl", args...)})
	}
	fmt.Fprintf(out, "\nwith undo, of %d\tno files\t200,000 files\tratio\n", undoRounds)
	return printRatio(out, "nerdctl run --rm ... touch", contenders)
}
