package policy

import (
	"net/netip"
	"slices"
)

// FilterRule is one rule of a packet filter, in which the first that matches decides.
type FilterRule struct {
	// Prefix is the zero value for every address, and Port 0 for every port and for ping.
	Prefix  netip.Prefix `json:",omitzero"`
	Port    uint16       `json:",omitzero"`
	OnlyTCP bool         `json:",omitzero"`
	Accept  bool         `json:",omitzero"`
}

// A filter tries its rules one by one. These bound the addresses that it allows, those
// that it denies, and the ports of names.
const maxFilterRules, maxFilterPorts = 128, 16

// Filter returns as much of n as addresses and ports can tell. It accepts all that
// [Egress.Judge] allows, and what no rule matches is refused.
func (n Network) Filter() []FilterRule {
	var denied, allowed, private, public []FilterRule
	for _, r := range n.Deny {
		if r.kind == addresses {
			denied = append(denied, FilterRule{Prefix: r.prefix, Port: uint16(max(r.port, 0))})
		}
	}
	for _, r := range n.Reachable() {
		for _, port := range r.ports(webPorts) {
			// A name with every port can be pinged too.
			rule := FilterRule{Prefix: r.prefix, Port: uint16(max(port, 0)), OnlyTCP: r.kind != addresses && port != everyPort, Accept: true}
			if r.kind == addresses {
				allowed = appendBounded(allowed, rule, maxFilterRules)
				continue
			}
			public = appendBounded(public, rule, maxFilterPorts)
			if r.kind == exactName || r.kind == nameAndBelow {
				private = appendBounded(private, rule, maxFilterPorts)
			}
		}
	}
	everything := []FilterRule{{Accept: true}}
	rules := slices.Concat(denied[:min(len(denied), maxFilterRules)], allowed, forEach(linkLocalRanges, []FilterRule{{}}))
	if slices.Contains(n.Classes, Host) {
		return append(rules, everything...) // the node can have any address
	}
	if slices.Contains(n.Classes, Private) {
		private = everything
	}
	if n.Learn || slices.Contains(n.Classes, Public) {
		public = everything
	}
	// An IPv6 address can stand for a private IPv4 one.
	mixed := forEach([]netip.Prefix{nat64, sixToFour}, private)
	rules = slices.Concat(rules, forEach(privateRanges, append(private, FilterRule{})), mixed, public)
	for len(rules) > 0 && !rules[len(rules)-1].Accept {
		rules = rules[:len(rules)-1]
	}
	return rules
}

// appendBounded accepts everything in place of too many rules.
func appendBounded(rules []FilterRule, rule FilterRule, most int) []FilterRule {
	switch everything := (FilterRule{Accept: true}); {
	case slices.Contains(rules, rule), slices.Contains(rules, everything):
		return rules
	case len(rules) == most:
		return []FilterRule{everything}
	}
	return append(rules, rule)
}

func forEach(ranges []netip.Prefix, rules []FilterRule) (all []FilterRule) {
	for _, prefix := range ranges {
		for _, rule := range rules {
			rule.Prefix = prefix
			all = append(all, rule)
		}
	}
	return all
}
