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

func (s *shell) output() error {
	if err := s.send(fmt.Sprintf("dd if=/dev/zero bs=%d count=%d status=none", streamChunk, streamCount)); err != nil {
		return err
	}
	if _, err := s.out.Discard(streamMiB << 20); err != nil {
		return err
	}
	_, err := s.await()
	return err
}

func (s *shell) input() error {
	if err := s.send(fmt.Sprintf("echo; dd of=/dev/null bs=%d count=%d iflag=fullblock status=none", streamChunk, streamCount)); err != nil {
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
	fmt.Fprintf(out, "standard streams, of %d\t%s\tagentvm\tshare\n", stdioRounds, bare.name)
	for _, job := range []struct {
		name string
		run  func(*shell) error
	}{{"output", (*shell).output}, {"input", (*shell).input}} {
		times, err := race(stdioRounds,
			contender{name: bare.name, run: func() error { return job.run(bare) }},
			contender{name: sandbox.name, run: func() error { return job.run(sandbox) }})
		if err != nil {
			return err
		}
		fmt.Fprintf(out, "%s\t%s\t%s\t%.0f%%\n", job.name, times[0].rate(streamMiB).show(0, "MiB/s"), times[1].rate(streamMiB).show(0, "MiB/s"), 100*times[0].median()/times[1].median())
	}
	return nil
}
