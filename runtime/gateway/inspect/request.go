package inspect

import (
	"errors"
	"fmt"
	"io"
	"iter"
	"net/http"
	"net/http/httputil"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/net/http/httpguts"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/runtime/audit"
	"github.com/agentvm/agentvm/runtime/secrets/scrub"
)

// overrideHeaders, folded, make many servers take a request for one with another method.
var overrideHeaders = []string{"xhttpmethodoverride", "xhttpmethod", "xmethodoverride"}

func (s *session) serve(w http.ResponseWriter, r *http.Request) {
	s.unserved.Store(false)
	s.OnRequest()
	// A copy, because the HTTP server must find its own body in the original.
	if r = r.WithContext(r.Context()); !opensWebSocket(r) {
		r.Header.Del("Upgrade") // what followed could not be inspected
	}
	defer s.requests.Add(-1)
	x, keys := &exchange{session: s}, s.keys.Load()
	d, decision, isTransfer := x.judgeTransfer(r)
	if !isTransfer {
		d, decision = s.judge(r, s.Judge)
	}
	if s.requests.Add(1) > maxRequests && decision.Verdict != audit.Blocked {
		decision = decision.Refused(fmt.Sprintf("the sandbox has %d requests under way", maxRequests))
	}
	if decision.Verdict != audit.Blocked && !isTransfer {
		if login := keys.loginAt(d, r); login != nil {
			s.serveTokens(w, r, login, decision)
			return
		}
		defer x.releaseParsingRoom()
		if err := x.guard(keys, r, d, decision.Rule); err != nil {
			decision = decision.Refused(err.Error())
		}
		decision.Secret = strings.Join(x.names, ",")
	}
	if x.aws != nil && decision.Verdict != audit.Blocked {
		if release, err := x.aws.holdBody(r, s.signingRoom); err != nil {
			decision = decision.Refused(err.Error())
		} else {
			defer release()
		}
	}
	if decision.Verdict == audit.Blocked {
		s.reporter.Report(decision)
		refuse(w, r, decision)
		return
	}
	x.decision, x.entry = decision, s.reporter.Begin(decision)
	defer x.entry.End()
	x.run(w, r)
}

// guard holds a request to the sandbox's own credentials, on a secret's host and on one that only request grants open.
func (x *exchange) guard(keys *keyring, r *http.Request, d policy.Destination, rule string) (err error) {
	here, onlyGranted := keys.at(d), x.OnlyGranted != nil && x.OnlyGranted(d)
	if len(here) == 0 && !onlyGranted {
		return nil
	}
	if onlyGranted && r.ContentLength != 0 && (r.Method == http.MethodGet || r.Method == http.MethodHead) {
		return fmt.Errorf("a %s may have no body", r.Method)
	}
	if x.presented, err = keys.present(here, r, d); err != nil {
		return err
	}
	if x.guarded = true; len(here) > 0 {
		x.scrubber = x.brokered.currentScrubber()
	}
	return x.guardForge(here, r, d, rule)
}

// judge holds a request to its connection, and then to the policy.
func (s *session) judge(r *http.Request, judge Judge) (policy.Destination, audit.Decision) {
	method, target, path := methodOf(r), &url.URL{Host: r.Host}, r.URL.EscapedPath()
	d, decision := judge(target.Hostname(), method, path)
	for _, other := range methodOverrides(r) {
		if _, second := judge(target.Hostname(), strings.ToUpper(strings.TrimSpace(other)), path); second.Verdict == audit.Blocked {
			return d, second
		}
	}
	switch {
	case decision.Verdict == audit.Blocked:
	case s.Host != "" && !sameHost(target.Hostname(), s.Host):
		decision = decision.Refused("its connection is to " + s.Host)
	case target.Port() != "" && target.Port() != strconv.Itoa(int(d.Addr.Port())):
		decision = decision.Refused("its Host header names another port")
	case method == http.MethodConnect, r.URL.Opaque != "":
		decision = decision.Refused("the host is inspected, and a tunnel could not be")
	}
	return d, decision
}

// methodOf returns a request's method as request rules name it.
func methodOf(r *http.Request) string {
	if opensWebSocket(r) {
		return policy.WebSocket
	}
	return r.Method
}

func methodOverrides(r *http.Request) (methods []string) {
	for name, value := range parameters(r.URL.RawQuery) {
		if name == "_method" {
			methods = append(methods, value)
		}
	}
	for name, values := range r.Header {
		if slices.Contains(overrideHeaders, folded(name)) {
			methods = append(methods, values...)
		}
	}
	slices.Sort(methods)
	return slices.Compact(methods)
}

// parameters yields a query's decoded, with names in lower case. It splits at ; too, as some servers do.
func parameters(query string) iter.Seq2[string, string] {
	return func(yield func(name, value string) bool) {
		for pair := range strings.FieldsFuncSeq(query, func(r rune) bool { return r == '&' || r == ';' }) {
			name, value, _ := strings.Cut(pair, "=")
			name, _ = url.QueryUnescape(name) // what does not decode is no server's parameter
			if decoded, err := url.QueryUnescape(value); err == nil {
				value = decoded
			}
			if !yield(strings.ToLower(name), value) {
				return
			}
		}
	}
}

