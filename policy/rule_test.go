package policy

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"strings"
	"testing"
)

func TestParseRule(t *testing.T) {
	for text, want := range map[string]string{
		"API.Example.":         "api.example",
		"*.a.example:8443":     "*.a.example:8443",
		".a.example:*":         ".a.example:*",
		"_srv.db":              "_srv.db",
		"*":                    "*",
		"*:443":                "*:443",
		"192.0.2.1/32":         "192.0.2.1",
		"192.0.2.0/24:22":      "192.0.2.0/24:22",
		"2001:DB8::1":          "2001:db8::1",
		"[2001:db8::1]":        "2001:db8::1",
		"[2001:db8::/32]:443":  "[2001:db8::/32]:443",
		"::ffff:192.0.2.1":     "192.0.2.1",
		"::ffff:192.0.2.0/120": "192.0.2.0/24",
	} {
		if got, err := ParseRule(text); err != nil || got.String() != want {
			t.Errorf("ParseRule(%q) = %q, %v; want %q", text, got, err, want)
		}
	}
}

func TestParseRuleRefuses(t *testing.T) {
	for text, want := range map[string]string{
		"":                           "between its dots",
		".":                          "between its dots",
		"a..example":                 "between its dots",
		"https://a.example":          "not a URL",
		"a.example/path":             "not a name, an address or a CIDR",
		"a.example:0":                "port",
		"a.example:65536":            "port",
		"a.example:":                 "port",
		"a*.example":                 `holds '*'`,
		"a.*.example":                `holds '*'`,
		"a.example\x00.evil.example": `holds '\x00'`,
		"bücher.example":             "xn--",
		"\u212a.example":             "xn--", // the Kelvin sign, whose lower case is k
		"10.1":                       "neither a name nor",
		"192.0.2.256":                "neither a name nor",
		"192.0.2.1/24":               "write 192.0.2.0/24",
		"fe80::1%eth0":               "not a name",
		strings.Repeat("a.", 200):    "longer than",
	} {
		if got, err := ParseRule(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("ParseRule(%q) = %q, %v; want an error with %q", text, got, err, want)
		}
	}
}

// The generators draw from few values, so that rules and destinations often meet.

func pick[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }

func randomName(r *rand.Rand) string {
	name := pick(r, "test", "example")
	for range r.IntN(3) {
		name = pick(r, "a", "b", "ab") + "." + name
	}
	return name
}

func randomAddr(r *rand.Rand) netip.Addr {
	return netip.MustParseAddr(pick(r, "203.0.113.", "10.0.0.", "127.0.0.", "169.254.0.", "2001:db8::", "fd00::") + fmt.Sprint(r.IntN(4)))
}

func randomRules(r *rand.Rand, most int) []Rule {
	var rules []Rule
	for range r.IntN(most + 1) {
		addr := randomAddr(r)
		prefix := netip.PrefixFrom(addr, addr.BitLen()-pick(r, 0, 1, 8)).Masked()
		host := pick(r, randomName(r), "*."+randomName(r), "."+randomName(r), "["+prefix.String()+"]", pick(r, "*", randomName(r)))
		rules = append(rules, mustRules(host+pick(r, "", "", ":22", ":443", ":*"))...)
	}
	return rules
}

func mustRules(list string) []Rule {
	var rules []Rule
	for _, text := range splitList(list) {
		rule, err := ParseRule(text)
		if err != nil {
			panic(err)
		}
		rules = append(rules, rule)
	}
	return rules
}

func FuzzParseRule(f *testing.F) {
	for _, rule := range randomRules(rand.New(rand.NewPCG(1, 1)), 200) {
		f.Add(rule.String())
	}
	f.Fuzz(func(t *testing.T, text string) {
		rule, err := ParseRule(text)
		if err != nil {
			return
		}
		if again, err := ParseRule(rule.String()); err != nil || again != rule {
			t.Errorf("%q prints as %q, which parses as %q, %v", text, rule, again, err)
		}
		if strings.ContainsAny(rule.String(), "%, \t\r\n") {
			t.Errorf("%q would not survive in an annotation", rule)
		}
	})
}
