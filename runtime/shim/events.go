package shim

import (
	"context"
	"sync"
	"time"

	"github.com/containerd/containerd/v2/core/events"
	"github.com/containerd/log"
)

// eventQueue publishes events in the order they were added, and never blocks its caller.
type eventQueue struct {
	ctx       context.Context
	publisher events.Publisher

	mu sync.Mutex
	// last is closed when the latest event has been handed over.
	last chan struct{}
}

func newEventQueue(ctx context.Context, publisher events.Publisher) *eventQueue {
	q := &eventQueue{ctx: context.WithoutCancel(ctx), publisher: publisher, last: make(chan struct{})}
	close(q.last)
	return q
}

func (q *eventQueue) add(topic string, event events.Event) {
	q.mu.Lock()
	defer q.mu.Unlock()
	previous, done := q.last, make(chan struct{})
	q.last = done
	go func() {
		defer close(done)
		<-previous
		ctx, cancel := context.WithTimeout(q.ctx, 5*time.Second)
		defer cancel()
		// The publisher tries again by itself.
		if err := q.publisher.Publish(ctx, topic, event); err != nil {
			log.G(ctx).WithError(err).Warnf("publish %s", topic)
		}
	}()
}

// flush waits for the events added so far.
func (q *eventQueue) flush(ctx context.Context) {
	q.mu.Lock()
	last := q.last
	q.mu.Unlock()
	select {
	case <-last:
	case <-ctx.Done():
	}
}
