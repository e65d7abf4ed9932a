package gateway

import (
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"sync/atomic"

	"github.com/agentvm/agentvm/runtime/audit"
	"github.com/agentvm/agentvm/runtime/gateway/inspect"
	"github.com/agentvm/agentvm/runtime/gateway/link"
	"github.com/agentvm/agentvm/runtime/gateway/pump"
	"github.com/agentvm/agentvm/runtime/gateway/sniff"
)

// flow is a TCP connection of the guest's.
type flow struct {
	target
	// life ends when the flow is over, or with a refusal when it must be.
	life  context.Context
	end   context.CancelCauseFunc
	entry *audit.Entry
	// stated is what the guest last said in it. It is nil until then, unless nothing will be judged.
	stated    atomic.Pointer[statement]
	inspected atomic.Bool
}

type statement struct {
	protocol sniff.Protocol
	host     string
}

// flowSet holds the open flows, so that a change of the rules reaches them.
type flowSet struct {
	mu    sync.Mutex
	flows map[*flow]bool
}

func (s *flowSet) add(f *flow) (remove func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.flows[f] = true
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.flows, f)
	}
}

// review ends the flows that the rules now in force would refuse or inspect.
func (s *flowSet) review() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for f := range s.flows {
		err, stated := f.admit(), f.stated.Load()
		if stated != nil {
			err = errors.Join(err, f.judgeStated(stated.protocol, stated.host))
		}
		if refused, ok := errors.AsType[refusal](err); ok && refused.denied {
			f.end(refused)
		} else if stated != nil && !f.inspected.Load() && f.needsInspection(stated.host) {
			f.end(f.refuse(nameIn(stated.host), "the host has become a secret's, and this connection is not inspected"))
		}
	}
}

// state notes what the guest says, before that is judged.
func (f *flow) state(protocol sniff.Protocol, host string) {
	f.stated.Store(&statement{protocol, host})
	if name := nameIn(host); f.leadsHere(name) {
		if d := f.decision(name); d.Verdict != audit.Blocked {
			f.entry.Amend(func(entry *audit.Decision) { *entry = d })
		}
	}
}

// serve carries an admitted connection, and judges it further if it must.
func (f *flow) serve(guest *link.Conn, server net.Conn) error {
	defer context.AfterFunc(f.life, func() {
		guest.Abort()
		reset(server)
	})()
	r := &relay{guest: guest, server: server, sent: &f.entry.Sent, received: &f.entry.Received}
	switch {
	case f.needsInspection(""):
		opening, err := f.awaitOpening(guest, server)
		if err != nil {
			return err
		}
		if f.needsInspection(opening.Host) {
			return f.inspect(guest, opening, server)
		}
		return r.run(func() error { return f.forward(r, opening) })
	case f.dependsOnName():
		return r.run(func() error {
			opening, err := sniff.Open(guest, f.addr.Port())
			if err != nil {
				return err
			}
			return f.forward(r, opening)
		})
	}
	f.state(sniff.Other, "")
	if err := f.admit(); err != nil {
		return err // the rules have changed since it was dialled
	}
	return r.run(func() error { return pump.Copy(f.glancing(r.toServer()), guest) })
}

// glancing notes the name in the first bytes, for the record and for a later deny. It holds nothing back.
func (f *flow) glancing(server io.Writer) io.Writer {
	first := true
	return pump.WriterFunc(func(p []byte) (int, error) {
		if first {
			first = false
			f.state(sniff.Glance(p, f.addr.Port()))
		}
		return server.Write(p)
	})
}

// forward passes on what the guest sends, as far as the names in it are allowed.
func (f *flow) forward(r *relay, opening sniff.Opening) error {
	return sniff.Stream{
		Server: r.toServer(), NextReply: r.nextReply,
		Judge: func(protocol sniff.Protocol, host string) error {
			f.state(protocol, host)
			err := f.judgeStated(protocol, host)
			if err == nil && f.needsInspection(host) {
				err = f.refuse(nameIn(host), "the host is inspected, and this connection is not")
			}
			if err != nil {
				f.explain(r.guest, opening, err)
			}
			return err
		},
	}.Forward(opening)
}

// accessDenied is the TLS alert of that name.
const accessDenied = "\x15\x03\x03\x00\x02\x02\x31"

// explain tells the client why it got nowhere, as well as its protocol can.
func (f *flow) explain(guest *link.Conn, opening sniff.Opening, err error) {
	refused, _ := errors.AsType[refusal](err)
	switch inspector := f.proxy.inspector.Load(); {
	case opening.Protocol == sniff.HTTP:
		inspect.Forbid(guest, refused.Decision)
	case opening.Protocol == sniff.TLS && inspector != nil && !nameIn(opening.Host).IsZero():
		inspector.Explain(f.life, replaying(guest, opening), nameIn(opening.Host).String(), refused.Decision)
	case opening.Protocol == sniff.TLS:
		_, _ = io.WriteString(guest, accessDenied)
	}
}
