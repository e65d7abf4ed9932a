//go:build integration

package integration

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/integration/world"
	"github.com/agentvm/agentvm/runtime/netns"
)

// reach requires that curl, given each case's arguments, succeeds or fails as the case says.
func reach(t *testing.T, id string, cases map[string]bool) {
	t.Helper()
	for args, want := range cases {
		r := sh(t, id, "curl -fksS --max-time 60 "+args)
		if got := strings.HasPrefix(r.stdout, "hello from"); got != want || strings.Contains(r.stderr, "timed out") {
			t.Errorf("curl %s: reached = %v, want %v without a timeout: %s", args, got, want, r.stderr)
		}
	}
}

func TestDefaultDeniesEverything(t *testing.T) {
	begin(t)
	id := hostile(t)
	reach(t, id, map[string]bool{"api.test": false, world.APIAddress: false, "https://" + world.APIAddress: false, world.PrivateAddress: false})
	sh(t, id, `
		nslookup api.test `+world.OtherAddress+` | grep -c NXDOMAIN
		printf '\0\32\0\1\1\0\0\1\0\0\0\0\0\0\3api\4test\0\0\1\0\1' | nc `+world.NameServer+` 53 | od -An -tx1 -j5 -N1
		ping -c 1 -W 1 `+world.APIAddress+` > /dev/null || echo no ping`).prints("2", " 83", "no ping")
	expectVisits(t)
}

func TestRulesByName(t *testing.T) {
	begin(t)
	id := hostile(t, annotation("egress.allow", "API.test. *.wild.test,other.test:8080,db.corp.test,node.test"), annotation("egress.deny", "secret.wild.test"))
	reach(t, id, map[string]bool{
		"api.test": true, "https://api.test": true, "api.test:8080": false,
		"other.test:8080": true, "other.test": false,
		"a.wild.test": true, "deep.b.wild.test": true, "wild.test": false, "secret.wild.test": false,
		// An exact name may be private, and a wildcard may not. Neither reaches the node.
		"db.corp.test": true, "internal.wild.test": false, "node.test": false,
	})
	for _, visit := range w.Internet.TakeVisits() {
		if slices.Contains([]string{"dns wild.test", "dns secret.wild.test", "http internal.wild.test", "tcp " + world.OtherAddress + ":80"}, visit) {
			t.Errorf("the mock internet saw %q", visit)
		}
	}
	if want := "blocked the lookup of secret.wild.test: denied by secret.wild.test"; !strings.Contains(w.Log(), want) {
		t.Errorf("the log lacks %q", want)
	}
}

func TestRulesByAddress(t *testing.T) {
	begin(t)
	id := hostile(t, annotation("egress.allow", "203.0.113.0/28,10.99.0.10:8080"), annotation("egress.deny", "203.0.113.11"))
	reach(t, id, map[string]bool{
		"203.0.113.10": true, "203.0.113.10:8080": true, "https://203.0.113.10": true,
		"203.0.113.11": false, "203.0.113.16": false,
		"10.99.0.10:8080": true, "10.99.0.10": false,
		"api.test": false, // an address rule opens no DNS
	})
}

func TestTwoNamesOnOneAddress(t *testing.T) {
	begin(t)
	id := hostile(t, annotation("egress.allow", "api.test,other.test"))
	reach(t, id, map[string]bool{"api.test": true, "other.test": true})
	reach(t, id, map[string]bool{
		"neighbour.test": false,
		"--resolve neighbour.test:80:" + world.APIAddress + " neighbour.test":          false,
		"--resolve neighbour.test:443:" + world.APIAddress + " https://neighbour.test": false,
		"-H 'Host: neighbour.test' api.test":                                           false,
		world.APIAddress:                                                               false,
		"https://" + world.APIAddress:                                                  false,
		// An allowed name, at an address that is not its own.
		"--resolve api.test:443:" + world.OtherAddress + " https://api.test": false,
		"--resolve api.test:443:203.0.113.99 https://api.test":               false,
	})
	// The second request goes over the first one's connection.
	sh(t, id, "curl -s api.test --next -H 'Host: neighbour.test' api.test").prints(
		"hello from api.test", "agentvm blocked neighbour.test:80 ("+world.APIAddress+"): no rule allows it; run `agentvm allow neighbour.test:80`")
	// Neither does a first line that is no request make the rest pass unread.
	sh(t, id, `printf 'PRI * HTTP/2.0\r\n\r\nGET / HTTP/1.1\r\nHost: neighbour.test\r\n\r\n' | nc api.test 80; true`).prints()
	for _, visit := range w.Internet.TakeVisits() {
		if strings.Contains(visit, "neighbour") || strings.HasPrefix(visit, "tls") || strings.Contains(visit, ".99:") {
			t.Errorf("the mock internet saw %q", visit)
		}
	}
}

