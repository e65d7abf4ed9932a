package api

import (
	"errors"
	"io"
	"net"
	"os"
	"testing"
	"time"

	"github.com/hashicorp/yamux"
	"golang.org/x/sys/unix"
)

func socketPair(t *testing.T) (ends [2]*net.UnixConn) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	for i := 0; err == nil && i < len(fds); i++ {
		file := os.NewFile(uintptr(fds[i]), "")
		conn, connErr := net.FileConn(file)
		ends[i], _ = conn.(*net.UnixConn)
		err = errors.Join(connErr, file.Close())
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = ends[0].Close(), ends[1].Close() })
	return ends
}

// joined returns a client and a server, and a channel that hears of the end of each join.
func joined(t *testing.T) (client, server *net.UnixConn, ended chan struct{}) {
	link, near, far := socketPair(t), socketPair(t), socketPair(t)
	host, hostErr := yamux.Client(link[0], nil)
	guest, guestErr := yamux.Server(link[1], nil)
	opened, openErr := host.Open()
	accepted, err := guest.Accept()
	if err := errors.Join(hostErr, guestErr, openErr, err); err != nil {
		t.Fatal(err)
	}
	if err := near[0].SetDeadline(time.Now().Add(time.Minute)); err != nil {
		t.Fatal(err)
	}
	ended = make(chan struct{}, 2)
	go func() { JoinSocket(opened, near[1]); ended <- struct{}{} }()
	go func() { JoinSocket(accepted, far[1]); ended <- struct{}{} }()
	return near[0], far[0], ended
}

func TestAnAnswerFollowsAHalfClose(t *testing.T) {
	client, server, ended := joined(t)
	go func() {
		question, _ := io.ReadAll(server)
		_, _ = server.Write(question)
		server.Close()
	}()
	_, err := client.Write(make([]byte, 1<<20))
	err = errors.Join(err, client.CloseWrite())
	if answer, readErr := io.ReadAll(client); len(answer) != 1<<20 {
		t.Fatalf("got %d bytes, %v, %v", len(answer), err, readErr)
	}
	_, _ = <-ended, <-ended
}

func TestAWriterLearnsThatItsPeerHasGone(t *testing.T) {
	client, server, ended := joined(t)
	server.Close()
	var err error
	for err == nil {
		_, err = client.Write([]byte("line"))
	}
	if errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatal(err)
	}
	_, _ = <-ended, <-ended
}
