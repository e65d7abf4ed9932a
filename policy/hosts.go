package policy

// Hosts is a list of rules that picks destinations out, and allows nothing.
type Hosts struct{ set ruleSet }

// NewHosts indexes rules, in which a name without a port means 80 and 443.
func NewHosts(rules []Rule) Hosts { return Hosts{newRuleSet(rules, webPorts)} }

// Cover reports whether a rule is for d. A name counts wherever it leads.
func (h Hosts) Cover(d Destination) bool {
	port := rulePort(d.Addr.Port())
	_, named := h.set.named(d.Name, port)
	_, addressed := h.set.address(d.Addr.Addr().Unmap(), port)
	_, translated := h.set.address(finalAddress(d.Addr.Addr()), port)
	_, star := h.set.star(port)
	return named || addressed || translated || star && d.Class == Public
}

// Touch is [Hosts.Cover], except that ports 80 and 443 count for a host that has any rule.
func (h Hosts) Touch(d Destination) bool {
	_, named := h.set.named(d.Name, somePort)
	return h.Cover(d) || named && (d.Addr.Port() == 80 || d.Addr.Port() == 443)
}