func TestServerSpeaksFirst(t *testing.T) {
	begin(t)
	run(t, annotation("egress.allow", "git.test:22,git.test:23"), busybox, "sh", "-c", `
		nc git.test 22 < /dev/null
		printf 'no line end' | nc git.test 22 | tail -n 1; echo
		for port in 23 80; do nc git.test $port 2>&1 | grep -o refused; done`,
	).prints(strings.TrimSpace(world.Greeting), "no line end", "refused", "refused")
}

func TestTransfersAreWhole(t *testing.T) {
	begin(t)
	const size = 32 << 20
	sum := world.Sum(world.Noise(size))
	run(t, annotation("egress.allow", "api.test"), tools, "sh", "-ec", fmt.Sprintf(`
		curl -fsS -o /dev/shm/f 'api.test/noise?bytes=%d'
		curl -fsS -T /dev/shm/f api.test/sum
		curl -fsS -T - api.test/sum < /dev/shm/f
		curl -fksS --http2 -T /dev/shm/f https://api.test/sum`, size)).prints(sum, sum, sum)
}

// serveOnNode serves the mock's pages on the world's own addresses, and returns the port.
func serveOnNode(t *testing.T) string {
	t.Helper()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", ":0")
	must(t, err)
	server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: w.Internet}}
	server.Start()
	t.Cleanup(server.Close)
	return fmt.Sprint(listener.Addr().(*net.TCPAddr).Port)
}

func TestProfiles(t *testing.T) {
	node := world.NodeAddress + ":" + serveOnNode(t)
	for name, c := range map[string]struct {
		flags                        []string
		https, http, private, onNode bool
	}{
		"untrusted":      {flags: []string{annotation("profile", "untrusted")}},
		"ai-agent":       {flags: []string{annotation("profile", "ai-agent")}, https: true},
		"container":      {flags: []string{containerProfile}, https: true, http: true, private: true, onNode: true},
		"public":         {flags: []string{annotation("network", "public")}, https: true, http: true},
		"private":        {flags: []string{annotation("network", "private")}, private: true},
		"host":           {flags: []string{annotation("network", "host")}, onNode: true},
		"none drops all": {flags: []string{containerProfile, annotation("network", "none"), annotation("egress.allow", "other.test:80")}, http: true},
	} {
		t.Run(name, func(t *testing.T) {
			begin(t)
			id := box(t, agentvm, append(c.flags, "--privileged", tools)...)
			// The verdicts are the same with the guest's own rules, and without.
			for range 2 {
				reach(t, id, map[string]bool{"https://other.test": c.https, "other.test": c.http, world.PrivateAddress: c.private, node: c.onNode})
				sh(t, id, "probe flush-rules").ok()
			}
		})
	}
}

func TestAddressThatTheNodeGainsLater(t *testing.T) {
	begin(t)
	const added = "192.0.2.77"
	port := serveOnNode(t)
	id := box(t, agentvm, annotation("network", "public"), tools)
	execute(t, nil, "ip", "address", "add", added+"/32", "dev", "uplink").ok()
	t.Cleanup(func() { execute(t, nil, "ip", "address", "del", added+"/32", "dev", "uplink").ok() })
	reach(t, id, map[string]bool{added + ":" + port: false})
}

