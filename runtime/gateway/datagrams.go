package gateway

import (
	"context"
	"errors"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"github.com/sirupsen/logrus"

	"github.com/agentvm/agentvm/runtime/gateway/link"
	"github.com/agentvm/agentvm/runtime/gateway/names"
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
	outgoing chan []byte
	// unreachable makes the guest's next datagram fail, since the last one did.
	unreachable atomic.Bool
}

func (p *proxy) handleUDP(ends link.Ends, payload []byte) bool {
	switch {
	case p.inbound.reply(ends, payload):
		return true
	case ends.Peer.Port() == names.Port:
		return p.handleQuery(ends, payload)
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
	t := d.proxy.bareTarget(ends.Peer)
	t.udp, t.names = d.network != pingNetwork, d.proxy.resolver.KnownNamesOf(t.addr.Addr())
	if err := t.admitDatagrams(); err != nil {
		report(t, err)
		return nil
	}
	flow := &datagramFlow{outgoing: make(chan []byte, datagramBacklog)}
	d.flows.Add(ends, flow)
	go func() {
		d.run(ends, t, flow)
		d.mu.Lock()
		defer d.mu.Unlock()
		if current, _ := d.flows.Peek(ends); current == flow {
			d.flows.Remove(ends)
		}
	}()
	return flow
}

// admitDatagrams cannot look for a stated name, so a name that is denied at the
// address closes it.
func (t target) admitDatagrams() error {
	return errors.Join(t.admit(), t.checkNoNameDenied())
}

func (d *datagramFlows) run(ends link.Ends, t target, flow *datagramFlow) {
	conn, err := d.proxy.dial(context.Background(), d.network, t.addr)
	if err != nil {
		logrus.Warnf("could not send to %s: %v", t.addr, err)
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
			_, err := conn.Write(payload)
			flow.unreachable.Store(err != nil)
		}
	}()
	for buf := make([]byte, maxDatagram); ; {
		n, err := conn.Read(buf)
		if errors.Is(err, os.ErrDeadlineExceeded) || errors.Is(err, net.ErrClosed) {
			return
		}
		if flow.unreachable.Store(err != nil); err == nil {
			keepAlive()
			d.deliver(ends, buf[:n])
		}
	}
}
