package broker

import (
	"context"
	"fmt"
	"io"
	"net"

	"github.com/hashicorp/yamux"
)

func sessionConfig() *yamux.Config {
	config := yamux.DefaultConfig()
	config.EnableKeepAlive, config.LogOutput, config.StreamOpenTimeout = false, io.Discard, 0
	return config
}

// NewClient returns the gateway's end, given its connection to [Relay].
func NewClient(conn io.ReadWriteCloser) (Handler, error) {
	session, err := yamux.Client(conn, sessionConfig())
	if err != nil {
		return nil, err
	}
	return func(ctx context.Context, r Request) (Reply, error) {
		stream, err := session.Open()
		if err != nil {
			return Reply{}, fmt.Errorf("%w (%w)", ErrUnreachable, err)
		}
		return call(ctx, stream, r)
	}, nil
}

// Relay carries each of a gateway's calls to a new connection to the launcher, without
// parsing it. It returns when the gateway's connection is closed.
func Relay(gateway io.ReadWriteCloser, dial func() (net.Conn, error)) error {
	session, err := yamux.Server(gateway, sessionConfig())
	if err != nil {
		return err
	}
	defer session.Close()
	serveEach(session, func(stream net.Conn) {
		launcher, err := dial()
		if err != nil {
			return // the gateway reports a call that gets no answer
		}
		go func() {
			defer launcher.Close()
			_, _ = io.Copy(launcher, stream) // an error in either direction ends the call
		}()
		_, _ = io.Copy(stream, launcher)
		launcher.Close()
	})
	return nil
}
