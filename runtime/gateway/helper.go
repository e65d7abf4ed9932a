package gateway

import (
	"errors"
	"io"
	"log"
	"net/netip"
	"os"
	"runtime"
	"runtime/debug"

	"github.com/sirupsen/logrus"
	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/runtime/audit"
	"github.com/agentvm/agentvm/runtime/fdpass"
	"github.com/agentvm/agentvm/runtime/gateway/inspect"
	"github.com/agentvm/agentvm/runtime/jail"
	"github.com/agentvm/agentvm/runtime/secrets"
)

const role jail.Role[request] = "agentvm-gateway"

// request has one field set.
type request struct {
	// Start comes first, and once.
	Start *Config
	// NodeAddresses replaces those of the Config.
	NodeAddresses *[]netip.Addr
	// Ports replaces the ports that are open to peers.
	Ports *[]Port
	// Network replaces that of the Config, as far as egress goes.
	Network *policy.Network
	// Roots are the certificates by which servers are believed, in PEM. They come before any Inspection.
	Roots      []byte
	Inspection *Inspection
	// Finish has all that is under way reported.
	Finish bool
	// Broker says that the descriptor leads to the launcher's broker. It comes before any Inspection.
	Broker bool
	// File says what the descriptor that comes with the request is.
	File NameFile
}

// Config is what a gateway starts with.
type Config struct {
	Network policy.Network
	// NodeAddresses are the host's own.
	NodeAddresses []netip.Addr
	Upstream      *Upstream
}

// Inspection is what a gateway needs to open TLS. The authority never changes.
type Inspection struct {
	Authority inspect.Authority
	Secrets   secrets.Set
}

// The descriptors that a gateway inherits.
const (
	linkFD = 3 + iota
	auditFD
)

// gcPercent trades a little time for memory, nearly all of which is that of idle flows.
const gcPercent = 25

// ballastBytes are never touched, and so take no memory. The collector counts them, and would
// otherwise run for each megabyte that passes through a gateway with few flows.
const ballastBytes = 24 << 20

func (c Config) confinement() jail.Confinement {
	confinement := jail.Confinement{
		User:            jail.OwnUser(),
		InternetSockets: true,
		Syscalls:        []string{"connect", "pread64", "recvfrom", "sendto", "setsockopt", "shutdown"},
	}
	if len(c.Network.Ingress) > 0 {
		confinement.Capabilities = []uintptr{unix.CAP_NET_BIND_SERVICE}
		confinement.Syscalls = append(confinement.Syscalls, "accept4", "bind", "listen")
	}
	return confinement
}

// Dispatch runs the gateway if this process was started as one.
func Dispatch() { role.Dispatch(serve) }

func serve() jail.Handler[request] {
	var p *proxy
	return func(r request, files []*os.File) (err error) {
		switch {
		case r.Start != nil && p == nil:
			p, err = start(*r.Start)
		case p == nil:
			err = errors.New("not started")
		case r.NodeAddresses != nil:
			p.nodeAddresses.Store(r.NodeAddresses)
		case r.Ports != nil:
			p.inbound.set(*r.Ports)
		case r.Network != nil:
			p.egress.setNetwork(*r.Network)
			p.review()
		case r.Roots != nil:
			p.setRoots(r.Roots)
		case r.Inspection != nil && p.roots.Load() != nil:
			err = p.setInspection(*r.Inspection)
		case r.Finish:
			p.resolver.Finish()
			p.reporter.Finish()
		case r.Broker && len(files) == 1:
			err = p.setBroker(files[0])
		case r.File == ResolvConf && len(files) == 1:
			p.resolver.SetResolvConf(files[0])
		case r.File == Hosts && len(files) == 1:
			p.resolver.SetHosts(files[0])
		default:
			err = errors.New("unknown request")
		}
		return err
	}
}

func start(c Config) (*proxy, error) {
	conn, err := fdpass.Conn(os.NewFile(linkFD, "link"))
	if err != nil {
		return nil, err
	}
	debug.SetGCPercent(gcPercent)
	// net/http would log what a server sent unasked, which can hold a secret.
	log.SetOutput(io.Discard)
	p, err := newProxy(c, dial, audit.NewReporter(os.NewFile(auditFD, "audit")))
	if err != nil {
		return nil, err
	}
	go func() {
		defer runtime.KeepAlive(make([]byte, ballastBytes))
		// When QEMU hangs up, its end is the one that the shim should report.
		if err := p.run(conn); err != nil {
			logrus.Fatal(err)
		}
	}()
	return p, nil
}
