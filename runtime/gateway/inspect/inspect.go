// Package inspect ends a guest's HTTP and HTTPS connections, and makes each request
// anew: judged, with a secret in place of its placeholder, and with the response scrubbed.
//
// Each of the guest's connections has its own to the server, in the same version of
// HTTP. Redirects are the guest's to follow.
package inspect

import (
	"bufio"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/runtime/audit"
	"github.com/agentvm/agentvm/runtime/gateway/forge"
	"github.com/agentvm/agentvm/runtime/secrets"
	"github.com/agentvm/agentvm/runtime/secrets/broker"
)

// Bounds on one sandbox.
const (
	// maxHeaderBytes is for a request's headers, and for a response's.
	maxHeaderBytes = 128 << 10
	maxRequests    = 4096
	// streamWindow is how far a server can be ahead of the guest in one HTTP/2 response.
	streamWindow, maxFrame = 512 << 10, 16 << 10
	handshakeTimeout       = time.Minute
	// With more sessions than crowd, memory comes before speed: one that is idle keeps no
	// connection to its server, and a response has a small buffer.
	crowd = 256
)

var quiet = log.New(io.Discard, "", 0)

// Inspector is safe for concurrent use.
type Inspector struct {
	issuer   *issuer
	roots    *x509.CertPool
	reporter *audit.Reporter
	keys     atomic.Pointer[keyring]
	brokered *brokered
	// signingRoom bounds the memory of the bodies that wait to be signed.
	signingRoom *semaphore.Weighted
	// parsingRoom bounds the number of bodies that are held for the checks of package forge.
	parsingRoom *semaphore.Weighted
	transfers   *forge.Transfers
	// sessions and requests count those under way.
	sessions, requests atomic.Int64
	accepted           chan net.Conn
}

// New returns one that believes the servers whose certificates lead to roots. callBroker is nil if the launcher has no broker.
func New(a Authority, roots *x509.CertPool, reporter *audit.Reporter, callBroker broker.Handler) (*Inspector, error) {
	issuer, err := newIssuer(a)
	if err != nil {
		return nil, err
	}
	in := &Inspector{issuer: issuer, roots: roots, reporter: reporter, accepted: make(chan net.Conn), signingRoom: semaphore.NewWeighted(maxSignedBodies)}
	in.brokered = &brokered{call: callBroker, recent: map[string][]broker.Credential{}}
	in.parsingRoom, in.transfers = semaphore.NewWeighted(maxParsedRequests), forge.NewTransfers()
	in.SetSecrets(nil)
	server := &http.Server{
		Handler:        http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { r.Context().Value(sessionKey{}).(*session).serve(w, r) }),
		MaxHeaderBytes: maxHeaderBytes, ErrorLog: quiet, DisableGeneralOptionsHandler: true, HTTP2: &http.HTTP2Config{MaxReadFrameSize: maxFrame},
		ConnState: func(conn net.Conn, state http.ConnState) { sessionOf(conn).follow(state) },
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			return context.WithValue(ctx, sessionKey{}, sessionOf(conn))
		},
	}
	go func() { _ = server.Serve(listener(in.accepted)) }()
	return in, nil
}

// Close takes no more connections. None may be served after it.
func (in *Inspector) Close() { close(in.accepted) }

type listener chan net.Conn

