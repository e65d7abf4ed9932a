package vhostuser

import (
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// maxConcurrent bounds the requests that a queue has in hand, and so the threads.
const maxConcurrent = 32

// queue runs a ring. Its other fields change only while it is paused.
type queue struct {
	handler Handler
	fail    func(error)

	size       uint32
	addresses  ringAddresses
	kick, call *eventFD
	// run is nil while it is paused.
	run *run

	mu sync.Mutex
	// next is the position of the first request that has not been taken. Guarded by mu.
	next uint16
	// due holds the heads of the chains that were put off, and are to be tried again. Guarded by mu.
	due []uint16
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
	bell, err := newBell(q.kick)
	if err != nil {
		return err
	}
	q.run = &run{queue: q, ring: r, bell: bell, over: make(chan struct{}), workers: 1}
	q.run.inHand.Store(int32(len(q.due)))
	q.run.running.Go(q.run.work)
	return nil
}

// pause returns when nothing touches the ring or its buffers any more.
func (q *queue) pause() {
	if r := q.run; r != nil {
		close(r.over)
		r.bell.wakeAll()
		r.running.Wait()
		r.bell.close()
		q.run = nil
	}
}

// run is a queue's time between two pauses.
//
// The thread that a kick wakes serves the request itself, since waking another would take longer
// than most requests do. So that a slow one holds up no other, one more is always waiting.
type run struct {
	*queue
	ring    *ring
	bell    *bell
	over    chan struct{}
	running sync.WaitGroup
	// inHand counts the chains that are being served, or wait to be again.
	inHand atomic.Int32
	// idle counts the workers that wait for the bell.
	idle               atomic.Int32
	workers            int // guarded by mu
	polling, signalDue atomic.Bool
}

func (r *run) work() {
	var (
		answered time.Time
		// brisk is set while requests follow closely on replies.
		brisk bool
	)
	for c := new(chain); ; {
		select {
		case <-r.over:
			return
		default:
		}
		taken, err := r.take(c)
		switch {
		case err != nil:
		case taken:
			brisk = time.Since(answered) < pollTime
			if r.attempt(c); len(c.reply) > 0 {
				answered = time.Now()
			}
		case brisk:
			brisk = r.poll()
		default:
			r.idle.Add(1)
			err = r.bell.wait()
			r.idle.Add(-1)
		}
		if err != nil {
			r.fail(err)
			return
		}
	}
}

// pollTime is longer than a guest that works through files takes between two requests, even an emulated one.
const pollTime = 400 * time.Microsecond

// poll looks out for a chain for a moment, during which a kick wakes nobody. It reports whether one came.
func (r *run) poll() bool {
	if r.polling.Swap(true) {
		return false
	}
	defer r.polling.Store(false)
	offered := func() bool {
		r.mu.Lock()
		defer r.mu.Unlock()
		return r.ring.offered(r.next) > 0
	}
	r.bell.mute()
	for start := time.Now(); !offered() && time.Since(start) < pollTime; {
		_, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0) // cannot fail
	}
	r.bell.unmute()
	return offered()
}

// take fills c with the next chain, if there is one, and sees to it that another worker is there for the rest.
func (r *run) take(c *chain) (bool, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch offered := r.ring.offered(r.next); {
	case len(r.due) > 0:
		c.head, r.due = r.due[0], r.due[1:]
	case offered == 0:
		return false, nil
	case offered > r.ring.size || r.inHand.Add(1) > int32(r.ring.size):
		return false, errOverfull
	default:
		c.head = r.ring.headAt(r.next)
		r.next++
	}
	if r.idle.Load() == 0 && r.workers < maxConcurrent {
		r.workers++
		r.running.Go(r.work)
	} else if len(r.due) > 0 || r.ring.offered(r.next) > 0 {
		r.bell.wakeOne()
	}
	return true, r.ring.follow(c)
}

func (r *run) attempt(c *chain) {
	written, again := r.handler(c.request, c.reply)
	if again != nil {
		r.putOff(c.head, again)
		return
	}
	r.inHand.Add(-1)
	r.ring.complete(c, written)
	if len(c.reply) == 0 {
		r.signalSoon()
		return
	}
	// A guest's wish for no interrupt is not heeded. QEMU 7.2 drops the memory
	// barriers of one emulated CPU, and the guest would then miss a reply.
	r.call.signal()
}

// signalDelay is for chains without a reply. The guest waits for those only to free them.
const signalDelay = 20 * time.Millisecond

func (r *run) signalSoon() {
	if !r.signalDue.Swap(true) {
		r.running.Go(func() {
			select {
			case <-time.After(signalDelay):
			case <-r.over:
			}
			r.signalDue.Store(false)
			r.call.signal()
		})
	}
}

// putOff keeps only the head, since the guest's memory may move meanwhile.
func (r *run) putOff(head uint16, again <-chan struct{}) {
	r.running.Go(func() {
		select {
		case <-again:
		case <-r.over:
		}
		r.mu.Lock()
		defer r.mu.Unlock()
		r.due = append(r.due, head)
		r.bell.wakeOne()
	})
}
