// Package fdpass moves file descriptors over Unix sockets.
package fdpass

import (
	"errors"
	"io"
	"net"
	"os"
	"runtime"

	"golang.org/x/sys/unix"
)

// MaxFiles bounds the descriptors of one message.
const MaxFiles = 8

// Pair returns the two ends of a stream socket.
func Pair() (a, b *os.File, err error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, os.NewSyscallError("socketpair", err)
	}
	return os.NewFile(uintptr(fds[0]), "socket"), os.NewFile(uintptr(fds[1]), "socket"), nil
}

// ConnPair is [Pair] with one end ready for use in this process.
func ConnPair() (*net.UnixConn, *os.File, error) {
	ours, theirs, err := Pair()
	if err != nil {
		return nil, nil, err
	}
	conn, err := Conn(ours)
	if err != nil {
		theirs.Close()
		return nil, nil, err
	}
	return conn, theirs, nil
}

// Conn turns f into a connection, and closes f.
func Conn(f *os.File) (*net.UnixConn, error) {
	defer f.Close()
	conn, err := net.FileConn(f)
	if err != nil {
		return nil, err
	}
	unixConn, ok := conn.(*net.UnixConn)
	if !ok {
		conn.Close()
		return nil, errors.New("not a Unix socket")
	}
	return unixConn, nil
}

// Write sends all of data, with files attached to its first byte.
func Write(conn *net.UnixConn, data []byte, files ...*os.File) error {
	var rights []byte
	if len(files) > 0 {
		fds := make([]int, len(files))
		for i, f := range files {
			fds[i] = int(f.Fd())
		}
		rights = unix.UnixRights(fds...)
	}
	n, _, err := conn.WriteMsgUnix(data, rights, nil)
	runtime.KeepAlive(files)
	if err == nil && n < len(data) {
		_, err = conn.Write(data[n:])
	}
	return err
}

// Read fills buf, and returns the files attached to its first byte.
func Read(conn *net.UnixConn, buf []byte) ([]*os.File, error) {
	control := make([]byte, unix.CmsgSpace(4*MaxFiles))
	n, controlLength, flags, _, err := conn.ReadMsgUnix(buf, control)
	if err != nil {
		return nil, err
	}
	files, err := parseRights(control[:controlLength])
	if err == nil && flags&unix.MSG_CTRUNC != 0 {
		err = errors.New("a message has too many descriptors")
	}
	if err == nil {
		_, err = io.ReadFull(conn, buf[n:])
	}
	if err != nil {
		Close(files...)
		return nil, err
	}
	return files, nil
}

func parseRights(control []byte) ([]*os.File, error) {
	messages, err := unix.ParseSocketControlMessage(control)
	if err != nil || len(messages) == 0 {
		return nil, err
	}
	fds, err := unix.ParseUnixRights(&messages[0])
	files := make([]*os.File, len(fds))
	for i, fd := range fds {
		files[i] = os.NewFile(uintptr(fd), "received")
	}
	return files, err
}

// Close closes files, of which any may be nil or closed already.
func Close(files ...*os.File) {
	for _, f := range files {
		f.Close()
	}
}
