package login

import (
	"strings"
	"testing"
	"time"

	"github.com/agentvm/agentvm/policy/signin"
	"github.com/agentvm/agentvm/runtime/secrets/broker"
)

func TestAGuestsClientCannotEndALogin(t *testing.T) {
	v, _ := newView(t, "gemini")
	must(t, v.Store.entry(shared, signin.Gemini).save(expiringIn(-time.Hour)))
	_, err := newBroker(v, &rotating{issued: 1}, Never).Handle(t.Context(), signin.Gemini, broker.Request{Operation: broker.Refresh, Client: signin.Client{ID: "another"}})
	if logins, _ := v.Logins(); err == nil || len(logins) != 1 {
		t.Errorf("got %v, and then %v", err, logins)
	}
}

func TestALowerTierSignsInForItselfAlone(t *testing.T) {
	v, _ := newView(t, "claude")
	must(t, v.Store.entry(shared, signin.Claude).save(expiringIn(time.Hour)))
	elsewhere := v
	v.KeepsSignIns, elsewhere.Homes = true, []string{"other"}
	b := newBroker(v, nil, Asked)
	_, err := b.Handle(t.Context(), signin.Claude, broker.Request{Operation: broker.SignIn, Tokens: signin.Tokens{Access: "a-new-token"}})
	if here, there := get(t, b, signin.Claude), get(t, newBroker(elsewhere, nil, Never), signin.Claude); err != nil || here != "a-new-token" || there != "access-0" {
		t.Errorf("got %q here and %q elsewhere, %v", here, there, err)
	}
}

func TestAHomeCannotFillTheStore(t *testing.T) {
	v, h := newView(t, "claude")
	write(t, h.Dir+"/.claude/.credentials.json", strings.Replace(samples[0].text, "real-refresh", strings.Repeat("r", 1<<20), 1))
	if moved, err := v.Store.Migrate(t.Context(), h); len(moved) > 0 || err != nil {
		t.Errorf("moved %v, %v", moved, err)
	}
}
