package stdio

import (
	"context"
	"errors"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// A FIFO has no event for a reader's arrival, or for being empty, so both are polled.
const (
	firstPoll   = time.Millisecond
	slowestPoll = 100 * time.Millisecond
)

// backoff returns a function that sleeps a little longer each time.
func backoff() func() {
	pause := firstPoll
	return func() {
		time.Sleep(pause)
		pause = min(2*pause, slowestPoll)
	}
}

// clientFIFO is where a client reads a process's output. Clients come and go.
type clientFIFO struct{ file *os.File }

// openClientFIFO waits for the first reader.
func openClientFIFO(ctx context.Context, path string) (clientFIFO, error) {
	for sleep := backoff(); ctx.Err() == nil; sleep() {
		if file, err := os.OpenFile(path, os.O_WRONLY|syscall.O_NONBLOCK, 0); !errors.Is(err, syscall.ENXIO) {
			return clientFIFO{file}, err
		}
	}
	return clientFIFO{}, context.Cause(ctx)
}

// Write waits while there is no reader, so that nothing is lost.
func (f clientFIFO) Write(p []byte) (written int, err error) {
	for sleep := backoff(); ; sleep() {
		n, err := f.file.Write(p[written:])
		if written += n; !errors.Is(err, syscall.EPIPE) {
			return written, err
		}
	}
}

func (f clientFIFO) Close() error { return f.file.Close() }

// state says whether the FIFO is open at both ends, and whether it holds any bytes.
func (f clientFIFO) state() (read, holding bool) {
	if conn, err := f.file.SyscallConn(); err == nil {
		_ = conn.Control(func(fd uintptr) { // fails once the FIFO is closed
			events := []unix.PollFd{{Fd: int32(fd)}}
			_, _ = unix.Poll(events, 0)
			unread, _ := unix.IoctlGetInt(int(fd), unix.TIOCINQ)
			read, holding = events[0].Revents&unix.POLLERR == 0, unread > 0
		})
	}
	return read, holding
}

// flush waits until the client has taken all that was written, or has left.
func (f clientFIFO) flush() {
	for sleep := backoff(); ; sleep() {
		if read, holding := f.state(); !read || !holding {
			return
		}
	}
}

// abandoned reports whether the FIFO is open, with no client to read it.
func (f clientFIFO) abandoned() bool {
	read, _ := f.state()
	_, err := f.file.Stat()
	return !read && err == nil
}
