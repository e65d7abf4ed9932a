package sandbox

import (
	"context"
	"errors"
	"io"
	"net"
	"testing"

	"github.com/agentvm/agentvm/runtime/guest"
)

func TestSandboxEndsBeforeTheGuestAnswersAStart(t *testing.T) {
	crash := errors.New("QEMU has crashed")
	for cause, want := range map[error]error{errStopped: nil, crash: crash} {
		host, silent := net.Pipe()
		go func() { _, _ = io.Copy(io.Discard, silent) }()
		agent, err := guest.Connect(host)
		if err != nil {
			t.Fatal(err)
		}
		s := &Sandbox{}
		s.life, s.end = context.WithCancelCause(t.Context())
		context.AfterFunc(s.life, agent.Close)
		s.end(cause)
		c := &Container{Init: agent.Process("c"), sandbox: s}
		if err := c.letRun(t.Context()); !errors.Is(err, want) {
			t.Errorf("after %q: got %v, want %v", cause, err, want)
		}
	}
}
