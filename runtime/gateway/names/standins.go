package names

import (
	"context"
	"encoding/binary"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"github.com/miekg/dns"

	"github.com/agentvm/agentvm/policy"
)

// StandInRanges hold the addresses that names get behind a proxy. There a resolver often
// knows no outside name, and the proxy must be told the name before the guest has sent a byte.
// They are the ranges for benchmarks, which nothing routes.
var StandInRanges = []netip.Prefix{netip.MustParsePrefix("198.18.0.0/15"), netip.MustParsePrefix("2001:2::/96")}

const (
	standInCount = 1 << 17
	// realFor is how long the resolver's word on a name counts, and realTimeout how long it is waited for.
	realFor     = time.Minute
	realTimeout = 2 * time.Second
)

type standIn struct {
	name   policy.Name
	number uint32

	mu    sync.Mutex
	real  []netip.Addr
	asked time.Time
}

func (s *standIn) addr(inRange netip.Prefix) netip.Addr {
	b := inRange.Addr().AsSlice()
	last := b[len(b)-4:]
	binary.BigEndian.PutUint32(last, binary.BigEndian.Uint32(last)+s.number)
	addr, _ := netip.AddrFromSlice(b)
	return addr
}

type standIns struct {
	mu       sync.Mutex
	byName   *simplelru.LRU[policy.Name, *standIn]
	byNumber map[uint32]*standIn
	last     uint32
}

func newStandIns() *standIns {
	s := &standIns{byNumber: map[uint32]*standIn{}}
	// This fails only for a size below 1.
	s.byName, _ = simplelru.NewLRU(maxAddresses, func(_ policy.Name, old *standIn) { delete(s.byNumber, old.number) })
	return s
}

func (s *standIns) of(name policy.Name) *standIn {
	s.mu.Lock()
	defer s.mu.Unlock()
	if known, ok := s.byName.Get(name); ok {
		return known
	}
	for s.last = (s.last + 1) % standInCount; s.byNumber[s.last] != nil; {
		s.last = (s.last + 1) % standInCount
	}
	made := &standIn{name: name, number: s.last}
	s.byNumber[s.last] = made
	s.byName.Add(name, made)
	return made
}

func (s *standIns) at(addr netip.Addr) *standIn {
	if !slices.ContainsFunc(StandInRanges, func(r netip.Prefix) bool { return r.Contains(addr) }) {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	b := addr.As16()
	found := s.byNumber[binary.BigEndian.Uint32(b[12:])%standInCount]
	if found != nil {
		s.byName.Get(found.name) // it is in use
	}
	return found
}

// Proxied is a name that is reached through the proxy.
type Proxied struct {
	Name policy.Name
	// Names are it and its short forms. Real are its addresses, as far as the resolver knows any.
	Names []policy.Name
	Real  []netip.Addr
}

// Behind returns what an address stands in for, if it is a stand-in.
func (r *Resolver) Behind(ctx context.Context, addr netip.Addr) (Proxied, bool) {
	s := r.standIns.at(addr)
	if s == nil {
		return Proxied{}, false
	}
	return Proxied{s.name, append(r.shortForms(s.name), s.name), r.realOf(ctx, s)}, true
}

func (r *Resolver) realOf(ctx context.Context, s *standIn) []netip.Addr {
	s.mu.Lock()
	defer s.mu.Unlock()
	if time.Since(s.asked) > realFor && r.judge(s.name).Allowed {
		ctx, cancel := context.WithTimeout(ctx, realTimeout)
		defer cancel()
		// What was known stays, so that a resolver's failure cannot make a private name public.
		if known := r.addressesOf(ctx, s.name, r.servers(ctx)); len(known) > 0 {
			s.real = known
		}
		s.asked = time.Now()
	}
	return s.real
}

// answerForProxy returns nil for a name that is reached directly.
func (r *Resolver) answerForProxy(ctx context.Context, name policy.Name, q dns.Question) *dns.Msg {
	isDirect := func(name policy.Name, addr netip.Addr) bool {
		return r.Direct.Cover(policy.Destination{Name: name, Addr: netip.AddrPortFrom(addr, 443)})
	}
	if isDirect(name, netip.Addr{}) {
		return nil
	}
	s, answer := r.standIns.of(name), new(dns.Msg)
	known := r.realOf(ctx, s)
	header := dns.RR_Header{Name: q.Name, Rrtype: q.Qtype, Class: dns.ClassINET, Ttl: uint32(realFor.Seconds())}
	switch {
	case slices.ContainsFunc(known, func(addr netip.Addr) bool { return isDirect(policy.Name{}, addr) }):
		return nil
	case len(known) == 0 && (len(r.stems(name)) > 0 || !strings.Contains(name.String(), ".")):
		answer.Rcode = dns.RcodeNameError // a local name, of which the resolver would know
	case q.Qtype == dns.TypeA:
		answer.Answer = []dns.RR{&dns.A{Hdr: header, A: s.addr(StandInRanges[0]).AsSlice()}}
	default:
		answer.Answer = []dns.RR{&dns.AAAA{Hdr: header, AAAA: s.addr(StandInRanges[1]).AsSlice()}}
	}
	return answer
}
