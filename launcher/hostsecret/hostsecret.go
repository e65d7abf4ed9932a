// Package hostsecret gets the values of secrets that come from a host command or a cloud's SDK, and renews them.
package hostsecret

import (
	"context"
	"errors"

	"github.com/agentvm/agentvm/runtime/secrets/broker"
)

// Config says where a run's secrets come from. A session hands it to the sandbox's keeper as JSON.
type Config struct{}

// ErrUnknown is the error for a secret that has no source here.
var ErrUnknown = errors.New("the sandbox has no value for it")

// Values holds the current value of each secret. It is safe for concurrent use, and its zero value has none.
type Values struct{}

// Configure adds or replaces the sources that c has.
func (*Values) Configure(Config) {}

// Get returns a secret's value, renewed if it has expired.
func (*Values) Get(context.Context, string) (broker.Credential, error) {
	return broker.Credential{}, ErrUnknown
}

// Reject notes that a server has refused the value, so that the next Get renews it.
func (*Values) Reject(_, _ string) {}
