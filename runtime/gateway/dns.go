package gateway

import (
	"context"
	"fmt"
	"net/netip"
	"time"

	"github.com/miekg/dns"
	"gvisor.dev/gvisor/pkg/tcpip/transport/tcp"

	"github.com/agentvm/agentvm/guest-agent/api"
	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/runtime/audit"
	"github.com/agentvm/agentvm/runtime/gateway/link"
)

const dnsIdleTimeout = 30 * time.Second

// handleQuery answers DNS over UDP, whichever server it is addressed to.
func (p *proxy) handleQuery(ends link.Ends, payload []byte) {
	answer := func(ctx context.Context) {
		if reply := p.resolver.Answer(ctx, payload, p.chosenServer(ends.Peer), true); reply != nil {
			p.link.SendUDP(ends, reply)
		}
	}
	if !p.lookups.take() {
		// It is still judged, and so is on record.
		ended, end := context.WithCancel(context.Background())
		end()
		answer(ended)
		return
	}
	go func() {
		defer p.lookups.release()
		answer(context.Background())
	}()
}

// serveDNS answers DNS over TCP.
func (p *proxy) serveDNS(ctx context.Context, request *tcp.ForwarderRequest, server netip.AddrPort) {
	if !p.dnsStreams.take() {
		p.reporter.Report(p.bareTarget(audit.TCP, server).decision(policy.Name{}).Refused(fmt.Sprintf("the sandbox has %d connections for DNS open", maxDNSStreams)))
		request.Complete(true)
		return
	}
	defer p.dnsStreams.release()
	guest := link.Accept(request)
	if guest == nil {
		return
	}
	defer guest.Close()
	conn := dns.Conn{Conn: guest}
	for guest.SetDeadline(time.Now().Add(dnsIdleTimeout)) == nil {
		query, err := conn.ReadMsgHeader(nil)
		if err != nil {
			return
		}
		reply := p.resolver.Answer(ctx, query, p.chosenServer(server), false)
		if reply == nil {
			return
		}
		if _, err := conn.Write(reply); err != nil {
			return
		}
	}
}

// chosenServer returns the server that the guest asked, if the policy lets it
// reach that one. Otherwise the pod's resolver answers in its place.
func (p *proxy) chosenServer(server netip.AddrPort) netip.Addr {
	if t := p.bareTarget(audit.UDP, server); server.Addr() != api.Resolver && t.admit() == nil && t.isDirect() {
		return t.addr.Addr()
	}
	return netip.Addr{}
}
