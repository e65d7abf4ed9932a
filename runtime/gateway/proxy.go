package gateway

import (
	"crypto/x509"
	"io"
	"net/netip"
	"os"
	"sync/atomic"

	"gvisor.dev/gvisor/pkg/tcpip/transport/tcp"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/runtime/audit"
	"github.com/agentvm/agentvm/runtime/fdpass"
	"github.com/agentvm/agentvm/runtime/gateway/inspect"
	"github.com/agentvm/agentvm/runtime/gateway/link"
	"github.com/agentvm/agentvm/runtime/gateway/names"
	"github.com/agentvm/agentvm/runtime/secrets/broker"
)

// What one sandbox can have under way. Past these, it is refused at once.
const (
	maxFlows = 8192
	// The stack drops the SYNs past maxHandshakes unseen, so the other limit must be met first.
	maxHandshakes = 2 * maxFlows
	maxLookups    = 256
	// maxDNSStreams is low because they need no grant, and each can fill a receive buffer.
	maxDNSStreams = 16
)

// proxy ends the guest's flows, judges them, and makes its own.
type proxy struct {
	link     *link.Link
	egress   egressRules
	reporter *audit.Reporter
	// upstream is nil without a proxy, and inspector until a host is to be inspected.
	upstream      *Upstream
	inspector     atomic.Pointer[inspect.Inspector]
	roots         atomic.Pointer[x509.CertPool]
	open          flowSet
	dial          names.Dialer
	resolver      *names.Resolver
	nodeAddresses atomic.Pointer[[]netip.Addr]
	flows         limit
	lookups       limit
	dnsStreams    limit
	udp, pings    *datagramFlows
	inbound       *inbound
	// broker is nil unless the launcher has one. Only the shim's requests, which come in turn, use the field.
	broker broker.Handler
}

func newProxy(c Config, dial names.Dialer, reporter *audit.Reporter) (*proxy, error) {
	l, err := link.New()
	if err != nil {
		return nil, err
	}
	p := &proxy{
		link: l, dial: dial, reporter: reporter, upstream: c.Upstream, open: flowSet{flows: map[*flow]bool{}},
		flows: make(limit, maxFlows), lookups: make(limit, maxLookups), dnsStreams: make(limit, maxDNSStreams),
	}
	p.egress.setNetwork(c.Network)
	resolver := names.Config{Egress: p.egress.Load, Dial: dial, Report: reporter.Report, Servers: c.Network.DNSServers}
	if c.Upstream != nil {
		resolver.Direct = new(policy.NewHosts(c.Upstream.Direct))
	}
	p.resolver = names.NewResolver(resolver)
	p.nodeAddresses.Store(&c.NodeAddresses)
	l.SetTransportProtocolHandler(tcp.ProtocolNumber, tcp.NewForwarder(l.Stack, 0, maxHandshakes, p.handleTCP).HandlePacket)
	p.inbound = newInbound(p)
	p.udp, p.pings = newDatagramFlows(p, "udp", l.SendUDP), newDatagramFlows(p, pingNetwork, l.SendPong)
	l.HandleUDP(p.handleUDP)
	l.HandlePing(p.pings.send)
	return p, nil
}

// run serves the guest behind conn until QEMU hangs up.
func (p *proxy) run(conn io.ReadWriter) error { return p.link.Run(conn) }

// review returns when no flow is left that the rules in force refuse.
func (p *proxy) review() {
	p.open.review()
	p.udp.review()
	p.pings.review()
}

func (p *proxy) setBroker(socket *os.File) error {
	conn, err := fdpass.Conn(socket)
	if err == nil {
		p.broker, err = broker.NewClient(conn)
	}
	return err
}

func (p *proxy) setRoots(pem []byte) {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(pem)
	p.roots.Store(roots)
}

func (p *proxy) setInspection(i Inspection) (err error) {
	inspector := p.inspector.Load()
	if inspector == nil {
		if inspector, err = inspect.New(i.Authority, p.roots.Load(), p.reporter, p.broker); err != nil {
			return err
		}
	}
	inspector.SetSecrets(i.Secrets)
	p.inspector.Store(inspector)
	p.review()
	return nil
}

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
