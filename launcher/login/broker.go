package login

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/sirupsen/logrus"
	"golang.org/x/time/rate"

	"github.com/agentvm/agentvm/policy/signin"
	"github.com/agentvm/agentvm/runtime/secrets/broker"
)

// Config is what a session tells the sandbox's keeper.
type Config struct {
	View
	Route Route
}

// Broker answers one sandbox's gateway about logins. It is safe for concurrent use.
type Broker struct {
	// permission returns the widest that any session in the sandbox has now.
	permission func() Permission
	transport  func(Route) (http.RoundTripper, error)
	// inFlight is how long a refresh by an agent on the host usually takes at most.
	inFlight time.Duration

	mu     sync.Mutex // guards config
	config Config
	states map[*signin.Flow]*flowState
}

// flowState is what a broker remembers of one flow.
type flowState struct {
	// mu guards the rest, and is held for a whole refresh.
	mu sync.Mutex
	// rejected is an access token that a server has refused.
	rejected string
	// offered is the client that the guest has named, for a login that has none.
	offered signin.Client
	// unsaved is a refreshed login that could not be written. Its refresh token is the only valid one.
	unsaved *Found
	// attempts bounds the refreshes that fail, or that a guest provokes.
	attempts *rate.Limiter
}

// NewBroker returns one that has no logins until it is configured.
func NewBroker(permission func() Permission) *Broker {
	b := &Broker{permission: permission, transport: Route.transport, inFlight: 2 * time.Second, states: map[*signin.Flow]*flowState{}}
	for _, flow := range signin.All {
		b.states[flow] = &flowState{attempts: rate.NewLimiter(rate.Every(10*time.Second), 5)}
	}
	return b
}

// Configure replaces the broker's config.
func (b *Broker) Configure(c Config) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.config = c
}

// Close waits for the refreshes under way, whose tokens would otherwise be lost, and starts no more.
func (b *Broker) Close() {
	for _, state := range b.states {
		state.mu.Lock()
		state.retrySave()
	}
}

// Handle answers a request about a flow's login.
func (b *Broker) Handle(ctx context.Context, flow *signin.Flow, r broker.Request) (broker.Reply, error) {
	b.mu.Lock()
	config, state := b.config, b.states[flow]
	b.mu.Unlock()
	if flow.Agent != config.Agent {
		return broker.Reply{}, fmt.Errorf("this sandbox does not run %s", flow.Agent)
	}
	state.mu.Lock()
	defer state.mu.Unlock()
	switch r.Operation {
	case broker.Get:
		found, err := b.current(ctx, config, flow, state)
		return broker.Reply{Credential: broker.Credential{Value: found.Access}}, err
	case broker.Reject:
		state.rejected = r.Value
		return broker.Reply{}, nil
	case broker.Refresh:
		state.offered = r.Client
		found, err := b.current(ctx, config, flow, state)
		return broker.Reply{Tokens: found.placeholders(flow).Tokens}, err
	case broker.BeginSignIn:
		_, err := b.maySignIn(config.View)
		return broker.Reply{}, err
	case broker.SignIn:
		permission, err := b.maySignIn(config.View)
		if err != nil {
			return broker.Reply{}, err
		}
		l := Login{Tokens: r.Tokens, Client: r.Client}
		return broker.Reply{Tokens: l.placeholders(flow).Tokens}, config.add(ctx, flow, l, permission.isForAll())
	}
	return broker.Reply{}, fmt.Errorf("unknown operation %.40q", r.Operation)
}

func (b *Broker) maySignIn(v View) (Permission, error) {
	permission := b.permission()
	logins, err := v.Logins()
	if permission == Asked || err == nil && permission != Never && len(logins) == 0 {
		return permission, nil
	}
	return Never, cmp.Or(err, fmt.Errorf("the sandbox may not sign in by itself, since that could be to a stranger's account; run `agentvm login %s` on the host", v.Agent))
}

// find returns the flow's login as it is stored.
func (s *flowState) find(v View, flow *signin.Flow) (Found, error) {
	if s.retrySave(); s.unsaved != nil {
		return *s.unsaved, nil
	}
	found, err := v.inSlot(formatOf(flow).slot)
	if err == nil && found.Flow != flow {
		return Found{}, fmt.Errorf("%s is not signed in; run `agentvm login %[1]s` on the host", flow.Agent)
	}
	return found, err
}

