package policy

import (
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"
)

var nodeAddresses = []netip.Addr{netip.MustParseAddr("198.51.100.1"), netip.MustParseAddr("10.4.0.1")}

func destination(name, addr string) Destination {
	d := Destination{Name: Name{name}, Addr: netip.MustParseAddrPort(addr)}
	d.Class = Classify(d.Addr.Addr(), nodeAddresses)
	return d
}

func TestClassify(t *testing.T) {
	for class, addresses := range map[Class]string{
		Public:     "203.0.113.1 192.0.2.1 2001:db8::1 172.32.0.1 64:ff9b::cb00:7101",
		Private:    "10.0.0.1 172.31.0.1 192.168.0.1 100.64.0.1 fd00::1 ::ffff:10.0.0.1 64:ff9b::a00:1 2002:a00:1::",
		Host:       "127.0.0.1 127.9.9.9 ::1 ::ffff:127.0.0.1 198.51.100.1 10.4.0.1 64:ff9b::7f00:1",
		LinkLocal:  "169.254.169.254 ::ffff:169.254.169.254 64:ff9b::a9fe:a9fe fe80::1%eth0 fd00:ec2::254 100.100.100.200 168.63.129.16",
		Unroutable: "0.0.0.0 0.1.2.3 :: ::ffff:0.0.0.0 224.0.0.1 255.255.255.255 ff02::1 ::10.0.0.1",
	} {
		for address := range strings.FieldsSeq(addresses) {
			if got := Classify(netip.MustParseAddr(address), nodeAddresses); got != class {
				t.Errorf("Classify(%s) = %s, want %s", address, got, class)
			}
		}
	}
}

func TestJudge(t *testing.T) {
	for _, c := range []struct {
		allow, deny, name, addr string
		want                    string
	}{
		{"", "", "a.test", "203.0.113.1:443", "no rule allows it"},
		{"a.test", "", "a.test", "203.0.113.1:80", "allowed by a.test"},
		{"a.test", "", "a.test", "203.0.113.1:22", "no rule allows it"},
		{"a.test", "", "xa.test", "203.0.113.1:80", "no rule allows it"},
		{"a.test", "", "", "203.0.113.1:80", "no rule allows it"},
		{"a.test", "", "a.test", "10.0.0.1:80", "allowed by a.test"},
		{"a.test", "", "a.test", "10.4.0.1:80", "a.test does not reach a host address"},
		{"a.test", "", "a.test", "169.254.169.254:80", "a.test does not reach a link-local address"},
		{"*.a.test", "", "a.test", "203.0.113.1:80", "no rule allows it"},
		{"*.a.test", "", "x.a.test", "10.0.0.1:80", "*.a.test does not reach a private address"},
		{".a.test:*", "", "a.test", "203.0.113.1:22", "allowed by .a.test:*"},
		{"*", "", "", "203.0.113.1:443", "allowed by *"},
		{"*", "", "", "[::ffff:10.0.0.1]:443", "no rule allows it"},
		{"169.254.169.254", "", "", "169.254.169.254:80", "allowed by 169.254.169.254"},
		{"0.0.0.0/0", "", "", "0.0.0.0:80", "the address is unroutable"},
		{"::/0", "", "", "[::ffff:127.0.0.1]:80", "no rule allows it"},
		{"::/0", "203.0.113.1", "", "[64:ff9b::cb00:7101]:80", "denied by 203.0.113.1"},
		{"*:*", "a.test", "a.test", "203.0.113.1:22", "denied by a.test"},
		{"a.test", "203.0.113.0/24", "a.test", "203.0.113.1:80", "denied by 203.0.113.0/24"},
		{"203.0.113.1", ".test", "a.test", "203.0.113.1:80", "denied by .test"},
	} {
		e := NewEgress(Network{Allow: mustRules(c.allow), Deny: mustRules(c.deny)})
		got := e.Judge(destination(c.name, c.addr))
		if got.Reason != c.want || got.Allowed != strings.HasPrefix(c.want, "allowed") {
			t.Errorf("allow %q, deny %q: %q at %s gives %+v, want %q", c.allow, c.deny, c.name, c.addr, got, c.want)
		}
	}
}

func TestJudgeLookup(t *testing.T) {
	for _, c := range []struct {
		allow, deny string
		classes     []Class
		want        bool
	}{
		{"", "", nil, false},
		{"x.a.test:22", "", nil, true},
		{"*.a.test", "", nil, true},
		{"*:443", "", nil, true},
		{"0.0.0.0/0", "", nil, false},
		{"", "", []Class{Public}, true},
		{"", "", []Class{Private, Host}, false},
		{"*", ".a.test", nil, false},
		{"*", "x.a.test:22", nil, true},
		{"*.a.test", "*", nil, false},
	} {
		e := NewEgress(Network{Classes: c.classes, Allow: mustRules(c.allow), Deny: mustRules(c.deny)})
		if got := e.JudgeLookup(Name{"x.a.test"}); got.Allowed != c.want {
			t.Errorf("allow %q, deny %q, classes %q: got %+v, want %v", c.allow, c.deny, c.classes, got, c.want)
		}
	}
}

