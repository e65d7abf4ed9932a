package names

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/miekg/dns"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/runtime/audit"
)

// upstream is a name server behind a dialer that opens no socket. It gives
// every name the same address.
type upstream struct {
	mu              sync.Mutex
	address         string
	asked, reported []string
}

func (u *upstream) dial(_ context.Context, _ string, server netip.AddrPort) (net.Conn, error) {
	client, ours := net.Pipe()
	go func() {
		defer ours.Close()
		conn := dns.Conn{Conn: ours}
		query, err := conn.ReadMsg()
		if err != nil {
			return
		}
		u.mu.Lock()
		u.asked = append(u.asked, fmt.Sprint(server.Addr(), " ", query.Question[0].Name, " ", len(query.Ns)+len(query.IsEdns0().Option)))
		alias, _ := dns.NewRR(query.Question[0].Name + " 5 CNAME cdn.example.")
		record, _ := dns.NewRR("cdn.example. 5 A " + u.address)
		u.mu.Unlock()
		reply := new(dns.Msg).SetReply(query)
		reply.Answer = []dns.RR{alias, record}
		_ = conn.WriteMsg(reply)
	}()
	return client, nil
}

func file(t testing.TB, text string) *os.File {
	path := filepath.Join(t.TempDir(), "file")
	f, err := os.Create(path)
	if err == nil {
		_, err = f.WriteString(text)
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { f.Close() })
	return f
}

var address = netip.MustParseAddr("203.0.113.1")

func newResolver(t testing.TB, allow string) (*Resolver, *upstream) {
	p, err := policy.Annotations{"io.agentvm.egress.allow": allow, "io.agentvm.egress.deny": "denied.corp.test"}.Settings()
	if err != nil {
		t.Fatal(err)
	}
	u := &upstream{address: address.String()}
	egress := policy.NewEgress(p.Policy().Network)
	r := NewResolver(Config{Egress: func() *policy.Egress { return egress }, Dial: u.dial, Report: func(d audit.Decision) {
		u.mu.Lock()
		defer u.mu.Unlock()
		u.reported = append(u.reported, string(d.Verdict)+" "+d.Destination)
	}})
	r.SetResolvConf(file(t, "# comment\r\nsearch corp.test\r\nnameserver 192.0.2.53 \r\n"))
	return r, u
}

func query(t testing.TB, name string, kind uint16) []byte {
	m := new(dns.Msg).SetQuestion(name, kind).SetEdns0(4096, false)
	m.IsEdns0().Option = append(m.IsEdns0().Option, &dns.EDNS0_LOCAL{Code: 65001, Data: []byte("smuggled")})
	packet, err := m.Pack()
	if err != nil {
		t.Fatal(err)
	}
	return packet
}

func TestOnlyAllowedNamesLeave(t *testing.T) {
	r, u := newResolver(t, "api.test db denied")
	for name, want := range map[string]int{
		"API.Test.": dns.RcodeSuccess, "db.corp.test.": dns.RcodeSuccess,
		"other.test.": dns.RcodeNameError, "data.api.test.": dns.RcodeNameError, "denied.corp.test.": dns.RcodeNameError,
		`api\.test.`: dns.RcodeNameError, `api.test\000.evil.test.`: dns.RcodeNameError, ".": dns.RcodeNameError,
	} {
		var reply dns.Msg
		err := reply.Unpack(r.Answer(t.Context(), query(t, name, dns.TypeA), netip.Addr{}, true))
		if err != nil || reply.Rcode != want || reply.Question[0].Name != name {
			t.Errorf("%s: got %v, %v; want rcode %d", name, &reply, err, want)
		}
	}
	r.Answer(t.Context(), query(t, "api.test.", dns.TypeHTTPS), netip.Addr{}, true)
	if slices.Sort(u.asked); !slices.Equal(u.asked, []string{"192.0.2.53 api.test. 0", "192.0.2.53 db.corp.test. 0"}) {
		t.Errorf("upstream was asked %q", u.asked)
	}
	expectNames(t, r, "api.test", "db", "db.corp.test")
}

func expectNames(t *testing.T, r *Resolver, want ...string) {
	t.Helper()
	var got []string
	for _, name := range r.NamesOf(t.Context(), address) {
		got = append(got, name.String())
	}
	if slices.Sort(got); !slices.Equal(got, want) {
		t.Errorf("%s has the names %q, want %q", address, got, want)
	}
}

