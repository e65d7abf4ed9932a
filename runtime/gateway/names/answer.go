package names

import (
	"context"
	"fmt"
	"net/netip"
	"slices"

	"github.com/miekg/dns"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/runtime/audit"
)

// How many of a guest's queries may leave. Those that are refused here are not counted.
const lookupsPerSecond, lookupBurst = 500, 5000

// Answer returns the reply to a guest's query, or nil if it deserves none. The query
// goes to server if that is valid, and otherwise to the resolver's own. With a context
// that has ended it does not block, and refuses what it would have to ask about.
func (r *Resolver) Answer(ctx context.Context, packet []byte, server netip.Addr, overUDP bool) []byte {
	var query dns.Msg
	if err := query.Unpack(packet); err != nil || query.Response {
		return nil
	}
	reply, refusal := r.reply(ctx, &query, server)
	reply.RecursionAvailable = true
	size := dns.MinMsgSize
	if edns := query.IsEdns0(); edns != nil {
		size = int(edns.UDPSize())
		if own := reply.SetEdns0(ednsSize, false).IsEdns0(); refusal != "" {
			own.Option = append(own.Option, &dns.EDNS0_EDE{InfoCode: dns.ExtendedErrorCodeBlocked, ExtraText: fmt.Sprintf("agentvm %.200s", refusal)})
		}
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

// reply also returns the explanation of a refusal.
func (r *Resolver) reply(ctx context.Context, query *dns.Msg, server netip.Addr) (*dns.Msg, string) {
	reply := new(dns.Msg)
	if query.Opcode != dns.OpcodeQuery || len(query.Question) != 1 || query.Question[0].Qclass != dns.ClassINET {
		return reply.SetRcode(query, dns.RcodeNotImplemented), ""
	}
	question := query.Question[0]
	// Only NXDOMAIN makes every libc go straight on to its next search domain.
	reply.SetRcode(query, dns.RcodeNameError)
	name, err := policy.ParseName(question.Name)
	if err != nil {
		d := audit.Decision{Protocol: audit.DNS, Destination: question.Name}.Refused("it is no valid name")
		r.Report(d)
		return reply, d.Explain()
	}
	d := audit.Decision{Protocol: audit.DNS, Destination: name.String()}.With(r.judge(name))
	switch {
	case d.Verdict == audit.Blocked:
	case ctx.Err() != nil || !r.limiter.Allow():
		reply.Rcode, d = dns.RcodeServerFailure, d.Refused("the sandbox makes too many lookups")
	default:
		if answer, err := r.lookUp(ctx, name, question, server); err != nil {
			reply.Rcode, d.Error = dns.RcodeServerFailure, err.Error()
		} else {
			reply.Rcode, reply.Answer, reply.Ns = answer.Rcode&0xf, answer.Answer, answer.Ns
		}
	}
	if r.trail.note(name, r.stems(name), d, reply.Rcode == dns.RcodeSuccess); d.Verdict == audit.Blocked {
		return reply, d.Explain()
	}
	return reply, ""
}

// lookUp answers a question that is allowed.
func (r *Resolver) lookUp(ctx context.Context, name policy.Name, q dns.Question, server netip.Addr) (*dns.Msg, error) {
	switch {
	case q.Qtype == dns.TypeHTTPS || q.Qtype == dns.TypeSVCB:
		// These carry the keys with which a client would hide a TLS server name.
		return new(dns.Msg), nil
	case server.IsValid() && !slices.Contains(r.conf.get().Servers, server):
		// A server that the guest chose could tie any name to any address, so nothing is noted.
		return r.exchange(ctx, name, q.Qtype, []netip.AddrPort{netip.AddrPortFrom(server, Port)})
	case r.Direct != nil && (q.Qtype == dns.TypeA || q.Qtype == dns.TypeAAAA):
		if answer := r.answerForProxy(ctx, name, q); answer != nil {
			return answer, nil
		}
	}
	return r.resolve(ctx, name, q.Qtype)
}
