package gateway

import (
	"cmp"
	"context"
	"errors"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/agentvm/agentvm/runtime/audit"
	"github.com/agentvm/agentvm/runtime/gateway/link"
	"github.com/agentvm/agentvm/runtime/gateway/names"
	"github.com/agentvm/agentvm/runtime/gateway/pump"
)

const (
	// datagramIdle is how long a quiet flow is kept, as a NAT would keep it.
	datagramIdle = 2 * time.Minute
	// datagramBacklog datagrams can wait for a flow's socket. More are dropped.
	datagramBacklog = 64
	maxDatagram     = 64 << 10
	// Past maxDatagramFlows the quietest is dropped. Nothing tells when a guest closes its socket.
	maxDatagramFlows = 2048
)

// pingNetwork asks the dialer for an ICMP socket that can only ping.
const pingNetwork = "ping"

// datagramFlows are the UDP or the ping flows that the guest has begun.
type datagramFlows struct {
	proxy   *proxy
	network string
	deliver func(link.Ends, []byte)

	mu    sync.Mutex
	flows *simplelru.LRU[link.Ends, *datagramFlow]
}

func newDatagramFlows(p *proxy, network string, deliver func(link.Ends, []byte)) *datagramFlows {
	// This fails only for a size below 1.
	flows, _ := simplelru.NewLRU(maxDatagramFlows, func(_ link.Ends, flow *datagramFlow) { close(flow.outgoing) })
	return &datagramFlows{proxy: p, network: network, deliver: deliver, flows: flows}
}

type datagramFlow struct {
	target
	outgoing chan []byte
	// unreachable makes the guest's next datagram fail, since the last one did.
	unreachable atomic.Bool
}

func (p *proxy) handleUDP(ends link.Ends, payload []byte) bool {
	switch {
	case p.inbound.reply(ends, payload):
		return true
	case ends.Peer.Port() == names.Port:
		p.handleQuery(ends, payload)
		return true
	}
	return p.udp.send(ends, payload)
}

// send reports whether the datagram may be on its way. It does not block.
func (d *datagramFlows) send(ends link.Ends, payload []byte) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	flow, ok := d.flows.Get(ends)
	if !ok {
		if flow = d.begin(ends); flow == nil {
			return false
		}
	}
	if flow.unreachable.Swap(false) {
		return false
	}
	select {
	case flow.outgoing <- payload:
	default:
	}
	return true
}

// begin returns nil for a flow that is refused. mu must be held.
func (d *datagramFlows) begin(ends link.Ends) *datagramFlow {
	t := d.proxy.bareTarget(audit.UDP, ends.Peer)
	if t.names = d.proxy.resolver.KnownNamesOf(t.addr.Addr()); d.network == pingNetwork {
		t.protocol = audit.ICMP
	}
	if !t.admitsDatagrams() {
		return nil
	}
	flow := &datagramFlow{target: t, outgoing: make(chan []byte, datagramBacklog)}
	d.flows.Add(ends, flow)
	go func() {
		d.run(ends, flow)
		d.mu.Lock()
		defer d.mu.Unlock()
		if current, _ := d.flows.Peek(ends); current == flow {
			d.flows.Remove(ends)
		}
	}()
	return flow
}

// admitsDatagrams reports any refusal. It cannot look for a stated name, so a name
// that is denied or inspected at the address closes it.
func (t target) admitsDatagrams() bool {
	err := cmp.Or(t.admit(), t.checkNoNameDenied(), t.checkRoute())
	// Any address could be that of a host which is inspected.
	quic := t.protocol == audit.UDP && t.addr.Port() == 443 && t.proxy.inspector.Load() != nil
	if err == nil && (quic || t.protocol == audit.UDP && t.needsInspection("")) {
		err = t.refuse(t.likelyName(), "UDP cannot be inspected, so clients must use TCP")
	}
	refused, ok := errors.AsType[refusal](err)
	if ok {
		t.proxy.reporter.Report(refused.Decision)
	}
	return !ok
}

// review ends the flows that the rules now in force refuse.
func (d *datagramFlows) review() {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, ends := range d.flows.Keys() {
		if flow, _ := d.flows.Peek(ends); !flow.admitsDatagrams() {
			d.flows.Remove(ends)
		}
	}
}

func (d *datagramFlows) run(ends link.Ends, flow *datagramFlow) {
	entry := d.proxy.reporter.Begin(flow.decision(flow.likelyName()))
	defer entry.End()
	conn, err := d.proxy.dial(context.Background(), d.network, flow.addr)
	if entry.Fail(err); err != nil {
		return
	}
	defer conn.Close()
	idle := datagramIdle
	if d.network == pingNetwork {
		idle = 10 * time.Second
	}
	keepAlive := func() { _ = conn.SetReadDeadline(time.Now().Add(idle)) }
	keepAlive()
	go func() {
		defer conn.Close()
		for payload := range flow.outgoing {
			keepAlive()
			n, err := conn.Write(payload)
			entry.Sent.Add(int64(n))
			flow.unreachable.Store(err != nil)
		}
	}()
	for {
		err := receive(conn, func(datagram []byte) {
			keepAlive()
			entry.Received.Add(int64(len(datagram)))
			d.deliver(ends, datagram)
		})
		if errors.Is(err, os.ErrDeadlineExceeded) || errors.Is(err, net.ErrClosed) {
			return
		}
		flow.unreachable.Store(err != nil)
	}
}

// receive waits for a datagram without a buffer, since each must have room for the largest.
func receive(conn net.Conn, take func([]byte)) error {
	socket, ok := conn.(syscall.Conn)
	if !ok {
		return net.ErrClosed
	}
	raw, err := socket.SyscallConn()
	if err != nil {
		return err
	}
	waitErr := raw.Read(func(fd uintptr) bool {
		buf, giveBack := pump.Borrow()
		defer giveBack()
		var n int
		if n, err = syscall.Read(int(fd), buf); err == nil {
			take(buf[:n])
		}
		return !errors.Is(err, syscall.EAGAIN)
	})
	return cmp.Or(waitErr, err)
}
