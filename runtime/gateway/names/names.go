// Package names is the gateway's DNS. It answers a guest's queries through the
// pod's resolver, and remembers which names lead to which addresses, so that a
// connection to an address can be judged by its name.
//
// A query for a name that the policy does not allow is answered here, and no
// part of it leaves.
package names

import (
	"context"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/miekg/dns"
	"golang.org/x/time/rate"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/runtime/audit"
)

// Port is the DNS port.
const Port = 53

// Dialer connects to an address in the pod's network namespace.
type Dialer func(ctx context.Context, network string, addr netip.AddrPort) (net.Conn, error)

// Config is what a resolver works with.
type Config struct {
	// Egress returns the rules in force.
	Egress func() *policy.Egress
	Dial   Dialer
	Report func(audit.Decision)
	// Servers take the place of the pod's. Each has one host and one port.
	Servers []policy.Rule
	// Direct is set if there is a proxy, to the hosts that are reached without it.
	Direct *policy.Hosts
}

// Resolver is safe for concurrent use.
type Resolver struct {
	Config
	book     *book
	standIns *standIns
	trail    *trail
	limiter  *rate.Limiter
	located  *lru.Cache[policy.Name, located]
	conf     liveFile[ResolvConf]
	hosts    liveFile[hosts]
}

// NewResolver returns a resolver that has no files yet.
func NewResolver(c Config) *Resolver {
	r := &Resolver{Config: c, book: newBook(), standIns: newStandIns(), trail: newTrail(c.Report), limiter: rate.NewLimiter(lookupsPerSecond, lookupBurst)}
	r.located, _ = lru.New[policy.Name, located](2 * maxServers) // fails only for a size below 1
	r.conf.parse, r.hosts.parse = ReadResolvConf, readHosts
	return r
}

// SetResolvConf takes the pod's resolv.conf.
func (r *Resolver) SetResolvConf(file *os.File) { r.conf.set(file) }

// SetHosts takes the pod's hosts file, whose names the guest never asks about.
func (r *Resolver) SetHosts(file *os.File) { r.hosts.set(file) }

// Finish reports the lookups that wait to be.
func (r *Resolver) Finish() { r.trail.flush() }

// NamesOf returns the names that are known to lead to addr.
func (r *Resolver) NamesOf(ctx context.Context, addr netip.Addr) []policy.Name {
	names, expired := r.book.lookUp(addr)
	if len(expired) > 0 {
		// A client that never resolves again goes on working while the name stays put.
		kind := dns.TypeA
		if addr.Is6() {
			kind = dns.TypeAAAA
		}
		for _, name := range expired {
			if r.limiter.Allow() && r.judge(name).Allowed {
				_, _ = r.resolve(ctx, name, kind)
			}
		}
		names, _ = r.book.lookUp(addr)
	}
	return slices.Concat(names, r.hosts.get()[addr])
}

// KnownNamesOf is NamesOf without asking anyone, and so counts expired names too.
func (r *Resolver) KnownNamesOf(addr netip.Addr) []policy.Name {
	return slices.Concat(r.book.all(addr), r.hosts.get()[addr])
}

// judge also allows a name that the policy spells out without its search domain.
func (r *Resolver) judge(name policy.Name) policy.Verdict {
	verdict := r.Egress().JudgeLookup(name)
	if short := r.shortForms(name); !verdict.Denied && (!verdict.Allowed || verdict.Learned) && len(short) > 0 {
		return r.Egress().JudgeLookup(short[0])
	}
	return verdict
}

// stems returns the names that become name when one of the pod's search domains is added.
func (r *Resolver) stems(name policy.Name) (stems []policy.Name) {
	for _, domain := range r.conf.get().Search {
		prefix, ok := strings.CutSuffix(name.String(), "."+domain.String())
		if stem, err := policy.ParseName(prefix); ok && err == nil {
			stems = append(stems, stem)
		}
	}
	return stems
}

// shortForms returns the stems that the policy spells out.
func (r *Resolver) shortForms(name policy.Name) []policy.Name {
	return slices.DeleteFunc(r.stems(name), func(stem policy.Name) bool { return !r.Egress().AllowsExactly(stem) })
}

// resolve asks upstream, and notes the addresses in the answer.
func (r *Resolver) resolve(ctx context.Context, name policy.Name, kind uint16) (*dns.Msg, error) {
	answer, err := r.exchange(ctx, name, kind, r.servers(ctx))
	if err != nil {
		return nil, err
	}
	names := append(r.shortForms(name), name)
	for _, record := range answer.Answer {
		for i := 0; addressIn(record).IsValid() && i < len(names); i++ {
			r.book.add(addressIn(record), names[i], time.Duration(record.Header().Ttl)*time.Second)
		}
	}
	return answer, nil
}

// addressIn returns the zero address for a record that holds none.
func addressIn(record dns.RR) netip.Addr {
	var ip net.IP
	switch record := record.(type) {
	case *dns.A:
		ip = record.A
	case *dns.AAAA:
		ip = record.AAAA
	}
	addr, _ := netip.AddrFromSlice(ip)
	return addr.Unmap()
}
