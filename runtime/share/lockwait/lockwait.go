// Package lockwait makes a guest's flock wait, over a file system that only tries.
//
// A wait in the host's kernel would hold a thread, an export and the guest's memory
// until some other program let go. So the request is put off and tried again. virtio-fs
// never sends INTERRUPT, so the guest agent is asked which of the waiters have a signal.
package lockwait

import (
	"sync"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/guest-agent/api"
	"github.com/agentvm/agentvm/runtime/share/agentlink"
	"github.com/agentvm/agentvm/runtime/share/wire"
)

const (
	// maxWaiters leaves half of the guest's queue to other requests.
	maxWaiters = 512
	// retryInterval is how long a lock that the host let go, or a signal, can go unnoticed.
	retryInterval = 50 * time.Millisecond
	// requestBytes is the length of a request to lock.
	requestBytes = wire.HeaderBytes + 48
)

// Waiters is safe for concurrent use.
type Waiters struct {
	next  func(request, reply [][]byte) int
	agent *agentlink.Link

	mu sync.Mutex // guards the rest
	// byRequest is keyed by the request's unique id.
	byRequest map[uint64]*waiter
	// again is closed, and replaced, when it is time for another try.
	again   chan struct{}
	polling bool
}

type waiter struct {
	thread    uint32
	signalled bool
}

// New wraps a handler that answers EAGAIN where a lock would have to wait.
func New(next func(request, reply [][]byte) int, agent *agentlink.Link) *Waiters {
	return &Waiters{next: next, agent: agent, byRequest: map[uint64]*waiter{}, again: make(chan struct{})}
}

// Handle is a vhostuser.Handler.
func (w *Waiters) Handle(request, reply [][]byte) (int, <-chan struct{}) {
	switch wire.ReadHeader(request).Opcode {
	case wire.SetLkW:
		return w.lock(wire.Read(make([]byte, requestBytes), request), reply)
	case wire.SetLk:
		defer w.wake()
	case wire.Release:
		const releaseFlags = wire.HeaderBytes + 12
		if start := wire.Read(make([]byte, releaseFlags+1), request); len(start) > releaseFlags && start[releaseFlags]&fuse.FUSE_RELEASE_FLOCK_UNLOCK != 0 {
			defer w.wake()
		}
	default:
	}
	return w.next(request, reply), nil
}

func (w *Waiters) lock(request []byte, reply [][]byte) (int, <-chan struct{}) {
	w.mu.Lock()
	again := w.again // from before the try, so that no unlock is missed
	w.mu.Unlock()
	var answer [wire.ReplyHeaderBytes]byte
	w.next([][]byte{request}, [][]byte{answer[:]})
	header, status := wire.ReadHeader([][]byte{request}), wire.StatusOf(answer)
	if status = w.settle(header, status); status == fuse.EAGAIN {
		return 0, again
	}
	if status.Ok() {
		w.wake() // it may have been an unlock
	}
	return header.Reply(reply, status, nil), nil
}

// settle records the outcome of a try, and returns EAGAIN if the request is to wait.
func (w *Waiters) settle(h wire.Header, status fuse.Status) fuse.Status {
	w.mu.Lock()
	defer w.mu.Unlock()
	known := w.byRequest[h.Unique]
	switch {
	case status != fuse.EAGAIN:
		delete(w.byRequest, h.Unique)
	case known != nil && known.signalled:
		delete(w.byRequest, h.Unique)
		return fuse.EINTR
	case known == nil && len(w.byRequest) == maxWaiters:
		return fuse.Status(unix.ENOLCK)
	case known == nil:
		w.byRequest[h.Unique] = &waiter{thread: h.Thread}
		if !w.polling {
			w.polling = true
			go w.poll()
		}
	}
	return status
}

func (w *Waiters) wake() {
	w.mu.Lock()
	defer w.mu.Unlock()
	close(w.again)
	w.again = make(chan struct{})
}

// poll runs for as long as there are waiters.
func (w *Waiters) poll() {
	for {
		time.Sleep(retryInterval)
		// A thread that has moved on to another request by the answer is another waiter.
		threads, byThread := w.stillWaiting()
		if len(threads) == 0 {
			return
		}
		answer, _ := w.agent.Ask(api.ShareQuestion{Threads: threads}) // without the agent, locks still work
		w.mu.Lock()
		for _, thread := range answer.Signalled {
			if asked := byThread[thread]; asked != nil {
				asked.signalled = true
			}
		}
		w.mu.Unlock()
		w.wake()
	}
}

// stillWaiting ends the polling if nobody is.
func (w *Waiters) stillWaiting() (threads []uint32, byThread map[uint32]*waiter) {
	w.mu.Lock()
	defer w.mu.Unlock()
	byThread = map[uint32]*waiter{}
	for _, each := range w.byRequest {
		threads, byThread[each.thread] = append(threads, each.thread), each
	}
	w.polling = len(threads) > 0
	return threads, byThread
}
