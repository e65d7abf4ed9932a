//go:build integration

package integration

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/core/containers"
	"github.com/containerd/containerd/v2/defaults"
	"github.com/containerd/containerd/v2/pkg/cio"
	"github.com/containerd/containerd/v2/pkg/namespaces"
	"github.com/containerd/containerd/v2/pkg/oci"
	"github.com/opencontainers/runtime-spec/specs-go"
)

// session is a containerd client, for what the command lines cannot ask.
type session struct {
	*client.Client
	t   *testing.T
	ctx context.Context
}

func connect(t *testing.T) session {
	t.Helper()
	c, err := client.New(defaults.DefaultAddress)
	must(t, err)
	ctx, cancel := context.WithTimeout(namespaces.WithNamespace(context.WithoutCancel(t.Context()), w.Namespace), patience)
	t.Cleanup(func() {
		cancel()
		c.Close()
	})
	return session{Client: c, t: t, ctx: ctx}
}

// container makes a busybox container that runs script, after edit has changed its spec.
func (s session) container(runtime, script string, edit func(*specs.Spec)) client.Container {
	s.t.Helper()
	image, err := s.GetImage(s.ctx, busybox)
	must(s.t, err)
	id := "task-" + strings.Split(runtime, ".")[2]
	c, err := s.NewContainer(s.ctx, id, client.WithRuntime(runtime, nil), client.WithNewSnapshot(id, image),
		client.WithNewSpec(oci.WithImageConfig(image), oci.WithProcessArgs("sh", "-c", script),
			func(_ context.Context, _ oci.Client, _ *containers.Container, spec *specs.Spec) error {
				if edit != nil {
					edit(spec)
				}
				return nil
			}))
	must(s.t, err)
	s.t.Cleanup(func() {
		if task, err := c.Task(s.ctx, nil); err == nil {
			_, _ = task.Delete(s.ctx, client.WithProcessKill) // what stays is reported as left behind
		}
		must(s.t, c.Delete(s.ctx, client.WithSnapshotCleanup))
	})
	return c
}

func (s session) finish(p client.Process) {
	s.t.Helper()
	exited, err := p.Wait(s.ctx)
	must(s.t, err)
	must(s.t, (<-exited).Error())
}

// shell is a container's shell that answers one command at a time, far sooner
// than an exec would and so within any cache's lifetime.
type shell struct {
	t      *testing.T
	input  io.Writer
	output *bufio.Reader
}

// shell starts one with volume at /v.
func (s session) shell(runtime, volume string) *shell {
	s.t.Helper()
	stdin, input := io.Pipe()
	output, stdout := io.Pipe()
	task, err := s.container(runtime, "exec sh 2>&1", withVolume(volume)).NewTask(s.ctx, cio.NewCreator(cio.WithStreams(stdin, stdout, io.Discard)))
	must(s.t, err)
	must(s.t, task.Start(s.ctx))
	s.t.Cleanup(func() { output.Close() })
	return &shell{t: s.t, input: input, output: bufio.NewReader(output)}
}

// ask returns the one line that command prints.
func (s *shell) ask(command string) string {
	s.t.Helper()
	fmt.Fprintf(s.input, "echo \"$(%s)\"\n", command)
	line, err := s.output.ReadString('\n')
	must(s.t, err)
	return strings.TrimSuffix(line, "\n")
}

func withVolume(volume string) func(*specs.Spec) {
	return func(spec *specs.Spec) {
		spec.Mounts = append(spec.Mounts, specs.Mount{Type: "bind", Source: volume, Destination: "/v", Options: []string{"rbind"}})
	}
}
