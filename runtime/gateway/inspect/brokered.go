package inspect

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/runtime/secrets"
	"github.com/agentvm/agentvm/runtime/secrets/broker"
	"github.com/agentvm/agentvm/runtime/secrets/scrub"
)

// maxRemembered is how many of one secret's values from the broker are still scrubbed from responses.
const maxRemembered = 3

// brokered gets values from the launcher's broker, and scrubs those along with the shim's.
type brokered struct {
	// call is nil in a sandbox without a broker.
	call broker.Handler

	mu sync.Mutex // guards the rest
	// static are the shim's values, and recent the broker's by name, oldest first.
	static secrets.Set
	recent map[string][]broker.Credential
	// built is nil after either has changed.
	built *scrub.Scrubber
}

func (b *brokered) setStatic(set secrets.Set) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.static, b.built = set, nil
}

// get asks for each request, since another sandbox can have renewed the value. Without an answer it uses the last one.
func (b *brokered) get(ctx context.Context, name string) (broker.Credential, error) {
	if b.call == nil {
		return broker.Credential{}, errors.New("the sandbox has no value for it")
	}
	reply, err := b.call(ctx, broker.Request{Operation: broker.Get, Secret: name})
	b.mu.Lock()
	defer b.mu.Unlock()
	known := b.recent[name]
	if errors.Is(err, broker.ErrUnreachable) && len(known) > 0 {
		return known[len(known)-1], nil
	}
	if err != nil {
		return broker.Credential{}, err
	}
	if len(known) == 0 || !slices.Equal(known[len(known)-1].Texts(), reply.Credential.Texts()) {
		b.recent[name], b.built = append(known[max(len(known)+1-maxRemembered, 0):], reply.Credential), nil
	}
	return reply.Credential, nil
}

// reject returns once the broker knows, so that the guest's next try gets a new value.
func (b *brokered) reject(ctx context.Context, name, value string) {
	_, _ = b.call(ctx, broker.Request{Operation: broker.Reject, Secret: name, Value: value}) // the guest gets the server's refusal either way
}

// currentScrubber returns one for every value so far.
func (b *brokered) currentScrubber() *scrub.Scrubber {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.built != nil {
		return b.built
	}
	pairs := b.static.Pairs()
	for name, credentials := range b.recent {
		for _, c := range credentials {
			for _, text := range c.Texts() {
				if len(text) >= policy.MinSecretBytes {
					pairs = append(pairs, scrub.Pair{Value: text, Placeholder: policy.Placeholder(name, text)})
				}
			}
		}
	}
	b.built = scrub.New(pairs)
	return b.built
}