func (l listener) Accept() (net.Conn, error) {
	if conn, ok := <-l; ok {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func (listener) Close() error   { return nil }
func (listener) Addr() net.Addr { return &net.TCPAddr{} }

// SetSecrets replaces the secrets.
func (in *Inspector) SetSecrets(set secrets.Set) {
	keys := newKeyring(set)
	keys.fetch = in.brokered.get
	in.brokered.setStatic(set)
	in.keys.Store(keys)
}

// HasSecrets reports whether d is a secret's host, or issues a login's tokens.
func (in *Inspector) HasSecrets(d policy.Destination) bool {
	keys := in.keys.Load()
	return len(keys.at(d)) > 0 || keys.signsInAt(d)
}

// Judge decides on a request, given its host without the port.
type Judge func(host, method, path string) (policy.Destination, audit.Decision)

// Flow is a connection of the guest's.
type Flow struct {
	// Guest starts at the connection's first byte.
	Guest net.Conn
	// Host is the name in the ClientHello, else the address. It is empty without TLS.
	Host string
	// Dial connects to the server.
	Dial func(context.Context) (net.Conn, error)
	// Judge decides on a request, and JudgeTransfer on one that a Git LFS server has handed out.
	Judge, JudgeTransfer Judge
	// OpenForTransfers makes a host reachable for such requests. It is set with JudgeTransfer and OnlyGranted, or not at all.
	OpenForTransfers func(policy.Rule) error
	// OnlyGranted, if it is set, reports whether request grants are all that open a destination.
	OnlyGranted func(policy.Destination) bool
	// OnRequest is called for each request, which has a record of its own, and OnClose at the end.
	OnRequest, OnClose func()
	// OnMalformed is called for bytes that were no request.
	OnMalformed func()
}

type sessionKey struct{}

// session is a flow that is being served.
type session struct {
	net.Conn
	Flow
	*Inspector
	upstream *upstream
	// served is set from the end of the handshake until the first Close.
	served atomic.Bool
	// unserved is set from the first bytes of a request until it has been parsed.
	unserved atomic.Bool
}

func sessionOf(conn net.Conn) *session {
	if secure, ok := conn.(*tls.Conn); ok {
		conn = secure.NetConn()
	}
	return conn.(*session)
}

// follow reports the request that the HTTP server refuses by itself, as malformed or too large.
func (s *session) follow(state http.ConnState) {
	isHTTP2 := slices.Contains(s.upstream.protocols, "h2")
	if state == http.StateClosed && s.unserved.Load() && !isHTTP2 {
		s.OnMalformed()
	}
	s.unserved.Store(state == http.StateActive)
}

func (s *session) Close() error {
	if !s.served.Swap(false) {
		return s.Conn.Close()
	}
	s.sessions.Add(-1)
	defer s.OnClose()
	return s.Conn.Close()
}

// CloseWrite lets the HTTP server's last answer reach a client that is still sending.
func (s *session) CloseWrite() error {
	if conn, ok := s.Conn.(interface{ CloseWrite() error }); ok {
		return conn.CloseWrite()
	}
	return nil
}

// Serve returns after any handshake. Unless that fails, the flow is served until the guest's
// connection is closed. The end of ctx closes those to the server.
func (in *Inspector) Serve(ctx context.Context, f Flow) error {
	s := &session{Conn: f.Guest, Flow: f, Inspector: in, upstream: newUpstream(ctx, f, in.roots)}
	conn := net.Conn(s)
	if f.Host != "" {
		var err error
		if conn, err = s.handshake(ctx); err != nil {
			return err
		}
	}
	in.sessions.Add(1)
	s.served.Store(true)
	in.accepted <- conn
	return nil
}

// explainTimeout is how long a client that is refused has to ask.
const explainTimeout = 10 * time.Second

// Explain answers one HTTPS request with why its connection is refused. Nothing is dialled.
func (in *Inspector) Explain(ctx context.Context, guest net.Conn, host string, refusal audit.Decision) {
	leaf, err := in.issuer.issue(host)
	if err != nil || guest.SetDeadline(time.Now().Add(explainTimeout)) != nil {
		return
	}
	conn := tls.Server(guest, &tls.Config{Certificates: []tls.Certificate{*leaf}, SessionTicketsDisabled: true})
	if conn.HandshakeContext(ctx) != nil {
		return
	}
	if _, err := http.ReadRequest(bufio.NewReader(io.LimitReader(conn, maxHeaderBytes))); err == nil {
		Forbid(conn, refusal)
		_ = conn.CloseWrite()
	}
}

// Forbid writes the HTTP/1 response that explains a refusal.
func Forbid(guest io.Writer, refusal audit.Decision) {
	text := "agentvm " + refusal.Explain() + "\n"
	_, _ = fmt.Fprintf(guest, "HTTP/1.1 403 Forbidden\r\nContent-Type: text/plain\r\nContent-Length: %d\r\nConnection: close\r\n\r\n%s", len(text), text)
}

// handshake offers the guest the protocol that the server chose. If the server cannot
// be believed it still completes, so that the guest can be told why.
func (s *session) handshake(ctx context.Context) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	conn := tls.Server(s, &tls.Config{GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		offered := slices.DeleteFunc(slices.Clone(hello.SupportedProtos), func(p string) bool { return p != "h2" && p != "http/1.1" })
		if len(offered) == 0 && len(hello.SupportedProtos) > 0 {
			return nil, errors.New("the host is inspected, and the client does not speak HTTP")
		}
		leaf, err := s.issuer.issue(s.Host)
		if err != nil {
			return nil, err
		}
		return &tls.Config{Certificates: []tls.Certificate{*leaf}, NextProtos: s.upstream.negotiate(ctx, offered), SessionTicketsDisabled: true}, nil
	}})
	return conn, conn.HandshakeContext(ctx)
}
