package policy

import (
	"net/netip"
	"slices"
)

// ruleSet finds rules in a time that does not depend on how many it holds.
type ruleSet struct {
	// rules maps what a rule covers to the rule as it was written. In a key,
	// the kind is never nameAndBelow and the port never defaultPorts.
	rules map[Rule]Rule
	// lengths are the prefix lengths in use.
	lengths []int
}

// somePort is in the keys that say a rule covers its host on any port at all.
const somePort rulePort = -2

// webPorts are those of an allowed name that has none.
var webPorts = []rulePort{80, 443}

// ports returns those that r covers, given those of a name without one.
func (r Rule) ports(namePorts []rulePort) []rulePort {
	switch {
	case r.port != defaultPorts:
		return []rulePort{r.port}
	case r.kind == addresses:
		return []rulePort{everyPort}
	}
	return slices.Clip(namePorts)
}

// newRuleSet indexes rules. A name without a port covers namePorts.
func newRuleSet(rules []Rule, namePorts []rulePort) ruleSet {
	s := ruleSet{rules: map[Rule]Rule{}}
	for _, r := range rules {
		kinds := []ruleKind{r.kind}
		if r.kind == nameAndBelow {
			kinds = []ruleKind{exactName, namesBelow}
		}
		if r.kind == addresses && !slices.Contains(s.lengths, r.prefix.Bits()) {
			s.lengths = append(s.lengths, r.prefix.Bits())
		}
		for _, port := range append(r.ports(namePorts), somePort) {
			for _, kind := range kinds {
				s.rules[Rule{kind: kind, name: r.name, prefix: r.prefix, port: port}] = r
			}
		}
	}
	return s
}

func (s ruleSet) find(key Rule) (Rule, bool) {
	if r, ok := s.rules[key]; ok {
		return r, true
	}
	key.port = everyPort
	r, ok := s.rules[key]
	return r, ok
}

func (s ruleSet) exact(name Name, port rulePort) (Rule, bool) {
	return s.find(Rule{kind: exactName, name: name, port: port})
}

func (s ruleSet) wildcard(name Name, port rulePort) (Rule, bool) {
	for name = name.parent(); !name.IsZero(); name = name.parent() {
		if r, ok := s.find(Rule{kind: namesBelow, name: name, port: port}); ok {
			return r, true
		}
	}
	return Rule{}, false
}

// named finds an exact or a wildcard rule.
func (s ruleSet) named(name Name, port rulePort) (Rule, bool) {
	if r, ok := s.exact(name, port); ok {
		return r, true
	}
	return s.wildcard(name, port)
}

func (s ruleSet) star(port rulePort) (Rule, bool) {
	return s.find(Rule{kind: anyPublic, port: port})
}

func (s ruleSet) address(addr netip.Addr, port rulePort) (Rule, bool) {
	return s.prefix(netip.PrefixFrom(addr, addr.BitLen()), port)
}

// prefix finds a rule that holds all of a range.
func (s ruleSet) prefix(inner netip.Prefix, port rulePort) (Rule, bool) {
	for _, bits := range s.lengths {
		if bits > inner.Bits() {
			continue
		}
		prefix := netip.PrefixFrom(inner.Addr(), bits).Masked()
		if r, ok := s.find(Rule{kind: addresses, prefix: prefix, port: port}); ok {
			return r, true
		}
	}
	return Rule{}, false
}
