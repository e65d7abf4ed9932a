package gateway

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/sirupsen/logrus"
	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/adapters/gonet"
	"gvisor.dev/gvisor/pkg/tcpip/transport/tcp"
	"gvisor.dev/gvisor/pkg/waiter"

	"github.com/agentvm/agentvm/runtime/gateway/link"
	"github.com/agentvm/agentvm/runtime/gateway/names"
	"github.com/agentvm/agentvm/runtime/gateway/sniff"
)

// dialTimeout is a little over the time for which Linux repeats a SYN.
const dialTimeout = 130 * time.Second

// handleTCP runs one connection from its SYN. The guest's handshake completes
// only after the gateway's own has, so a closed port looks closed.
func (p *proxy) handleTCP(request *tcp.ForwarderRequest) {
	ctx, peer := context.Background(), link.EndsOf(request.ID()).Peer
	if !p.flows.take() {
		logrus.Warnf("refused a connection to %s: the sandbox has %d open", peer, maxFlows)
		request.Complete(true)
		return
	}
	defer p.flows.release()
	if peer.Port() == names.Port {
		if guest := accept(request); guest != nil {
			p.serveDNS(ctx, guest, peer)
			guest.Close()
		}
		return
	}
	t := p.target(ctx, peer)
	server, err := p.connect(ctx, t)
	if err != nil {
		report(t, err)
		request.Complete(true)
		return
	}
	defer server.Close()
	if guest := accept(request); guest != nil {
		defer guest.Close()
		report(t, relayTo(t, guest, server))
	}
}

func (p *proxy) connect(ctx context.Context, t target) (net.Conn, error) {
	if err := t.admit(); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	return p.dial(ctx, "tcp", t.addr)
}

// report logs what the policy stopped. Other errors are the network's ordinary ones.
func report(t target, err error) {
	if refused, ok := errors.AsType[refusal](err); ok {
		logrus.Warn(refused)
	} else if errors.Is(err, sniff.ErrMalformed) {
		logrus.Warn(refusal{t.addr.String(), err.Error()})
	}
}

// guestConn is the gateway's end of a connection with the guest.
type guestConn struct {
	*gonet.TCPConn
	endpoint tcpip.Endpoint
}

// accept completes the guest's handshake, or returns nil.
func accept(request *tcp.ForwarderRequest) *guestConn {
	var queue waiter.Queue
	endpoint, err := request.CreateEndpoint(&queue)
	request.Complete(err != nil)
	if err != nil {
		return nil
	}
	return &guestConn{TCPConn: gonet.NewTCPConn(&queue, endpoint), endpoint: endpoint}
}

// abortDelay lets what was written reach the guest, since a reset throws away
// whatever is still queued here. The stack cannot say when that is nothing.
const abortDelay = 100 * time.Millisecond

// abort resets the connection.
func (c *guestConn) abort() {
	time.Sleep(abortDelay)
	c.endpoint.Abort()
}

// relayTo relays an admitted connection, and judges it further if it must.
func relayTo(t target, guest *guestConn, server net.Conn) error {
	r := &relay{guest: guest, server: server}
	if !t.dependsOnName() {
		return r.run(r.copyToServer)
	}
	return r.run(sniff.Stream{
		Guest: guest, Server: r.toServer(), Port: t.addr.Port(), NextReply: r.nextReply,
		Judge: func(protocol sniff.Protocol, host string) error {
			err := t.judgeStated(protocol, host)
			if err != nil && protocol == sniff.HTTP {
				explain(guest, err)
			}
			return err
		},
	}.Forward)
}

// explain tells an HTTP client why its request went nowhere.
func explain(guest net.Conn, err error) {
	body := "agentvm " + err.Error() + "\n"
	_, _ = fmt.Fprintf(guest, "HTTP/1.1 403 Forbidden\r\nContent-Type: text/plain\r\nContent-Length: %d\r\nConnection: close\r\n\r\n%s", len(body), body)
}
