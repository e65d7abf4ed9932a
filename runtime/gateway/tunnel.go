package gateway

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"time"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/runtime/audit"
)

// Upstream is the proxy through which a node's sandboxes reach the network.
type Upstream struct {
	// Server has one host and one port.
	Server policy.Rule
	TLS    bool
	// Credentials are USER:PASSWORD, or empty.
	Credentials string
	// Direct are the hosts that are reached without it.
	Direct []policy.Rule
}

// maxConnectReply bounds the head of the proxy's answer.
const maxConnectReply = 16 << 10

// isDirect reports whether the gateway dials the target itself.
func (t target) isDirect() bool {
	direct := t.proxy.resolver.Direct
	return direct == nil || t.proxied.IsZero() && slices.ContainsFunc(append(slices.Clip(t.names), policy.Name{}), func(name policy.Name) bool {
		return direct.Cover(t.destination(name))
	})
}

// checkRoute refuses what must go through the proxy and cannot.
func (t target) checkRoute() error {
	switch {
	case t.isDirect():
		return nil
	case t.protocol != audit.TCP:
		return t.refuse(t.likelyName(), "the node's proxy carries only TCP, and proxy.direct does not list the address")
	case t.class == policy.Host || t.class == policy.LinkLocal:
		return t.refuse(t.likelyName(), "to the node's proxy that address is another machine, and proxy.direct does not list it")
	}
	return nil
}

// tunnel connects through the proxy, and never in any other way.
func (t target) tunnel(ctx context.Context) (net.Conn, error) {
	u := t.proxy.upstream
	conn, err := t.proxy.dialUpstream(ctx)
	if err != nil {
		return nil, fmt.Errorf("the proxy %s: %w", u.Server, err)
	}
	defer context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now()) })()
	authority := net.JoinHostPort(cmp.Or(t.proxied.String(), t.addr.Addr().String()), strconv.Itoa(int(t.addr.Port())))
	request := &http.Request{Method: http.MethodConnect, URL: &url.URL{Opaque: authority}, Host: authority, Header: http.Header{"User-Agent": {"agentvm"}}}
	if u.Credentials != "" {
		request.Header.Set("Proxy-Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(u.Credentials)))
	}
	var reply *http.Response
	if err = request.Write(conn); err == nil {
		reply, err = http.ReadResponse(bufio.NewReader(byteByByte{io.LimitReader(conn, maxConnectReply)}), request) //nolint:bodyclose // that is the tunnel
	}
	if err == nil && reply.StatusCode/100 != 2 {
		err = fmt.Errorf("answered %d %s", reply.StatusCode, http.StatusText(reply.StatusCode))
	}
	if err != nil {
		conn.Close()
		return nil, fmt.Errorf("the proxy %s: %w", u.Server, err)
	}
	return conn, nil
}

// byteByByte keeps a buffer from taking the server's first bytes with the proxy's last.
type byteByByte struct{ io.Reader }

func (b byteByByte) Read(p []byte) (int, error) { return b.Reader.Read(p[:min(len(p), 1)]) }

func (p *proxy) dialUpstream(ctx context.Context) (conn net.Conn, err error) {
	var addrs []netip.AddrPort
	if addrs, err = p.resolver.Locate(ctx, p.upstream.Server); err != nil {
		return nil, err
	}
	for _, addr := range addrs {
		if conn, err = p.dial(ctx, "tcp", addr); err == nil {
			break
		}
	}
	if err != nil || !p.upstream.TLS {
		return conn, err
	}
	name, _, _ := p.upstream.Server.Exact()
	secure := tls.Client(conn, &tls.Config{ServerName: cmp.Or(name.String(), addrs[0].Addr().String()), RootCAs: p.roots.Load()})
	if err := secure.HandshakeContext(ctx); err != nil {
		conn.Close()
		return nil, err
	}
	return secure, nil
}
