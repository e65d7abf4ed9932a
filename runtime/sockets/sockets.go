// Package sockets lets a guest connect to Unix sockets of the host's.
//
// The guest listens in a socket's place. The host asks it for one client at a time, and
// joins that to a connection of its own. So the guest names nothing and starts nothing,
// and of its bytes only their lengths are read. Descriptors are not carried.
package sockets

import (
	"context"
	"fmt"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/containerd/log"

	"github.com/agentvm/agentvm/guest-agent/api"
	"github.com/agentvm/agentvm/runtime/guest"
)

const (
	// maxStreams bounds a sandbox's connections, each of which a guest can fill with
	// 256 KiB. Further clients wait in the guest.
	maxStreams = 256
	// maxSockets leaves most streams to connections, as each socket keeps one waiting.
	maxSockets = 64
)

// Forwarder serves one sandbox. It is safe for concurrent use.
type Forwarder struct {
	agent   *guest.Agent
	streams chan struct{}
	sockets chan struct{}
	last    atomic.Uint64
}

// NewForwarder returns one without sockets.
func NewForwarder(agent *guest.Agent) *Forwarder {
	return &Forwarder{agent: agent, streams: make(chan struct{}, maxStreams), sockets: make(chan struct{}, maxSockets)}
}

// Forward has the guest listen for target, at the path that it returns, until stop is
// called or life ends. Either ends the connections too.
func (f *Forwarder) Forward(life context.Context, target Target) (guestPath string, stop func(), err error) {
	select {
	case f.sockets <- struct{}{}:
	default:
		return "", nil, fmt.Errorf("a sandbox can have at most %d sockets", maxSockets)
	}
	socket := api.Socket(f.last.Add(1))
	if _, err := guest.Call(life, f.agent, api.ListenSocket, socket); err != nil {
		<-f.sockets
		return "", nil, err
	}
	granted, revoke := context.WithCancel(life)
	go f.serve(life, granted, socket, target)
	return socket.Path(), func() {
		revoke()
		_, _ = guest.Call(life, f.agent, api.CloseSocket, socket) // a guest that goes on listening reaches nothing
		<-f.sockets
	}, nil
}

func (f *Forwarder) serve(life, granted context.Context, socket api.Socket, target Target) {
	// A guest could fill the log.
	var warning sync.Once
	warn := func(err error) {
		if granted.Err() == nil {
			warning.Do(func() { log.G(life).WithError(err).Warnf("could not forward the socket %q", target.Socket.Name()) })
		}
	}
	for granted.Err() == nil {
		select {
		case f.streams <- struct{}{}:
		case <-granted.Done():
			return
		}
		// A request that was called off would leave the guest with a stream that it never ends.
		stream, err := f.agent.Accept(life, socket)
		if err != nil {
			warn(err)
			refuse(stream)
			<-f.streams
			// The guest may only be short of memory or descriptors.
			select {
			case <-time.After(time.Second):
			case <-granted.Done():
			}
			continue
		}
		go func() {
			defer func() { <-f.streams }()
			conn, err := target.dial(granted)
			if err != nil {
				warn(err)
				refuse(stream)
				return
			}
			defer context.AfterFunc(granted, func() { conn.Close() })()
			api.JoinSocket(stream, conn)
		}()
	}
}

// refuse ends a stream, if there is one, and waits until the guest has too.
func refuse(stream net.Conn) {
	if stream != nil {
		stream.Close()
		_, _ = io.Copy(io.Discard, stream)
	}
}
