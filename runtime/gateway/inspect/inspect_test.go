package inspect

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"testing"

	"github.com/gobwas/ws"
	"github.com/sirupsen/logrus"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/runtime/audit"
	"github.com/agentvm/agentvm/runtime/secrets"
	"github.com/agentvm/agentvm/runtime/secrets/scrub"
)

const value, placeholder = "ghp_real-value-0123", "ghp_PLACEHOLDERPLAC"

func testSecrets(t testing.TB, header string) (secrets.Set, policy.Destination) {
	rule, ruleErr := policy.ParseRule("a.googleapis.com")
	d, err := policy.ParseDestination("a.googleapis.com")
	if err := errors.Join(ruleErr, err); err != nil {
		t.Fatal(err)
	}
	return secrets.Set{{
		Secret: policy.Secret{Name: "KEY", Hosts: []policy.Rule{rule}, Header: header, Basic: header == policy.Authorization},
		Values: []secrets.Value{{Pair: scrub.Pair{Value: value, Placeholder: placeholder}, Current: value}},
	}}, d
}

// A placeholder is valid base64, and can decode to what looks like a user and a password.
func TestPlaceholderAfterBasic(t *testing.T) {
	token := base64.StdEncoding.EncodeToString([]byte("user:password"))
	keys := &keyring{placeholders: map[string]bool{token: true}}
	if c := keys.parseCredential(policy.Authorization, "Basic "+token); c.token != token || c.with(value) != "Basic "+value {
		t.Errorf("got %+v", c)
	}
}

func basic(text string) string { return "Basic " + base64.StdEncoding.EncodeToString([]byte(text)) }

func TestPresent(t *testing.T) {
	const refused = "refused"
	for _, c := range []struct{ secretsHeader, header, sent, query, want string }{
		{"Authorization", "Authorization", "Bearer " + placeholder, "", "Bearer " + value},
		{"Authorization", "Authorization", "Token token=" + placeholder, "", "Token token=" + value},
		{"Authorization", "Authorization", basic("me@a.test:" + placeholder), "", basic("me@a.test:" + value)},
		{"Authorization", "Authorization", basic(placeholder + ":"), "", basic(value + ":")},
		{"Authorization", "X-Api-Key", placeholder, "key=" + placeholder, placeholder},
		{"X-Token", "X-Token", placeholder, "q=key", value},
		{"X-Token", "Authorization", basic("me:" + placeholder), "", basic("me:" + placeholder)},
		{"X-Token", "X_token", "theirs", "", refused},
		{"X-Token", "X-Token", placeholder, "%24key=theirs", refused},
		{"Authorization", "Authorization", "Bearer " + placeholder + " theirs", "", refused},
		{"Authorization", "Authorization", "sk-theirs-0123456789 " + placeholder, "", refused},
		{"Authorization", "Authorization", basic("ghp_theirs:" + placeholder), "", refused},
		{"Authorization", "Authorization", "Bearer " + value, "", refused},
		{"Authorization", "Sec-Websocket-Protocol", "openai-insecure-api-key.theirs", "", refused},
	} {
		set, d := testSecrets(t, c.secretsHeader)
		keys := newKeyring(set)
		r := &http.Request{Header: http.Header{c.header: {c.sent}}, URL: &url.URL{RawQuery: c.query}, TLS: new(tls.ConnectionState)}
		p, err := keys.present(keys.at(d), r, d)
		got, names := strings.Join(p.swapped[c.header], ","), strings.Join(p.names, ",")
		if err != nil {
			got = refused
		}
		if got != c.want || (names == "KEY") != (got != c.sent && got != refused) {
			t.Errorf("%+v: got %q, %q, %v", c, got, names, err)
		}
	}
}

