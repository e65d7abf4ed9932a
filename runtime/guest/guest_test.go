package guest

import (
	"context"
	"errors"
	"io"
	"net"
	"strings"
	"testing"
	"testing/iotest"

	task "github.com/containerd/containerd/api/runtime/task/v3"
	"github.com/containerd/errdefs"
	"github.com/containerd/errdefs/pkg/errgrpc"
	"github.com/containerd/ttrpc"
	"github.com/hashicorp/yamux"

	"github.com/agentvm/agentvm/guest-agent/api"
)

// connectTo returns an agent whose guest serves the given task methods.
func connectTo(t *testing.T, methods map[string]ttrpc.Method) (*Agent, *yamux.Session) {
	t.Helper()
	host, guest := net.Pipe()
	session, sessionErr := yamux.Server(guest, api.SessionConfig())
	server, serverErr := ttrpc.NewServer()
	agent, err := Connect(host)
	if err := errors.Join(sessionErr, serverErr, err); err != nil {
		t.Fatal(err)
	}
	server.Register(api.TaskService, methods)
	go func() { _ = server.Serve(context.Background(), session) }()
	t.Cleanup(agent.Close)
	return agent, session
}

func TestGuestsErrorsAreOnlyText(t *testing.T) {
	agent, _ := connectTo(t, map[string]ttrpc.Method{"Start": func(context.Context, func(any) error) (any, error) {
		return nil, errgrpc.ToGRPCf(errdefs.ErrNotFound, "\x1b[2J%s", strings.Repeat("x", 1<<20))
	}})
	err := agent.Process("c").Start(t.Context())
	if err == nil || !strings.HasPrefix(err.Error(), `\x1b[2Jxxx`) || len(err.Error()) > 2048 || errdefs.IsNotFound(errgrpc.ToNative(err)) {
		t.Errorf("got %.100q, want bounded, escaped text without a class", err)
	}
}

func TestExitStatusCannotPassForSuccess(t *testing.T) {
	agent, _ := connectTo(t, map[string]ttrpc.Method{"Wait": func(context.Context, func(any) error) (any, error) {
		return &task.WaitResponse{ExitStatus: 256}, nil
	}})
	if got, err := agent.Process("c").Wait(t.Context()); got != 255 || err != nil {
		t.Errorf("got %d, %v; want 255", got, err)
	}
}

func TestGuestMayStartNothing(t *testing.T) {
	for name, act := range map[string]func(*yamux.Session){
		"ping":   func(s *yamux.Session) { _, _ = s.Ping() },
		"stream": func(s *yamux.Session) { _, _ = s.Open() },
	} {
		agent, session := connectTo(t, nil)
		go act(session)
		<-agent.Done()
		if err := agent.Process("c").Start(t.Context()); !errors.Is(err, ErrLost) {
			t.Errorf("after a %s: got %v, want %v", name, err, ErrLost)
		}
	}
}

type scriptedPort struct {
	io.Reader
	io.WriteCloser
}

// The filter's verdict must not depend on how the bytes are cut up.
func FuzzFrameFilter(f *testing.F) {
	f.Add("\x00\x00\x00\x02\x00\x00\x00\x01\x00\x00\x00\x03abc\x00\x01\x00\x00\x00\x00\x00\x01\x00\x04\x00\x00")
	f.Add("\x00\x02\x00\x01\x00\x00\x00\x00\x00\x00\x00\x07")
	f.Fuzz(func(t *testing.T, data string) {
		whole, wholeErr := io.ReadAll(&frameFilter{ReadWriteCloser: scriptedPort{Reader: strings.NewReader(data)}})
		_, piecesErr := io.ReadAll(&frameFilter{ReadWriteCloser: scriptedPort{Reader: iotest.OneByteReader(strings.NewReader(data))}})
		if !errors.Is(wholeErr, piecesErr) || wholeErr == nil && string(whole) != data {
			t.Errorf("whole: %q, %v; byte by byte: %v", whole, wholeErr, piecesErr)
		}
	})
}

// Whatever a guest sends, a call ends when the guest does.
func FuzzControlPort(f *testing.F) {
	f.Add([]byte("\x00\x00\x00\x02\x00\x00\x00\x01\x00\x00\x00\x0c\x00\x00\x00\x02\x00\x00\x00\x01\x02\x00\x12\x00"))
	f.Fuzz(func(t *testing.T, data []byte) {
		host, guest := net.Pipe()
		go func() { _, _ = io.Copy(io.Discard, guest) }()
		agent, err := Connect(host)
		if err != nil {
			t.Fatal(err)
		}
		go func() {
			_, _ = guest.Write(data)
			guest.Close()
		}()
		if status, _ := agent.Process("c").Wait(t.Context()); status > 255 {
			t.Errorf("got the status %d", status)
		}
		<-agent.Done()
	})
}

func FuzzStats(f *testing.F) {
	f.Add([]byte{})
	f.Add([]byte("\x0a\x02\x08\x01\x3a\x05\x1a\x03\x1b[J"))
	f.Fuzz(func(t *testing.T, data []byte) {
		m, err := parseStats(data)
		if err == nil && (m.Pids == nil || m.CPU == nil || m.Memory == nil || m.Io == nil || m.Hugetlb != nil || m.Rdma != nil) {
			t.Errorf("got %v, want every part that clients read, and none with text", m)
		}
	})
}
