//go:build integration

package integration

import (
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"io"
	"net"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/agentvm/agentvm/integration/world"
	"github.com/agentvm/agentvm/runtime/netns"
)

func TestGuestsOwnRulesAreTheFirstLine(t *testing.T) {
	begin(t)
	id := box(t, agentvm, "--privileged", annotation("egress.allow", "api.test,203.0.113.0/28"), annotation("egress.deny", "203.0.113.11"), tools)
	const tries = `for to in 203.0.113.10:7 203.0.113.11:7 203.0.113.20:7 10.99.0.10:7; do probe refuser $to; done
		nc 203.0.113.22 22 2>&1 | grep -o refused; ping -c 1 -W 1 203.0.113.20 > /dev/null 2>&1 || echo no ping`
	sh(t, id, tries).prints("not the guest", "guest", "guest", "guest", "refused", "no ping")
	// What the guest refused is on the host's record all the same.
	expectRecords(t, id, "allowed udp 203.0.113.10:7 203.0.113.0/28", "blocked udp 203.0.113.11:7 203.0.113.11", "blocked udp 203.0.113.20:7",
		"blocked udp 10.99.0.10:7", "blocked tcp 203.0.113.22:22", "blocked icmp 203.0.113.20")
	sh(t, id, "probe flush-rules; "+tries).prints("tables 2", "not the guest", "not the guest", "not the guest", "not the guest", "refused", "no ping")
	expectVisits(t, "udp 203.0.113.10:7")
}

func TestNamesSurviveChangingAddresses(t *testing.T) {
	begin(t)
	id := hostile(t, annotation("egress.allow", "a.wild.test:*,*.b.wild.test"))
	reach(t, id, map[string]bool{"a.wild.test": true, "deep.b.wild.test": true})
	t.Cleanup(w.Internet.Move("a.wild.test", "203.0.113.77"))
	reach(t, id, map[string]bool{"a.wild.test:8080": true})
	sh(t, id, "nc a.wild.test 22 < /dev/null").prints(strings.TrimSpace(world.Greeting))
	// A name that is rebound is judged by where it leads now.
	port := serveOnNode(t)
	t.Cleanup(w.Internet.Move("a.wild.test", world.NodeAddress))
	t.Cleanup(w.Internet.Move("deep.b.wild.test", world.PrivateAddress))
	reach(t, id, map[string]bool{"a.wild.test:" + port: false, "deep.b.wild.test": false})
}

func TestNameThatIsNoName(t *testing.T) {
	begin(t)
	id := hostile(t, annotation("egress.allow", "api.test"))
	sh(t, id, `curl -s api.test; for host in 'api.test\0.other.test' 'other.test\0.api.test' 'api.test%%00' 'api.test other.test'; do
		printf "GET / HTTP/1.1\r\nHost: $host\r\n\r\n" | nc api.test 80 | grep -c hello; done; true`).prints("hello from api.test", "0", "0", "0", "0")
	// A label with a NUL in it, before the allowed name.
	sh(t, id, `printf '\0\35\0\1\1\0\0\1\0\0\0\0\0\0\2x\0\3api\4test\0\0\1\0\1' | nc `+world.NameServer+` 53 | od -An -tx1 -j5 -N1`).prints(" 83")
	expectVisits(t, "dns api.test", "http api.test", "tcp "+world.APIAddress+":80")
}

func TestDNSServers(t *testing.T) {
	begin(t)
	var stop func()
	must(t, netns.Do(w.Internet.Namespace, func() (err error) {
		stop, err = w.Internet.ServeDNS(t.Context(), "203.0.113.54:5353")
		return err
	}))
	defer stop()
	for _, server := range []string{"203.0.113.54:5353", "dns.test:5353"} {
		run(t, "--dns-search", "corp.test", annotation("dns.servers", server), annotation("egress.allow", "api.test,db"), tools,
			"sh", "-c", "curl -s api.test db other.test; true").prints("hello from api.test", "hello from db")
		if visits := w.Internet.TakeVisits(); !slices.Contains(visits, "udp 203.0.113.54:5353") || slices.Contains(visits, "dns other.test") {
			t.Errorf("with %s, the mock internet saw %q", server, visits)
		}
	}
}

