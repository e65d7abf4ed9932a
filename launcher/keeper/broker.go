package keeper

import (
	"context"
	"errors"
	"os"

	"github.com/agentvm/agentvm/launcher/hostsecret"
	"github.com/agentvm/agentvm/launcher/project"
	"github.com/agentvm/agentvm/runtime/secrets/broker"
)

// Secrets says where the values come from that the keeper gives the sandbox's gateway.
type Secrets struct {
	Sources hostsecret.Config
}

// BrokerDir returns the directory that a sandbox's spec must have at [broker.Destination].
func BrokerDir(place project.Place) string { return place.Path("broker") }

// secretBroker answers the gateway. It is safe for concurrent use.
type secretBroker struct {
	values hostsecret.Values
}

func (b *secretBroker) configure(s Secrets) { b.values.Configure(s.Sources) }

// listen serves the gateway until the process ends.
func (b *secretBroker) listen(ctx context.Context, place project.Place) error {
	dir := BrokerDir(place)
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
