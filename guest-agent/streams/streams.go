// Package streams holds the yamux streams that the host has opened, until a
// request names them.
package streams

import (
	"context"
	"net"
	"sync"

	"github.com/hashicorp/yamux"
)

// rpcStream is the id of the first stream that a yamux client opens.
const rpcStream = 1

// Table is safe for concurrent use.
type Table struct {
	session *yamux.Session

	mu    sync.Mutex
	slots map[uint32]chan *yamux.Stream
}

// New returns a table that can be used once Accept has been called.
func New() *Table { return &Table{slots: map[uint32]chan *yamux.Stream{}} }

// Accept collects the streams of a session until it ends.
func (t *Table) Accept(session *yamux.Session) {
	t.session = session
	go func() {
		for {
			stream, err := session.AcceptStream()
			if err != nil {
				return
			}
			t.slot(stream.StreamID()) <- stream
		}
	}()
}

func (t *Table) slot(id uint32) chan *yamux.Stream {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.slots[id] == nil {
		t.slots[id] = make(chan *yamux.Stream, 1)
	}
	return t.slots[id]
}

// Take returns a stream, which may arrive after the request that names it. The
// id 0 gives nil.
func (t *Table) Take(ctx context.Context, id uint32) (net.Conn, error) {
	if id == 0 {
		return nil, nil
	}
	select {
	case stream := <-t.slot(id):
		t.mu.Lock()
		defer t.mu.Unlock()
		delete(t.slots, id)
		return stream, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	case <-t.session.CloseChan():
		return nil, net.ErrClosed
	}
}

// Listener accepts the ttrpc stream, and then blocks until the session ends.
func (t *Table) Listener() net.Listener { return listener{t.session, t} }

type listener struct {
	*yamux.Session
	table *Table
}

func (l listener) Accept() (net.Conn, error) { return l.table.Take(context.Background(), rpcStream) }
