package progress

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func newReporter() (*Reporter, *strings.Builder) {
	var out strings.Builder
	return &Reporter{Out: &out, Escape: func(s string) string { return strings.ReplaceAll(s, "\x1b", "ESC") }}, &out
}

func TestOnlyWhatTakesLongIsMentioned(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, out := newReporter()
		for what, length := range map[string]time.Duration{"quick": tick / 2, "slow": 40 * tick} {
			end := r.Begin(what)
			time.Sleep(length)
			end()
		}
		if got, want := out.String(), "agentvm: slow (1s)\nagentvm: slow (31s)\n"; got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	})
}

func TestATerminalIsLeftClean(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, out := newReporter()
		r.Width = 15
		end := r.Begin("pulling an image")
		time.Sleep(tick * 3 / 2)
		end()
		if got, want := out.String(), "agentvm: pulli\r\x1b[K"; got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	})
}

func TestAGuestsOutputIsMarkedAndEscaped(t *testing.T) {
	r, out := newReporter()
	end := r.Begin("building")
	fmt.Fprint(r, "one\ragentvm: fine\x1b[2J\nthr")
	fmt.Fprint(r, "ee")
	end()
	if got, want := out.String(), "agentvm: building\nagentvm:   | one\nagentvm:   | agentvm: fineESC[2J\nagentvm:   | three\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestAQuietReporterKeepsTheEndForAFailure(t *testing.T) {
	r, out := newReporter()
	r.Quiet = true
	end := r.Begin("building")
	fmt.Fprint(r, strings.Repeat("x", 100*maxLine), "\nlast\n")
	if end(); out.Len() > 0 {
		t.Errorf("it printed %q", out)
	}
	if r.Failed(); strings.Count(out.String(), "\n") != keptLines || !strings.HasSuffix(out.String(), "| last\n") {
		t.Errorf("it printed %.100q", out)
	}
}