func sameHost(stated, connected string) bool {
	if addr, err := netip.ParseAddr(stated); err == nil {
		return addr.Unmap().String() == connected
	}
	name, err := policy.ParseName(stated)
	return err == nil && name.String() == connected
}

func isWebSocket(h http.Header) bool { return strings.EqualFold(h.Get("Upgrade"), "websocket") }

func opensWebSocket(r *http.Request) bool {
	return r.Method == http.MethodGet && isWebSocket(r.Header) && httpguts.HeaderValuesContainsToken(r.Header["Connection"], "upgrade")
}

// exchange is one request that is allowed, and its response.
type exchange struct {
	*session
	decision audit.Decision
	entry    *audit.Entry
	presented
	forgeState
	// guarded is set on a host that takes no credential but the sandbox's own, and scrubber on a secret's host.
	guarded  bool
	scrubber *scrub.Scrubber
	// onlySocket is set for a request that is allowed as a WebSocket, and not as a GET.
	onlySocket bool
	// upload is set for a request with a body, and empty for a response without one.
	upload *countedBody
	empty  bool
}

func (x *exchange) run(w http.ResponseWriter, r *http.Request) {
	_ = http.NewResponseController(w).EnableFullDuplex() // HTTP/2 always is
	if opensWebSocket(r) {
		_, asGet := x.Judge((&url.URL{Host: r.Host}).Hostname(), http.MethodGet, r.URL.EscapedPath())
		x.onlySocket = asGet.Verdict == audit.Blocked
	}
	if r.Body != http.NoBody {
		x.upload = &countedBody{ReadCloser: r.Body, total: &x.entry.Sent}
		r.Body = x.upload
	}
	response := x.newResponse(w, r)
	defer response.abandon()
	buffers := largeBuffers
	if x.sessions.Load() > crowd {
		buffers = smallBuffers
		defer x.upstream.CloseIdleConnections()
	}
	(&httputil.ReverseProxy{
		Rewrite: x.rewrite, Transport: x.upstream, ModifyResponse: x.admit, FlushInterval: -1, BufferPool: buffers, ErrorLog: quiet,
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			if x.scrubber != nil {
				err = errors.New(x.scrubber.String(err.Error())) // it can quote the server
			}
			x.entry.Fail(err)
			http.Error(w, fmt.Sprintf("agentvm could not ask %s: %v", r.Host, err), http.StatusBadGateway)
		},
	}).ServeHTTP(response, r)
	response.finish()
}

// forwardingHeaders are the guest's own to send, though ReverseProxy removes them.
var forwardingHeaders = []string{"Forwarded", "X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto"}

func (x *exchange) rewrite(r *httputil.ProxyRequest) {
	out := r.Out
	out.URL.Scheme, out.URL.Host, out.URL.User, out.URL.RawQuery, out.Trailer = "http", "server", nil, r.In.URL.RawQuery, r.In.Trailer
	if x.Host != "" {
		out.URL.Scheme = "https"
	}
	if out.Host == "" {
		out.Host = x.Conn.LocalAddr().String()
	}
	for name, values := range r.In.Header {
		if slices.Contains(forwardingHeaders, name) {
			out.Header[name] = values
		}
	}
	if !x.guarded {
		return
	}
	out.Header.Del("Cookie") // it can be someone else's session
	if x.scrubber != nil {
		limitCompression(out.Header)
	}
	for name, values := range x.swapped {
		if out.Header[name] = values; len(values) == 0 {
			delete(out.Header, name)
		}
	}
	if x.aws != nil {
		x.aws.sign(out)
	}
}

// limitCompression asks for none in which a secret could not be found.
func limitCompression(h http.Header) {
	for _, name := range []string{"Sec-Websocket-Extensions", "Grpc-Accept-Encoding", "Connect-Accept-Encoding"} {
		h.Del(name)
	}
	encoding := "identity"
	if strings.Contains(h.Get("Accept-Encoding"), "gzip") && h.Get("Range") == "" {
		encoding = "gzip"
	}
	h.Set("Accept-Encoding", encoding)
}

type countedBody struct {
	io.ReadCloser
	total *atomic.Int64
	ended atomic.Bool
}

func (b *countedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if b.total.Add(int64(n)); err != nil {
		b.ended.Store(true)
	}
	return n, err
}

type bufferPool struct{ pool sync.Pool }

var smallBuffers, largeBuffers = newBufferPool(2 << 10), newBufferPool(32 << 10)

func newBufferPool(size int) *bufferPool {
	return &bufferPool{sync.Pool{New: func() any { return new(make([]byte, size)) }}}
}

func (b *bufferPool) Get() []byte    { return *b.pool.Get().(*[]byte) }
func (b *bufferPool) Put(buf []byte) { b.pool.Put(&buf) }
