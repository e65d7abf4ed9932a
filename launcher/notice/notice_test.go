package notice

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

func TestDue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var n Notifier
		after := func(what string, pause time.Duration, refused bool, want ...Event) {
			time.Sleep(pause)
			if got := n.Due(time.Now(), refused); !slices.Equal(got, want) {
				t.Errorf("%s: got %q, want %q", what, got, want)
			}
		}
		after("no output yet", time.Hour, false)
		n.Typed()
		n.Printed()
		after("the user's own typing", time.Hour, false)
		n.Printed()
		after("a short pause", silence/2, false)
		after("silence", silence/2, false, Waiting)
		after("the same silence", time.Hour, false)
		after("a refusal", 0, true, Blocked)
		after("one soon after", time.Second, true)
		after("a later one", blockedPause, true, Blocked)
	})
}
