package gateway

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"os"
	"slices"
	"time"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/runtime/audit"
	"github.com/agentvm/agentvm/runtime/gateway/inspect"
	"github.com/agentvm/agentvm/runtime/gateway/link"
	"github.com/agentvm/agentvm/runtime/gateway/sniff"
)

// restricts reports whether the requests to a name at the address are the policy's business.
func (t target) restricts(name policy.Name) bool {
	d, inspector := t.destination(name), t.proxy.inspector.Load()
	return t.egress().HasRequestRules(d) || inspector != nil && inspector.HasSecrets(d)
}

// needsInspection takes the host that the guest stated. Without a name there, any of the address's counts.
func (t target) needsInspection(host string) bool {
	name := nameIn(host)
	return t.egress().InspectsAll() || t.restricts(name) || name.IsZero() && slices.ContainsFunc(t.names, t.restricts)
}

func (f *flow) refuseProtocol() error {
	return f.refuse(f.likelyName(), "the host is inspected, so it takes only HTTP and HTTPS")
}

// awaitOpening holds both sides until the guest has spoken. If the server speaks first
// it is no web server, and the guest would wait for ever.
func (f *flow) awaitOpening(guest *link.Conn, server net.Conn) (sniff.Opening, error) {
	watched := make(chan error, 1)
	go func() {
		n, err := server.Read(make([]byte, 1))
		if n > 0 {
			err = f.refuseProtocol()
		}
		if errors.Is(err, os.ErrDeadlineExceeded) {
			err = nil
		} else {
			guest.Abort()
		}
		watched <- err
	}()
	opening, err := sniff.Open(guest, f.addr.Port())
	_ = server.SetReadDeadline(time.Now())
	err = cmp.Or(<-watched, err)
	_ = server.SetReadDeadline(time.Time{})
	return opening, err
}

// inspect hands the flow to the inspector. server is its first connection there.
func (f *flow) inspect(guest *link.Conn, opening sniff.Opening, server net.Conn) error {
	f.inspected.Store(true)
	f.state(opening.Protocol, opening.Host)
	inspector, session := f.proxy.inspector.Load(), inspect.Flow{Guest: replaying(guest, opening), OnRequest: f.entry.Drop}
	protocol := audit.HTTP
	switch {
	case inspector == nil, opening.Protocol != sniff.TLS && opening.Protocol != sniff.HTTP:
		return f.refuseProtocol()
	case opening.Protocol == sniff.TLS:
		if err := f.judgeStated(sniff.TLS, opening.Host); err != nil {
			f.explain(guest, opening, err)
			return err
		}
		protocol, session.Host = audit.HTTPS, cmp.Or(nameIn(opening.Host).String(), f.addr.Addr().String())
	}
	first := make(chan net.Conn, 1)
	first <- server
	session.Dial = func(ctx context.Context) (net.Conn, error) {
		select {
		case conn := <-first:
			return conn, nil
		default:
			return f.connect(ctx)
		}
	}
	session.Judge = func(host, method, path string) (policy.Destination, audit.Decision) {
		f.stated.Store(&statement{sniff.HTTP, host})
		d := f.judgeRequest(host, method, path)
		d.Protocol, d.Request = protocol, method+" "+path
		return f.destination(nameIn(host)), d
	}
	f.entry.Fail(errors.New("no valid request was made"))
	return inspector.Serve(f.life, session)
}

func (t target) judgeRequest(host, method, path string) audit.Decision {
	name := nameIn(host)
	if refused, ok := errors.AsType[refusal](t.judgeStated(sniff.HTTP, host)); ok {
		return refused.Decision
	}
	d := t.decision(name)
	if i := slices.IndexFunc(t.names, t.restricts); name.IsZero() && i >= 0 && !t.restricts(name) {
		return d.Refused("the address is that of " + t.names[i].String() + ", whose requests are checked by name")
	}
	if verdict := t.egress().JudgeRequest(t.destination(name), method, path); !verdict.Allowed {
		return d.With(verdict)
	} else if verdict.By != "" {
		d.Rule = verdict.By
	}
	return d
}

// replayed is a connection with its first bytes put back.
type replayed struct {
	*link.Conn
	from io.Reader
}

func replaying(guest *link.Conn, opening sniff.Opening) net.Conn {
	return replayed{guest, opening.Bytes}
}

func (r replayed) Read(p []byte) (int, error) { return r.from.Read(p) }
