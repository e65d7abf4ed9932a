// Package hooks runs a container's OCI hooks, on the host.
package hooks

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/agentvm/agentvm/runtime/printable"
)

// outputGrace is how long a daemon that a hook has left may hold its output open.
const outputGrace = 100 * time.Millisecond

// Run runs hooks in order, up to the first that fails.
func Run(ctx context.Context, hooks []specs.Hook, state specs.State) error {
	for _, hook := range hooks {
		if err := run(ctx, hook, state); err != nil {
			return err
		}
	}
	return nil
}

// RunAll runs every hook, whatever becomes of the others.
func RunAll(ctx context.Context, hooks []specs.Hook, state specs.State) (failures error) {
	for _, hook := range hooks {
		failures = errors.Join(failures, run(ctx, hook, state))
	}
	return failures
}

func run(ctx context.Context, hook specs.Hook, state specs.State) error {
	input, err := json.Marshal(state)
	if err != nil {
		return err
	}
	if hook.Timeout != nil && *hook.Timeout > 0 {
		limit := time.Duration(*hook.Timeout) * time.Second
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, limit, fmt.Errorf("it ran past its timeout of %s", limit))
		defer cancel()
	}
	var output printable.Tail
	cmd := exec.CommandContext(ctx, hook.Path)
	if len(hook.Args) > 0 {
		cmd.Args = hook.Args
	}
	cmd.Env, cmd.Dir = hook.Env, state.Bundle
	cmd.Stdin, cmd.Stdout, cmd.Stderr = bytes.NewReader(input), &output, &output
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	cmd.WaitDelay = outputGrace
	if err = cmd.Run(); err == nil || errors.Is(err, exec.ErrWaitDelay) {
		return nil
	}
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return fmt.Errorf("the hook %s failed: %w: %s", hook.Path, err, strings.Join(output.Lines(), "\n"))
}