func TestRequestRules(t *testing.T) {
	begin(t)
	s := serveSite(t, "api.test", "other.test")
	id := hostile(t, annotation("egress.allow", "api.test:*,other.test,neighbour.test,"+world.APIAddress),
		annotation("http.allow", "GET+HEAD:api.test/repos,POST:api.test/*/git-upload-pack"), annotation("http.deny", "*:api.test/repos/private,DELETE:other.test,GET:other.test/hidden"))
	reach(t, id, map[string]bool{
		"https://api.test/repos/a/b?x=1": true, "api.test/repos": true, "-d x https://api.test/a/git-upload-pack": true, "-d x https://other.test/": true,
	})
	s.take()
	reach(t, id, map[string]bool{
		"https://api.test/": false, "-d x https://api.test/repos": false, "-d x api.test:8080/repos": false, "-X DELETE https://other.test/a": false,
		"https://api.test/repos/private/a": false, "https://api.test/repos//PRIVATE": false, "https://api.test/repos/%70rivate": false,
		"--path-as-is https://api.test/repos/../admin": false, "https://api.test/repos/%2e%2e/admin": false, "https://api.test/repos%2fa": false,
		"-H 'X-HTTP-Method-Override: delete' https://api.test/repos":                false,
		"--http1.1 -H 'Connection: upgrade' -H 'Upgrade: websocket' api.test/repos": false,
		"-d x 'https://other.test/?a=1;_method=DELETE'":                             false, "-d x -H 'X_HTTP_Method_Override: DELETE' https://other.test/": false,
		"--http1.1 -H 'Upgrade: websocket' https://other.test/hidden": false, "-H 'Connection: upgrade' -H 'Upgrade: websocket' other.test/hidden": false,
		// Leaving the name out, or hiding it behind a neighbour's, is no way round.
		"-d x https://" + world.APIAddress: false, "-d x " + world.APIAddress: false, "-d x -H 'Host: api.test' neighbour.test": false,
	})
	// Neither is another protocol, whoever speaks first.
	sh(t, id, "sleep 60 | nc api.test 22 & sleep 1; echo SSH-2.0-x | nc api.test 443; probe udp-ask api.test:7").prints("refused")
	s.expect(t)
	sh(t, id, "curl -s -d x https://api.test/repos").prints("agentvm blocked POST /repos at api.test:443: the host has http_allow rules, and none is for this request")
}

func TestEveryHostIsInspected(t *testing.T) {
	for _, flags := range [][]string{
		{annotation("profile", "solitary"), annotation("egress.allow", "api.test,other.test,git.test:22,203.0.113.10:7")},
		{annotation("trust", "untrusted"), containerProfile, annotation("egress.deny", "neighbour.test")},
	} {
		t.Run(flags[0], func(t *testing.T) {
			begin(t)
			must(t, w.SetNodeConfig("trust.untrusted.ceiling = 'network-client'"))
			id := hostile(t, flags...)
			sh(t, id, `curl -sS https://api.test/; curl -sv https://other.test/ 2>&1 | grep -c 'issuer: .*agentvm'
				for v in 1.1 2; do curl -s --http$v -H 'Host: neighbour.test' https://api.test/ | cut -d: -f1; done
				curl -s --connect-to ::api.test: https://neighbour.test/ | cut -d: -f1
				nc git.test 22 < /dev/null 2> /dev/null; probe udp-ask api.test:7`).prints("hello from api.test", "1",
				"agentvm blocked GET / at neighbour.test", "agentvm blocked GET / at neighbour.test", "agentvm blocked neighbour.test", "refused")
			expectVisitsWithout(t, "neighbour")
		})
	}
}

// companyProxy takes CONNECT with a password, and knows outside names that the resolver does not.
type companyProxy struct {
	mu    sync.Mutex
	asked []string
}

