package gateway

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"github.com/sirupsen/logrus"
	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/header"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/runtime/audit"
)

// bench is a proxy between a guest that sends raw packets, and a dialer that
// records and opens no socket.
type bench struct {
	net.Conn
	proxy   *proxy
	mu      sync.Mutex
	dialled []netip.AddrPort
}

const hostsFile = `169.254.169.254 api.test
127.0.0.1 api.test
198.51.100.1 api.test
10.0.0.1 api.test a.wild.test
10.0.0.2 a.wild.test
203.0.113.1 a.wild.test
203.0.113.2 denied.test
`

func newBench(t testing.TB, annotations policy.Annotations) *bench {
	logrus.SetOutput(io.Discard)
	guest, ours := net.Pipe()
	b := &bench{Conn: guest}
	layer, policyErr := annotations.Settings()
	p, proxyErr := newProxy(Config{Network: layer.Policy().Network, NodeAddresses: []netip.Addr{netip.MustParseAddr("198.51.100.1")}}, b.dial, audit.NewReporter(io.Discard))
	path := filepath.Join(t.TempDir(), "hosts")
	writeErr := os.WriteFile(path, []byte(hostsFile), 0o644)
	hosts, openErr := os.Open(path)
	if err := errors.Join(policyErr, proxyErr, writeErr, openErr); err != nil {
		t.Fatal(err)
	}
	b.proxy = p
	p.resolver.SetHosts(hosts)
	go func() {
		_ = p.run(ours)
		ours.Close()
	}()
	t.Cleanup(func() {
		guest.Close()
		hosts.Close()
		p.link.Close()
	})
	return b
}

func (b *bench) dial(_ context.Context, _ string, addr netip.AddrPort) (net.Conn, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.dialled = append(b.dialled, addr)
	return nil, errors.New("the test has no network")
}

func (b *bench) takeDialled() []netip.AddrPort {
	b.mu.Lock()
	defer b.mu.Unlock()
	dialled := b.dialled
	b.dialled = nil
	return dialled
}

// syn returns the frame that opens a connection, as QEMU would send it.
func syn(to netip.AddrPort) []byte {
	segment := make(header.TCP, header.TCPMinimumSize)
	segment.Encode(&header.TCPFields{SrcPort: 40000, DstPort: to.Port(), DataOffset: header.TCPMinimumSize, Flags: header.TCPFlagSyn})
	target, ethernet := tcpip.AddrFromSlice(to.Addr().AsSlice()), make(header.Ethernet, header.EthernetMinimumSize)
	var packet []byte
	if to.Addr().Is4() {
		ip := make(header.IPv4, header.IPv4MinimumSize)
		ip.Encode(&header.IPv4Fields{TotalLength: 40, TTL: 64, Protocol: 6, SrcAddr: tcpip.AddrFrom4([4]byte{10, 4, 0, 2}), DstAddr: target})
		ip.SetChecksum(^ip.CalculateChecksum())
		packet = ip
		ethernet.Encode(&header.EthernetFields{Type: header.IPv4ProtocolNumber})
	} else {
		ip := make(header.IPv6, header.IPv6MinimumSize)
		ip.Encode(&header.IPv6Fields{PayloadLength: 20, HopLimit: 64, TransportProtocol: 6, SrcAddr: tcpip.AddrFrom16([16]byte{0xfd, 15: 2}), DstAddr: target})
		packet = ip
		ethernet.Encode(&header.EthernetFields{Type: header.IPv6ProtocolNumber})
	}
	frame := slices.Concat([]byte(ethernet), packet, []byte(segment))
	return append(binary.BigEndian.AppendUint32(nil, uint32(len(frame))), frame...)
}

// connect sends a SYN, and waits for the reset that either verdict ends in here.
func (b *bench) connect(t *testing.T, to netip.AddrPort) {
	t.Helper()
	var length uint32
	_, err := b.Write(syn(to))
	if err == nil {
		err = binary.Read(b, binary.BigEndian, &length)
	}
	reply := make([]byte, length)
	if _, readErr := io.ReadFull(b, reply); err != nil || readErr != nil {
		t.Fatal(err, readErr)
	}
	if flags := header.TCP(reply[len(reply)-header.TCPMinimumSize:]).Flags(); !flags.Contains(header.TCPFlagRst) {
		t.Fatalf("the reply to a SYN for %s has the flags %s", to, flags)
	}
}

