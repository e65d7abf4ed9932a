package gateway

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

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
	peer := link.EndsOf(request.ID()).Peer
	if peer.Port() == names.Port {
		p.serveDNS(context.Background(), request, peer)
		return
	}
	f := &flow{target: p.target(context.Background(), peer)}
	f.life, f.end = context.WithCancelCause(context.Background())
	// From here on no change of the rules can pass it by.
	p.open.add(f)
	err := cmp.Or(f.admit(), f.checkRoute())
	if err == nil && !p.flows.take() {
		err = f.refuse(f.likelyName(), fmt.Sprintf("the sandbox has %d connections open", maxFlows))
	}
	if err == nil {
		f.entry = p.reporter.Begin(f.decision(f.likelyName()))
		f.server, err = f.connect(f.life)
	}
	if err != nil {
		f.finish(err)
		request.Complete(true)
	} else if f.guest = link.Accept(request); f.guest == nil {
		f.finish(nil)
	} else {
		f.serve()
	}
}

func (t target) connect(ctx context.Context) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	if t.isDirect() {
		return t.proxy.dial(ctx, "tcp", t.addr)
	}
	return t.tunnel(ctx)
}

// finish puts a flow on record, and releases it. One that was refused before anything
// passed has only the refusal's record.
func (f *flow) finish(err error) {
	if errors.Is(err, sniff.ErrMalformed) {
		err = f.refuse(f.likelyName(), err.Error())
	}
	refused, isRefused := errors.AsType[refusal](cmp.Or(context.Cause(f.life), err))
	if f.entry != nil {
		if isRefused {
			f.entry.Drop()
		} else if !errors.Is(err, io.EOF) {
			f.entry.Fail(err)
		}
		f.entry.End()
		f.proxy.flows.release()
	}
	if isRefused {
		f.proxy.reporter.Report(refused.Decision)
	}
	f.proxy.open.remove(f)
	if f.disarm != nil {
		f.disarm()
	}
	f.end(nil)
	if f.guest != nil {
		f.guest.Close()
	}
	if f.server != nil {
		f.server.Close()
	}
}
