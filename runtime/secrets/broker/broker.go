// Package broker is the protocol with which a sandbox's gateway asks its launcher for the secrets
// that change while it runs: logins, and values that come from a command or from a cloud's SDK.
//
//	gateway ──one stream for each call──> shim ──Unix socket──> launcher
//
// The launcher mounts a directory with its socket at [Destination]. The shim keeps that mount from
// the guest, and dials the socket for each call, because the jailed gateway cannot.
package broker

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/agentvm/agentvm/policy/signin"
)

const (
	// Destination is where a container's spec has the broker's directory.
	Destination = "/run/agentvm/broker"
	// SocketName is that of the socket in the directory.
	SocketName = "broker.sock"

	maxMessageBytes = 4 * signin.MaxMessageBytes
	// callTimeout leaves time for a command that asks its user to unlock something.
	callTimeout = 3 * time.Minute
)

// Operation is what a request asks for.
type Operation string

// The operations.
const (
	// Get returns the secret's current Credential.
	Get Operation = "get"
	// Reject says that a server has refused the request's Value.
	Reject Operation = "reject"
	// BeginSignIn fails unless the sandbox may sign in now.
	BeginSignIn Operation = "begin-sign-in"
	// SignIn stores the request's Tokens and Client as the login, and returns the Tokens for the guest.
	SignIn Operation = "sign-in"
	// Refresh renews the login if it needs that, and returns the Tokens for the guest.
	Refresh Operation = "refresh"
)

// Request is about one secret.
type Request struct {
	Operation Operation
	Secret    string
	Value     string        `json:",omitzero"`
	Tokens    signin.Tokens `json:",omitzero"`
	Client    signin.Client `json:",omitzero"`
}

// Reply answers a request. Its Tokens are placeholders, and its Error is shown to the guest.
type Reply struct {
	Credential Credential    `json:",omitzero"`
	Tokens     signin.Tokens `json:",omitzero"`
	Error      string        `json:",omitzero"`
}

// Handler answers requests. It is called concurrently.
type Handler func(context.Context, Request) (Reply, error)

// ErrUnreachable is the error of a call that got no answer.
var ErrUnreachable = errors.New("the sandbox's keeper on the host does not answer; `agentvm shell` starts it again")

// call makes one request on a new connection, and closes that.
func call(ctx context.Context, conn net.Conn, r Request) (reply Reply, err error) {
	defer conn.Close()
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	defer context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now()) })()
	if err = json.NewEncoder(conn).Encode(r); err == nil {
		err = json.NewDecoder(io.LimitReader(conn, maxMessageBytes)).Decode(&reply)
	}
	switch {
	case err != nil:
		return Reply{}, fmt.Errorf("%w (%w)", ErrUnreachable, err)
	case reply.Error != "":
		return Reply{}, errors.New(reply.Error)
	}
	return reply, nil
}

// Serve answers the calls that come to a listener, until that is closed. A handler's [ErrUnreachable] leaves a call unanswered.
func Serve(ctx context.Context, listener net.Listener, handle Handler) {
	serveEach(listener, func(conn net.Conn) {
		var r Request
		if json.NewDecoder(io.LimitReader(conn, maxMessageBytes)).Decode(&r) != nil {
			return
		}
		ctx, cancel := context.WithTimeout(ctx, callTimeout)
		defer cancel()
		reply, err := handle(ctx, r)
		if errors.Is(err, ErrUnreachable) {
			return
		} else if err != nil {
			reply = Reply{Error: err.Error()}
		}
		_ = json.NewEncoder(conn).Encode(reply) // the gateway may have given up
	})
}

// maxCalls bounds the calls under way at each end. Further ones wait.
const maxCalls = 64

func serveEach(listener net.Listener, serve func(net.Conn)) {
	room := make(chan struct{}, maxCalls)
	for {
		room <- struct{}{}
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		go func() {
			defer func() { <-room }()
			defer conn.Close()
			if conn.SetDeadline(time.Now().Add(callTimeout)) == nil {
				serve(conn)
			}
		}()
	}
}