// covers says, straight from the grammar, whether one rule applies to d.
func covers(r Rule, d Destination, deny bool) bool {
	port := d.Addr.Port()
	onPort := r.port == everyPort || r.port == rulePort(port) ||
		r.port == defaultPorts && (deny || r.kind == addresses || port == 80 || port == 443)
	exact := d.Name == r.name && (deny || d.Class == Public || d.Class == Private)
	below := strings.HasSuffix(d.Name.s, "."+r.name.s) && (deny || d.Class == Public)
	return onPort && (deny || !d.UDP || r.kind == addresses) && map[ruleKind]bool{
		exactName: exact, namesBelow: below, nameAndBelow: exact || below,
		anyPublic: d.Class == Public, addresses: r.prefix.Contains(d.Addr.Addr()),
	}[r.kind]
}

func TestJudgeAgreesWithTheGrammar(t *testing.T) {
	r := rand.New(rand.NewPCG(2, 2))
	allowed := 0
	for range 2000 {
		n := Network{Allow: randomRules(r, 8), Deny: randomRules(r, 2), Classes: pick(r, nil, nil, []Class{Public}, []Class{Private, Host})}
		e := NewEgress(n)
		for range 20 {
			d := randomDestination(r)
			d.UDP = r.IntN(5) == 0
			want := (slices.Contains(n.Classes, d.Class) || slices.ContainsFunc(n.Allow, func(r Rule) bool { return covers(r, d, false) })) &&
				!slices.ContainsFunc(n.Deny, func(r Rule) bool { return covers(r, d, true) })
			// QUIC would hide a denied name.
			want = want && (!d.UDP || d.Addr.Port() != 443 || !slices.ContainsFunc(n.Deny, func(r Rule) bool { return !r.name.IsZero() }))
			if got := e.Judge(d); got.Allowed != want {
				t.Fatalf("%+v judges %+v as %+v, want %v", n, d, got, want)
			}
			if want {
				allowed++
			}
		}
	}
	if allowed < 4000 {
		t.Errorf("only %d of 40,000 cases were allowed, so the generators hardly meet", allowed)
	}
}

func randomDestination(r *rand.Rand) Destination {
	return destination(pick(r, "", randomName(r), randomName(r)), netip.AddrPortFrom(randomAddr(r), pick[uint16](r, 22, 80, 443)).String())
}

func TestCeilingAndPolicyMustBothAllow(t *testing.T) {
	r := rand.New(rand.NewPCG(5, 5))
	cut := 0
	for range 1000 {
		asked := Network{Allow: randomRules(r, 8), Deny: randomRules(r, 1), Classes: pick(r, nil, []Class{Public}, []Class{Private, Host})}
		ceiling := Network{Allow: randomRules(r, 8), Classes: pick(r, nil, []Class{Public})}
		both := asked
		both.Ceiling = &NetworkCeiling{Tier: Collaborator, Allow: ceiling.Allow, Classes: ceiling.Classes}
		a, c, e := NewEgress(asked), NewEgress(ceiling), NewEgress(both)
		for range 20 {
			d := randomDestination(r)
			if got, want := e.Judge(d), a.Judge(d).Allowed && c.Judge(d).Allowed; got.Allowed != want {
				t.Fatalf("%+v under %+v judges %+v as %+v", asked, ceiling, d, got)
			} else if strings.Contains(got.Reason, "ceiling") {
				cut++
			}
			if got := e.JudgeLookup(d.Name); got.Allowed != (a.JudgeLookup(d.Name).Allowed && c.JudgeLookup(d.Name).Allowed) {
				t.Fatalf("%+v under %+v judges the lookup of %s as %+v", asked, ceiling, d.Name, got)
			}
		}
	}
	if cut < 1000 {
		t.Errorf("the ceiling cut only %d of 20,000 cases", cut)
	}
}

// What check calls dead must never match, and what a ceiling is said to cover must pass it.
func TestCoverageAgreesWithJudge(t *testing.T) {
	r := rand.New(rand.NewPCG(6, 6))
	dead, covered := 0, 0
	for range 3000 {
		others := randomRules(r, 6)
		for _, rule := range randomRules(r, 2) {
			alone, denied, ceiling := NewEgress(Network{Allow: []Rule{rule}}), NewEgress(Network{Allow: []Rule{rule}, Deny: others}), NewEgress(Network{Allow: others})
			_, isDead := denied.Defeats(rule)
			isCovered := ceiling.AllowsAll(Setting{Key: KeyEgressAllow, Value: rule.String()})
			for range 40 {
				d := randomDestination(r)
				if !alone.Judge(d).Allowed {
					continue
				}
				if isDead && denied.Judge(d).Allowed || isCovered && d.Class == Public && !ceiling.Judge(d).Allowed {
					t.Fatalf("%s against %s at %+v: dead = %v, covered = %v", rule, others, d, isDead, isCovered)
				}
				if isDead {
					dead++
				}
				if isCovered {
					covered++
				}
			}
		}
	}
	if dead < 500 || covered < 500 {
		t.Errorf("only %d dead and %d covered cases", dead, covered)
	}
}
