package guest

import (
	"context"
	"net"

	"github.com/agentvm/agentvm/guest-agent/api"
)

// Accept waits for a client of a forwarded socket, and returns a stream to it. As with
// [Agent.Dial], a stream that comes with an error must still be read to its end.
func (a *Agent) Accept(ctx context.Context, socket api.Socket) (net.Conn, error) {
	stream, err := a.session.OpenStream()
	if err != nil {
		return nil, ErrLost
	}
	_, err = Await(ctx, a, api.AcceptSocket, api.SocketClient{Socket: socket, Stream: stream.StreamID()})
	return stream, err
}
