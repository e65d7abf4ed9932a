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

	// unanswered holds the heads of the chains that were put off when the queue
	// paused. mu guards it while the queue is pausing.
	mu         sync.Mutex
	unanswered []uint16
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
	run := &run{queue: q, ring: r, slots: make(chan struct{}, maxConcurrent), over: make(chan struct{})}
	defer close(run.over)
	// The guest's memory may have moved since these were taken.
	heads := q.unanswered
	q.unanswered = nil
	for _, head := range heads {
		c := &chain{head: head}
		if err := r.follow(c); err != nil {
			return err
		}
		run.start(c)
	}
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
		if run.inHand.Load() >= int32(r.size) {
			return errOverfull
		}
		q.next++
		run.start(c)
	}
	return nil
}

// run is a queue's time between two pauses.
type run struct {
	*queue
	ring  *ring
	slots chan struct{}
	over  chan struct{}
	// inHand counts the chains that are being served, or wait to be again.
	inHand atomic.Int32
}

func (r *run) start(c *chain) {
	r.inHand.Add(1)
	r.slots <- struct{}{}
	r.running.Go(func() {
		for again := r.attempt(c); again != nil; again = r.attempt(c) {
			select {
			case <-again:
				r.slots <- struct{}{}
			case <-r.over:
				r.mu.Lock()
				defer r.mu.Unlock()
				r.unanswered = append(r.unanswered, c.head)
				return
			}
		}
	})
}

// attempt gives back the slot that its caller took.
func (r *run) attempt(c *chain) (again <-chan struct{}) {
	defer func() { <-r.slots }()
	written, again := r.handler(c.request, c.reply)
	if again != nil {
		return again
	}
	r.inHand.Add(-1)
	r.ring.complete(c, written)
	// A guest's wish for no interrupt is not heeded. QEMU 7.2 drops the memory
	// barriers of one emulated CPU, and the guest would then miss a reply.
	if r.call != nil {
		_, _ = r.call.Write(le.AppendUint64(nil, 1)) // fails only when QEMU is gone
	}
	return nil
}