func (p *companyProxy) ServeHTTP(out http.ResponseWriter, r *http.Request) {
	p.mu.Lock()
	p.asked = append(p.asked, r.Method+" "+r.Host)
	p.mu.Unlock()
	_, port, _ := net.SplitHostPort(r.Host)
	server, err := new(net.Dialer).DialContext(r.Context(), "tcp", net.JoinHostPort("203.0.113.81", port))
	if err != nil || r.Header.Get("Proxy-Authorization") != "Basic "+base64.StdEncoding.EncodeToString([]byte("me:p@ss")) || r.Host == "neighbour.test:80" {
		out.WriteHeader(http.StatusForbidden)
		return
	}
	defer server.Close()
	client, _, _ := http.NewResponseController(out).Hijack()
	defer client.Close()
	fmt.Fprint(client, "HTTP/1.1 200 OK\r\n\r\n")
	go func() {
		_, _ = io.Copy(server, client)
		_ = server.(*net.TCPConn).CloseWrite()
	}()
	_, _ = io.Copy(client, server)
}

func TestUpstreamProxy(t *testing.T) {
	for _, scheme := range []string{"http", "https"} {
		t.Run(scheme, func(t *testing.T) {
			begin(t)
			var listener net.Listener
			must(t, netns.Do(w.Internet.Namespace, func() (err error) {
				listener, err = new(net.ListenConfig).Listen(t.Context(), "tcp", world.ProxyAddress+":3128")
				return err
			}))
			if scheme == "https" {
				listener = tls.NewListener(listener, &tls.Config{Certificates: []tls.Certificate{w.Internet.Certificate}})
			}
			proxy := &companyProxy{}
			go func() { _ = http.Serve(listener, proxy) }()
			defer listener.Close()
			password := filepath.Join(tree(t, map[string]string{"p": "me:p@ss\r\n"}), "p")
			must(t, w.SetNodeConfig(fmt.Sprintf("[proxy]\nurl = '%s://proxy.test:3128'\ncredentials_file = %q\ndirect = ['.corp.test']", scheme, password)))
			t.Cleanup(w.Internet.Move("api.test"))

			s, key := serveSite(t, "api.test"), madeUpKey("")
			id := box(t, agentvm, "-e", "KEY="+key, annotation("secret.KEY", "api.test"), "--dns-search", "corp.test", "--dns-option", "ndots:5",
				annotation("egress.allow", "api.test,other.test,neighbour.test,git.test:22,*.wild.test,db.corp.test,203.0.113.20"), tools)
			sh(t, id, ask+"ask https://api.test/; curl -s other.test 203.0.113.20 db.corp.test; nc git.test 22 < /dev/null; probe udp-ask 203.0.113.20:7").prints(
				"hello from api.test", "hello from other.test", "hello from 203.0.113.20", "hello from db.corp.test", strings.TrimSpace(world.Greeting), "refused")
			s.expect(t, "GET api.test/ Authorization=Bearer "+key)
			// What the proxy or the policy refuses, and everything once the proxy is gone, is not tried directly.
			reach(t, id, map[string]bool{"neighbour.test": false, "internal.wild.test": false, "wild.test": false})
			listener.Close()
			reach(t, id, map[string]bool{"other.test": false})

			proxy.mu.Lock()
			defer proxy.mu.Unlock()
			want := []string{"CONNECT api.test:443", "CONNECT other.test:80", "CONNECT 203.0.113.20:80", "CONNECT git.test:22", "CONNECT neighbour.test:80"}
			if !slices.Equal(slices.Compact(proxy.asked), want) {
				t.Errorf("the proxy was asked %q, want %q", proxy.asked, want)
			}
			for _, visit := range w.Internet.TakeVisits() {
				if strings.HasPrefix(visit, "udp") || strings.HasPrefix(visit, "tcp") && !strings.Contains(visit, ".81:") && visit != "tcp "+world.PrivateAddress+":80" {
					t.Errorf("the mock internet saw %q, which is not the proxy's", visit)
				}
			}
		})
	}
}
