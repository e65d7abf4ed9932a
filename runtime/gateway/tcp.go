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
	defer f.end(nil)
	// From here on no change of the rules can pass it by.
	defer p.open.add(f)()
	err := cmp.Or(f.admit(), f.checkRoute())
	if err == nil && !p.flows.take() {
		err = f.refuse(f.likelyName(), fmt.Sprintf("the sandbox has %d connections open", maxFlows))
	}
	if refused, ok := errors.AsType[refusal](err); ok {
		p.reporter.Report(refused.Decision)
		request.Complete(true)
		return
	}
	defer p.flows.release()
	f.entry = p.reporter.Begin(f.decision(f.likelyName()))
	server, err := f.connect(f.life)
	if err != nil {
		f.report(err)
		request.Complete(true)
		return
	}
	defer server.Close()
	guest := link.Accept(request)
	if guest == nil {
		f.report(nil)
		return
	}
	defer guest.Close()
	f.report(f.serve(guest, server))
}

func (t target) connect(ctx context.Context) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	if t.isDirect() {
		return t.proxy.dial(ctx, "tcp", t.addr)
	}
	return t.tunnel(ctx)
}

// report ends the flow's record. One that was refused before anything passed has only the refusal's.
func (f *flow) report(err error) {
	if errors.Is(err, sniff.ErrMalformed) {
		err = f.refuse(f.likelyName(), err.Error())
	}
	if refused, ok := errors.AsType[refusal](cmp.Or(context.Cause(f.life), err)); ok {
		f.entry.Drop()
		f.proxy.reporter.Report(refused.Decision)
		return
	}
	if !errors.Is(err, io.EOF) {
		f.entry.Fail(err)
	}
	f.entry.End()
}
