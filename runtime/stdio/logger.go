package stdio

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"syscall"
	"time"

	"github.com/containerd/containerd/v2/pkg/namespaces"

	"github.com/agentvm/agentvm/runtime/fdpass"
)

// How long a logging binary gets to end by itself, and then after SIGTERM.
const (
	loggerFinishTime = 2 * time.Second
	loggerTermTime   = 10 * time.Second
)

// startLogger starts a logging binary as containerd's protocol has it: output
// on descriptors 3 and 4, and on 5 a pipe through which it says that it is ready.
func (o *IO) startLogger(ctx context.Context, container string, uri *url.URL) error {
	namespace, err := namespaces.NamespaceRequired(ctx)
	if err != nil {
		return err
	}
	stdoutReader, stdout, stdoutErr := os.Pipe()
	stderrReader, stderr, stderrErr := os.Pipe()
	ready, readyWriter, readyErr := os.Pipe()
	defer fdpass.Close(ready)

	cmd := exec.CommandContext(context.WithoutCancel(ctx), uri.Path, loggerArgs(uri)...)
	cmd.Env = []string{"CONTAINER_ID=" + container, "CONTAINER_NAMESPACE=" + namespace}
	cmd.ExtraFiles = []*os.File{stdoutReader, stderrReader, readyWriter}
	if err = errors.Join(stdoutErr, stderrErr, readyErr); err == nil {
		err = cmd.Start()
	}
	fdpass.Close(cmd.ExtraFiles...)
	if err != nil {
		fdpass.Close(stdout, stderr)
		return fmt.Errorf("start the logging binary: %w", err)
	}
	o.stdout, o.stderr = stdout, stderr
	o.closers = append(o.closers, watchLogger(cmd), stdout, stderr)

	defer context.AfterFunc(ctx, func() { ready.Close() })()
	// The first version of the protocol only closes the pipe.
	if n, _ := ready.Read(make([]byte, 1)); n == 0 && uri.Scheme == "binary-v2" {
		return fmt.Errorf("the logging binary %s ended before it was ready", uri.Path)
	}
	return ctx.Err()
}

func loggerArgs(uri *url.URL) []string {
	var args []string
	for name, values := range uri.Query() {
		args = append(args, name, values[0])
	}
	return args
}

type logger struct {
	process *os.Process
	done    chan struct{}
}

func watchLogger(cmd *exec.Cmd) logger {
	l := logger{process: cmd.Process, done: make(chan struct{})}
	go func() {
		_ = cmd.Wait() // its status is of no use to anyone
		close(l.done)
	}()
	return l
}

// Close waits for a logger whose input has ended.
func (l logger) Close() error {
	term := time.AfterFunc(loggerFinishTime, func() { _ = l.process.Signal(syscall.SIGTERM) })
	defer term.Stop()
	kill := time.AfterFunc(loggerFinishTime+loggerTermTime, func() { _ = l.process.Kill() })
	defer kill.Stop()
	<-l.done
	return nil
}
