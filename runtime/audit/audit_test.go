package audit

import (
	"bytes"
	"fmt"
	"io"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sirupsen/logrus"

	"github.com/agentvm/agentvm/policy"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func testConfig(t testing.TB) Config {
	logrus.SetOutput(io.Discard)
	return Config{Dir: t.TempDir(), RunSize: policy.MiB, TotalSize: 4 * policy.MiB}
}

// logged returns the records of a run in which report was called.
func logged(t testing.TB, c Config, report func(*Reporter)) []Record {
	var pipe bytes.Buffer
	report(NewReporter(&pipe))
	l, err := Open(c, Subject{Sandbox: "../id", Tier: policy.Owner}, "")
	must(t, err)
	must(t, l.Receive(&pipe))
	must(t, l.Close())
	runs, err := Runs(c.Dir, nil)
	must(t, err)
	records, err := runs[len(runs)-1].Next()
	must(t, err)
	return records
}

func lookup(name string) Decision {
	return Decision{Protocol: DNS, Destination: name}.With(policy.Verdict{Grantable: true, Reason: "no rule allows it"})
}

func TestRepeatsAreCounted(t *testing.T) {
	const times = 4 * repeatBurst
	c := testConfig(t)
	c.RunSize = 32 * policy.MiB
	records := logged(t, c, func(r *Reporter) {
		for range times {
			r.Report(Decision{Verdict: Allowed, Protocol: HTTPS, Destination: "a.test:443", Secret: "KEY", Sent: 2})
		}
		r.Report(lookup("new.test"))
	})
	var count, sent int64
	for _, r := range records {
		if r.Secret == "KEY" {
			count, sent = count+int64(max(r.Count, 1)), sent+r.Sent
		}
	}
	if count != times || sent != 2*times || len(records) == times+2 || !slices.ContainsFunc(records, func(r Record) bool { return r.Destination == "new.test" }) {
		t.Errorf("%d records count %d decisions and %d bytes", len(records), count, sent)
	}
}

func totalSize(t *testing.T, dir string) (size int64) {
	files, _ := filepath.Glob(dir + "/*/*")
	for _, file := range files {
		info, err := os.Stat(file)
		must(t, err)
		size += info.Size()
	}
	return size
}

func TestFloodsAreBounded(t *testing.T) {
	c := testConfig(t)
	live, err := Open(c, Subject{Sandbox: "live", Tier: policy.Owner}, "")
	must(t, err)
	logged(t, c, func(r *Reporter) { r.Report(lookup("quiet.test")) })
	for range 8 {
		records := logged(t, c, func(r *Reporter) {
			for i := range 6000 {
				r.Report(lookup(fmt.Sprintf("n%d.site%d.test", i, i%5)))
				if i == 1000 {
					r.Report(lookup("early.test"))
				}
			}
		})
		if last := records[len(records)-1]; !slices.ContainsFunc(records, func(r Record) bool { return r.Destination == "early.test" }) || last.Seq != 6002 {
			t.Fatalf("a denial is lost; the last record is %+v", last)
		}
	}
	runs, err := Runs(c.Dir, nil)
	must(t, err)
	if size := totalSize(t, c.Dir); size > int64(c.TotalSize+c.RunSize) || runs[0].Sandbox != "live" || !runs[0].Live() || runs[1].Live() {
		t.Errorf("%d runs take %d bytes, and the first is %+v", len(runs), size, runs[0])
	}
	if quiet, err := runs[1].Next(); err != nil || len(quiet) != 2 {
		t.Errorf("the floods have pushed a quiet run out: the next has %d records, %v", len(quiet), err)
	}
	must(t, live.Close())
}

// Every later release must read this.
func TestStoredLog(t *testing.T) {
	const subject = `"namespace":"ci","pod":"p","container":"c","sandbox":"0123456789","tier":"collaborator"`
	const stored = `{"v":1,"time":"2027-01-01T00:00:00Z","seq":1,` + subject + `,"verdict":"started","destination":"","rule":"","bytes_sent":0,"bytes_received":0}
{"v":1,"time":"2027-01-01T00:00:01.5Z","seq":2,` + subject + `,"verdict":"allowed","protocol":"https","destination":"a.test:443","address":"203.0.113.1",` +
		`"class":"public","request":"GET /","status":200,"rule":"a.test","secret":"KEY","bytes_sent":1,"bytes_received":2,"error":"e","flow":3,"open":true,"count":4}
`
	want := Decision{Allowed, HTTPS, "a.test:443", netip.MustParseAddr("203.0.113.1"), policy.Public, "GET /", 200, "a.test", "", false, "KEY", 1, 2, "e", 3, true}
	for text, problem := range map[string]string{
		stored: "", stored + `{"v":1,"cut sho`: "", strings.ReplaceAll(stored, "\n", "\r\n"): "",
		stored + "junk\n": "is no audit record", stored + `{"v":2}` + "\n": "of a newer agentvm",
	} {
		dir := filepath.Join(t.TempDir(), "20270101T000000.000000Z-0123456789")
		must(t, os.Mkdir(dir, 0o700))
		must(t, os.WriteFile(filepath.Join(dir, keptFile), []byte(text), 0o600))
		runs, err := Runs(filepath.Dir(dir), nil)
		must(t, err)
		records, err := runs[0].Next()
		if problem != "" && !strings.Contains(fmt.Sprint(err), problem) ||
			problem == "" && (err != nil || len(records) != 2 || records[1].Decision != want || records[1].Count != 4 || !runs[0].Is("ci/p")) {
			t.Errorf("got %+v, %v; want %q", records, err, problem)
		}
	}
}

// Whatever a gateway that has been taken over sends, it speaks only for its own
// sandbox, and what is suggested from it is a policy with nothing but egress and secrets.
func FuzzReceive(f *testing.F) {
	for _, fields := range []string{
		`"destination":"a.test:443","secret":"KEY,a\"b"`, `"destination":"a.test:443\"]\n[filesystem]\nwrite=[\"/"`, `"destination":"*:443"`,
		`"destination":"a.test:22","verdict":"blocked","reason":"x\n[x]","rule":"r"`, `"verdict":"changed"`, `"destination":"[::1]:80","address":"::1","class":"host"`,
		`"destination":"https://a.test/\"","secret":"KEY"`, `"destination":"\"","address":"203.0.113.1","protocol":"icmp","secret":"KEY"`,
	} {
		f.Add(`{"verdict":"allowed","protocol":"tcp","tier":"owner","sandbox":"other",` + fields + "}\n")
	}
	f.Fuzz(func(t *testing.T, sent string) {
		c := testConfig(t)
		l, err := Open(c, Subject{Sandbox: "own", Tier: policy.Untrusted}, "")
		must(t, err)
		_ = l.Receive(strings.NewReader(sent)) // it may refuse
		must(t, l.Close())
		runs, err := Runs(c.Dir, nil)
		must(t, err)
		records, err := runs[0].Next()
		must(t, err)
		for _, r := range records[1:] {
			if r.Subject != records[0].Subject || r.Verdict == Started || r.Verdict == Changed {
				t.Errorf("got the record %+v", r)
			}
		}
		text := Suggest(records).TOML()
		settings, err := policy.Parse(policy.Source{}, []byte(text))
		if err != nil || len(settings.Of(policy.KeyNetwork, policy.KeyEgressAllow, policy.KeySecret)) != len(settings) || strings.Contains(fmt.Sprint(settings), "*") {
			t.Errorf("%v in the suggestion\n%s", err, text)
		}
	})
}

func TestSuggest(t *testing.T) {
	flow := func(verdict Verdict, destination string) Record {
		return Record{Decision: Decision{Verdict: verdict, Protocol: TCP, Destination: destination, Class: policy.Public, Grantable: verdict == Blocked}}
	}
	denied := lookup("denied.test")
	denied.Grantable, denied.Rule, denied.Reason = false, "denied.test", "denied by denied.test"
	records := []Record{
		flow(Allowed, "both.test:80"), flow(Learned, "both.test:443"), flow(Allowed, "[2001:db8::1]:443"), flow(Allowed, "a.ngrok.io:443"),
		{Decision: lookup("later.test")}, flow(Allowed, "later.test:443"), {Decision: lookup("1.0.0.10.in-addr.arpa")}, {Decision: denied},
		{Decision: Decision{Verdict: Allowed, Protocol: DNS, Destination: "unused.test"}},
	}
	for i := range maxNamesInSite + 1 {
		records = append(records, Record{Decision: lookup(fmt.Sprint("n", i, ".tunnel.test"))})
	}
	var safe []string
	got := Suggest(records)
	for _, g := range got.Egress {
		if g.Risk == "" {
			safe = append(safe, g.Rule)
		}
	}
	if !slices.Equal(safe, []string{"both.test", "later.test:443"}) || len(got.Egress) != maxNamesInSite+6 {
		t.Errorf("got\n%s", got.TOML())
	}
}
