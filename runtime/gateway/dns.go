package gateway

import (
	"context"
	"net"
	"net/netip"
	"time"

	"github.com/miekg/dns"

	"github.com/agentvm/agentvm/guest-agent/api"
	"github.com/agentvm/agentvm/runtime/gateway/link"
	"github.com/agentvm/agentvm/runtime/gateway/names"
)

const dnsIdleTimeout = 30 * time.Second

// handleUDP answers DNS, whichever server it is addressed to, and refuses the rest.
func (p *proxy) handleUDP(ends link.Ends, payload []byte) bool {
	if ends.Peer.Port() != names.Port || !p.lookups.take() {
		return false
	}
	go func() {
		defer p.lookups.release()
		if reply := p.resolver.Answer(context.Background(), payload, p.chosenServer(ends.Peer), true); reply != nil {
			p.link.SendUDP(ends, reply)
		}
	}()
	return true
}

// serveDNS answers DNS over TCP.
func (p *proxy) serveDNS(ctx context.Context, guest net.Conn, server netip.AddrPort) {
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
	if t := p.bareTarget(server); server.Addr() != api.Resolver && t.admitUnnamed() == nil {
		return t.addr.Addr()
	}
	return netip.Addr{}
}
