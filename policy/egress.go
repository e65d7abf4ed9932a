package policy

import (
	"net/netip"
	"slices"
	"strings"
)

// Egress judges destinations. It is safe for concurrent use.
type Egress struct {
	allow, deny                 ruleSet
	classes                     []Class
	deniesNames                 bool
	inspect, learn              bool
	allowRequests, denyRequests requestSet
	// granted are the requests that open a host by themselves. If there are any, open judges without them.
	granted grantSet
	open    *Egress
	// ceiling, if there is one, is that of tier.
	ceiling *Egress
	tier    Tier
}

// Destination is where a connection would go.
type Destination struct {
	// Name is the name that led to Addr, if one did.
	Name Name
	// Addr has the port 0 for a ping, which only rules for every port cover.
	Addr netip.AddrPort
	// UDP is set for datagrams, which no name allows.
	UDP bool
	// Class is what [Classify] says of Addr.
	Class Class
}

// Verdict is the outcome of judging a name or a destination.
type Verdict struct {
	Allowed bool
	// Denied is set when a deny rule refused it, and not just the lack of a grant.
	Denied bool
	// Learned is set when only the learning mode allowed it.
	Learned bool
	// Grantable is set when an allow rule is all that it lacks.
	Grantable bool
	// Reason names the rule that decided, or says what is missing.
	Reason string
	// By is that rule or class, as a setting's value.
	By string
}

var noGrant = Verdict{Reason: "no rule allows it", Grantable: true}

var learned = Verdict{Allowed: true, Learned: true, Reason: "allowed by the learning mode"}

func allowedBy(r Rule) Verdict {
	rule := r.String()
	return Verdict{Allowed: true, Reason: "allowed by " + rule, By: rule}
}

func deniedBy(r Rule) Verdict {
	rule := r.String()
	return Verdict{Denied: true, Reason: "denied by " + rule, By: rule}
}

func allowedAs(c Class) Verdict {
	return Verdict{Allowed: true, Reason: "allowed by network " + string(c), By: string(c)}
}

// NewEgress indexes the rules of a resolved policy.
func NewEgress(n Network) *Egress {
	e := &Egress{
		allow: newRuleSet(n.Reachable(), webPorts),
		// Whoever denies a name does not mean to leave its other ports open.
		deny:          newRuleSet(n.Deny, []rulePort{everyPort}),
		classes:       n.Classes,
		deniesNames:   slices.ContainsFunc(n.Deny, func(r Rule) bool { return !r.name.IsZero() }),
		inspect:       n.Inspect,
		learn:         n.Learn,
		allowRequests: newRequestSet(n.AllowRequests, func(path string) string { return path }),
		denyRequests:  newRequestSet(n.DenyRequests, strings.ToLower),
	}
	if len(n.GrantedRequests) > 0 {
		e.granted = newGrantSet(n.GrantedRequests)
		e.open = NewEgress(Network{Classes: n.Classes, Allow: n.Allow, Learn: n.Learn})
	}
	if c := n.Ceiling; c != nil {
		e.ceiling, e.tier = NewEgress(c.network()), c.Tier
	}
	return e
}

// underCeiling returns the verdict of judge, unless the ceiling refuses what the policy allows.
func (e *Egress) underCeiling(judge func(*Egress) Verdict) Verdict {
	verdict := judge(e)
	if e.ceiling == nil || !verdict.Allowed && !verdict.Grantable || judge(e.ceiling).Allowed {
		return verdict
	}
	if verdict.Allowed {
		return Verdict{Reason: "the policy allows it, but the " + e.tier.String() + " tier's ceiling does not"}
	}
	verdict.Grantable = false
	return verdict
}

// DeniesNames reports whether a name can forbid what its address allows.
func (e *Egress) DeniesNames() bool { return e.deniesNames }

// InspectsAll reports whether every connection must be inspected.
func (e *Egress) InspectsAll() bool { return e.inspect }

// AllowsExactly reports whether an allow rule spells name out, and the ceiling lets it be looked up.
func (e *Egress) AllowsExactly(name Name) bool {
	_, ok := e.allow.exact(name, somePort)
	return ok && (e.ceiling == nil || e.ceiling.JudgeLookup(name).Allowed)
}

