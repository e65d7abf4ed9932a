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

	"github.com/miekg/dns"
	"github.com/sirupsen/logrus"

	"github.com/agentvm/agentvm/policy"
)

// Port is the DNS port.
const Port = 53

// Dialer connects to an address in the pod's network namespace.
type Dialer func(ctx context.Context, network string, addr netip.AddrPort) (net.Conn, error)

// Resolver is safe for concurrent use.
type Resolver struct {
	egress *policy.Egress
	dial   Dialer
	book   *book
	conf   liveFile[ResolvConf]
	hosts  liveFile[hosts]
}

// NewResolver returns a resolver that has no files yet.
func NewResolver(egress *policy.Egress, dial Dialer) *Resolver {
	r := &Resolver{egress: egress, dial: dial, book: newBook()}
	r.conf.parse, r.hosts.parse = ReadResolvConf, readHosts
	return r
}

// SetResolvConf takes the pod's resolv.conf.
func (r *Resolver) SetResolvConf(file *os.File) { r.conf.set(file) }

// SetHosts takes the pod's hosts file, whose names the guest never asks about.
func (r *Resolver) SetHosts(file *os.File) { r.hosts.set(file) }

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
			_, _ = r.resolve(ctx, name, kind, netip.Addr{})
		}
		names, _ = r.book.lookUp(addr)
	}
	return slices.Concat(names, r.hosts.get()[addr])
}

// KnownNamesOf is NamesOf without asking anyone, and so counts expired names too.
func (r *Resolver) KnownNamesOf(addr netip.Addr) []policy.Name {
	return slices.Concat(r.book.all(addr), r.hosts.get()[addr])
}

// Answer returns the reply to a guest's query, or nil if it deserves none. The
// query goes to server if that is valid, and otherwise to the pod's resolver.
func (r *Resolver) Answer(ctx context.Context, packet []byte, server netip.Addr, overUDP bool) []byte {
	var query dns.Msg
	if err := query.Unpack(packet); err != nil || query.Response {
		return nil
	}
	reply := r.reply(ctx, &query, server)
	reply.RecursionAvailable = true
	size := dns.MinMsgSize
	if edns := query.IsEdns0(); edns != nil {
		size = int(edns.UDPSize())
		reply.SetEdns0(ednsSize, false)
	}
	if !overUDP {
		size = dns.MaxMsgSize
	}
	reply.Truncate(size)
	reply.Compress = true
	packed, err := reply.Pack()
	if err != nil {
		return nil
	}
	return packed
}

func (r *Resolver) reply(ctx context.Context, query *dns.Msg, server netip.Addr) *dns.Msg {
	reply := new(dns.Msg)
	if query.Opcode != dns.OpcodeQuery || len(query.Question) != 1 || query.Question[0].Qclass != dns.ClassINET {
		return reply.SetRcode(query, dns.RcodeNotImplemented)
	}
	question := query.Question[0]
	// Only NXDOMAIN makes every libc go straight on to its next search domain.
	name, err := policy.ParseName(question.Name)
	if err != nil {
		return reply.SetRcode(query, dns.RcodeNameError)
	}
	if verdict := r.egress.JudgeLookup(name); !verdict.Allowed && (verdict.Denied || len(r.shortForms(name)) == 0) {
		logrus.Warnf("blocked the lookup of %s: %s", name, verdict.Reason)
		return reply.SetRcode(query, dns.RcodeNameError)
	}
	if question.Qtype == dns.TypeHTTPS || question.Qtype == dns.TypeSVCB {
		// These carry the keys with which a client would hide a TLS server name.
		return reply.SetReply(query)
	}
	answer, err := r.resolve(ctx, name, question.Qtype, server)
	if err != nil {
		logrus.Warnf("could not look up %s: %v", name, err)
		return reply.SetRcode(query, dns.RcodeServerFailure)
	}
	reply.SetRcode(query, answer.Rcode&0xf)
	reply.Answer, reply.Ns = answer.Answer, answer.Ns
	return reply
}

// shortForms returns the names that the policy spells out, and that become name
// when one of the pod's search domains is added.
func (r *Resolver) shortForms(name policy.Name) []policy.Name {
	var forms []policy.Name
	for _, domain := range r.conf.get().Search {
		prefix, ok := strings.CutSuffix(name.String(), "."+domain.String())
		if short, err := policy.ParseName(prefix); ok && err == nil && r.egress.AllowsExactly(short) {
			forms = append(forms, short)
		}
	}
	return forms
}

// resolve asks upstream, and notes the addresses in the answer.
func (r *Resolver) resolve(ctx context.Context, name policy.Name, kind uint16, server netip.Addr) (*dns.Msg, error) {
	answer, err := r.exchange(ctx, name, kind, server)
	if err != nil {
		return nil, err
	}
	// A server that the guest chose could tie any name to any address.
	if server.IsValid() && !slices.Contains(r.conf.get().Servers, server) {
		return answer, nil
	}
	names := append(r.shortForms(name), name)
	for _, record := range answer.Answer {
		var ip net.IP
		switch record := record.(type) {
		case *dns.A:
			ip = record.A
		case *dns.AAAA:
			ip = record.AAAA
		}
		if addr, ok := netip.AddrFromSlice(ip); ok {
			for _, name := range names {
				r.book.add(addr.Unmap(), name, time.Duration(record.Header().Ttl)*time.Second)
			}
		}
	}
	return answer, nil
}
