package names

import (
	"context"
	"errors"
	"fmt"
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

// servers returns those of the policy, or else the pod's.
func (r *Resolver) servers(ctx context.Context) (servers []netip.AddrPort) {
	if len(r.Servers) == 0 {
		return r.podServers()
	}
	for _, server := range r.Servers[:min(len(r.Servers), maxServers)] {
		addrs, _ := r.Locate(ctx, server) // the others may do
		servers = append(servers, addrs[:min(len(addrs), 1)]...)
	}
	return servers
}

func (r *Resolver) podServers() (servers []netip.AddrPort) {
	for _, addr := range r.conf.get().Servers {
		servers = append(servers, netip.AddrPortFrom(addr, Port))
	}
	return servers
}

// located is where a server was found, and when.
type located struct {
	addrs []netip.Addr
	at    time.Time
}

// Locate finds a name server or the proxy, given as one host and one port, through the pod's own files.
func (r *Resolver) Locate(ctx context.Context, server policy.Rule) (found []netip.AddrPort, err error) {
	name, port, _ := server.Exact()
	addrs := r.hosts.get().addressesOf(name)
	if addr, ok := server.Addr(); ok {
		addrs = []netip.Addr{addr}
	} else if last, ok := r.located.Get(name); len(addrs) == 0 && ok && time.Since(last.at) < realFor {
		addrs = last.addrs
	} else if len(addrs) == 0 {
		if addrs = r.addressesOf(ctx, name, r.podServers()); len(addrs) == 0 {
			return nil, fmt.Errorf("the pod's resolver has no address for %s", name)
		}
		r.located.Add(name, located{addrs, time.Now()})
	}
	for _, addr := range addrs {
		found = append(found, netip.AddrPortFrom(addr, port))
	}
	return found, nil
}

// addressesOf returns those of both kinds, and notes none.
func (r *Resolver) addressesOf(ctx context.Context, name policy.Name, servers []netip.AddrPort) (addrs []netip.Addr) {
	for _, kind := range []uint16{dns.TypeA, dns.TypeAAAA} {
		answer, err := r.exchange(ctx, name, kind, servers)
		for i := 0; err == nil && i < len(answer.Answer); i++ {
			if addr := addressIn(answer.Answer[i]); addr.IsValid() {
				addrs = append(addrs, addr)
			}
		}
	}
	return addrs
}

// exchange sends a query of its own making, so that only the name and the type
// that were judged leave the gateway.
func (r *Resolver) exchange(ctx context.Context, name policy.Name, kind uint16, servers []netip.AddrPort) (answer *dns.Msg, err error) {
	query := new(dns.Msg).SetQuestion(name.String()+".", kind).SetEdns0(ednsSize, false)
	err = errors.New("neither the launcher's resolv.conf nor dns_servers gives a name server that can be found")
	servers = servers[:min(len(servers), maxServers)]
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

func (r *Resolver) ask(ctx context.Context, network string, server netip.AddrPort, query *dns.Msg, timeout time.Duration) (*dns.Msg, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	conn, err := r.Dial(ctx, network, server)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	client := dns.Client{Net: network, Timeout: timeout}
	answer, _, err := client.ExchangeWithConnContext(ctx, query, &dns.Conn{Conn: conn})
	return answer, err
}
