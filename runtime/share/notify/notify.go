// Package notify brings the host's changes to the guest's inotify watchers.
//
//	guest agent: which nodes are watched ──> the same are watched on the host
//	                                                 │ events, less the guest's own
//	guest's kernel raises the event <── agent makes the change again
//	                                                 │ virtio-fs
//	                                    this package pretends that it worked
//
// virtio-fs has no message for either end of that, so both go through the agent.
// It runs in the jailed file server, on the descriptors of the guest's nodes. A
// replay's requests never reach a function that writes.
package notify

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/agentvm/agentvm/guest-agent/api"
	"github.com/agentvm/agentvm/runtime/share/agentlink"
	"github.com/agentvm/agentvm/runtime/share/exportfs"
	"github.com/agentvm/agentvm/runtime/share/wire"
)

// The time between two surveys of the guest's watches is a multiple of what one takes.
const (
	surveyShare = 50
	minInterval = 200 * time.Millisecond
	maxInterval = 2 * time.Second
	// quietTime is the longest that the guest's cache can resolve a path without a
	// request. A guest that has been silent for longer has added no watch.
	quietTime = 1100 * time.Millisecond
)

type entry = exportfs.Entry

// Relay is safe for concurrent use.
type Relay struct {
	files *exportfs.Server
	agent *agentlink.Link

	// active holds the time of the first request since it was last emptied.
	active chan time.Time
	// replayer is the agent's thread, and replay what it is doing.
	replayer atomic.Uint32
	replay   atomic.Pointer[replay]

	mu sync.Mutex // guards the rest
	watches
	queue queue
	own   ownChanges
}

// New returns a relay that does nothing until Run.
func New(files *exportfs.Server, agent *agentlink.Link) *Relay {
	return &Relay{
		files: files, agent: agent, active: make(chan time.Time, 1),
		queue: queue{ready: make(chan struct{}, 1)},
		own:   ownChanges{underWay: map[entry]int{}, recent: map[entry]time.Time{}},
	}
}

// Handle serves a request of the guest's.
func (r *Relay) Handle(request, reply [][]byte) int {
	header := wire.ReadHeader(request)
	if header.Thread != 0 && header.Thread == r.replayer.Load() {
		if written, handled := r.pretend(header, request, reply); handled {
			return written
		}
	} else {
		r.markActive()
	}
	if changed := r.changedBy(header, request); len(changed) > 0 {
		r.beginOwn(changed)
		defer r.endOwn(changed)
	}
	return r.files.Handle(request, reply)
}

func (r *Relay) markActive() {
	if len(r.active) == 0 {
		select {
		case r.active <- time.Now():
		default:
		}
	}
}

// Run follows the guest's watches until the link to the agent ends. An idle guest is left asleep.
func (r *Relay) Run() {
	go r.replayAll()
	// The first survey stays out of the way of the sandbox's start.
	interval := maxInterval
	for since := range r.active {
		for lastActive := since; since.Sub(lastActive) < quietTime; {
			time.Sleep(interval)
			asked := time.Now()
			select {
			case <-r.active:
				lastActive = asked
			default:
			}
			answer, err := r.agent.Ask(api.ShareQuestion{Watches: true})
			if err != nil {
				return
			}
			interval = min(max(surveyShare*time.Since(asked), minInterval), maxInterval)
			r.replayer.Store(answer.Replayer)
			r.follow(answer.Watched, since)
			r.forgetOwn(asked)
			since = asked
		}
	}
}
