// Package notice calls a user back to a run, with the terminal's bell or on the desktop.
package notice

import (
	"context"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/policy/hosttool"
)

// Event is what a notice tells. None quotes a guest.
type Event string

// The events.
const (
	Ended   Event = "has ended"
	Failed  Event = "has failed"
	Waiting Event = "waits for input"
	Blocked Event = "was blocked"
)

const (
	// An agent that is at work keeps its spinner going, so one that has been silent for so long is waiting.
	silence = 10 * time.Second
	// echoTime is how long after a key the output may be no more than its echo.
	echoTime = 2 * time.Second
	// blockedPause is the least time between two notices of refusals.
	blockedPause = time.Minute
)

// Notifier is for one run.
type Notifier struct {
	// Ways holds [policy.NoticeBell] and [policy.NoticeDesktop], or neither.
	Ways    []string
	Sandbox string
	Tools   hosttool.Runner

	mu                      sync.Mutex // guards the rest
	typed, printed, blocked time.Time
}

// Typed notes the user's input.
func (n *Notifier) Typed() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.typed = time.Now()
}

// Printed notes the run's output.
func (n *Notifier) Printed() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.printed = time.Now()
}

// Due returns the events that it is time to tell of. refused is whether there has been a refusal since the last call.
func (n *Notifier) Due(now time.Time, refused bool) (events []Event) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if refused && now.Sub(n.blocked) >= blockedPause {
		events, n.blocked = append(events, Blocked), now
	}
	if n.printed.Sub(n.typed) > echoTime && now.Sub(n.printed) >= silence {
		events, n.printed = append(events, Waiting), time.Time{}
	}
	return events
}

// Tell gives notices. One that cannot be given is only logged.
func (n *Notifier) Tell(ctx context.Context, events ...Event) {
	for _, event := range events {
		if slices.Contains(n.Ways, policy.NoticeBell) {
			ring()
		}
		if slices.Contains(n.Ways, policy.NoticeDesktop) {
			if _, err := n.Tools.Output(context.WithoutCancel(ctx), nil, "notify-send", "--app-name=agentvm", "--", "agentvm", n.Sandbox+" "+string(event)); err != nil {
				logrus.WithError(err).Warn("no desktop notice")
			}
		}
	}
}

func ring() {
	tty, err := os.OpenFile("/dev/tty", os.O_WRONLY, 0)
	if err == nil {
		defer tty.Close()
		_, err = tty.WriteString("\a")
	}
	if err != nil {
		logrus.WithError(err).Debug("no bell")
	}
}
