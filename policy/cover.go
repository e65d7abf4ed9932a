package policy

import (
	"net/netip"
	"slices"
)

// AllowsAll reports whether one grant of e covers each public destination that a
// rule or class in s could reach. It does not look at denies.
func (e *Egress) AllowsAll(s Setting) bool {
	if s.Key == KeyNetwork {
		return slices.Contains(e.classes, Class(s.Value))
	}
	r, err := ParseRule(s.Value)
	if s.Key == KeyHTTPGrant {
		var request RequestRule
		request, err = ParseRequestRule(s.Value)
		r = request.host
	}
	if err != nil {
		return false
	}
	class, uniform := r.class()
	if uniform && slices.Contains(e.classes, class) {
		return true
	}
	_, ok := e.allow.covering(r, uniform && class == Public)
	return ok
}

// Defeats returns why an allow rule can never match, if it cannot.
func (e *Egress) Defeats(r Rule) (reason string, defeated bool) {
	class, uniform := r.class()
	if uniform && class == Unroutable {
		return "the address is unroutable", true
	}
	// An exact name can still lead to a private address.
	if deny, ok := e.deny.covering(r, uniform && class == Public && r.kind != exactName && r.kind != nameAndBelow); ok {
		return "it is denied by " + deny.String(), true
	}
	return "", false
}

// DeniesAll reports whether one deny of e covers all that the deny rule r does.
func (e *Egress) DeniesAll(r Rule) bool {
	r.port = r.ports([]rulePort{everyPort})[0]
	_, ok := e.deny.covering(r, false)
	return ok
}

// class returns that of the rule's addresses, and whether they all have it. Names count as public.
func (r Rule) class() (class Class, uniform bool) {
	if r.kind != addresses {
		return Public, true
	}
	special := slices.Concat(linkLocalRanges, privateRanges, unroutableRanges, prefixes("127.0.0.0/8"), []netip.Prefix{nat64, sixToFour})
	holds := func(p netip.Prefix) bool { return p.Bits() > r.prefix.Bits() && r.prefix.Overlaps(p) }
	return Classify(r.prefix.Addr(), nil), !slices.ContainsFunc(special, holds)
}

// covering returns a rule that covers r's hosts, if one does on each of r's ports as
// an allow rule. With public, * counts.
func (s ruleSet) covering(r Rule, public bool) (found Rule, ok bool) {
	for _, port := range r.ports(webPorts) {
		if found, ok = s.coveringPort(r, port); !ok && public {
			found, ok = s.star(port)
		}
		if !ok {
			break
		}
	}
	return found, ok
}

func (s ruleSet) coveringPort(r Rule, port rulePort) (Rule, bool) {
	switch r.kind {
	case anyPublic:
		return s.star(port)
	case addresses:
		return s.prefix(r.prefix, port)
	case exactName:
		return s.named(r.name, port)
	default:
		if _, ok := s.named(r.name, port); !ok && r.kind == nameAndBelow {
			return Rule{}, false
		}
		return s.wildcard(Name{"x." + r.name.s}, port)
	}
}
