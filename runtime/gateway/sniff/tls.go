package sniff

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
)

// tlsMajorVersion is a record's second byte.
const tlsMajorVersion = 3

// isTLSRecord goes by the first byte. Servers skip some records before a ClientHello.
func isTLSRecord(contentType byte) bool {
	const changeCipherSpec, heartbeat = 20, 24
	return changeCipherSpec <= contentType && contentType <= heartbeat
}

var errHelloRead = errors.New("read the ClientHello")

// serverName lets crypto/tls read a ClientHello, and stops it there.
func serverName(guest io.Reader) (name string, err error) {
	err = tls.Server(readOnlyConn{reader: guest}, &tls.Config{
		GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			name = hello.ServerName
			return nil, errHelloRead
		},
	}).HandshakeContext(context.Background())
	if !errors.Is(err, errHelloRead) {
		return "", fmt.Errorf("%w TLS: %w", ErrMalformed, err)
	}
	return name, nil
}

// readOnlyConn drops the alert that crypto/tls sends. It calls no other method.
type readOnlyConn struct {
	net.Conn
	reader io.Reader
}

func (c readOnlyConn) Read(p []byte) (int, error)  { return c.reader.Read(p) }
func (c readOnlyConn) Write(p []byte) (int, error) { return len(p), nil }
