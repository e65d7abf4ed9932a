// Package listeners keeps track of the ports on which the guest's processes
// listen, so that the host can listen on the same ones.
package listeners

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/agentvm/agentvm/guest-agent/api"
)

const (
	// scanGap bounds the cost of a program that binds sockets all the time.
	scanGap = 20 * time.Millisecond
	// udpRecheck is how long a closed UDP socket can stay listed, as no event tells of it.
	udpRecheck = 2 * time.Second
)

// Watcher is safe for concurrent use.
type Watcher struct {
	mu      sync.Mutex
	current api.Listeners
	// changed is closed and replaced with each new version.
	changed chan struct{}
}

// Watch starts watching.
func Watch() (*Watcher, error) {
	bell, err := newBell()
	if err != nil {
		return nil, fmt.Errorf("watch for listening sockets: %w", err)
	}
	w := &Watcher{changed: make(chan struct{})}
	go w.follow(bell)
	return w, nil
}

func (w *Watcher) follow(bell *bell) {
	for deadline := (time.Time{}); ; time.Sleep(scanGap) {
		rang := bell.wait(deadline)
		sockets, err := scan()
		if err != nil {
			logrus.WithError(err).Error("list listening sockets")
		} else {
			w.publish(sockets)
		}
		switch deadline = (time.Time{}); {
		case rang:
			// It rings just before a socket closes, so look once more.
			deadline = time.Now()
		case err != nil, slices.ContainsFunc(sockets, func(l api.Listener) bool { return l.UDP }):
			deadline = time.Now().Add(udpRecheck)
		}
	}
}

func (w *Watcher) publish(sockets []api.Listener) {
	sockets = slices.Compact(slices.Clone(sockets))
	sockets = sockets[:min(len(sockets), api.MaxListeners)]
	w.mu.Lock()
	defer w.mu.Unlock()
	if slices.Equal(sockets, w.current.Sockets) {
		return
	}
	w.current = api.Listeners{Version: w.current.Version + 1, Sockets: sockets}
	close(w.changed)
	w.changed = make(chan struct{})
}

// Await serves [api.AwaitListeners].
func (w *Watcher) Await(ctx context.Context, known uint64) (api.Listeners, error) {
	for {
		w.mu.Lock()
		current, changed := w.current, w.changed
		w.mu.Unlock()
		if current.Version != known {
			return current, nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return api.Listeners{}, ctx.Err()
		}
	}
}

// listenersOf returns what a socket listens on. One on :: takes IPv4 too, unless it opted out.
func listenersOf(udp bool, addr netip.AddrPort, v6Only bool) []api.Listener {
	addr = netip.AddrPortFrom(addr.Addr().Unmap(), addr.Port())
	found := []api.Listener{{UDP: udp, Addr: addr}}
	if addr.Addr() == netip.IPv6Unspecified() && !v6Only {
		found = append(found, api.Listener{UDP: udp, Addr: netip.AddrPortFrom(netip.IPv4Unspecified(), addr.Port())})
	}
	return found
}
