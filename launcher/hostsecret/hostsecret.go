// Package hostsecret gets the values of secrets that come from a host command or a cloud's SDK, and renews them.
package hostsecret

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"sync"
	"time"

	"github.com/sirupsen/logrus"
	"golang.org/x/time/rate"

	"github.com/agentvm/agentvm/runtime/secrets/broker"
)

// Config says where a run's secrets come from. A session hands it to the sandbox's keeper as JSON.
type Config struct {
	// Environ is the environment of the commands.
	Environ []string `json:",omitempty"`
	Sources []Source `json:",omitempty"`
}

// ErrUnknown is the error for a secret that has no source here.
var ErrUnknown = errors.New("export it on the host, or store it with `agentvm secret set`, and run again")

// The guest can provoke rejections, and a command can prompt its user. So only a renewal that is due is free.
const (
	extraRunInterval = 30 * time.Second
	extraRunBurst    = 4
)

// Values holds the current value of each secret. It is safe for concurrent use, and its zero value has none.
type Values struct {
	// now is time.Now if it is nil.
	now func() time.Time

	mu      sync.Mutex // guards entries, and all that they hold
	entries map[string]*entry
}

// entry is one source. Secrets that have the same command share it.
type entry struct {
	source  Source
	environ []string
	// value is empty until a run has succeeded.
	value Value
	// suspect is set if the value was rejected, or could not be renewed.
	suspect   bool
	extraRuns *rate.Limiter
	// running is closed when the run that is under way ends.
	running chan struct{}
}

func (v *Values) time() time.Time {
	if v.now == nil {
		return time.Now()
	}
	return v.now()
}

// Configure adds or replaces the sources that c has. One that is unchanged and brings no value keeps the value that it has.
func (v *Values) Configure(c Config) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.entries == nil {
		v.entries = map[string]*entry{}
	}
	for _, source := range c.Sources {
		if old := v.entries[source.Secrets[0]]; old != nil && source.First == nil && reflect.DeepEqual(old.source.Origin, source.Origin) {
			for _, name := range source.Secrets {
				v.entries[name] = old
			}
			continue
		}
		e := &entry{source: source, environ: c.Environ, extraRuns: rate.NewLimiter(rate.Every(extraRunInterval), extraRunBurst)}
		if source.First != nil {
			e.value = *source.First
		}
		for _, name := range source.Secrets {
			v.entries[name] = e
		}
	}
}

// Get returns a secret's value, renewed if it has expired. If that fails, it returns the old value.
func (v *Values) Get(ctx context.Context, name string) (broker.Credential, error) {
	v.mu.Lock()
	e := v.entries[name]
	if e == nil {
		v.mu.Unlock()
		return broker.Credential{}, ErrUnknown
	}
	running := v.renewIfDue(ctx, e)
	v.mu.Unlock()
	if running != nil {
		select {
		case <-running:
		case <-ctx.Done():
			return broker.Credential{}, context.Cause(ctx)
		}
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	if e.value.Credential.Value == "" {
		// The guest reads this error, and the command's own words are not for it.
		return broker.Credential{}, fmt.Errorf("%s failed on the host; run agentvm again to see why", e.source.kind())
	}
	return e.value.Credential, nil
}

// renewIfDue returns nil unless a run is under way. v.mu must be held.
func (v *Values) renewIfDue(ctx context.Context, e *entry) <-chan struct{} {
	now := v.time()
	due := e.value.Credential.Value == "" || !e.value.RenewAt.IsZero() && !now.Before(e.value.RenewAt)
	if e.running != nil || !due && !e.suspect || e.suspect && !e.extraRuns.AllowN(now, 1) {
		return e.running
	}
	e.running = make(chan struct{})
	// The run outlasts the request that began it, since others wait for it too.
	go func() {
		value, err := e.source.fetch(context.WithoutCancel(ctx), e.environ, nil, v.time)
		v.mu.Lock()
		defer v.mu.Unlock()
		if e.suspect = err != nil || !value.RenewAt.IsZero() && !value.RenewAt.After(v.time()); err == nil {
			e.value = value
		} else {
			logrus.WithError(err).Warn("a secret could not be renewed")
		}
		close(e.running)
		e.running = nil
	}()
	return e.running
}

// Reject notes that a server has refused the value, so that the next Get renews it.
func (v *Values) Reject(name, value string) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if e := v.entries[name]; e != nil && e.value.Credential.Value == value {
		e.suspect = true
	}
}
