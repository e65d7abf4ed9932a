package gateway

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/sirupsen/logrus"
	"gvisor.dev/gvisor/pkg/tcpip/transport/tcp"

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
		p.serveDNS(ctx, request, peer)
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
	if guest := link.Accept(request); guest != nil {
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

// relayTo relays an admitted connection, and judges it further if it must.
func relayTo(t target, guest *link.Conn, server net.Conn) error {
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
