package receipt

import (
	"testing"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/runtime/audit"
)

func TestHiddenCredentialsAreNamedOnce(t *testing.T) {
	r := Receipt{Environment: policy.InSandbox}
	for _, d := range [][2]string{{"/app/.env", "A,B"}, {"/app/deploy.pem", ""}, {"/app/.env", "B,C,D,E,F"}} {
		r.Add(audit.Decision{Verdict: audit.Hidden, Protocol: audit.File, Destination: d[0], Secret: d[1]})
	}
	const want = "hid A, B, C, D and 2 more in app/.env; app/deploy.pem. `--secret NAME=HOST` lets the sandbox use a token unseen, and `--reveal NAME` shows it a variable or a file"
	if got := r.Lines(); len(got) != 2 || got[1] != want {
		t.Errorf("got %q", got)
	}
}