// JudgeLookup decides whether name may be sent to a resolver. A query is itself
// a way out, so it takes a rule that could allow a connection to that name.
func (e *Egress) JudgeLookup(name Name) Verdict {
	return e.underCeiling(func(e *Egress) Verdict { return e.judgeLookup(name) })
}

func (e *Egress) judgeLookup(name Name) Verdict {
	if r, ok := e.deny.named(name, everyPort); ok {
		return deniedBy(r)
	}
	// With * denied, only an exact name can still lead somewhere: to a private address.
	if r, ok := e.deny.star(everyPort); ok && !e.AllowsExactly(name) {
		return deniedBy(r)
	}
	if r, ok := e.allow.named(name, somePort); ok {
		return allowedBy(r)
	}
	if r, ok := e.allow.star(somePort); ok {
		return allowedBy(r)
	}
	if slices.Contains(e.classes, Public) {
		return allowedAs(Public)
	}
	if e.learn {
		return learned
	}
	return noGrant
}

// Judge decides whether traffic may go to d.
func (e *Egress) Judge(d Destination) Verdict {
	verdict := e.underCeiling(func(e *Egress) Verdict {
		verdict := e.judge(d)
		if e.learn && verdict.Grantable && d.Class == Public {
			return learned
		}
		return verdict
	})
	if (d.UDP || d.Addr.Port() == 0) && e.inspect && (verdict.Allowed || verdict.Grantable) {
		return Verdict{Reason: "every connection is inspected, and datagrams cannot be"}
	}
	return verdict
}

func (e *Egress) judge(d Destination) Verdict {
	if d.Class == Unroutable {
		return Verdict{Reason: "the address is unroutable"}
	}
	addr, port := d.Addr.Addr().WithZone("").Unmap(), rulePort(d.Addr.Port())
	if r, ok := e.denial(d, addr, port); ok {
		return deniedBy(r)
	}
	if d.UDP && port == 443 && e.deniesNames {
		return Verdict{Reason: "QUIC would hide the names that the policy denies, so clients must use TCP"}
	}
	if r, ok := e.allow.address(addr, port); ok {
		return allowedBy(r)
	}
	if slices.Contains(e.classes, d.Class) {
		return allowedAs(d.Class)
	}
	if d.UDP {
		return noGrant
	}
	if r, ok := e.allow.star(port); ok && d.Class == Public {
		return allowedBy(r)
	}
	if r, ok := e.allow.exact(d.Name, port); ok && d.Class == Private {
		return allowedBy(r)
	}
	r, ok := e.allow.named(d.Name, port)
	if !ok {
		return noGrant
	}
	if d.Class != Public {
		return Verdict{Reason: r.String() + " does not reach a " + string(d.Class) + " address", Grantable: true}
	}
	return allowedBy(r)
}

func (e *Egress) denial(d Destination, addr netip.Addr, port rulePort) (Rule, bool) {
	if r, ok := e.deny.named(d.Name, port); ok {
		return r, true
	}
	if r, ok := e.deny.star(port); ok && d.Class == Public {
		return r, true
	}
	if r, ok := e.deny.address(addr, port); ok {
		return r, true
	}
	return e.deny.address(finalAddress(addr), port)
}

// Unrestricted reports whether n allows every destination and denies none.
func (n Network) Unrestricted() bool {
	all := func(cidr string) bool {
		return slices.Contains(n.Allow, Rule{kind: addresses, prefix: netip.MustParsePrefix(cidr)})
	}
	return len(n.Deny) == 0 && !n.Inspects() && slices.Contains(n.Classes, Public) && all("0.0.0.0/0") && all("::/0") &&
		(n.Ceiling == nil || n.Ceiling.network().Unrestricted())
}

// Closed reports whether n, or its ceiling, has no egress grant at all.
func (n Network) Closed() bool {
	return len(n.Classes)+len(n.Allow)+len(n.GrantedRequests) == 0 && !n.Learn || n.Ceiling != nil && n.Ceiling.network().Closed()
}

// Inspects reports whether n has any host inspected, secrets aside.
func (n Network) Inspects() bool {
	return n.Inspect || len(n.GrantedRequests)+len(n.AllowRequests)+len(n.DenyRequests) > 0 || n.Ceiling != nil && n.Ceiling.network().Inspects()
}
