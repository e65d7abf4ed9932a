package gateway

import (
	"bytes"
	"errors"
	"io"
	"net"
	"sync"
	"time"

	"github.com/agentvm/agentvm/runtime/gateway/link"
)

// abortDelay lets what was written reach the guest, since a reset throws away
// whatever is still queued here. The stack cannot say when that is nothing.
const abortDelay = 100 * time.Millisecond

// relay joins two connections, and carries over half-closes and resets.
type relay struct {
	guest  *link.Conn
	server net.Conn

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
	if err == nil {
		if server, ok := r.server.(interface{ CloseWrite() error }); ok {
			_ = server.CloseWrite() // copyToGuest sees any failure
		}
		return nil
	}
	// A server that has stopped reading may still have its reason to deliver.
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "write" {
		return nil
	}
	if server, ok := r.server.(*net.TCPConn); ok {
		_ = server.SetLinger(0) // a reset, so that a cut upload does not look whole
	}
	r.server.Close()
	return err
}

// toServer hides ReadFrom, which would report a failed read as the server's.
func (r *relay) toServer() io.Writer { return struct{ io.Writer }{r.server} }

func (r *relay) copyToServer() error {
	_, err := io.Copy(r.toServer(), r.guest)
	return err
}

func (r *relay) copyToGuest() {
	defer r.tell(nil)
	buf := make([]byte, 32<<10)
	for {
		n, err := r.server.Read(buf)
		if n > 0 {
			r.tell(buf[:n])
			if _, err := r.guest.Write(buf[:n]); err != nil {
				r.server.Close()
				return
			}
		}
		switch {
		case errors.Is(err, io.EOF), errors.Is(err, net.ErrClosed):
			_ = r.guest.CloseWrite() // fails if the guest is gone
			return
		case err != nil:
			time.Sleep(abortDelay)
			r.guest.Abort()
			return
		}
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
