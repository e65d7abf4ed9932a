package api

import (
	"errors"
	"io"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// BulkBytes is the most that goes into one frame of a standard stream.
	BulkBytes = 256 << 10
	// trickleBytes is the buffer of a stream that has never filled it.
	trickleBytes = 16 << 10
	// gatherTime lets a busy writer get ahead. Each frame costs as much as many pages of data.
	gatherTime = 500 * time.Microsecond
)

// CopyBulk is [io.Copy] between a pipe or terminal and a stream, either way round. Once there is much to
// copy, it has the pipe hold more.
func CopyBulk(to io.Writer, from io.Reader, pipe syscall.Conn) error {
	for buf := make([]byte, trickleBytes); ; {
		n, err := from.Read(buf)
		if n > 0 {
			if _, err := to.Write(buf[:n]); err != nil {
				return err
			}
		}
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		case n == len(buf) && n == trickleBytes:
			buf = make([]byte, BulkBytes)
			widen(pipe)
		case n > trickleBytes && n < BulkBytes/2:
			time.Sleep(gatherTime)
		}
	}
}

// widen does nothing to what is no pipe.
func widen(pipe syscall.Conn) {
	if conn, err := pipe.SyscallConn(); err == nil {
		_ = conn.Control(func(fd uintptr) { _, _ = unix.FcntlInt(fd, unix.F_SETPIPE_SZ, 4*BulkBytes) })
	}
}
