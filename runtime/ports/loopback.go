package ports

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"os"
	"slices"
	"time"

	"github.com/containerd/log"
	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/guest-agent/api"
	"github.com/agentvm/agentvm/runtime/guest"
	"github.com/agentvm/agentvm/runtime/netns"
)

// maxConnections bounds the streams, each of which a guest can fill with 256 KiB.
const maxConnections = 512

// Loopback joins the pod's loopback to the guest's, which is how port-forward
// arrives. No packet could carry it there, so it goes over the control port, as
// bytes that nothing here parses. Its methods must not run concurrently.
type Loopback struct {
	namespace *os.File
	agent     *guest.Agent
	listeners map[netip.AddrPort]*net.TCPListener
	slots     chan struct{}
}

// NewLoopback returns one without listeners.
func NewLoopback(namespace *os.File, agent *guest.Agent) *Loopback {
	return &Loopback{namespace: namespace, agent: agent, listeners: map[netip.AddrPort]*net.TCPListener{}, slots: make(chan struct{}, maxConnections)}
}

// Set listens at these addresses, and no others. Connections end with ctx.
func (l *Loopback) Set(ctx context.Context, addresses []netip.AddrPort) {
	for addr, listener := range l.listeners {
		if !slices.Contains(addresses, addr) {
			listener.Close()
			delete(l.listeners, addr)
		}
	}
	for _, addr := range addresses {
		if l.listeners[addr] != nil {
			continue
		}
		err := netns.Do(l.namespace, func() error {
			listener, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(addr))
			if err == nil {
				l.listeners[addr] = listener
				go l.accept(ctx, listener, addr)
			}
			return err
		})
		// A pod without IPv6 has no ::1.
		if err != nil && !errors.Is(err, unix.EADDRNOTAVAIL) {
			log.G(ctx).WithError(err).Warn("could not open the guest's port on the pod's loopback")
		}
	}
}

func (l *Loopback) accept(ctx context.Context, listener *net.TCPListener, addr netip.AddrPort) {
	for {
		conn, err := listener.AcceptTCP()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			time.Sleep(100 * time.Millisecond) // out of descriptors
			continue
		}
		select {
		case l.slots <- struct{}{}:
		default:
			reset(conn)
			continue
		}
		go func() {
			defer func() { <-l.slots }()
			defer context.AfterFunc(ctx, func() { conn.Close() })()
			stream, err := l.agent.Dial(ctx, addr)
			if err != nil {
				reset(conn)
			}
			// After a failure too, the slot is held until the guest has ended the stream.
			if stream != nil {
				api.Join(stream, conn)
			}
		}()
	}
}

func reset(conn *net.TCPConn) {
	_ = conn.SetLinger(0)
	conn.Close()
}