// Whatever a guest sends without TLS, the server gets no secret, and only requests that were allowed.
func FuzzRequests(f *testing.F) {
	logrus.SetOutput(io.Discard)
	const head = " HTTP/1.1\r\nHost: a.googleapis.com\r\n"
	f.Add("GET /open" + head + "\r\nGET /closed" + head + "\r\n")
	f.Add("GET /open" + head + "Authorization: Bearer " + placeholder + "\r\n\r\n")
	f.Add("POST /open" + head + "Transfer-Encoding: chunked\r\nContent-Length: 3\r\n\r\n0\r\n\r\nGET /closed" + head + "\r\n")
	f.Add("GET /open" + head + "Connection: upgrade\r\nUpgrade: websocket\r\n\r\nGET /closed" + head + "\r\n")
	set, d := testSecrets(f, policy.Authorization)
	d.Addr = netip.AddrPortFrom(netip.Addr{}, 80)
	authority, authorityErr := NewAuthority()
	in, err := New(authority, x509.NewCertPool(), audit.NewReporter(io.Discard), nil)
	if err := errors.Join(authorityErr, err); err != nil {
		f.Fatal(err)
	}
	defer in.Close()
	in.SetSecrets(set)
	seen := make(chan *http.Request, 1000)
	dial := func(ctx context.Context) (net.Conn, error) {
		ours, theirs := net.Pipe()
		go func() {
			defer theirs.Close()
			if r, err := http.ReadRequest(bufio.NewReader(theirs)); err == nil {
				seen <- r
				_, _ = io.Copy(io.Discard, r.Body)
				_, _ = io.WriteString(theirs, "HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n")
			}
		}()
		return ours, ctx.Err()
	}
	f.Fuzz(func(t *testing.T, sent string) {
		guest, ours := net.Pipe()
		go func() { _, _ = io.Copy(io.Discard, guest) }()
		go func() {
			defer guest.Close()
			// The lines are read only once the requests before them have been answered.
			for _, part := range []string{sent[:min(len(sent), 10000)], "\r\n", "\r\n"} {
				_, _ = io.WriteString(guest, part)
			}
		}()
		closed := make(chan struct{})
		_ = in.Serve(t.Context(), Flow{Guest: ours, Dial: dial, OnRequest: func() {}, OnMalformed: func() {}, OnClose: func() { close(closed) }, Judge: func(_, _, path string) (policy.Destination, audit.Decision) {
			return d, audit.Decision{}.With(policy.Verdict{Allowed: path == "/open"})
		}})
		for <-closed; len(seen) > 0; {
			if r := <-seen; r.URL.EscapedPath() != "/open" || !strings.Contains(sent, value) && strings.Contains(r.Header.Get(policy.Authorization), value) {
				t.Errorf("the server got %+v", r)
			}
		}
	})
}

// Whatever frames a server sends, no message that comes out holds the value.
func FuzzFrames(f *testing.F) {
	text := []byte(strings.Repeat("x ", wholeFrame/2) + value)
	for _, frames := range [][]ws.Frame{
		{ws.NewTextFrame([]byte(value)), ws.NewPingFrame([]byte(value))},
		{ws.NewBinaryFrame(text)},
		{ws.NewFrame(ws.OpText, false, []byte(value[:9])), ws.NewPingFrame(nil), ws.NewFrame(ws.OpContinuation, true, []byte(value[9:]))},
	} {
		var stream []byte
		for _, frame := range frames {
			stream = append(stream, ws.MustCompileFrame(frame)...)
		}
		f.Add(stream)
	}
	set, _ := testSecrets(f, policy.Authorization)
	scrubber := set.Scrubber()
	f.Fuzz(func(t *testing.T, stream []byte) {
		var out bytes.Buffer
		_ = scrubFrames(scrubber, &out, bytes.NewReader(stream)) // each stream ends in an error
		var message []byte
		for out.Len() > 0 {
			header, err := ws.ReadHeader(&out)
			frame := ws.Frame{Header: header, Payload: out.Next(int(header.Length))}
			if !frame.Header.OpCode.IsControl() {
				message = append(message, frame.Payload...)
			}
			if err != nil || bytes.Contains(frame.Payload, []byte(value)) || bytes.Contains(message, []byte(value)) {
				t.Fatalf("got %q, %v", message, err)
			}
			if frame.Header.Fin && !frame.Header.OpCode.IsControl() {
				message = nil
			}
		}
	})
}