func TestWhatIsDialled(t *testing.T) {
	const allow, deny, network = "io.agentvm.egress.allow", "io.agentvm.egress.deny", "io.agentvm.network"
	for _, c := range []struct {
		policy           policy.Annotations
		dialled, refused []string
	}{
		{nil, nil, []string{"203.0.113.1:80", "10.0.0.1:80", "169.254.169.254:80"}},
		{
			policy.Annotations{allow: "api.test *.wild.test"},
			[]string{"10.0.0.1:80", "203.0.113.1:443"},
			[]string{"169.254.169.254:80", "198.51.100.1:80", "10.0.0.2:80", "203.0.113.1:22", "203.0.113.9:80"},
		},
		{
			policy.Annotations{allow: "*:*", deny: "denied.test"},
			[]string{"203.0.113.9:22", "[2001:db8::1]:22"},
			[]string{"203.0.113.2:22", "10.0.0.1:80", "169.254.169.254:80", "[64:ff9b::a9fe:a9fe]:80", "[fd00:ec2::254]:80", "198.51.100.1:80"},
		},
		{
			policy.Annotations{network: "public private host"},
			[]string{"10.0.0.2:22", "198.51.100.1:22"},
			[]string{"169.254.169.254:80", "100.100.100.200:80"},
		},
		{policy.Annotations{allow: "169.254.169.254:80"}, []string{"169.254.169.254:80"}, []string{"169.254.169.254:81"}},
	} {
		b := newBench(t, c.policy)
		for _, text := range slices.Concat(c.dialled, c.refused) {
			to := netip.MustParseAddrPort(text)
			b.connect(t, to)
			if got, want := b.takeDialled(), slices.Contains(c.dialled, text); slices.Equal(got, []netip.AddrPort{to}) != want || len(got) > 1 {
				t.Errorf("under %q, a SYN for %s made the gateway dial %v", c.policy, to, got)
			}
		}
	}
}

func FuzzFrames(f *testing.F) {
	for _, to := range []string{"203.0.113.1:80", "203.0.113.1:53", "127.0.0.1:80", "0.0.0.0:80", "[::ffff:10.0.0.1]:80", "[::1]:80"} {
		f.Add(syn(netip.MustParseAddrPort(to))[4:])
	}
	b := newBench(f, policy.Annotations{"io.agentvm.egress.allow": "*"})
	go func() { _, _ = io.Copy(io.Discard, b) }()
	f.Fuzz(func(t *testing.T, frame []byte) {
		frame = frame[:min(len(frame), 1<<16)]
		if _, err := b.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(frame))), frame...)); err != nil {
			t.Fatal(err)
		}
		for _, addr := range b.takeDialled() {
			if policy.Classify(addr.Addr(), nil) != policy.Public || addr.Port() != 80 && addr.Port() != 443 {
				t.Errorf("dialled %s", addr)
			}
		}
	})
}

func TestConnectionsAreLimited(t *testing.T) {
	b := newBench(t, policy.Annotations{"io.agentvm.egress.allow": "*"})
	for b.proxy.flows.take() {
		continue
	}
	b.connect(t, netip.MustParseAddrPort("203.0.113.1:443"))
	if got := b.takeDialled(); len(got) > 0 {
		t.Errorf("past the limit the gateway dialled %v", got)
	}
}

// The learning mode opens only what is public.
func TestLearningDialsNothingElse(t *testing.T) {
	b := newBench(t, policy.Annotations{"io.agentvm.learn": "true", "io.agentvm.egress.deny": "denied.test"})
	for _, to := range []string{"169.254.169.254:80", "10.0.0.1:80", "198.51.100.1:80", "203.0.113.2:80", "203.0.113.9:22"} {
		b.connect(t, netip.MustParseAddrPort(to))
	}
	if got := b.takeDialled(); len(got) != 1 || got[0].Port() != 22 {
		t.Errorf("the gateway dialled %v", got)
	}
}
