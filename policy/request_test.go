package policy

import (
	"math/rand/v2"
	"net/netip"
	"net/url"
	"path"
	"slices"
	"strings"
	"testing"
)

func requestRules(t testing.TB, list string) (rules []RequestRule) {
	for text := range strings.FieldsSeq(list) {
		rule, err := ParseRequestRule(text)
		if err != nil {
			t.Fatal(err)
		}
		rules = append(rules, rule)
	}
	return rules
}

func TestParseRequestRule(t *testing.T) {
	for text, want := range map[string]string{
		"head+Get+GET:A.Test":    "GET+HEAD:a.test",
		"*:a.test:8443/":         "*:a.test:8443",
		"POST:*.a.test//x/./*/":  "POST:*.a.test/x/*",
		"GET:[2001:db8::1]:80/a": "GET:[2001:db8::1]:80/a",
		"GET:a.test:443/**/x":    "GET:a.test:443/**/x",
		"GET":                    "write METHODS:HOST/PATH",
		"GET:https://a.test":     "write METHODS:HOST/PATH",
		"a.test:443/x":           `"A.TEST" is not *`,
		"GTE:a.test":             `"GTE" is not *`,
		":a.test":                `"" is not *`,
		"GET:a.test/x?y=1":       "without its query",
		"GET:a.test/x/../y":      "no .. may be",
		"GET:a.test/{a,b}":       "one by one",
	} {
		rule, err := ParseRequestRule(text)
		if err == nil && rule.String() != want || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %s, %v; want %s", text, rule, err, want)
		}
	}
}

func TestJudgeRequest(t *testing.T) {
	egress := NewEgress(Network{
		AllowRequests: requestRules(t, "GET:a.test/open POST:.a.test/*/upload *:b.test:8080 WEBSOCKET:a.test/live"),
		DenyRequests:  requestRules(t, "*:a.test/open/Secret DELETE:*"),
		Ceiling:       &NetworkCeiling{Tier: Collaborator, AllowRequests: requestRules(t, "GET:c.test")},
	})
	for request, want := range map[string]bool{
		"GET a.test /open": true, "GET a.test /open/a/b": true, "GET a.test /open/@scope%2fname": true, "GET a.test /open/100%25": true,
		"POST x.a.test /r/upload": true, "WEBSOCKET a.test /live": true, "PUT b.test /": true, "PUT d.test /..": false, "GET c.test /": true,
		"GET a.test /": false, "GET a.test /opened": false, "GET a.test /OPEN": false, "get a.test /open": false, "WEBSOCKET a.test /open": false,
		"GET x.a.test /open": false, "POST a.test /r/s/upload": false, "POST a.test /r%2fs/upload": false, "GET a.test /open%2fa": false,
		"GET a.test /open/secret": false, "GET a.test /open//SECRET;v=1/a": false, `GET a.test /open/%5csecret`: false, "GET a.test /open/%2573ecret": false,
		"GET a.test /open/..;/admin": false, "GET a.test /open/%2E%2e/admin": false, "GET a.test /open/a%00": false, "GET a.test *": false,
		"delete d.test /": false, "PUT c.test /": false,
	} {
		words := strings.Fields(request)
		if got := egress.JudgeRequest(destination(words[1], "203.0.113.1:443"), words[0], words[2]); got.Allowed != want {
			t.Errorf("%s: got %+v", request, got)
		}
	}
}

// However a server cleans up a path that is allowed, it stays within the rule.
func FuzzJudgeRequest(f *testing.F) {
	r := rand.New(rand.NewPCG(7, 7))
	for range 2000 {
		text := "/open"
		for range r.IntN(6) {
			text += pick(r, "/", "/", "..", ".", "%2e", "%2f", "%5c", ";", "secret", "SECRET", "%73", "%25", "a")
		}
		f.Add(text)
	}
	egress := NewEgress(Network{AllowRequests: requestRules(f, "GET:a.test/open"), DenyRequests: requestRules(f, "GET:a.test/open/secret")})
	f.Fuzz(func(t *testing.T, sent string) {
		if !egress.JudgeRequest(destination("a.test", "203.0.113.1:443"), "GET", sent).Allowed {
			return
		}
		decoded, _ := url.PathUnescape(sent)
		for _, served := range []string{decoded, strings.ReplaceAll(decoded, `\`, "/")} {
			if served = path.Clean(served); !Within("/open", served) || Within("/open/secret", strings.ToLower(served)) {
				t.Errorf("%q is allowed, and can mean %q", sent, served)
			}
		}
	})
}

func filterAccepts(rules []FilterRule, d Destination) bool {
	i := slices.IndexFunc(rules, func(r FilterRule) bool {
		isTCP := !d.UDP && d.Addr.Port() != 0
		return (!r.Prefix.IsValid() || r.Prefix.Contains(d.Addr.Addr())) && (r.Port == 0 || r.Port == d.Addr.Port()) && (isTCP || !r.OnlyTCP)
	})
	return i >= 0 && rules[i].Accept
}

// The guest's filter never refuses what the gateway would allow, and follows address rules exactly.
func TestFilterAgreesWithJudge(t *testing.T) {
	r := rand.New(rand.NewPCG(9, 9))
	special := []string{"10.0.0.1", "169.254.169.254", "64:ff9b::a00:1", "2001:db8::1", "fd00::1", "198.51.100.1"}
	for range 3000 {
		n := Network{Allow: randomRules(r, pick(r, 4, 4, 400)), Deny: randomRules(r, 3), Learn: r.IntN(9) == 0}
		if r.IntN(3) == 0 {
			n.Classes = []Class{pick(r, Public, Private, Host)}
		}
		onlyAddresses := len(n.Classes) == 0 && !n.Learn && len(n.Allow) < maxFilterRules &&
			!slices.ContainsFunc(slices.Concat(n.Allow, n.Deny), func(r Rule) bool { return r.kind != addresses })
		egress, filter := NewEgress(n), n.Filter()
		for range 20 {
			addr := pick(r, randomAddr(r), randomAddr(r), netip.MustParseAddr(pick(r, special...)))
			d := destination(randomName(r), netip.AddrPortFrom(addr, pick[uint16](r, 0, 22, 80, 443)).String())
			d.UDP = d.Addr.Port() != 0 && r.IntN(3) == 0
			if allowed, accepted := egress.Judge(d).Allowed, filterAccepts(filter, d); allowed && !accepted || onlyAddresses && addr.Is4() && accepted != allowed {
				t.Fatalf("under %+v, %+v is allowed: %v, and accepted: %v", n, d, allowed, accepted)
			}
		}
	}
}
