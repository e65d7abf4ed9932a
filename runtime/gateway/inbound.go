package gateway

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"github.com/sirupsen/logrus"
	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/guest-agent/api"
	"github.com/agentvm/agentvm/runtime/gateway/link"
	"github.com/agentvm/agentvm/runtime/gateway/pump"
)

// Port is a port in the pod's namespace on which peers reach the guest.
type Port struct {
	UDP        bool
	Pod, Guest netip.AddrPort
}

const (
	// maxPeers is how many senders of datagrams the guest can answer at a time.
	maxPeers = 16384
	// guestDialTimeout is for a guest whose listener has a full backlog.
	guestDialTimeout = 30 * time.Second
)

// inbound listens where it is told to. The shim has judged the ports.
type inbound struct {
	proxy *proxy

	mu    sync.Mutex
	ports map[Port]io.Closer
	// peers have sent a datagram, so the guest may send them some.
	peers *simplelru.LRU[link.Ends, udpPeer]
}

type udpPeer struct {
	socket *net.UDPConn
	addr   netip.AddrPort
	heard  time.Time
}

func newInbound(p *proxy) *inbound {
	peers, _ := simplelru.NewLRU[link.Ends, udpPeer](maxPeers, nil) // fails only for a size below 1
	return &inbound{proxy: p, ports: map[Port]io.Closer{}, peers: peers}
}

// set opens and closes ports. Connections that are open stay so.
func (in *inbound) set(ports []Port) {
	in.mu.Lock()
	defer in.mu.Unlock()
	for port, socket := range in.ports {
		if !slices.Contains(ports, port) {
			socket.Close()
			delete(in.ports, port)
		}
	}
	for _, port := range ports {
		if in.ports[port] != nil {
			continue
		}
		if socket, err := in.open(port); err != nil {
			logrus.Warnf("could not open the guest's port to peers: %v", err)
		} else {
			in.ports[port] = socket
		}
	}
}

// freeBind lets an IPv6 address be bound while it is still being checked for duplicates.
func freeBind(_, _ string, conn syscall.RawConn) error {
	return conn.Control(func(fd uintptr) { _ = unix.SetsockoptInt(int(fd), unix.IPPROTO_IP, unix.IP_FREEBIND, 1) })
}

func (in *inbound) open(port Port) (io.Closer, error) {
	config := net.ListenConfig{Control: freeBind}
	config.SetMultipathTCP(false)
	if port.UDP {
		socket, err := config.ListenPacket(context.Background(), "udp", port.Pod.String())
		if err == nil {
			go in.receive(socket.(*net.UDPConn), port)
		}
		return socket, err
	}
	listener, err := config.Listen(context.Background(), "tcp", port.Pod.String())
	if err == nil {
		go in.accept(listener.(*net.TCPListener), port)
	}
	return listener, err
}

// endsFor keeps a peer's address, unless the guest would take it for its own and
// never answer over the link.
func endsFor(port Port, peer netip.AddrPort) link.Ends {
	addr := peer.Addr().Unmap().WithZone("")
	if addr == port.Guest.Addr() || !addr.IsGlobalUnicast() {
		if addr = api.Placeholder4.Addr().Prev(); port.Guest.Addr().Is6() {
			addr = api.Placeholder6.Addr().Prev()
		}
	}
	return link.Ends{Guest: port.Guest, Peer: netip.AddrPortFrom(addr, peer.Port())}
}

func (in *inbound) accept(listener *net.TCPListener, port Port) {
	for {
		peer, err := listener.AcceptTCP()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			time.Sleep(100 * time.Millisecond) // out of descriptors
			continue
		}
		go in.relay(peer, port)
	}
}

func (in *inbound) relay(peer *net.TCPConn, port Port) {
	defer peer.Close()
	if !in.proxy.flows.take() {
		_ = peer.SetLinger(0)
		return
	}
	defer in.proxy.flows.release()
	ctx, cancel := context.WithTimeout(context.Background(), guestDialTimeout)
	guest, err := in.proxy.link.Dial(ctx, endsFor(port, peer.RemoteAddr().(*net.TCPAddr).AddrPort()))
	cancel()
	if err != nil {
		_ = peer.SetLinger(0)
		return
	}
	defer guest.Close()
	r := &relay{guest: guest, server: peer, sent: new(atomic.Int64), received: new(atomic.Int64)}
	_ = r.run(func() error { return pump.Copy(peer, guest) }) // only the network's ordinary errors
}

func (in *inbound) receive(socket *net.UDPConn, port Port) {
	for buf := make([]byte, maxDatagram); ; {
		n, peer, err := socket.ReadFromUDPAddrPort(buf)
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err == nil {
			ends := endsFor(port, peer)
			in.mu.Lock()
			in.peers.Add(ends, udpPeer{socket: socket, addr: peer, heard: time.Now()})
			in.mu.Unlock()
			in.proxy.link.SendUDP(ends, buf[:n])
		}
	}
}

// reply sends a datagram if it answers a peer, and reports whether it did.
func (in *inbound) reply(ends link.Ends, payload []byte) bool {
	in.mu.Lock()
	peer, ok := in.peers.Peek(ends)
	in.mu.Unlock()
	if !ok || time.Since(peer.heard) > datagramIdle {
		return false
	}
	_, err := peer.socket.WriteToUDPAddrPort(payload, peer.addr)
	return !errors.Is(err, net.ErrClosed)
}
