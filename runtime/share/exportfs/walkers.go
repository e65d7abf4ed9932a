package exportfs

import (
	"sync"
	"time"
)

// walkTime is how long a thread counts as a walker after the last sign of it.
const walkTime = time.Second

// walkers tells the guest's threads that go on to use the files that they list, as rm -r and ls -l do,
// from those that only want the names. The first get attributes with a listing, which saves a request
// for each file. A wrong guess only costs time, so threads share a few slots.
type walkers struct {
	mu    sync.Mutex
	slots [64]struct {
		thread uint32
		listed uint64
		walked time.Time
	}
}

// lists reports whether the thread is a walker.
func (w *walkers) lists(thread uint32, dir uint64) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	slot := &w.slots[thread%uint32(len(w.slots))]
	if slot.thread != thread {
		slot.thread, slot.walked = thread, time.Time{}
	}
	slot.listed = dir
	return time.Since(slot.walked) < walkTime
}

// uses is told of a file that has been looked up.
func (w *walkers) uses(thread uint32, dir uint64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if slot := &w.slots[thread%uint32(len(w.slots))]; slot.thread == thread && slot.listed == dir {
		slot.walked = time.Now()
	}
}
