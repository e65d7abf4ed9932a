package sandbox

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/containerd/log"
)

// timeline tells where the time of a sandbox's start has gone, in one line of the log.
type timeline struct {
	mu sync.Mutex
	// last is zero once the line is written. Guarded by mu.
	last  time.Time
	steps []string // guarded by mu
}

func (t *timeline) begin() { t.last = time.Now() }

// step gives a name to the time since the last one.
func (t *timeline) step(name string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if now := time.Now(); !t.last.IsZero() {
		t.steps, t.last = append(t.steps, fmt.Sprintf("%s %d", name, now.Sub(t.last).Milliseconds())), now
	}
}

func (t *timeline) end(ctx context.Context, name string) {
	t.step(name)
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.last.IsZero() {
		log.G(ctx).Info("milliseconds to start: " + strings.Join(t.steps, ", "))
	}
	t.last = time.Time{}
}
