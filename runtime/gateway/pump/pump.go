// Package pump copies streams of which thousands are open and most are quiet.
package pump

import (
	"errors"
	"io"
	"sync"
	"sync/atomic"
)

// A stream waits with a small buffer, and borrows a large one while reads come back full.
const small, large = 2 << 10, 64 << 10

var buffers = sync.Pool{New: func() any { return new([large]byte) }}

// Borrow returns a buffer that holds any datagram, and the function that gives it back.
func Borrow() ([]byte, func()) {
	buf := buffers.Get().(*[large]byte)
	return buf[:], func() { buffers.Put(buf) }
}

// Copy is [io.Copy], and uses nothing of its arguments but Write and Read.
func Copy(to io.Writer, from io.Reader) error {
	own := make([]byte, small)
	for {
		full, err := move(to, from, own)
		if full {
			buf, giveBack := Borrow()
			for full {
				full, err = move(to, from, buf)
			}
			giveBack()
		}
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
}

// move reports whether more is likely to be waiting.
func move(to io.Writer, from io.Reader, buf []byte) (full bool, err error) {
	n, err := from.Read(buf)
	if n > 0 {
		if _, err := to.Write(buf[:n]); err != nil {
			return false, err
		}
	}
	return err == nil && n == len(buf), err
}

// WriterFunc is a function as an [io.Writer].
type WriterFunc func([]byte) (int, error)

func (f WriterFunc) Write(p []byte) (int, error) { return f(p) }

// Counting adds what is written through it to total.
func Counting(w io.Writer, total *atomic.Int64) io.Writer {
	return WriterFunc(func(p []byte) (int, error) {
		n, err := w.Write(p)
		total.Add(int64(n))
		return n, err
	})
}