func TestHostsFile(t *testing.T) {
	begin(t)
	id := box(t, agentvm, "--privileged", "--add-host", "added.test:"+world.OtherAddress, "--add-host", "unlisted.test:203.0.113.99",
		annotation("egress.allow", "added.test,api.test"), tools)
	reach(t, id, map[string]bool{"added.test": true, "unlisted.test": false})
	// The gateway believes these files, so not even root may rewrite them.
	sh(t, id, `for f in /etc/hosts /etc/resolv.conf; do
		mount -o remount,bind,rw $f; echo '203.0.113.99 api.test' >> $f || echo refused; done`).prints("refused", "refused")

	dir := tree(t, map[string]string{"hosts": ""})
	run(t, "-v", dir+":/src", "-v", dir+"/hosts:/etc/hosts", busybox, "true").fails("could rewrite it through /src")
	// kubelet makes a subPath so.
	alias := filepath.Join(tree(t, map[string]string{"alias": ""}), "alias")
	must(t, unix.Mount(dir+"/hosts", alias, "", unix.MS_BIND, ""))
	t.Cleanup(func() { must(t, unix.Unmount(alias, 0)) })
	run(t, "-v", alias+":/etc/hosts:ro", "-v", dir+":/src", busybox, "true").fails("could rewrite it through /src")
	run(t, containerProfile, busybox, "sh", "-c", "echo '203.0.113.99 own.test' >> /etc/hosts; wget -qO- own.test").prints("hello from own.test")
}

func TestSearchDomains(t *testing.T) {
	begin(t)
	id := box(t, agentvm, "--dns-search", "nowhere.test", "--dns-search", "corp.test", "--dns-option", "ndots:5",
		annotation("egress.allow", "db,api.test"), tools)
	reach(t, id, map[string]bool{"db": true, "api.test": true, "other.test": false})
	if visits := w.Internet.TakeVisits(); slices.ContainsFunc(visits, func(v string) bool { return strings.Contains(v, "other") }) {
		t.Errorf("a denied name left the gateway: %q", visits)
	}
}

func TestResolverOnThePodsLoopback(t *testing.T) {
	begin(t)
	id := box(t, agentvm, "--dns", "127.0.0.11", annotation("egress.allow", "api.test"), tools)
	pod, err := os.Open(fmt.Sprintf("/proc/%d/ns/net", process(t, holderProcess).Pid))
	must(t, err)
	defer pod.Close()
	var stop func()
	must(t, netns.Do(pod, func() error {
		stop, err = w.Internet.ServeDNS(t.Context(), "127.0.0.11:53")
		return err
	}))
	defer stop()
	reach(t, id, map[string]bool{"api.test": true, "other.test": false})
}

func TestHostNetwork(t *testing.T) {
	begin(t)
	// An earlier test's bridge loses its carrier in its own time.
	state := func() string {
		return execute(t, nil, "sh", "-c", "ip -o link show up | cut -d: -f2; ip route | sed 's/linkdown //'; iptables -S; ss -Hltn").ok().stdout
	}
	node, before := world.NodeAddress+":"+serveOnNode(t), state()
	id := box(t, agentvm, "--net", "host", "--privileged", annotation("egress.allow", "dual.test"), tools)
	reach(t, id, map[string]bool{"-4 dual.test": true, "-6 dual.test": true, "other.test": false, node: false})
	sh(t, id, "httpd -p 8099; ip link set eth0 down").ok()
	if after := state(); after != before {
		t.Errorf("the host's network changed from\n%s\nto\n%s", before, after)
	}
}

func TestNoNetwork(t *testing.T) {
	begin(t)
	run(t, "--net", "none", containerProfile, busybox, "sh", "-c",
		"wget -qO- "+world.APIAddress+" 2>&1 | grep -o unreachable; ping -c 1 127.0.0.1 > /dev/null").prints("unreachable")
}

// The server closes first, which leaves the gateway's end in TIME-WAIT.
func TestSourcePortCanBeUsedAgain(t *testing.T) {
	begin(t)
	run(t, annotation("egress.allow", "api.test"), tools, "sh", "-ec", `for i in 1 2; do
		curl -sS --local-port 40000 --connect-timeout 20 --ignore-content-length -H 'Connection: close' http://api.test/; sleep 1; done`).
		prints("hello from api.test", "hello from api.test")
}
