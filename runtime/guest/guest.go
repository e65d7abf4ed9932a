// Package guest is the shim's connection to the guest agent.
//
// The guest is hostile. So every call has a deadline, errors are reduced to
// bounded plain text, and the guest can start nothing on the connection.
package guest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"time"

	task "github.com/containerd/containerd/api/runtime/task/v3"
	"github.com/containerd/ttrpc"
	"github.com/hashicorp/yamux"
	"google.golang.org/grpc/status"

	"github.com/agentvm/agentvm/guest-agent/api"
	"github.com/agentvm/agentvm/runtime/printable"
)

// callTimeout is for a guest that is overloaded. One that takes longer is taken for dead.
const callTimeout = 2 * time.Minute

// ErrLost is the error of calls to a guest that has ended, or broken the protocol.
var ErrLost = errors.New("lost the connection to the guest")

// Agent is safe for concurrent use.
type Agent struct {
	session *yamux.Session
	client  *ttrpc.Client
	tasks   task.TTRPCTaskService
}

// Connect takes the shim's end of the control port. The guest need not be up yet.
func Connect(port net.Conn) (*Agent, error) {
	session, err := yamux.Client(&frameFilter{ReadWriteCloser: port}, api.SessionConfig())
	if err != nil {
		port.Close()
		return nil, err
	}
	stream, err := session.OpenStream()
	if err != nil {
		session.Close()
		return nil, err
	}
	client := ttrpc.NewClient(stream, ttrpc.WithOnClose(func() { session.Close() }))
	return &Agent{session: session, client: client, tasks: task.NewTTRPCTaskClient(client)}, nil
}

// Done is closed when the connection has ended.
func (a *Agent) Done() <-chan struct{} { return a.session.CloseChan() }

// Err says why Done was closed, if the guest broke the protocol.
func (a *Agent) Err() error {
	if _, err := a.session.Accept(); !errors.Is(err, io.EOF) && !errors.Is(err, yamux.ErrSessionShutdown) {
		return fmt.Errorf("%w: %s", ErrLost, printable.Line(fmt.Sprint(err)))
	}
	return ErrLost
}

// Close fails the calls in flight. What streams have received can still be read.
func (a *Agent) Close() { a.session.Close() }

// call runs f under callTimeout.
func (a *Agent) call(ctx context.Context, f func(context.Context) error) error {
	// A context alone would not end a write that the guest does not read.
	timer := time.AfterFunc(callTimeout, a.Close)
	defer timer.Stop()
	return a.sanitize(ctx, f(ctx))
}

func (a *Agent) sanitize(ctx context.Context, err error) error {
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case a.session.IsClosed(), errors.Is(err, ttrpc.ErrClosed), errors.Is(err, io.EOF):
		return ErrLost
	}
	// The code goes too: containerd acts on some, such as "not found".
	return errors.New(printable.Line(status.Convert(err).Message()))
}

// Call calls a method of the agent's sandbox service. A guest that does not
// answer in time loses the connection.
func Call[Request, Reply any](ctx context.Context, a *Agent, method api.Method[Request, Reply], request Request) (reply Reply, err error) {
	err = a.call(ctx, func(ctx context.Context) error {
		reply, err = method.Call(ctx, a.client, request)
		return err
	})
	return reply, err
}

// Await is Call for a reply that may take as long as ctx allows.
func Await[Request, Reply any](ctx context.Context, a *Agent, method api.Method[Request, Reply], request Request) (Reply, error) {
	reply, err := method.Call(ctx, a.client, request)
	return reply, a.sanitize(ctx, err)
}

// clockTolerance is how far the guest's clock may be off before it is stepped.
const clockTolerance = 20 * time.Millisecond

// SyncClock brings the guest's clock to the host's, as nearly as a round trip can tell.
func (a *Agent) SyncClock(ctx context.Context) error {
	sent := time.Now().Round(0) // wall time, which goes on while the host is suspended
	guest, err := Await(ctx, a, api.StepClock, 0)
	roundTrip := time.Since(sent)
	if offset := sent.Add(roundTrip / 2).Sub(guest); err == nil && offset.Abs() > max(roundTrip, clockTolerance) {
		_, err = Await(ctx, a, api.StepClock, offset)
	}
	return err
}

// Dial returns a stream to a TCP port inside the guest, for [api.Join]. If the
// guest refuses, the stream is returned with the error, and must still be read to its end.
func (a *Agent) Dial(ctx context.Context, addr netip.AddrPort) (net.Conn, error) {
	stream, err := a.session.OpenStream()
	if err != nil {
		return nil, ErrLost
	}
	_, err = Await(ctx, a, api.Dial, api.Connection{Stream: stream.StreamID(), Addr: addr})
	return stream, err
}
