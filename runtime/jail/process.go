package jail

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/containerd/log"
	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/runtime/fdpass"
	"github.com/agentvm/agentvm/runtime/netns"
	"github.com/agentvm/agentvm/runtime/printable"
)

// callTimeout bounds the wait for a helper that has stopped answering.
const callTimeout = 30 * time.Second

// Role names a kind of helper whose requests have the type R.
type Role[R any] string

// Process is a running helper.
type Process[R any] struct {
	role   Role[R]
	cmd    *exec.Cmd
	output printable.Tail
	done   chan struct{}

	mu      sync.Mutex    // held for a whole call
	control *net.UnixConn // the helper's standard input
}

// Start starts a helper and returns once it is confined. It inherits files as
// descriptors 3 and up. What it prints goes to the log of ctx.
func (role Role[R]) Start(ctx context.Context, c Confinement, network Network, files ...*os.File) (*Process[R], error) {
	// Go passes on whatever descriptors this process itself was started with.
	if err := unix.CloseRange(3, math.MaxUint32, unix.CLOSE_RANGE_CLOEXEC); err != nil {
		return nil, os.NewSyscallError("close_range", err)
	}
	control, theirs, err := fdpass.ConnPair()
	if err != nil {
		return nil, err
	}
	p := &Process[R]{role: role, control: control, done: make(chan struct{})}
	logger := log.G(ctx).WithField("helper", string(role))
	p.output.OnLine = func(line string) { logger.Info(line) }
	p.cmd = &exec.Cmd{
		Path: "/proc/self/exe",
		Args: []string{string(role)},
		// Go would otherwise keep the host's cgroup files open, and give each of thousands of
		// goroutines a stack as large as the average.
		Env:        []string{"GODEBUG=containermaxprocs=0,adaptivestackstart=0"},
		Dir:        "/",
		Stdin:      theirs,
		Stdout:     &p.output,
		Stderr:     &p.output,
		ExtraFiles: files,
		SysProcAttr: &syscall.SysProcAttr{
			Setsid:     true,
			Cloneflags: syscall.CLONE_NEWNS | syscall.CLONE_NEWPID | syscall.CLONE_NEWIPC | syscall.CLONE_NEWUTS,
			Pdeathsig:  syscall.SIGKILL,
		},
	}
	if network.Namespace == nil {
		p.cmd.SysProcAttr.Cloneflags |= syscall.CLONE_NEWNET
	}
	err = p.spawn(network)
	theirs.Close()
	if err != nil {
		control.Close()
		return nil, fmt.Errorf("start %s: %w", role, err)
	}
	if err := call(ctx, p, c); err != nil {
		p.Stop()
		return nil, err
	}
	return p, nil
}

// spawn starts the process from a thread that lasts as long as it does,
// because the parent-death signal follows the thread and not the process.
func (p *Process[R]) spawn(network Network) error {
	started := make(chan error, 1)
	go func() {
		defer close(p.done)
		err := netns.Do(network.Namespace, func() error {
			if err := p.cmd.Start(); err != nil {
				return err
			}
			started <- nil
			_ = p.cmd.Wait() // Err reads the outcome from ProcessState
			return nil
		})
		if err != nil {
			started <- err
		}
	}()
	return <-started
}

// Call sends a request with copies of files, and waits for the helper's answer.
// A helper that does not answer is stopped.
func (p *Process[R]) Call(ctx context.Context, request R, files ...*os.File) error {
	return call(ctx, p, request, files...)
}

func call[R, T any](ctx context.Context, p *Process[R], request T, files ...*os.File) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := ctx.Err(); err != nil {
		return err
	}
	var answer reply
	err := p.control.SetDeadline(time.Now().Add(callTimeout))
	if err == nil {
		err = send(p.control, request, files...)
	}
	if err == nil {
		answer, files, err = receive[reply](p.control, maxReply)
		fdpass.Close(files...)
	}
	if err != nil {
		p.Stop()
		return fmt.Errorf("no answer (%w): %w", err, p.Err())
	}
	if answer.Error != "" {
		return fmt.Errorf("%s: %s", p.role, printable.Line(answer.Error))
	}
	return nil
}

// Pid returns the helper's process id on the host.
func (p *Process[R]) Pid() int { return p.cmd.Process.Pid }

// Done is closed when the helper has ended.
func (p *Process[R]) Done() <-chan struct{} { return p.done }

// Err waits for the helper to end, and says how it did and what it last printed.
func (p *Process[R]) Err() error {
	<-p.done
	summary := fmt.Sprintf("%s ended (%s)", p.role, p.cmd.ProcessState)
	return errors.New(strings.Join(append([]string{summary}, p.output.Lines()...), "\n  "))
}

// lastCallTimeout is for a helper that hangs.
const lastCallTimeout = 3 * time.Second

// StopAfter stops the helper once it has served a last request, or has had time to.
func (p *Process[R]) StopAfter(request R) {
	defer time.AfterFunc(lastCallTimeout, p.Stop).Stop()
	_ = p.Call(context.Background(), request) // it may have died
	p.Stop()
}

// Stop kills the helper and waits for it. It may be called more than once.
func (p *Process[R]) Stop() {
	_ = p.cmd.Process.Kill() // fails only if it has ended
	<-p.done
	p.control.Close()
}