func (s *flowState) retrySave() {
	if s.unsaved == nil {
		return
	}
	if err := s.unsaved.place.save(s.unsaved.Login); err != nil {
		logrus.WithError(err).Warn("save the refreshed login")
		return
	}
	s.unsaved = nil
}

func (s *flowState) needsRefresh(l Login) bool {
	return l.Refresh != "" && (l.isDue() || l.Access == s.rejected)
}

// current returns the flow's login, refreshed if that is due. Sandboxes take turns, so that a refresh token is spent only once.
func (b *Broker) current(ctx context.Context, config Config, flow *signin.Flow, state *flowState) (Found, error) {
	found, err := state.find(config.View, flow)
	if err != nil || !state.needsRefresh(found.Login) {
		return found, err
	}
	unlock, err := config.Store.lock(ctx, flow)
	if err != nil {
		return Found{}, err
	}
	defer unlock()
	if found, err = state.find(config.View, flow); err != nil || !state.needsRefresh(found.Login) {
		return found, err
	}
	renewed, err := b.refreshBesideAgent(ctx, config, found, state)
	switch {
	case err == nil:
		return renewed, nil
	// A server says the same of a good token and the wrong client, and the guest has named this one.
	case errors.Is(err, errInvalid) && found.client(flow).ID == "":
		return Found{}, fmt.Errorf("%w; run `agentvm login %s` on the host", err, flow.Agent)
	case errors.Is(err, errInvalid):
		if err := config.Store.markInvalid(found.Login); err != nil {
			return Found{}, err
		}
		// The agent on the host may have refreshed it a moment ago, or another login may lie behind it.
		state.unsaved = nil
		if next, err := state.find(config.View, flow); err == nil && !state.needsRefresh(next.Login) {
			return next, nil
		}
		return Found{}, fmt.Errorf("%w; run `agentvm login %s` on the host", err, flow.Agent)
	case found.hasExpired():
		return Found{}, fmt.Errorf("the login could not be refreshed: %w", err)
	}
	logrus.WithError(err).Warn("refresh the login")
	return found, nil
}

// refreshBesideAgent is refresh, in turns with the agent on the host if the login is that agent's own. If the agent
// has refreshed it first, it returns the agent's tokens.
func (b *Broker) refreshBesideAgent(ctx context.Context, config Config, found Found, state *flowState) (Found, error) {
	file, onHost := found.place.(hostFile)
	if state.attempts.Tokens() < 1 {
		return found, errors.New("too many attempts have been made; try again in ten seconds")
	}
	if !onHost || state.unsaved != nil {
		return b.refresh(config, found, state)
	}
	claimed, err := file.claimed(ctx, found.Refresh, b.inFlight)
	defer claimed.claim.release()
	if err != nil {
		return found, err
	}
	now, _ := claimed.load() // one that cannot be read has no login
	if found.Login = now; now.Refresh != claimed.claim.refresh {
		return found, now.check()
	}
	found.place = claimed
	renewed, err := b.refresh(config, found, state)
	if claimed.claim.release(); errors.Is(err, errInvalid) {
		// An agent that could not be held off may have won, and be about to write its tokens.
		file.awaitOther(ctx, found.Refresh, b.inFlight)
	}
	return renewed, err
}

// refresh needs the store's lock. It runs to its end even if the guest has gone, since the server may have spent the token.
func (b *Broker) refresh(config Config, found Found, state *flowState) (Found, error) {
	client := cmp.Or(found.client(found.Flow), state.offered)
	if client.ID == "" {
		return found, fmt.Errorf("only %s itself can ask for that, which it does when it starts", found.Flow.Agent)
	}
	transport, err := b.transport(config.Route)
	if err != nil {
		return found, err
	}
	// A token that could not be saved must not be spent.
	if err := found.place.save(found.Login); err != nil && state.unsaved == nil {
		return found, err
	}
	ctx, cancel := context.WithTimeout(context.Background(), refreshTimeout)
	defer cancel()
	wasDue := found.isDue()
	if found.Login, err = refreshed(ctx, transport, found.Flow, found.Login, client); err != nil || !wasDue {
		state.attempts.Allow()
	}
	if err != nil {
		return found, err
	}
	state.unsaved, state.rejected = &found, ""
	state.retrySave()
	return found, nil
}
