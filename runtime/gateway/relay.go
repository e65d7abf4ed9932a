package gateway

import (
	"bytes"
	"errors"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/agentvm/agentvm/runtime/gateway/link"
	"github.com/agentvm/agentvm/runtime/gateway/pump"
)

// abortDelay lets what was written reach the guest, since a reset throws away
// whatever is still queued here. The stack cannot say when that is nothing.
const abortDelay = 100 * time.Millisecond

// relay joins two connections, and carries over half-closes and resets.
type relay struct {
	guest  *link.Conn
	server net.Conn
	// sent and received count the guest's bytes.
	sent, received *atomic.Int64

	mu sync.Mutex
	// listener waits for the next bytes from the server. Guarded by mu.
	listener chan []byte
	// serverDone is set when there will be none. Guarded by mu.
	serverDone bool
}

// run sends the guest's bytes with forward, and returns its error once both
// directions have ended.
func (r *relay) run(forward func() error) error {
	var replies sync.WaitGroup
	replies.Go(r.copyToGuest)
	defer replies.Wait()
	err := forward()
	if err == nil || errors.Is(err, io.EOF) {
		if server, ok := r.server.(interface{ CloseWrite() error }); ok {
			_ = server.CloseWrite() // copyToGuest sees any failure
		}
		return nil
	}
	// A server that has stopped reading may still have its reason to deliver.
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "write" {
		return nil
	}
	reset(r.server)
	return err
}

// reset closes a connection so that a cut upload does not look whole.
func reset(server net.Conn) {
	if conn, ok := server.(*net.TCPConn); ok {
		_ = conn.SetLinger(0)
	}
	server.Close()
}

func (r *relay) toServer() io.Writer { return pump.Counting(r.server, r.sent) }

func (r *relay) copyToGuest() {
	defer r.tell(nil)
	guestGone, guest := false, pump.Counting(r.guest, r.received)
	err := pump.Copy(pump.WriterFunc(func(p []byte) (int, error) {
		r.tell(p)
		n, err := guest.Write(p)
		guestGone = err != nil
		return n, err
	}), r.server)
	switch {
	case guestGone:
		r.server.Close()
	case err == nil, errors.Is(err, net.ErrClosed):
		_ = r.guest.CloseWrite() // fails if the guest is gone
	default:
		time.Sleep(abortDelay)
		r.guest.Abort()
	}
}

func (r *relay) nextReply() <-chan []byte {
	r.mu.Lock()
	defer r.mu.Unlock()
	listener := make(chan []byte, 1)
	if r.serverDone {
		close(listener)
	} else {
		r.listener = listener
	}
	return listener
}

// tell passes the start of a reply to whoever waits for it. Nil is the end.
func (r *relay) tell(reply []byte) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.serverDone = reply == nil
	if r.listener != nil {
		r.listener <- bytes.Clone(reply[:min(len(reply), 64)])
		r.listener = nil
	}
}
