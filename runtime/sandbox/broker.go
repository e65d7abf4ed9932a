package sandbox

import (
	"context"
	"net"
	"os"
	"slices"

	"github.com/containerd/log"
	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/runtime/bundle"
	"github.com/agentvm/agentvm/runtime/fdpass"
	"github.com/agentvm/agentvm/runtime/gateway"
	"github.com/agentvm/agentvm/runtime/paths"
	"github.com/agentvm/agentvm/runtime/secrets/broker"
)

func isBrokerMount(m specs.Mount) bool { return m.Destination == broker.Destination }

// brokerDir returns the host's directory with the launcher's broker, or "" if there is none.
// A pod has none: its author must not choose a socket for the shim to dial.
func brokerDir(b *bundle.Bundle) string {
	if i := slices.IndexFunc(b.Spec.Mounts, isBrokerMount); i >= 0 && !b.InPod() {
		return b.Path(b.Spec.Mounts[i].Source)
	}
	return ""
}

// relayBroker connects the gateway to the launcher's broker, for as long as the sandbox lives.
func (s *Sandbox) relayBroker(g *gateway.Gateway) error {
	if s.brokerDir == "" {
		return nil
	}
	dir, err := os.OpenFile(s.brokerDir, unix.O_PATH|unix.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	context.AfterFunc(s.life, func() { dir.Close() })
	ours, theirs, err := fdpass.ConnPair()
	if err != nil {
		return err
	}
	defer theirs.Close()
	context.AfterFunc(s.life, func() { ours.Close() })
	// By descriptor, since the directory's path can be too long for a socket's address.
	socket := paths.OfFD(dir.Fd()) + "/" + broker.SocketName
	s.parts.Go(func() {
		if err := broker.Relay(ours, func() (net.Conn, error) { return new(net.Dialer).DialContext(s.life, "unix", socket) }); err != nil {
			log.G(s.life).WithError(err).Warn("relay the gateway's calls to the broker")
		}
	})
	return g.SetBroker(s.life, theirs)
}
