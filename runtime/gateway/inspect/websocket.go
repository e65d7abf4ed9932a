package inspect

import (
	"bufio"
	"errors"
	"io"
	"net/http"

	"github.com/gobwas/ws"

	"github.com/agentvm/agentvm/runtime/gateway/pump"
	"github.com/agentvm/agentvm/runtime/secrets/scrub"
)

// wholeFrame is the size up to which a message in one frame stays in one.
const wholeFrame = 64 << 10

var errNotWebSocket = errors.New("it switched to what is not a plain WebSocket")

func (x *exchange) admitWebSocket(r *http.Response) error {
	server, ok := r.Body.(io.ReadWriteCloser)
	if !ok || !isWebSocket(r.Header) || x.scrubber != nil && r.Header.Get("Sec-Websocket-Extensions") != "" {
		return errNotWebSocket
	}
	var frames io.ReadCloser = server
	if x.scrubber != nil {
		r.Status = http.StatusText(r.StatusCode)
		scrubHeader(x.scrubber, r.Header)
		scrubbed, into := io.Pipe()
		go func() {
			defer server.Close()
			into.CloseWithError(scrubFrames(x.scrubber, into, bufio.NewReaderSize(server, 1<<10)))
		}()
		frames = scrubbed
	}
	r.Body = &socket{&countedBody{ReadCloser: frames, total: &x.entry.Received}, pump.Counting(server, &x.entry.Sent), server}
	return nil
}

type socket struct {
	*countedBody
	io.Writer
	server io.Closer
}

func (s *socket) Close() error { return errors.Join(s.countedBody.Close(), s.server.Close()) }

// scrubFrames copies a server's frames. A value can span those of one message, so a
// message that is in several is cut anew, as RFC 6455 lets an intermediary do.
func scrubFrames(s *scrub.Scrubber, to io.Writer, from io.Reader) error {
	send := func(frame ws.Frame) error {
		compiled, err := ws.CompileFrame(frame)
		if err == nil {
			_, err = to.Write(compiled)
		}
		return err
	}
	// message is set while one is under way.
	var message *scrub.Writer
	defer func() {
		if message != nil {
			message.Abandon()
		}
	}()
	for {
		h, err := ws.ReadHeader(from)
		if err != nil {
			return err
		}
		state := ws.StateClientSide
		if message != nil {
			state = state.Set(ws.StateFragmented)
		}
		if err := ws.CheckHeader(h, state); err != nil {
			return err
		}
		if h.OpCode.IsControl() || message == nil && h.Fin && h.Length <= wholeFrame {
			payload := make([]byte, h.Length)
			if _, err = io.ReadFull(from, payload); err == nil {
				s.Bytes(payload)
				err = send(ws.NewFrame(h.OpCode, true, payload))
			}
		} else {
			if message == nil {
				err = send(ws.NewFrame(h.OpCode, false, nil))
				message = s.Writer(pump.WriterFunc(func(p []byte) (int, error) { return len(p), send(ws.NewFrame(ws.OpContinuation, false, p)) }))
			}
			if err == nil {
				err = copyExactly(message, from, h.Length)
			}
			if err == nil && h.Fin {
				// A message that has lost its end must not look whole.
				if err, message = message.Close(), nil; err == nil {
					err = send(ws.NewFrame(ws.OpContinuation, true, nil))
				}
			}
		}
		if err != nil {
			return err
		}
	}
}

func copyExactly(to io.Writer, from io.Reader, n int64) error {
	limited := &io.LimitedReader{R: from, N: n}
	if err := pump.Copy(to, limited); err != nil || limited.N == 0 {
		return err
	}
	return io.ErrUnexpectedEOF
}
