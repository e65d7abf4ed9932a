package inspect

import (
	"compress/gzip"
	"compress/zlib"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"

	"github.com/agentvm/agentvm/runtime/audit"
	"github.com/agentvm/agentvm/runtime/gateway/pump"
	"github.com/agentvm/agentvm/runtime/secrets/scrub"
)

// admit makes a response ready for scrubbing, or fails if a secret could hide in it.
func (x *exchange) admit(r *http.Response) error {
	x.entry.Amend(func(d *audit.Decision) { d.Status = r.StatusCode })
	x.noteRejection(r)
	if err := x.admitForge(r); err != nil {
		return err
	}
	if r.StatusCode == http.StatusSwitchingProtocols {
		return x.admitWebSocket(r)
	}
	if x.onlySocket && r.StatusCode < http.StatusMultipleChoices {
		return errors.New("it answered a WebSocket's opening as a GET, which is not allowed")
	}
	if x.empty = r.ContentLength == 0 && len(r.Trailer) == 0; x.scrubber == nil {
		return nil
	}
	for _, name := range []string{"Grpc-Encoding", "Connect-Content-Encoding"} {
		if encoding := r.Header.Get(name); encoding != "" && encoding != "identity" {
			return errUnscrubbable(encoding)
		}
	}
	var open func(io.Reader) (io.Reader, error)
	switch encoding := strings.ToLower(strings.Join(r.Header.Values("Content-Encoding"), ",")); encoding {
	case "", "identity":
		return nil
	case "gzip", "x-gzip":
		open = func(body io.Reader) (io.Reader, error) { return gzip.NewReader(body) }
	case "deflate":
		open = func(body io.Reader) (io.Reader, error) { return zlib.NewReader(body) }
	default:
		return errUnscrubbable(encoding)
	}
	r.Header.Del("Content-Encoding")
	r.Header.Del("Content-Length")
	if body := r.Body; r.ContentLength != 0 && r.Request.Method != http.MethodHead {
		r.ContentLength, r.Body = -1, &decodedBody{body, sync.OnceValues(func() (io.Reader, error) { return open(body) })}
	}
	return nil
}

// noteRejection tells the broker of the values that a server has refused.
func (x *exchange) noteRejection(r *http.Response) {
	if r.StatusCode == http.StatusUnauthorized || r.StatusCode == http.StatusForbidden && x.aws != nil {
		for name, value := range x.fetched {
			x.brokered.reject(r.Request.Context(), name, value)
		}
	}
}

func errUnscrubbable(encoding string) error {
	return fmt.Errorf("it sent the encoding %q unasked, in which a secret could not be found", encoding)
}

// decodedBody reads nothing until it is read, so that a stream's headers are not held up.
type decodedBody struct {
	io.Closer
	decoder func() (io.Reader, error)
}

func (b *decodedBody) Read(p []byte) (int, error) {
	decoder, err := b.decoder()
	if err != nil {
		return 0, err
	}
	return decoder.Read(p)
}

func scrubHeader(s *scrub.Scrubber, h http.Header) {
	for _, values := range h {
		for i := 0; s != nil && i < len(values); i++ {
			values[i] = s.String(values[i])
		}
	}
}

// response is what the guest is sent.
type response struct {
	http.ResponseWriter
	*exchange
	overHTTP1 bool
	body      io.Writer
	// mu keeps ReverseProxy's flushes apart from the scrubber's writes, which have their own timers.
	mu sync.Mutex
}

func (x *exchange) newResponse(w http.ResponseWriter, request *http.Request) *response {
	r := &response{ResponseWriter: w, exchange: x, overHTTP1: request.ProtoMajor == 1}
	r.body = pump.Counting(pump.WriterFunc(func(p []byte) (int, error) {
		r.mu.Lock()
		defer r.mu.Unlock()
		n, err := w.Write(p)
		if err != nil {
			return n, err
		}
		return n, http.NewResponseController(w).Flush()
	}), &x.entry.Received)
	if x.scrubber != nil {
		r.body = x.scrubber.Writer(r.body)
	}
	return r
}

func (r *response) WriteHeader(status int) {
	h := r.Header()
	scrubHeader(r.scrubber, h)
	if h["Content-Type"] == nil {
		h["Content-Type"] = nil // or the HTTP server would guess one
	}
	// What is left of the upload could not be told from the next request.
	if r.overHTTP1 && status >= http.StatusOK && r.upload != nil && !r.upload.ended.Load() {
		h.Set("Connection", "close")
	}
	r.ResponseWriter.WriteHeader(status)
}

func (r *response) Write(p []byte) (int, error) { return r.body.Write(p) }

// FlushError and Unwrap are for [http.ResponseController].
func (r *response) FlushError() error {
	if r.empty {
		return nil // gRPC needs such a response in one frame
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return http.NewResponseController(r.ResponseWriter).Flush()
}

func (r *response) Unwrap() http.ResponseWriter { return r.ResponseWriter }

// finish ends a body that is whole, and scrubs its trailers.
func (r *response) finish() {
	if body, ok := r.body.(*scrub.Writer); ok {
		_ = body.Close() // the guest has gone
		scrubHeader(r.scrubber, r.Header())
	}
}

func (r *response) abandon() {
	if body, ok := r.body.(*scrub.Writer); ok {
		body.Abandon()
	}
}
