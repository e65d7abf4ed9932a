package login

import (
	"strings"
	"testing"

	"github.com/agentvm/agentvm/policy/signin"
)

func migrated(t *testing.T, agent string) (View, Home) {
	v, h := newView(t, agent)
	_, err := v.Store.Migrate(t.Context(), h)
	must(t, err)
	return v, h
}

func accessInUse(t *testing.T, v View, flow *signin.Flow) string {
	found, err := v.inSlot(formatOf(flow).slot)
	must(t, err)
	return found.Access
}

func TestAnEnteredCredentialLeavesTheHomeAndWaits(t *testing.T) {
	for _, s := range samples {
		t.Run(s.flow.Secret, func(t *testing.T) {
			v, h := migrated(t, s.flow.Agent)
			must(t, v.Store.entry(shared, s.flow).save(Login{Tokens: signin.Tokens{Access: "the-older-one"}}))
			s.plant(t, h)
			taken, err := v.TakeEntered(h)
			if len(taken) != 1 || err != nil || h.HasReal(v.Agent) || strings.Contains(contents(t, h.Dir), "real-") || accessInUse(t, v, s.flow) != "the-older-one" {
				t.Fatalf("took %v (%v), and left %s", taken, err, contents(t, h.Dir))
			}
			waiting, err := v.Entered()
			if len(waiting) != 1 || err != nil || !strings.HasSuffix(s.access, waiting[0].Ending()) {
				t.Fatalf("%+v wait (%v)", waiting, err)
			}
			must(t, v.Accept(t.Context(), waiting[0]))
			elsewhere := v
			elsewhere.Homes = []string{"other"}
			if here, there := accessInUse(t, v, s.flow), accessInUse(t, elsewhere, s.flow); here != s.access || there != "the-older-one" {
				t.Errorf("this project uses %q, and others %q", here, there)
			}

			// The same one again is nothing to ask about.
			s.plant(t, h)
			taken, err = v.TakeEntered(h)
			if waiting, _ = v.Entered(); len(taken)+len(waiting) > 0 || err != nil || h.HasReal(v.Agent) {
				t.Errorf("took %v (%v), and %v wait", taken, err, waiting)
			}
		})
	}
}

func TestAnEnteredKeyIsNotTakenFromAHomeThatIsStillToBeMigrated(t *testing.T) {
	v, h := newView(t, "claude")
	samples[0].plant(t, h)
	if taken, err := v.TakeEntered(h); len(taken) > 0 || err != nil || !h.HasReal("claude") {
		t.Errorf("took %v, %v", taken, err)
	}
}

func TestLogoutRemovesAnEnteredKey(t *testing.T) {
	v, h := migrated(t, "claude")
	samples[1].plant(t, h)
	_, err := v.TakeEntered(h)
	must(t, err)
	if _, err := v.Store.Logout(t.Context(), "claude"); err != nil || strings.Contains(contents(t, string(v.Store)), "real-") {
		t.Errorf("the store has %s (%v)", contents(t, string(v.Store)), err)
	}
}

func TestAKeyThatWasEnteredInAWorktreeOutlastsItsHome(t *testing.T) {
	v, h := migrated(t, "claude")
	v.Homes = append(v.Homes, "project")
	samples[1].plant(t, h)
	_, err := v.TakeEntered(h)
	must(t, err)
	must(t, v.Store.ForgetHome(h.Name))
	if waiting, err := v.Entered(); len(waiting) != 1 || err != nil {
		t.Errorf("%+v wait (%v)", waiting, err)
	}
}
