package gateway

import (
	"context"
	"fmt"
	"net/netip"
	"slices"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/runtime/gateway/sniff"
)

// refusal is the error for what the policy does not allow.
type refusal struct {
	destination string
	reason      string
}

func (r refusal) Error() string { return "blocked " + r.destination + ": " + r.reason }

// target is an address that the guest dialled, and what is known of it.
type target struct {
	egress *policy.Egress
	addr   netip.AddrPort
	udp    bool
	class  policy.Class
	// names are known to lead to addr.
	names []policy.Name
}

// bareTarget knows no names. It does not block.
func (p *proxy) bareTarget(addr netip.AddrPort) target {
	addr = netip.AddrPortFrom(addr.Addr().Unmap(), addr.Port())
	return target{egress: p.egress, addr: addr, class: policy.Classify(addr.Addr(), *p.nodeAddresses.Load())}
}

func (p *proxy) target(ctx context.Context, addr netip.AddrPort) target {
	t := p.bareTarget(addr)
	t.names = p.resolver.NamesOf(ctx, t.addr.Addr())
	return t
}

func (t target) verdict(name policy.Name) policy.Verdict {
	return t.egress.Judge(policy.Destination{Name: name, Addr: t.addr, UDP: t.udp, Class: t.class})
}

func (t target) refuse(name policy.Name, reason string) error {
	if name.IsZero() {
		return refusal{t.addr.String(), reason}
	}
	return refusal{fmt.Sprintf("%s:%d (%s)", name, t.addr.Port(), t.addr.Addr()), reason}
}

// admit decides whether to dial: some name of the address must be allowed, or
// the address itself while none of its names is denied.
func (t target) admit() error {
	if slices.ContainsFunc(t.names, func(name policy.Name) bool { return t.verdict(name).Allowed }) {
		return nil
	}
	if len(t.names) > 0 {
		return t.refuse(t.names[0], t.verdict(t.names[0]).Reason)
	}
	return t.admitUnnamed()
}

func (t target) admitUnnamed() error {
	if verdict := t.verdict(policy.Name{}); !verdict.Allowed {
		return t.refuse(policy.Name{}, verdict.Reason)
	}
	return nil
}

// dependsOnName reports whether what the guest sends can change the verdict.
func (t target) dependsOnName() bool {
	return t.egress.DeniesNames() || !t.verdict(policy.Name{}).Allowed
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
		return t.admitUnnamed()
	}
	return nil
}

func (t target) checkNoNameDenied() error {
	for _, name := range t.names {
		if verdict := t.verdict(name); verdict.Denied {
			return t.refuse(name, verdict.Reason)
		}
	}
	return nil
}

func (t target) judgeName(host string) error {
	name, err := policy.ParseName(host)
	if err != nil {
		return t.refuse(policy.Name{}, err.Error())
	}
	if verdict := t.verdict(name); !verdict.Allowed {
		return t.refuse(name, verdict.Reason)
	}
	if !slices.Contains(t.names, name) && t.admitUnnamed() != nil {
		return t.refuse(name, "the name did not resolve to this address")
	}
	return nil
}
