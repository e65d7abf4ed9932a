package containers

import (
	"errors"
	"io"
	"net"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/guest-agent/api"
)

const (
	// linger is how long after a process has ended its children's output still
	// reaches the host. One in the background can hold the pipe open for good.
	linger = time.Second
	// maxPipeBytes is the most that a pipe can be made to hold.
	maxPipeBytes = 1 << 20
)

// copyInput feeds a process, and discards what it no longer takes.
func copyInput(process *os.File, host net.Conn, end func() error) {
	_ = api.CopyBulk(process, host, process)
	_ = end()
	_, _ = io.Copy(io.Discard, host)
	host.Close()
}

// copyOutput sends the host everything that the process wrote, and then ends the stream.
func copyOutput(host net.Conn, process *os.File, ended <-chan struct{}) {
	defer process.Close()
	if host != nil {
		go func() {
			<-ended
			_ = process.SetReadDeadline(time.Now().Add(linger)) // fails once the pipe has closed
		}()
		if err := api.CopyBulk(host, process, process); errors.Is(err, os.ErrDeadlineExceeded) {
			_ = process.SetReadDeadline(time.Time{})
			// The time may have gone on a slow reader at the host.
			_, _ = io.Copy(host, io.LimitReader(pending{process}, maxPipeBytes))
		}
		host.Close()
	}
	// What is still running must not die of SIGPIPE.
	_, _ = io.Copy(io.Discard, process)
}

// pending reads what a file holds now, and does not wait for more.
type pending struct{ file *os.File }

func (p pending) Read(buf []byte) (n int, err error) {
	conn, err := p.file.SyscallConn()
	if err != nil {
		return 0, err
	}
	if err := conn.Control(func(fd uintptr) { n, _ = unix.Read(int(fd), buf) }); err != nil || n <= 0 {
		return 0, io.EOF
	}
	return n, nil
}
