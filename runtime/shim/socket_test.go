package shim

import (
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/containerd/ttrpc"
)

func TestRemoveIfStale(t *testing.T) {
	for name, c := range map[string]struct {
		serve func(net.Listener)
		alive bool
	}{
		"dead":  {serve: func(l net.Listener) { l.Close() }},
		"dying": {serve: func(l net.Listener) { time.AfterFunc(200*time.Millisecond, func() { l.Close() }) }},
		"stuck": {serve: func(net.Listener) {}, alive: true},
		"serving": {alive: true, serve: func(l net.Listener) {
			server, _ := ttrpc.NewServer()
			_ = (&service{}).RegisterTTRPC(server)
			go func() { _ = server.Serve(t.Context(), l) }()
		}},
	} {
		path := filepath.Join(t.TempDir(), "s")
		listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: path})
		if err != nil {
			t.Fatal(err)
		}
		listener.SetUnlinkOnClose(false)
		c.serve(listener)
		alive := removeIfStale(t.Context(), "unix://"+path)
		if _, err := os.Stat(path); alive != c.alive || (err == nil) != c.alive {
			t.Errorf("%s: got alive = %v, and of its socket %v", name, alive, err)
		}
		listener.Close()
	}
}
