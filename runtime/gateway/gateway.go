// Package gateway is a sandbox's only way to the network.
//
// No packet from a guest is ever forwarded. A jailed process ends each flow in
// gVisor's network stack, judges it by the policy, and dials from the pod's
// network namespace. So whatever the host applies to that namespace still holds.
package gateway

import (
	"context"
	"net/netip"
	"os"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/runtime/jail"
)

// Gateway is a running gateway.
type Gateway struct{ *jail.Process[request] }

// Start starts a gateway in the pod's namespace, on its end of QEMU's network socket.
// It writes its decisions to reports.
func Start(ctx context.Context, c Config, namespace, socket, reports *os.File) (*Gateway, error) {
	process, err := role.Start(ctx, c.confinement(), jail.Network{Namespace: namespace}, socket, reports)
	if err != nil {
		return nil, err
	}
	if err := process.Call(ctx, request{Start: &c}); err != nil {
		process.Stop()
		return nil, err
	}
	return &Gateway{process}, nil
}

// SetNodeAddresses tells the gateway that the host's addresses have changed.
func (g *Gateway) SetNodeAddresses(ctx context.Context, addresses []netip.Addr) error {
	return g.Call(ctx, request{NodeAddresses: &addresses})
}

// SetNetwork replaces the egress rules, and ends the flows that they deny.
func (g *Gateway) SetNetwork(ctx context.Context, n policy.Network) error {
	return g.Call(ctx, request{Network: &n})
}

// SetRoots gives the certificates, in PEM, by which servers and the proxy are believed.
func (g *Gateway) SetRoots(ctx context.Context, pem []byte) error {
	return g.Call(ctx, request{Roots: append([]byte{'\n'}, pem...)})
}

// SetBroker hands over a connection to the launcher's broker. It must precede [Gateway.SetInspection].
func (g *Gateway) SetBroker(ctx context.Context, socket *os.File) error {
	return g.Call(ctx, request{Broker: true}, socket)
}

// SetInspection must follow [Gateway.SetRoots]. Until it is called, what must be inspected is refused.
func (g *Gateway) SetInspection(ctx context.Context, i Inspection) error {
	return g.Call(ctx, request{Inspection: &i})
}

// Finish has the gateway report the flows that are open, and stops it.
func (g *Gateway) Finish() { g.StopAfter(request{Finish: true}) }

// SetPorts opens these ports to peers, and closes all others.
func (g *Gateway) SetPorts(ctx context.Context, ports []Port) error {
	ports = append([]Port{}, ports...) // nil would be no request at all
	return g.Call(ctx, request{Ports: &ports})
}

// NameFile is the path, in a container, of a file that says what names mean.
type NameFile string

// The gateway believes these files, so a guest under any egress rule must not
// be able to change them.
const (
	ResolvConf NameFile = "/etc/resolv.conf"
	Hosts      NameFile = "/etc/hosts"
)

// SetNameFile hands over the host's file that the launcher mounts at name.
func (g *Gateway) SetNameFile(ctx context.Context, name NameFile, file *os.File) error {
	return g.Call(ctx, request{File: name}, file)
}
