package gateway

import (
	"io"
	"net/netip"
	"sync/atomic"

	"gvisor.dev/gvisor/pkg/tcpip/transport/tcp"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/runtime/gateway/link"
	"github.com/agentvm/agentvm/runtime/gateway/names"
)

// What one sandbox can have under way. Past these, it is refused at once.
const (
	maxFlows   = 8192
	maxDialing = 1024
	maxLookups = 256
	// maxDNSStreams is low because they need no grant, and each can fill a receive buffer.
	maxDNSStreams = 16
)

// proxy ends the guest's flows, judges them, and makes its own.
type proxy struct {
	link          *link.Link
	egress        *policy.Egress
	dial          names.Dialer
	resolver      *names.Resolver
	nodeAddresses atomic.Pointer[[]netip.Addr]
	flows         limit
	lookups       limit
	dnsStreams    limit
	udp           *datagramFlows
	inbound       *inbound
}

func newProxy(network policy.Network, nodeAddresses []netip.Addr, dial names.Dialer) (*proxy, error) {
	l, err := link.New()
	if err != nil {
		return nil, err
	}
	p := &proxy{
		link: l, egress: policy.NewEgress(network), dial: dial,
		flows: make(limit, maxFlows), lookups: make(limit, maxLookups), dnsStreams: make(limit, maxDNSStreams),
	}
	p.resolver = names.NewResolver(p.egress, dial)
	p.nodeAddresses.Store(&nodeAddresses)
	l.SetTransportProtocolHandler(tcp.ProtocolNumber, tcp.NewForwarder(l.Stack, 0, maxDialing, p.handleTCP).HandlePacket)
	p.inbound = newInbound(p)
	p.udp = newDatagramFlows(p, "udp", l.SendUDP)
	l.HandleUDP(p.handleUDP)
	l.HandlePing(newDatagramFlows(p, pingNetwork, l.SendPong).send)
	return p, nil
}

// run serves the guest behind conn until QEMU hangs up.
func (p *proxy) run(conn io.ReadWriter) error { return p.link.Run(conn) }

// limit counts things in use.
type limit chan struct{}

// take reports whether there was room for one more.
func (l limit) take() bool {
	select {
	case l <- struct{}{}:
		return true
	default:
		return false
	}
}

func (l limit) release() { <-l }
