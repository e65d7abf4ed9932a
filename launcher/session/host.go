package session

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"syscall"

	"github.com/agentvm/agentvm/launcher/terminal"
)

// ErrNoProgram is the error of a command that is not there.
var ErrNoProgram = errors.New("no such program")

// RunOnHost runs a command with no sandbox at all, and returns its status. The policy's hooks are for a guest, and do not run.
func (w *Wish) RunOnHost(ctx context.Context, args []string, dir string) (int, error) {
	cmd := exec.CommandContext(ctx, args[0], args[1:]...)
	cmd.Dir, cmd.Stdin, cmd.Stdout, cmd.Stderr = dir, os.Stdin, os.Stdout, os.Stderr
	cmd.Env = cmd.Environ()
	for _, v := range w.Plan.Env {
		if !v.FromHost {
			cmd.Env = append(cmd.Env, v.Name+"="+v.Value)
		}
	}
	cmd.Env = append(cmd.Env, w.fetched...)
	// Without a terminal it gets a group, so that a timeout ends its children too.
	send := func(s syscall.Signal) error { return cmd.Process.Signal(s) }
	if !hasTerminal() {
		cmd.SysProcAttr, send = &syscall.SysProcAttr{Setpgid: true}, func(s syscall.Signal) error { return syscall.Kill(-cmd.Process.Pid, s) }
	}
	cmd.Cancel = func() error { return send(syscall.SIGKILL) }
	signals := make(chan os.Signal, 8)
	signal.Notify(signals, terminal.Signals...)
	defer close(signals)
	defer signal.Stop(signals)
	if err := cmd.Start(); errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
		return 0, ErrNoProgram
	} else if err != nil {
		return 0, err
	}
	go func() {
		for s := range signals {
			// A terminal sends those to both.
			if cmd.SysProcAttr != nil || s != syscall.SIGINT && s != syscall.SIGQUIT {
				_ = send(s.(syscall.Signal)) // it may have ended
			}
		}
	}()
	if err := cmd.Wait(); cmd.ProcessState == nil || ctx.Err() != nil {
		return 0, cmp.Or(context.Cause(ctx), err)
	}
	if status := cmd.ProcessState.Sys().(syscall.WaitStatus); status.Signaled() {
		return 128 + int(status.Signal()), nil
	}
	return cmd.ProcessState.ExitCode(), nil
}

func hasTerminal() bool {
	tty, err := os.Open("/dev/tty")
	tty.Close()
	return err == nil
}
