package template

import (
	"crypto/rand"
	"net"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/agentvm/agentvm/runtime/fdpass"
	"github.com/agentvm/agentvm/runtime/paths"
)

// A common part is a frozen file in memory, and not a file of the store, because QEMU opens
// even what it maps copy-on-write for writing. So each user lends it to those who come later,
// on a socket in a directory beside the template. It is freed with the last of them.
const (
	offersSuffix = ".offers"
	// lenderPatience is how long all lenders together get, before a copy is quicker.
	lenderPatience = time.Second
)

// offerPrefix tells a part from the others, and from that of an earlier template with the same key.
func offerPrefix(e entry) string { return e.ID + "-" }

// borrow returns nil if nobody lends the part.
func (t *Template) borrow(e entry) *os.File {
	dir, err := os.Open(t.store.path(t.key, offersSuffix))
	if err != nil {
		return nil
	}
	defer dir.Close()
	names, _ := dir.Readdirnames(0) // any will do
	deadline := time.Now().Add(lenderPatience)
	for _, name := range names {
		if time.Now().After(deadline) {
			break
		}
		if !strings.HasPrefix(name, offerPrefix(e)) {
			continue
		}
		conn, err := net.DialUnix("unix", nil, socketIn(dir, name))
		if err != nil {
			_ = os.Remove(socketIn(dir, name).Name) // its lender was killed
			continue
		}
		var files []*os.File
		if conn.SetDeadline(deadline) == nil {
			files, _ = fdpass.Read(conn, make([]byte, 1)) // the next may have it
		}
		if conn.Close(); len(files) > 0 {
			return files[0]
		}
	}
	return nil
}

// socketIn is short enough for a socket, wherever the store is.
func socketIn(dir *os.File, name string) *net.UnixAddr {
	return &net.UnixAddr{Name: paths.OfFD(dir.Fd()) + "/" + name}
}

type offer struct {
	dir      *os.File
	listener *net.UnixListener
	lending  sync.WaitGroup
}

// offer returns nil if it cannot, and others then make their own copies.
func (t *Template) offer(e entry) *offer {
	path := t.store.path(t.key, offersSuffix)
	_ = os.Mkdir(path, 0o700) // it is usually there
	dir, err := os.Open(path)
	if err != nil {
		return nil
	}
	listener, err := net.ListenUnix("unix", socketIn(dir, offerPrefix(e)+rand.Text()))
	if err != nil {
		dir.Close()
		return nil
	}
	return &offer{dir: dir, listener: listener}
}

// lend answers borrowers from now on. The part must be frozen.
func (o *offer) lend(part *os.File) {
	if o == nil {
		return
	}
	o.lending.Go(func() {
		for {
			conn, err := o.listener.AcceptUnix()
			if err != nil {
				return
			}
			_ = fdpass.Write(conn, []byte{0}, part) // the borrower may have given up
			conn.Close()
		}
	})
}

func (o *offer) close() {
	if o != nil {
		o.listener.Close()
		o.lending.Wait()
		o.dir.Close()
	}
}
