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
	"proxy.test":         {ProxyAddress},
	"dns.test":           {"203.0.113.54"},
	// The servers' certificate has all names but this one.
	"impostor.test": {"203.0.113.66"},
	// A company's gateway, and the clouds' hosts for models.
	"gateway.test":                            {"203.0.113.41"},
	"bedrock.eu-west-1.amazonaws.com":         {"203.0.113.41"},
	"bedrock-runtime.eu-west-1.amazonaws.com": {"203.0.113.41"},
	"bedrock-mantle.eu-west-1.api.aws":        {"203.0.113.41"},
	"europe-west1-aiplatform.googleapis.com":  {"203.0.113.41"},
	"acme.services.ai.azure.com":              {"203.0.113.41"},
	// The providers' and forges' own names lead to the mock too.
	"api.anthropic.com":                 {"203.0.113.41"},
	"api.openai.com":                    {"203.0.113.42"},
	"github.com":                        {"203.0.113.43"},
	"generativelanguage.googleapis.com": {"203.0.113.44"},
	"api.github.com":                    {"203.0.113.45"},
	"platform.claude.com":               {"203.0.113.46"},
	"auth.openai.com":                   {"203.0.113.42"},
	"chatgpt.com":                       {"203.0.113.42"},
	"oauth2.googleapis.com":             {"203.0.113.44"},
	"www.googleapis.com":                {"203.0.113.44"},
	"cloudcode-pa.googleapis.com":       {"203.0.113.44"},
	"api.githubcopilot.com":             {"203.0.113.45"},
	"debian.packages.test":              {"203.0.113.47"},
	"packages.test":                     {"203.0.113.47"},
}

// Move gives a name other addresses, or none, until undo is called.
func (i *Internet) Move(name string, addresses ...string) (undo func()) {
	i.moved.Store(name, addresses)
	return func() { i.moved.Delete(name) }
}

// ServeDNS serves the zone at an ADDRESS:PORT in the calling thread's network
// namespace, until stop is called.
func (i *Internet) ServeDNS(ctx context.Context, address string) (stop func(), err error) {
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
	if i.record("dns " + name); !strings.HasSuffix(w.LocalAddr().String(), ":53") {
		i.record("udp " + w.LocalAddr().String())
	}
	addresses := zone[name]
	if moved, ok := i.moved.Load(name); ok {
		addresses = moved.([]string)
	}
	reply := new(dns.Msg).SetReply(query)
	reply.RecursionAvailable = true
	if addresses == nil {
		reply.Rcode = dns.RcodeNameError
	}
	for _, address := range addresses {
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
