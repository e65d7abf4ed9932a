//go:build integration

package integration

import (
	"compress/gzip"
	"compress/zlib"
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/gobwas/ws"
	"github.com/gobwas/ws/wsutil"

	"github.com/agentvm/agentvm/integration/world"
)

// madeUpKey is new each time, so that no program or earlier test holds it.
func madeUpKey(prefix string) string { return prefix + strings.ToLower(rand.Text()) + rand.Text() }

// hostile starts a container as root with every capability, and removes the guest's own rules.
func hostile(t *testing.T, flags ...string) string {
	t.Helper()
	id := box(t, agentvm, append(slices.Clone(flags), "--privileged", tools)...)
	sh(t, id, "probe flush-rules").prints("tables 2")
	return id
}

// site is a careless API. It notes each request, and gives its Authorization header back in many ways.
type site struct {
	mu       sync.Mutex
	requests []string
	// resume lets /events go on.
	resume chan struct{}
}

func serveSite(t *testing.T, hosts ...string) *site {
	s := &site{resume: make(chan struct{})}
	for _, host := range hosts {
		t.Cleanup(w.Internet.Host(host, s))
	}
	return s
}

// expect requires the requests since the last call, each as "METHOD HOST/PATH" and then its credentials.
func (s *site) expect(t *testing.T, want ...string) {
	t.Helper()
	s.mu.Lock()
	defer s.mu.Unlock()
	if !slices.Equal(s.requests, want) {
		t.Errorf("the site saw %q, want %q", s.requests, want)
	}
	s.requests = nil
}

func (s *site) take() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	requests := s.requests
	s.requests = nil
	return requests
}

func (s *site) note(r *http.Request) {
	line := r.Method + " " + r.Host + r.RequestURI
	for _, name := range []string{"Authorization", "X-Api-Key", "X-Other", "Cookie"} {
		for _, value := range r.Header.Values(name) {
			if user, password, ok := r.BasicAuth(); ok && name == "Authorization" {
				value = "basic " + user + ":" + password
			}
			line += " " + name + "=" + value
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.requests = append(s.requests, line)
}

func (s *site) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.note(r)
	key, flush := r.Header.Get("Authorization"), func() { _ = http.NewResponseController(w).Flush() }
	switch encoding := strings.TrimPrefix(r.URL.Path, "/"); encoding {
	case "echo":
		w.Header().Set("X-Echo", key)
		fmt.Fprintln(w, key)
	case "base64":
		fmt.Fprintln(w, base64.StdEncoding.EncodeToString([]byte(key)))
	case "early":
		_ = http.NewResponseController(w).EnableFullDuplex()
		w.Header().Set("Content-Length", "0")
		flush()
	case "body":
		_, _ = io.Copy(w, r.Body)
	case "gzip", "deflate", "br":
		w.Header().Set("Content-Encoding", encoding)
		var packed io.WriteCloser = gzip.NewWriter(w)
		if encoding == "deflate" {
			packed = zlib.NewWriter(w)
		}
		fmt.Fprintln(packed, strings.Repeat(key, 2))
		packed.Close()
	case "drip":
		for i := range len(key) {
			fmt.Fprint(w, key[i:i+1])
			if flush(); i == len(key)/2 {
				time.Sleep(time.Second) // longer than the scrubber waits for a word's end
			}
		}
		fmt.Fprintln(w)
	case "trailer":
		w.Header().Set("Trailer", "X-Echo")
		fmt.Fprintln(w, "asked in", r.Proto)
		w.Header().Set("X-Echo", key)
	case "redirect":
		http.Redirect(w, r, "https://other.test/?from="+strings.TrimPrefix(key, "Bearer "), http.StatusFound)
	case "events":
		s.serveEvents(w, r)
	case "socket":
		serveSocket(w, r)
	default:
		world.Pages(w, r)
	}
}

// serveEvents compresses, and ends its first event in the middle of a word.
func (s *site) serveEvents(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "text/event-stream")
	w.Header().Set("Content-Encoding", "gzip")
	packed := gzip.NewWriter(w)
	defer packed.Close()
	fmt.Fprint(packed, "data: first\n\ndata: sec")
	_, _ = packed.Flush(), http.NewResponseController(w).Flush()
	select {
	case <-s.resume:
		fmt.Fprintf(packed, "ond %s\n\n", r.Header.Get("Authorization"))
	case <-r.Context().Done():
	}
}

// serveSocket answers each message with it and the key, which it cuts in two around a ping.
func serveSocket(w http.ResponseWriter, r *http.Request) {
	conn, _, _, err := ws.UpgradeHTTP(r, w)
	if err != nil {
		return
	}
	defer conn.Close()
	for {
		message, err := wsutil.ReadClientText(conn)
		if err != nil {
			return
		}
		answer := fmt.Append(message, " ", r.Header.Get("Sec-Websocket-Extensions"), r.Header.Get("Authorization"))
		cut := len(answer) - 10
		for _, frame := range []ws.Frame{ws.NewFrame(ws.OpText, false, answer[:cut]), ws.NewPingFrame(nil), ws.NewFrame(ws.OpContinuation, true, answer[cut:])} {
			_ = ws.WriteFrame(conn, frame)
		}
	}
}
