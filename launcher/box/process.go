package box

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"strings"
	"syscall"
	"time"

	"github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/pkg/cio"
	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/agentvm/agentvm/launcher/inside"
)

// Process is a command to run in a container.
type Process struct {
	Args []string
	// Env goes over the container's, and Dir is in place of its.
	Env []string
	Dir string
	// Any stream may be nil.
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	// Terminal is its first size, if the process gets one. Sizes has the later ones.
	Terminal *specs.Box
	Sizes    <-chan specs.Box
	Signals  <-chan syscall.Signal
}

// killPatience is how long a process that has been killed is waited for. A guest need not comply.
const killPatience = 5 * time.Second

// Run returns the exit status, when all output has been written. If ctx ends first, the process is killed.
func (b *Box) Run(ctx context.Context, p Process) (int, error) {
	spec := b.process
	spec.Args, spec.Env, spec.Cwd, spec.Terminal, spec.ConsoleSize = p.Args, Merged(b.execEnv(), p.Env), cmp.Or(p.Dir, spec.Cwd), p.Terminal != nil, p.Terminal
	inputEnded := make(chan struct{})
	if p.Stdin != nil {
		p.Stdin = &notingEnd{p.Stdin, inputEnded}
	}
	options := []cio.Opt{cio.WithStreams(p.Stdin, orDiscard(p.Stdout), orDiscard(p.Stderr)), cio.WithFIFODir(b.engine.Dir)}
	if spec.Terminal {
		options = append(options, cio.WithTerminal)
	}
	lasting, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(killPatience, cancel) })()
	exec, err := b.task.Exec(lasting, strings.ToLower(rand.Text()), &spec, cio.NewCreator(options...))
	if err != nil {
		return 0, plain(err)
	}
	defer func() { _, _ = exec.Delete(lasting) }() // what is left goes with the container
	exited, err := exec.Wait(lasting)
	if err == nil {
		err = exec.Start(lasting)
	}
	if err != nil {
		exec.IO().Cancel()
		return 0, plain(err)
	}
	// These calls fail once the process has ended, which the next round finds.
	for cancelled := ctx.Done(); ; {
		select {
		case <-inputEnded:
			inputEnded, _ = nil, exec.CloseIO(lasting, client.WithStdinCloser)
		case size := <-p.Sizes:
			_ = exec.Resize(lasting, uint32(size.Width), uint32(size.Height))
		case signal := <-p.Signals:
			_ = exec.Kill(lasting, signal)
		case <-cancelled:
			cancelled, _ = nil, exec.Kill(lasting, syscall.SIGKILL)
		case exit := <-exited:
			if err := cmp.Or(context.Cause(ctx), exit.Error()); err != nil {
				exec.IO().Cancel()
				return 0, err
			}
			exec.IO().Wait()
			return int(exit.ExitCode()), nil
		}
	}
}

func orDiscard(w io.Writer) io.Writer {
	if w == nil {
		return io.Discard
	}
	return w
}

// notingEnd closes ended at its reader's first error.
type notingEnd struct {
	from  io.Reader
	ended chan struct{}
}

func (r *notingEnd) Read(p []byte) (int, error) {
	n, err := r.from.Read(p)
	if err != nil && r.ended != nil {
		close(r.ended)
		r.ended = nil
	}
	return n, err
}

// maxKept bounds what is kept of a guest's output.
const maxKept = 64 << 10

// head keeps the start of what it is given.
type head struct{ kept bytes.Buffer }

func (h *head) Write(p []byte) (int, error) {
	h.kept.Write(p[:min(len(p), maxKept-h.kept.Len())])
	return len(p), nil
}

// Check runs a process that must succeed. It returns the start of its output, unless Stdout is set.
func (b *Box) Check(ctx context.Context, p Process) (string, error) {
	var output, remarks head
	if p.Stdout == nil {
		p.Stdout = &output
	}
	if p.Stderr == nil {
		p.Stderr = &remarks
	}
	status, err := b.Run(ctx, p)
	if err == nil && status != 0 {
		err = errors.New(cmp.Or(fmt.Sprintf("%.2000s", bytes.TrimSpace(remarks.kept.Bytes())), fmt.Sprint("exit status ", status)))
	}
	return output.kept.String(), err
}

// Missing returns those of some programs that are not on the container's PATH.
func (b *Box) Missing(ctx context.Context, programs ...string) ([]string, error) {
	output, err := b.Check(ctx, Process{Args: append([]string{inside.Program, inside.Missing}, programs...)})
	return strings.Fields(output), err
}

// Require fails unless the container has the programs, which purpose needs.
func (b *Box) Require(ctx context.Context, purpose string, programs ...string) error {
	missing, err := b.Missing(ctx, programs...)
	if err == nil && len(missing) > 0 {
		return fmt.Errorf("the image lacks %s, which %s needs; choose another with --image", strings.Join(missing, " and "), purpose)
	}
	return err
}

// OnFailure returns a writer that calls failed when a write fails.
func OnFailure(w io.Writer, failed func()) io.Writer { return notingFailure{w, failed} }

type notingFailure struct {
	to     io.Writer
	failed func()
}

func (w notingFailure) Write(p []byte) (int, error) {
	n, err := w.to.Write(p)
	if err != nil {
		w.failed()
	}
	return n, err
}
