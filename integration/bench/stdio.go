package main

import (
	"context"
	"fmt"
	"io"

	"github.com/agentvm/agentvm/integration/world"
)

const (
	streamChunk = 64 << 10
	streamMiB   = 128
	streamCount = streamMiB << 20 / streamChunk
	stdioRounds = 7
)

var dd = fmt.Sprintf("dd bs=%d count=%d iflag=fullblock status=none", streamChunk, streamCount)

// output, like input, can put a pipe and a copying process in the way. A container's streams are pipes, so no runtime does with less.
func (s *shell) output(piped bool) error {
	script := dd + " if=/dev/zero"
	if piped {
		script += " | " + dd
	}
	if err := s.send(script); err != nil {
		return err
	}
	if _, err := s.out.Discard(streamMiB << 20); err != nil {
		return err
	}
	_, err := s.await()
	return err
}

func (s *shell) input(piped bool) error {
	script := dd + " of=/dev/null"
	if piped {
		script = dd + " | " + script
	}
	if err := s.send("echo; " + script); err != nil {
		return err
	}
	// Until the script runs, the shell itself may read ahead.
	_, err := s.out.ReadByte()
	for i, chunk := 0, make([]byte, streamChunk); i < streamCount && err == nil; i++ {
		_, err = s.in.Write(chunk)
	}
	if err == nil {
		_, err = s.await()
	}
	return err
}

func printStdio(ctx context.Context, w *world.World, out io.Writer) error {
	bare, err := bareShell(ctx, w, "bare virtio-serial", nil)
	if err != nil {
		return err
	}
	defer bare.close()
	sandbox, err := sandboxShell(ctx)
	if err != nil {
		return err
	}
	defer sandbox.close()
	fmt.Fprintf(out, "standard streams, of %d\t%s\tthe same behind a pipe\tagentvm\tshare of the first\tthe second\n", stdioRounds, bare.name)
	for _, job := range []struct {
		name string
		run  func(*shell, bool) error
	}{{"output", (*shell).output}, {"input", (*shell).input}} {
		times, err := race(stdioRounds,
			contender{name: bare.name, run: func() error { return job.run(bare, false) }},
			contender{name: "a pipe", run: func() error { return job.run(bare, true) }},
			contender{name: sandbox.name, run: func() error { return job.run(sandbox, false) }})
		if err != nil {
			return err
		}
		fmt.Fprint(out, job.name)
		for _, t := range times {
			fmt.Fprint(out, "\t", t.rate(streamMiB).show(0, "MiB/s"))
		}
		fmt.Fprintf(out, "\t%.0f%%\t%.0f%%\n", 100*times[0].median()/times[2].median(), 100*times[1].median()/times[2].median())
	}
	return nil
}
