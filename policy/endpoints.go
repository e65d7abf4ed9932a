package policy

import (
	"net/netip"
	"strings"
	"sync"
)

// Endpoints is an allow-list of methods and paths, for any host. It matches as http_grant does.
// Its entries are parsed at their first use, since most processes never use them. The zero value has none.
type Endpoints struct{ set func() grantSet }

// anyHost stands in for the host in [Endpoints].
var anyHost = Destination{Name: Name{"any.invalid"}, Addr: netip.AddrPortFrom(netip.Addr{}, 443)}

// MustEndpoints parses entries such as "GET+HEAD /a /b/*$". Its first use panics on a malformed one.
func MustEndpoints(entries ...string) Endpoints {
	return Endpoints{sync.OnceValue(func() grantSet { return parseEndpoints(entries) })}
}

func parseEndpoints(entries []string) grantSet {
	var rules []RequestRule
	for _, entry := range entries {
		words := strings.Fields(entry)
		for _, path := range words[1:] {
			rule, err := ParseRequestRule(words[0] + ":" + anyHost.Name.s + path)
			if err != nil {
				panic(err)
			}
			rules = append(rules, rule)
		}
	}
	return newGrantSet(rules)
}

// GroupEndpoints returns the requests for which a bundled group opens one of its hosts under an agent's profile.
func GroupEndpoints(group, host string) Endpoints {
	return Endpoints{sync.OnceValue(func() grantSet { return groupEndpoints(group, host) })}
}

func groupEndpoints(group, host string) grantSet {
	table, _ := parseGroupGrants() // it is embedded, and tested
	var rules []RequestRule
	for _, rule := range table.Grants[group] {
		if rule.host.name.s == host {
			rule.host.name = anyHost.Name
			rules = append(rules, rule)
		}
	}
	return newGrantSet(rules)
}

// Has reports whether the list has a request. path is as it was sent.
func (e Endpoints) Has(method, path string) bool {
	strict, lenient, err := readings(path)
	return err == nil && e.set != nil && allowBoth(e.set().find, anyHost, method, strict, lenient).Allowed
}
