package shim

import (
	"context"
	"time"

	"github.com/containerd/containerd/api/events"
	"github.com/containerd/containerd/v2/core/runtime"
)

// oomGap bounds how many events a guest can have published.
const oomGap = time.Second

// followOOM reports processes that are killed for memory while the container runs.
func (c *container) followOOM(ctx context.Context) {
	for {
		count, err := c.Init.AwaitOOMKill(ctx, c.knownOOMKills())
		if err != nil {
			return
		}
		c.noteOOMKills(count)
		select {
		case <-c.init.ended:
			return
		case <-time.After(oomGap):
		}
	}
}

// checkOOM runs before the container's exit is reported. CRI marks a container
// OOMKilled only if it hears of that first.
func (c *container) checkOOM(ctx context.Context) {
	if count, err := c.Init.OOMKills(ctx); err == nil {
		c.noteOOMKills(count)
	}
}

func (c *container) knownOOMKills() uint64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.oomKills
}

func (c *container) noteOOMKills(count uint64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if count > c.oomKills {
		c.oomKills = count
		c.events.add(runtime.TaskOOMEventTopic, &events.TaskOOM{ContainerID: c.bundle.ID})
	}
}
