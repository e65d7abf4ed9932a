package launcher

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/containerd/containerd/api/services/tasks/v1"
	"github.com/containerd/containerd/v2/pkg/namespaces"
	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/agentvm/agentvm/guest-agent/api/filecopy"
)

const (
	// maxRemarks bounds what is kept of the copier's standard error.
	maxRemarks = 4 << 10
	// cleanupTimeout bounds the wait for a copier that has been killed.
	cleanupTimeout = 15 * time.Second
)

// copier is the exec that does the guest's side of a copy.
type copier struct {
	tasks                 tasks.TasksClient
	container, exec       string
	stdin, stdout, stderr *os.File
}

// runCopier runs the guest's side of a copy, and transfer as the host's.
func (c *Client) runCopier(ctx context.Context, job Copy, args []string, transfer func(stdin io.Writer, stdout io.Reader) error) error {
	m, err := job.Sandbox.member(job.Container)
	if err != nil {
		return err
	}
	fifos, err := os.MkdirTemp("", "agentvm-cp-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(fifos)
	ctx = namespaces.WithNamespace(ctx, job.Sandbox.Namespace)
	p := &copier{tasks: tasks.NewTasksClient(c.conn), container: m.id, exec: "cp-" + rand.Text()}
	defer p.remove(ctx)
	if err := p.start(ctx, fifos, specs.Process{CommandLine: filecopy.Command, Args: args, User: m.user, Cwd: "/"}); err != nil {
		return err
	}
	defer context.AfterFunc(ctx, p.closeFIFOs)()

	remarks := make(chan string, 1)
	go func() {
		text, _ := io.ReadAll(io.LimitReader(p.stderr, maxRemarks)) // any end will do
		_, _ = io.Copy(io.Discard, p.stderr)
		p.stdin.Close() // the copier has ended
		remarks <- strings.TrimSpace(string(text))
	}()
	ours := transfer(p.stdin, p.stdout)
	// A stream that breaks off is the guest's to explain.
	if ours != nil && !errors.Is(ours, io.EOF) && !errors.Is(ours, io.ErrUnexpectedEOF) && !errors.Is(ours, os.ErrClosed) {
		return ours
	}
	p.stdout.Close()
	exit, err := p.tasks.Wait(ctx, &tasks.WaitRequest{ContainerID: p.container, ExecID: p.exec})
	if err != nil {
		return cmp.Or(context.Cause(ctx), plain(err))
	}
	text := <-remarks
	if exit.ExitStatus != 0 {
		return fmt.Errorf("in the sandbox: %s", cmp.Or(text, fmt.Sprint("the copy ended with status ", exit.ExitStatus)))
	}
	if text != "" {
		job.Warn(text)
	}
	return ours
}

func (p *copier) start(ctx context.Context, fifos string, process specs.Process) (err error) {
	spec, err := json.Marshal(process)
	if err != nil {
		return err
	}
	r := &tasks.ExecProcessRequest{
		ContainerID: p.container, ExecID: p.exec,
		Stdin: filepath.Join(fifos, "stdin"), Stdout: filepath.Join(fifos, "stdout"), Stderr: filepath.Join(fifos, "stderr"),
		Spec: &anypb.Any{TypeUrl: "types.containerd.io/opencontainers/runtime-spec/1/Process", Value: spec},
	}
	// The shim has its ends open when Exec returns, so a read after that waits for data.
	var failures [3]error
	p.stdin, failures[0] = makeFIFO(r.Stdin, os.O_RDWR)
	p.stdout, failures[1] = makeFIFO(r.Stdout, os.O_RDONLY)
	p.stderr, failures[2] = makeFIFO(r.Stderr, os.O_RDONLY)
	if err := errors.Join(failures[:]...); err != nil {
		return err
	}
	if _, err = p.tasks.Exec(ctx, r); err == nil {
		_, err = p.tasks.Start(ctx, &tasks.StartRequest{ContainerID: p.container, ExecID: p.exec})
	}
	return plain(err)
}

func makeFIFO(path string, access int) (*os.File, error) {
	if err := unix.Mkfifo(path, 0o600); err != nil {
		return nil, &os.PathError{Op: "mkfifo", Path: path, Err: err}
	}
	return os.OpenFile(path, access|unix.O_NONBLOCK, 0)
}

func (p *copier) closeFIFOs() {
	p.stdin.Close()
	p.stdout.Close()
	p.stderr.Close()
}

// remove ends the exec, however far it got. What a guest will not end goes with its container.
func (p *copier) remove(ctx context.Context) {
	p.closeFIFOs()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
	defer cancel()
	if _, err := p.tasks.Kill(ctx, &tasks.KillRequest{ContainerID: p.container, ExecID: p.exec, Signal: uint32(unix.SIGKILL)}); err == nil {
		_, _ = p.tasks.Wait(ctx, &tasks.WaitRequest{ContainerID: p.container, ExecID: p.exec})
	}
	_, _ = p.tasks.DeleteProcess(ctx, &tasks.DeleteProcessRequest{ContainerID: p.container, ExecID: p.exec})
}
