package vhostuser

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"
)

// maxConcurrent bounds the requests that a queue has in hand, and so the threads.
const maxConcurrent = 32

// queue runs a ring. Its other fields change only while it is paused.
type queue struct {
	handler Handler
	fail    func(error)

	size       uint32
	addresses  ringAddresses
	kick, call *os.File
	// next is the position of the first request that has not been taken.
	next uint16

	pausing atomic.Bool
	running sync.WaitGroup
}

// resume serves the ring if the front end has started it. The queue must be paused.
func (q *queue) resume(m memory) error {
	if q.kick == nil {
		return nil
	}
	r, err := newRing(m, q.addresses, q.size)
	if err != nil {
		return err
	}
	// Without deadlines a read could not be interrupted.
	if err := q.kick.SetReadDeadline(time.Time{}); err != nil {
		return fmt.Errorf("kick descriptor: %w", err)
	}
	q.pausing.Store(false)
	q.running.Go(func() {
		if err := q.serve(r); err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
			q.fail(err)
		}
	})
	return nil
}

// pause returns when nothing touches the ring or its buffers any more.
func (q *queue) pause() {
	q.pausing.Store(true)
	if q.kick != nil {
		_ = q.kick.SetReadDeadline(time.Unix(1, 0)) // resume saw it work
	}
	q.running.Wait()
}

func (q *queue) serve(r *ring) error {
	slots := make(chan struct{}, maxConcurrent)
	counter := make([]byte, 8)
	for !q.pausing.Load() {
		c, err := r.peek(q.next)
		if err != nil {
			return err
		}
		if c == nil {
			if _, err := q.kick.Read(counter); err != nil {
				return err
			}
			continue
		}
		q.next++
		slots <- struct{}{}
		q.running.Go(func() {
			r.complete(c, q.handler(c.request, c.reply))
			// A guest's wish for no interrupt is not heeded. QEMU 7.2 drops the memory
			// barriers of one emulated CPU, and the guest would then miss a reply.
			if q.call != nil {
				_, _ = q.call.Write(le.AppendUint64(nil, 1)) // fails only when QEMU is gone
			}
			<-slots
		})
	}
	return nil
}
