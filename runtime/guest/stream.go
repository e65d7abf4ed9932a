package guest

import (
	"context"
	"net"

	"github.com/agentvm/agentvm/guest-agent/api"
)

// Open returns a new stream, whose other end the method has taken.
func (a *Agent) Open(ctx context.Context, method api.Method[uint32, api.None]) (net.Conn, error) {
	stream, err := a.session.OpenStream()
	if err != nil {
		return nil, ErrLost
	}
	if _, err := Await(ctx, a, method, stream.StreamID()); err != nil {
		stream.Close()
		return nil, err
	}
	return stream, nil
}
