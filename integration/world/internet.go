package world

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/agentvm/agentvm/runtime/netns"
)

// The mock internet's addresses. Documentation ranges count as public.
const (
	// NodeAddress is the world's own, on its link to the internet.
	NodeAddress = "198.51.100.1"
	NameServer  = "203.0.113.53"
	// APIAddress is shared by api.test and neighbour.test.
	APIAddress     = "203.0.113.10"
	APIAddress6    = "2001:db8:1::10"
	OtherAddress   = "203.0.113.20"
	PrivateAddress = "10.99.0.10"
	ProxyAddress   = "203.0.113.80"
)

// The internet is a second namespace that owns whole ranges, and has no way on.
const (
	worldLinks = `link set lo up
netns add internet
link add uplink type veth peer name eth0 netns internet
address add 198.51.100.1/30 dev uplink
address add 2001:db8::1/64 dev uplink nodad
link set uplink up
route add default via 198.51.100.2
route add default via 2001:db8::2
`
	internetLinks = `link set lo up
address add 198.51.100.2/30 dev eth0
address add 2001:db8::2/64 dev eth0 nodad
address add 203.0.113.1/24 dev lo
address add 10.99.0.1/24 dev lo
address add 2001:db8:1::10/128 dev lo
link set eth0 up
route add 10.4.0.0/14 via 198.51.100.1
route add 2001:db8:4::/48 via 2001:db8::1
`
)

// Internet is the mock servers, and a record of what reached them.
type Internet struct {
	// Namespace is where the servers are.
	Namespace *os.File

	// Certificate is the servers', and the only one that the world believes.
	Certificate tls.Certificate
	// moved holds addresses by name, and sites handlers by host.
	moved, sites sync.Map
	// SSH, while it is set, serves port 22 in place of the [Greeting].
	SSH atomic.Pointer[func(net.Conn)]

	mu     sync.Mutex
	visits []string
}

func startInternet(ctx context.Context) (*Internet, error) {
	if err := ip(ctx, worldLinks); err != nil {
		return nil, err
	}
	if err := ip(ctx, internetLinks, "-netns", "internet"); err != nil {
		return nil, err
	}
	// On the machine it may be a link to somewhere else.
	_ = os.Remove("/etc/resolv.conf")
	if err := os.WriteFile("/etc/resolv.conf", []byte("nameserver "+NameServer+"\n"), 0o644); err != nil {
		return nil, err
	}
	namespace, err := os.Open("/run/netns/internet")
	if err != nil {
		return nil, err
	}
	i := &Internet{Namespace: namespace}
	if i.Certificate, err = installCertificate(); err != nil {
		return nil, err
	}
	return i, netns.Do(namespace, func() error {
		_, err := i.ServeDNS(ctx, NameServer+":53")
		if err != nil {
			return err
		}
		if err := i.serveWeb(ctx); err != nil {
			return err
		}
		if err := i.serveGreeter(ctx); err != nil {
			return err
		}
		return i.serveUDPEcho(ctx)
	})
}

func ip(ctx context.Context, script string, args ...string) error {
	cmd := exec.CommandContext(ctx, "ip", append(args, "-batch", "-")...)
	cmd.Stdin = strings.NewReader(script)
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("ip: %w: %s", err, output)
	}
	return nil
}

func listen(ctx context.Context, address string) (net.Listener, error) {
	return new(net.ListenConfig).Listen(ctx, "tcp", address)
}

func (i *Internet) record(visit string) {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.visits = append(i.visits, visit)
}

// TakeVisits returns what has reached the servers since the last call, sorted
// and without repeats: "dns NAME", "tcp ADDRESS:PORT", "udp ADDRESS:PORT",
// "tls NAME" and "http HOST".
func (i *Internet) TakeVisits() []string {
	i.mu.Lock()
	defer i.mu.Unlock()
	visits := i.visits
	i.visits = nil
	slices.Sort(visits)
	return slices.Compact(visits)
}
