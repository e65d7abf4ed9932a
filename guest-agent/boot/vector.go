package boot

import (
	"errors"
	"io"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// The driver moves one of its buffers in a call, but one for each piece in a call that has several.
const (
	inBufferBytes, outBufferBytes = 4 << 10, 32 << 10
	maxPieces                     = 64
)

// Port is the serial port to the shim. One goroutine may read while another writes.
type Port struct {
	file *os.File
	conn syscall.RawConn
}

func cut(data []byte, size int) (pieces [][]byte) {
	for len(data) > 0 && len(pieces) < maxPieces {
		n := min(size, len(data))
		pieces, data = append(pieces, data[:n]), data[n:]
	}
	return pieces
}

// transfer waits until a call moves something.
func transfer(wait func(func(uintptr) bool) error, call func(int, [][]byte) (int, error), pieces [][]byte) (n int, err error) {
	if err := wait(func(fd uintptr) bool {
		n, err = call(int(fd), pieces)
		return !errors.Is(err, unix.EAGAIN)
	}); err != nil {
		return 0, err
	}
	return max(n, 0), err
}

func (p *Port) Read(to []byte) (int, error) {
	n, err := transfer(p.conn.Read, unix.Readv, cut(to, inBufferBytes))
	if n == 0 && err == nil {
		err = io.EOF
	}
	return n, err
}

func (p *Port) Write(data []byte) (written int, err error) {
	for n := 0; written < len(data) && err == nil; written += n {
		n, err = transfer(p.conn.Write, unix.Writev, cut(data[written:], outBufferBytes))
	}
	return written, err
}

// Close ends reads and writes that wait.
func (p *Port) Close() error { return p.file.Close() }