func TestGuestsOwnServerVouchesForNothing(t *testing.T) {
	r, u := newResolver(t, "api.test")
	r.Answer(t.Context(), query(t, "api.test.", dns.TypeA), netip.MustParseAddr("192.0.2.99"), true)
	if !slices.Equal(u.asked, []string{"192.0.2.99 api.test. 0"}) {
		t.Errorf("upstream was asked %q", u.asked)
	}
	expectNames(t, r)
}

func TestAnAddressIsKeptOnlyWhileTheNameHasIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, u := newResolver(t, "api.test")
		r.Answer(t.Context(), query(t, "api.test.", dns.TypeA), netip.Addr{}, true)
		time.Sleep(2 * minLifetime)
		expectNames(t, r, "api.test")
		u.address = "203.0.113.2"
		expectNames(t, r, "api.test")
		time.Sleep(2 * minLifetime)
		expectNames(t, r)
	})
}

func TestHostsFileIsFollowed(t *testing.T) {
	r, _ := newResolver(t, "")
	hosts := file(t, "203.0.113.1\tOne.test two # three\r\n")
	r.SetHosts(hosts)
	expectNames(t, r, "one.test", "two")
	if _, err := hosts.WriteString("203.0.113.1 peer\n"); err != nil {
		t.Fatal(err)
	}
	expectNames(t, r, "one.test", "peer", "two")
}

func TestOneLookupIsOneRecord(t *testing.T) {
	for queries, want := range map[string][]string{
		// glibc and musl, with ndots above and below the name's.
		"other.test.corp.test. other.test.":   {"blocked other.test"},
		"other.test. other.test.corp.test.":   {"blocked other.test"},
		"a.wild.test.corp.test. a.wild.test.": {"allowed a.wild.test"},
		"db.corp.test.":                       {"allowed db.corp.test"},
		"hr.corp.test.":                       {"blocked hr.corp.test"},
	} {
		synctest.Test(t, func(t *testing.T) {
			r, u := newResolver(t, "*.wild.test db")
			for name := range strings.FieldsSeq(queries) {
				r.Answer(t.Context(), query(t, name, dns.TypeA), netip.Addr{}, true)
				r.Answer(t.Context(), query(t, name, dns.TypeAAAA), netip.Addr{}, true)
			}
			time.Sleep(lookupSpan)
			u.mu.Lock()
			defer u.mu.Unlock()
			if !slices.Equal(u.reported, want) {
				t.Errorf("%s: got the records %q, want %q", queries, u.reported, want)
			}
		})
	}
}

func TestRefusalSaysHowToAllow(t *testing.T) {
	r, _ := newResolver(t, "")
	var reply dns.Msg
	err := reply.Unpack(r.Answer(t.Context(), query(t, "pypi.test.", dns.TypeA), netip.Addr{}, true))
	if err != nil || !strings.Contains(reply.String(), "blocked the lookup of pypi.test: no rule allows it; run `agentvm allow pypi.test`") {
		t.Errorf("got %v, %v", &reply, err)
	}
}

func TestLookupsAreLimitedAndRefusalsAreNot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, u := newResolver(t, "*.wild.test")
		for i := range lookupBurst + 100 {
			r.Answer(t.Context(), query(t, fmt.Sprintf("n%d.wild.test.", i), dns.TypeA), netip.Addr{}, true)
		}
		r.Answer(t.Context(), query(t, "new.test.", dns.TypeA), netip.Addr{}, true)
		if len(u.asked) != lookupBurst || !slices.Contains(u.reported, "blocked new.test") {
			t.Errorf("%d lookups left, and the last record is %q", len(u.asked), u.reported[len(u.reported)-1])
		}
	})
}

func FuzzAnswer(f *testing.F) {
	f.Add(query(f, "api.test.", dns.TypeA))
	f.Add(query(f, "other.test.", dns.TypeTXT))
	r, u := newResolver(f, "api.test")
	f.Fuzz(func(t *testing.T, packet []byte) {
		r.Answer(t.Context(), packet, netip.Addr{}, true)
		for _, asked := range u.asked {
			if asked != "192.0.2.53 api.test. 0" && asked != "192.0.2.53 api.test.corp.test. 0" {
				t.Errorf("upstream was asked %q", asked)
			}
		}
		u.mu.Lock()
		defer u.mu.Unlock()
		u.asked, u.reported = nil, nil
	})
}
