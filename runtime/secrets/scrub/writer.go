package scrub

import (
	"io"
	"slices"
	"sync"
	"time"
)

// patience is how long a stream may pause before its last word is let through.
const patience = 250 * time.Millisecond

// Writer scrubs a stream, wherever its writes are cut.
//
// It holds back the word that the stream ends in, whatever that is. Holding back only
// what starts a value would let a reader that can choose the text guess the value byte
// by byte. After a pause it does just that, or a client that waits for those bytes would hang.
type Writer struct {
	scrubber *Scrubber

	mu  sync.Mutex
	out io.Writer
	// tail is the last word. The first sent bytes of it have been written.
	tail  []byte
	sent  int
	timer *time.Timer
	// err is the first of out's, or io.ErrClosedPipe after the end.
	err error
}

// Writer returns one that writes to out, also from another goroutine until it is ended.
func (s *Scrubber) Writer(out io.Writer) *Writer { return &Writer{scrubber: s, out: out} }

// Write may change p.
func (w *Writer) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	text := p
	if len(w.tail) > 0 {
		text = slices.Concat(w.tail, p)
	}
	w.scrubber.Bytes(text)
	ready := len(text) - w.scrubber.keyLike(text)
	w.send(text, ready)
	// A new array, so that a quiet stream does not keep a large one.
	w.tail, w.sent = append([]byte(nil), text[ready:]...), w.sent-ready
	if w.timer != nil {
		w.timer.Reset(patience)
	} else if len(w.tail) > 0 {
		w.timer = time.AfterFunc(patience, w.afterPause)
	}
	return len(p), w.err
}

// send writes what has not been written of text[:end].
func (w *Writer) send(text []byte, end int) {
	if w.sent < end && w.err == nil {
		_, w.err = w.out.Write(text[w.sent:end])
	}
	w.sent = max(w.sent, end)
}

func (w *Writer) afterPause() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.send(w.tail, len(w.tail)-w.scrubber.telling(w.tail))
}

// Close writes what was held back.
func (w *Writer) Close() error {
	defer w.Abandon()
	w.mu.Lock()
	defer w.mu.Unlock()
	w.send(w.tail, len(w.tail))
	return w.err
}

// Abandon ends a stream that was cut short, perhaps within a value.
func (w *Writer) Abandon() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.err = io.ErrClosedPipe; w.timer != nil {
		w.timer.Stop()
	}
}
