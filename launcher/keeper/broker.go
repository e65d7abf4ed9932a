package keeper

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"

	"github.com/agentvm/agentvm/launcher/hostsecret"
	"github.com/agentvm/agentvm/launcher/login"
	"github.com/agentvm/agentvm/launcher/project"
	"github.com/agentvm/agentvm/policy/signin"
	"github.com/agentvm/agentvm/runtime/secrets/broker"
)

// Secrets says where the values come from that the keeper gives the sandbox's gateway.
type Secrets struct {
	Sources hostsecret.Config
	Logins  login.Config
}

// BrokerDir returns the directory that a sandbox's spec must have at [broker.Destination].
func BrokerDir(place project.Place) string { return place.Path("broker") }

// secretBroker answers the gateway. It is safe for concurrent use.
type secretBroker struct {
	place  project.Place
	values hostsecret.Values
	logins *login.Broker
	// checking is held while the sessions' permissions are looked at.
	checking sync.Mutex
	// hasSources and hasLogins are set once a session has said where those are.
	hasSources, hasLogins atomic.Bool
}

func newSecretBroker(place project.Place) *secretBroker {
	b := &secretBroker{place: place}
	b.logins = login.NewBroker(b.permission)
	return b
}

// configure is not called concurrently.
func (b *secretBroker) configure(r Request) {
	switch {
	case r.Secrets != nil:
		b.values.Configure(r.Secrets.Sources)
		b.logins.Configure(r.Secrets.Logins)
		b.hasSources.Store(true)
		b.hasLogins.Store(true)
	case r.Logins != nil && !b.hasLogins.Load():
		b.logins.Configure(*r.Logins)
		b.hasLogins.Store(true)
	}
}

func signInCondition(p login.Permission) string { return fmt.Sprint("sign-in-", int(p)) }

// Permit lets the sandbox sign in until the returned file is closed, or its process ends.
func Permit(place project.Place, p login.Permission) (*os.File, error) {
	return place.Hold(signInCondition(p))
}

// permission returns the widest that a session holds.
func (b *secretBroker) permission() login.Permission {
	b.checking.Lock()
	defer b.checking.Unlock()
	p := login.Asked
	for p > login.Never && !b.place.IsHeld(signInCondition(p)) {
		p--
	}
	return p
}

// listen serves the gateway until the process ends.
func (b *secretBroker) listen(ctx context.Context) error {
	dir := BrokerDir(b.place)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	listener, err := listenAt(dir, broker.SocketName)
	if err == nil {
		go broker.Serve(ctx, listener, b.handle)
	}
	return err
}

func (b *secretBroker) handle(ctx context.Context, r broker.Request) (reply broker.Reply, err error) {
	flow := signin.Named(r.Secret)
	if flow != nil && b.hasLogins.Load() {
		return b.logins.Handle(ctx, flow, r)
	}
	// The gateway then goes on with the value that it had from an earlier keeper.
	if !b.hasSources.Load() {
		return reply, broker.ErrUnreachable
	}
	switch r.Operation {
	case broker.Get:
		reply.Credential, err = b.values.Get(ctx, r.Secret)
	case broker.Reject:
		b.values.Reject(r.Secret, r.Value)
	default:
		err = errors.New("the secret is no login")
	}
	return reply, err
}
