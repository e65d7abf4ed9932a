package gateway

import (
	"context"
	"errors"
	"io"
	"net"
	"slices"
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
	life context.Context
	end  context.CancelCauseFunc
	// entry is set once it has been admitted, and then server and guest as each connects.
	entry  *audit.Entry
	server net.Conn
	guest  *link.Conn
	// disarm keeps the end of life from resetting them.
	disarm    func() bool
	inspected atomic.Bool

	mu sync.Mutex
	// stated is what the guest has said in it.
	stated []statement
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

func (s *flowSet) add(f *flow) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.flows[f] = true
}

func (s *flowSet) remove(f *flow) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.flows, f)
}

func (s *flowSet) review() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for f := range s.flows {
		f.review()
	}
}

// review ends the flow if the rules now in force would deny or inspect it.
func (f *flow) review() {
	f.mu.Lock()
	stated := f.stated
	f.mu.Unlock()
	endIfDenied := func(err error) {
		if refused, ok := errors.AsType[refusal](err); ok && refused.denied {
			f.end(refused)
		}
	}
	endIfDenied(f.admit())
	for _, s := range stated {
		if endIfDenied(f.judgeStated(s.protocol, s.host)); !f.inspected.Load() && f.needsInspection(s.host) {
			f.end(f.refuse(nameIn(s.host), "the host has become a secret's, and this connection is not inspected"))
		}
	}
}

// note keeps a statement for [flow.review]. Of the later ones, only the address's own names can matter.
func (f *flow) note(s statement) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if name := nameIn(s.host); !name.IsZero() {
		s.host = name.String()
	}
	switch {
	case len(f.stated) == 0 || f.stated[0] == statement{} && len(f.stated) == 1:
		f.stated = []statement{s}
	case f.leadsHere(nameIn(s.host)) && !slices.Contains(f.stated, s):
		f.stated = append(slices.Clip(f.stated), s)
	}
}

// state notes what the guest says, before that is judged.
func (f *flow) state(protocol sniff.Protocol, host string) {
	f.note(statement{protocol, host})
	if name := nameIn(host); f.leadsHere(name) {
		if d := f.decision(name); d.Verdict != audit.Blocked {
			f.entry.Become(d)
		}
	}
}

// serve starts to carry an admitted connection, and to judge it further if it must. It
// sees to it that the flow is finished.
func (f *flow) serve() {
	f.disarm = context.AfterFunc(f.life, func() {
		f.guest.Abort()
		reset(f.server)
	})
	switch {
	case f.needsInspection(""):
		if opening, err := f.awaitOpening(); err != nil {
			f.finish(err)
		} else if !f.needsInspection(opening.Host) {
			f.relay(func(r *relay) error { return f.forward(r, opening) })
		} else if err := f.inspect(opening); err != nil {
			f.finish(err)
		}
	case f.dependsOnName():
		f.relay(func(r *relay) error {
			opening, err := sniff.Open(f.guest, f.addr.Port())
			if err != nil {
				return err
			}
			return f.forward(r, opening)
		})
	default:
		f.state(sniff.Other, "")
		f.relay(func(r *relay) error {
			// The rules may have changed since it was found to need no judging.
			if f.review(); f.life.Err() != nil {
				return f.life.Err()
			}
			return pump.Copy(f.glancing(r.toServer()), f.guest)
		})
	}
}

// relay takes a new goroutine, because the stack of the one that judged the flow would
// be most of its memory for as long as it lasts.
func (f *flow) relay(forward func(*relay) error) {
	r := &relay{guest: f.guest, server: f.server, sent: &f.entry.Sent, received: &f.entry.Received}
	go func() { f.finish(r.run(func() error { return forward(r) })) }()
}

// glancing notes the name in the first bytes, for the record and for a later deny. It holds nothing back.
func (f *flow) glancing(server io.Writer) io.Writer {
	first := true
	return pump.WriterFunc(func(p []byte) (int, error) {
		if first {
			first = false
			f.state(sniff.Glance(p, f.addr.Port()))
			if f.review(); f.life.Err() != nil {
				return 0, f.life.Err()
			}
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
				err = f.refuse(nameIn(host), "the host is inspected, so it takes a connection of its own, to an address that the sandbox's resolver gave")
			}
			if err != nil {
				f.explain(opening, err)
			}
			return err
		},
	}.Forward(opening)
}

// accessDenied is the TLS alert of that name.
const accessDenied = "\x15\x03\x03\x00\x02\x02\x31"

// explain tells the client why it got nowhere, as well as its protocol can.
func (f *flow) explain(opening sniff.Opening, err error) {
	guest := f.guest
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
