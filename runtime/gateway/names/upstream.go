package names

import (
	"context"
	"errors"
	"net/netip"
	"time"

	"github.com/miekg/dns"

	"github.com/agentvm/agentvm/policy"
)

const (
	// ednsSize avoids fragmentation on every common link.
	ednsSize = 1232
	// serverTimeout leaves time to try a second server within libc's five seconds.
	serverTimeout = 2 * time.Second
	totalTimeout  = 8 * time.Second
)

// exchange sends a query of its own making, so that only the name and the type
// that were judged leave the gateway.
func (r *Resolver) exchange(ctx context.Context, name policy.Name, kind uint16, server netip.Addr) (answer *dns.Msg, err error) {
	servers := []netip.Addr{server}
	if !server.IsValid() {
		servers = r.conf.get().Servers
	}
	query := new(dns.Msg).SetQuestion(name.String()+".", kind).SetEdns0(ednsSize, false)
	err = errors.New("the container has no resolv.conf from its launcher that names a server")
	for i, server := range servers {
		timeout := serverTimeout
		if i == len(servers)-1 {
			timeout = totalTimeout - time.Duration(i)*serverTimeout
		}
		answer, err = r.ask(ctx, "udp", server, query, timeout)
		if err == nil && answer.Truncated {
			answer, err = r.ask(ctx, "tcp", server, query, timeout)
		}
		if err == nil && (answer.Rcode == dns.RcodeSuccess || answer.Rcode == dns.RcodeNameError) {
			break
		}
	}
	return answer, err
}

func (r *Resolver) ask(ctx context.Context, network string, server netip.Addr, query *dns.Msg, timeout time.Duration) (*dns.Msg, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	conn, err := r.dial(ctx, network, netip.AddrPortFrom(server, Port))
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	client := dns.Client{Net: network, Timeout: timeout}
	answer, _, err := client.ExchangeWithConnContext(ctx, query, &dns.Conn{Conn: conn})
	return answer, err
}
