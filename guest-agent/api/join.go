package api

import (
	"io"
	"net"
)

// HalfCloser is a TCP or Unix connection.
type HalfCloser interface {
	io.ReadWriteCloser
	CloseWrite() error
}

// Join copies between a yamux stream and a connection until both directions
// have ended, and closes them. Closing a stream ends only its sending side.
func Join(stream net.Conn, conn HalfCloser) {
	defer conn.Close()
	sent := make(chan struct{})
	go func() {
		defer close(sent)
		_, _ = io.Copy(stream, conn) // an error ends the direction, as the end of the data does
		stream.Close()
	}()
	if _, err := io.Copy(conn, stream); err != nil {
		// The other end must not be left writing into a full window.
		conn.Close()
		_, _ = io.Copy(io.Discard, stream)
	}
	_ = conn.CloseWrite()
	<-sent
}
