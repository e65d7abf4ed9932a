package inspect

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"net"
	"net/http"
	"slices"
	"sync/atomic"
	"time"
)

// FreshFor is how long a connection that has carried nothing is taken to be open still.
const FreshFor = 2 * time.Second

// upstream is one flow's way to its server.
type upstream struct {
	*http.Transport
	life  context.Context
	flow  Flow
	roots *x509.CertPool
	// protocols is set before the first request.
	protocols []string

	// first was made at the handshake, and waits for a request.
	first atomic.Pointer[net.Conn]
}

func newUpstream(life context.Context, f Flow, roots *x509.CertPool) *upstream {
	u := &upstream{life: life, flow: f, roots: roots}
	dial := func(ctx context.Context, _, _ string) (net.Conn, error) { return u.take(ctx) }
	u.Transport = &http.Transport{
		DialContext: dial, DialTLSContext: dial, DisableCompression: true,
		MaxConnsPerHost: 4, MaxIdleConnsPerHost: 1, MaxResponseHeaderBytes: maxHeaderBytes, ExpectContinueTimeout: time.Second,
		HTTP2: &http.HTTP2Config{MaxReceiveBufferPerStream: streamWindow, MaxReadFrameSize: maxFrame},
		// Bodies go past these, and thousands of flows can be idle.
		ReadBufferSize: 1 << 10, WriteBufferSize: 1 << 10,
	}
	return u
}

// negotiate makes the first connection, and returns the protocols to offer the guest.
func (u *upstream) negotiate(ctx context.Context, offered []string) []string {
	u.protocols = offered
	if conn, err := u.connect(ctx); err == nil {
		u.first.Store(&conn)
		time.AfterFunc(FreshFor, func() {
			if unused := u.first.Swap(nil); unused != nil {
				(*unused).Close()
			}
		})
		chosen := conn.(*tls.Conn).ConnectionState().NegotiatedProtocol
		u.protocols = slices.DeleteFunc(offered, func(p string) bool { return p != chosen })
	}
	u.ForceAttemptHTTP2 = slices.Contains(u.protocols, "h2")
	return u.protocols
}

func (u *upstream) take(ctx context.Context) (net.Conn, error) {
	if first := u.first.Swap(nil); first != nil {
		return *first, nil
	}
	return u.connect(ctx)
}

func (u *upstream) connect(ctx context.Context) (net.Conn, error) {
	plain, err := u.flow.Dial(ctx)
	if err != nil {
		return nil, err
	}
	conn := net.Conn(&boundConn{plain, context.AfterFunc(u.life, func() { plain.Close() })})
	if u.flow.Host == "" {
		return conn, nil
	}
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	secure := tls.Client(conn, &tls.Config{ServerName: u.flow.Host, RootCAs: u.roots, NextProtos: slices.Clone(u.protocols)})
	if err := secure.HandshakeContext(ctx); err != nil {
		conn.Close()
		return nil, err
	}
	return secure, nil
}

// boundConn is closed with its flow.
type boundConn struct {
	net.Conn
	release func() bool
}

func (c *boundConn) Close() error {
	c.release()
	return c.Conn.Close()
}
