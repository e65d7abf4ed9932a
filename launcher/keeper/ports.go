package keeper

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net"
	"slices"

	"github.com/agentvm/agentvm/launcher/box"
	"github.com/agentvm/agentvm/launcher/inside"
	"github.com/agentvm/agentvm/policy"
)

// maxConnections bounds those of all ports together. More wait.
const maxConnections = 256

// ports listens on the host's loopback only. Each connection is an exec, so nothing here reads what a guest sends.
type ports struct {
	box *box.Box
	// added are those of `agentvm port`.
	ofPolicy, added []policy.PublishedPort
	open            map[policy.PublishedPort]net.Listener
	slots           chan struct{}
}

func newPorts(b *box.Box) ports {
	return ports{box: b, open: map[policy.PublishedPort]net.Listener{}, slots: make(chan struct{}, maxConnections)}
}

func (p *ports) change(ctx context.Context, r Request) (reply Reply) {
	closing := func(port policy.PublishedPort) bool {
		return slices.ContainsFunc(r.Close, func(other policy.PublishedPort) bool { return other.Host == port.Host })
	}
	p.ofPolicy, p.added = slices.DeleteFunc(p.ofPolicy, closing), slices.DeleteFunc(append(p.added, r.Open...), closing)
	wanted := slices.Concat(p.ofPolicy, p.added)
	for port, listener := range p.open {
		if !slices.Contains(wanted, port) {
			listener.Close()
			delete(p.open, port)
		}
	}
	for _, port := range slices.Concat(r.Ports, r.Open) {
		if p.open[port] != nil {
			continue
		}
		listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: int(port.Host)})
		if err != nil {
			reply.Problems = append(reply.Problems, fmt.Sprintf("the port %d is not published: %v", port.Host, err))
			continue
		}
		p.open[port] = listener
		go p.serve(ctx, listener, port.Guest)
	}
	reply.Ports = slices.SortedFunc(maps.Keys(p.open), func(a, b policy.PublishedPort) int { return cmp.Compare(a.Host, b.Host) })
	return reply
}

func (p *ports) closeAll() {
	for _, listener := range p.open {
		listener.Close()
	}
	clear(p.open)
}

// serve ends a port's connections when it is closed.
func (p *ports) serve(ctx context.Context, listener net.Listener, guest uint16) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
		p.slots <- struct{}{}
		go func() {
			defer func() { <-p.slots }()
			defer conn.Close()
			ctx, hangUp := context.WithCancel(ctx)
			defer hangUp()
			// The client sees any failure as the end of its connection.
			_, _ = p.box.Run(ctx, box.Process{Args: []string{inside.Program, inside.Connect, fmt.Sprint(guest)}, Stdin: conn, Stdout: box.OnFailure(conn, hangUp)})
		}()
	}
}
