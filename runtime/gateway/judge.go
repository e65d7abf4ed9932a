package gateway

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"strconv"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/runtime/audit"
	"github.com/agentvm/agentvm/runtime/gateway/sniff"
)

// refusal is the error for what the policy does not allow. denied is set if a deny rule decided.
type refusal struct {
	audit.Decision
	denied bool
}

func (r refusal) Error() string { return r.Explain() }

// target is an address that the guest dialled, and what is known of it.
type target struct {
	proxy    *proxy
	protocol audit.Protocol
	// addr has no address for a name that only the upstream proxy can resolve.
	addr  netip.AddrPort
	class policy.Class
	// names are known to lead to addr.
	names []policy.Name
	// proxied is the name that the guest dialled a stand-in for.
	proxied policy.Name
}

// bareTarget knows no names. It does not block.
func (p *proxy) bareTarget(protocol audit.Protocol, addr netip.AddrPort) target {
	addr = netip.AddrPortFrom(addr.Addr().Unmap(), addr.Port())
	return target{proxy: p, protocol: protocol, addr: addr, class: policy.Classify(addr.Addr(), *p.nodeAddresses.Load())}
}

// target returns that of a TCP connection.
func (p *proxy) target(ctx context.Context, addr netip.AddrPort) target {
	t := p.bareTarget(audit.TCP, addr)
	behind, isStandIn := p.resolver.Behind(ctx, t.addr.Addr())
	if !isStandIn {
		t.names = p.resolver.NamesOf(ctx, t.addr.Addr())
		return t
	}
	t.addr, t.class, t.names, t.proxied = netip.AddrPortFrom(netip.Addr{}, addr.Port()), policy.Public, behind.Names, behind.Name
	// The proxy may pick any of the addresses, so one that is refused decides.
	for _, actual := range slices.Backward(behind.Real) {
		at := p.bareTarget(audit.TCP, netip.AddrPortFrom(actual, addr.Port()))
		if t.addr, t.class = at.addr, at.class; t.admit() != nil {
			break
		}
	}
	return t
}

func (t target) egress() *policy.Egress { return t.proxy.egress.Load() }

func (t target) destination(name policy.Name) policy.Destination {
	return policy.Destination{Name: name, Addr: t.addr, UDP: t.protocol == audit.UDP, Class: t.class}
}

func (t target) verdict(name policy.Name) policy.Verdict {
	return t.egress().Judge(t.destination(name))
}

func (t target) leadsHere(name policy.Name) bool { return slices.Contains(t.names, name) }

// nameIn returns the name that a guest stated, or the zero one for an address or anything else.
func nameIn(host string) policy.Name {
	name, _ := policy.ParseName(host)
	return name
}

// decision returns the record of the verdict on a name, or without one on the address.
func (t target) decision(name policy.Name) audit.Decision {
	d := audit.Decision{Protocol: t.protocol, Destination: name.String(), Address: t.addr.Addr(), Class: t.class}
	if name.IsZero() {
		d.Destination = t.addr.Addr().String()
	}
	if t.protocol != audit.ICMP {
		d.Destination = net.JoinHostPort(d.Destination, strconv.Itoa(int(t.addr.Port())))
	}
	return d.With(t.verdict(name))
}

// check fails unless the name is allowed at the address.
func (t target) check(name policy.Name) error {
	if verdict := t.verdict(name); !verdict.Allowed {
		return refusal{t.decision(name).With(verdict), verdict.Denied}
	}
	return nil
}

func (t target) refuse(name policy.Name, reason string) error {
	return refusal{Decision: t.decision(name).Refused(reason)}
}

// likelyName returns the latest of the address's names that a rule allows, else that is
// learned, else that is denied, else any. An address without names has the zero one.
func (t target) likelyName() (likely policy.Name) {
	best := 0
	for _, name := range t.names {
		rank := 1
		switch verdict := t.verdict(name); {
		case verdict.Learned:
			rank = 3
		case verdict.Allowed:
			rank = 4
		case verdict.Denied:
			rank = 2
		}
		if rank >= best {
			likely, best = name, rank
		}
	}
	return likely
}

// admit decides whether to dial: some name of the address must be allowed, or
// the address itself while none of its names is denied.
func (t target) admit() error { return t.check(t.likelyName()) }

// dependsOnName reports whether what the guest sends can change the verdict, or have it inspected.
func (t target) dependsOnName() bool {
	return t.egress().DeniesNames() || !t.verdict(policy.Name{}).Allowed || t.proxy.inspector.Load() != nil
}

// judgeStated judges an admitted connection by the host that the guest states in it.
// One address can serve many names, of which the policy allows some.
func (t target) judgeStated(protocol sniff.Protocol, host string) error {
	if _, err := netip.ParseAddr(host); host != "" && err != nil {
		return t.judgeName(host)
	}
	if err := t.checkNoNameDenied(); err != nil {
		return err
	}
	// A web server gives its default site to a request without a name, and may find
	// a name in what does not look like a request here. It never answers SSH.
	onWebPort := t.addr.Port() == 80 || t.addr.Port() == 443
	if protocol == sniff.HTTP || onWebPort && protocol != sniff.SSH {
		return t.check(policy.Name{})
	}
	return nil
}

func (t target) checkNoNameDenied() error {
	for _, name := range t.names {
		if t.verdict(name).Denied {
			return t.check(name)
		}
	}
	return nil
}

func (t target) judgeName(host string) error {
	name, err := policy.ParseName(host)
	if err != nil {
		return t.refuse(policy.Name{}, err.Error())
	}
	if err := t.check(name); err != nil {
		return err
	}
	if !t.leadsHere(name) && t.check(policy.Name{}) != nil {
		return t.refuse(name, "the name did not resolve to this address")
	}
	return nil
}
