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
func (f *flow) awaitOpening() (sniff.Opening, error) {
	guest, server, watched := f.guest, f.server, make(chan error, 1)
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

// inspect hands the flow to the inspector, which finishes it unless there is an error.
func (f *flow) inspect(opening sniff.Opening) error {
	f.inspected.Store(true)
	f.state(opening.Protocol, opening.Host)
	inspector, session := f.proxy.inspector.Load(), inspect.Flow{
		Guest: replaying(f.guest, opening), OnRequest: f.entry.Drop, OnClose: func() { f.finish(nil) },
		OnlyGranted: func(d policy.Destination) bool { return f.egress().OnlyGranted(d) },
		OnMalformed: func() {
			f.proxy.reporter.Report(f.decision(f.likelyName()).Refused("what it sent is no HTTP request, or has too large a head"))
		},
	}
	protocol := audit.HTTP
	switch {
	case inspector == nil, opening.Protocol != sniff.TLS && opening.Protocol != sniff.HTTP:
		return f.refuseProtocol()
	case opening.Protocol == sniff.TLS:
		if err := f.judgeStated(sniff.TLS, opening.Host); err != nil {
			f.explain(opening, err)
			return err
		}
		protocol, session.Host = audit.HTTPS, cmp.Or(nameIn(opening.Host).String(), f.addr.Addr().String())
	}
	// The first connection is used only while the server is sure to have kept it.
	unused := time.AfterFunc(inspect.FreshFor, func() { f.server.Close() })
	session.Dial = func(ctx context.Context) (net.Conn, error) {
		if unused.Stop() {
			return f.server, nil
		}
		return f.connect(ctx)
	}
	judgeBy := func(rules requestRules) inspect.Judge {
		return func(host, method, path string) (policy.Destination, audit.Decision) {
			if opening.Protocol == sniff.HTTP {
				f.note(statement{sniff.HTTP, host})
			}
			d := f.judgeRequest(rules, host, method, path)
			d.Protocol, d.Request = protocol, method+" "+path
			return f.destination(nameIn(host)), d
		}
	}
	session.Judge, session.JudgeTransfer = judgeBy((*policy.Egress).JudgeRequest), judgeBy((*policy.Egress).JudgeTransfer)
	session.OpenForTransfers = f.proxy.egress.openForTransfers
	return inspector.Serve(f.life, session)
}

// requestRules is a method of [policy.Egress] that judges a request.
type requestRules func(e *policy.Egress, d policy.Destination, method, path string) policy.Verdict

func (t target) judgeRequest(rules requestRules, host, method, path string) audit.Decision {
	name := nameIn(host)
	if refused, ok := errors.AsType[refusal](t.judgeStated(sniff.HTTP, host)); ok {
		return refused.Decision
	}
	d := t.decision(name)
	if i := slices.IndexFunc(t.names, t.restricts); name.IsZero() && i >= 0 && !t.restricts(name) {
		return d.Refused("the address is that of " + t.names[i].String() + ", whose requests are checked by name")
	}
	if verdict := rules(t.egress(), t.destination(name), method, path); !verdict.Allowed {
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
