package world

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"

	"github.com/miekg/dns"
)

// zone is every name that the mock internet has.
var zone = map[string][]string{
	"api.test":           {APIAddress},
	"neighbour.test":     {APIAddress},
	"dual.test":          {APIAddress, APIAddress6},
	"other.test":         {OtherAddress},
	"git.test":           {"203.0.113.22"},
	"wild.test":          {"203.0.113.30"},
	"a.wild.test":        {"203.0.113.31"},
	"deep.b.wild.test":   {"203.0.113.32"},
	"secret.wild.test":   {"203.0.113.33"},
	"internal.wild.test": {PrivateAddress},
	"db.corp.test":       {PrivateAddress},
	"api.example.com":    {APIAddress},
	"example.org":        {OtherAddress},
	"node.test":          {NodeAddress},
}

// ServeDNS serves the zone at an address in the calling thread's network
// namespace, until stop is called.
func (i *Internet) ServeDNS(ctx context.Context, address string) (stop func(), err error) {
	address = net.JoinHostPort(address, "53")
	datagrams, udpErr := new(net.ListenConfig).ListenPacket(ctx, "udp", address)
	listener, tcpErr := listen(ctx, address)
	if err := errors.Join(udpErr, tcpErr); err != nil {
		return nil, err
	}
	for _, server := range []*dns.Server{{PacketConn: datagrams}, {Listener: listener}} {
		server.Handler = dns.HandlerFunc(i.answer)
		go func() { _ = server.ActivateAndServe() }()
	}
	return func() {
		datagrams.Close()
		listener.Close()
	}, nil
}

func (i *Internet) answer(w dns.ResponseWriter, query *dns.Msg) {
	question := query.Question[0]
	name := strings.ToLower(strings.TrimSuffix(question.Name, "."))
	i.record("dns " + name)
	reply := new(dns.Msg).SetReply(query)
	reply.RecursionAvailable = true
	if zone[name] == nil {
		reply.Rcode = dns.RcodeNameError
	}
	for _, address := range zone[name] {
		kind := dns.TypeA
		if netip.MustParseAddr(address).Is6() {
			kind = dns.TypeAAAA
		}
		record, err := dns.NewRR(fmt.Sprintf("%s 30 IN %s %s", question.Name, dns.Type(kind), address))
		if err == nil && kind == question.Qtype {
			reply.Answer = append(reply.Answer, record)
		}
	}
	_ = w.WriteMsg(reply)
}
