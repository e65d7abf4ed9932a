package notify

import (
	"cmp"
	"slices"
	"sync/atomic"

	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/agentvm/agentvm/guest-agent/api"
)

// firstGhost starts the node ids that stand for files which are gone. No real one gets so high.
const firstGhost = 1 << 62

// replay is an event that the agent is making happen again. Its thread sees the
// event's names as they were before, in entries that the guest does not cache.
type replay struct {
	event
	// ghost is the node id for a file that the guest need not recognise.
	ghost uint64
	// left and replaced are watched nodes that are no longer at at and to, or 0.
	left, replaced uint64
	// gone is the directory of at if that has been removed since, or 0.
	gone uint64
	// looked is set once the guest's kernel has asked for at.
	looked atomic.Bool
}

func (r *Relay) replayAll() {
	ghost := uint64(firstGhost)
	for range r.queue.ready {
		for e, ok := r.next(); ok; e, ok = r.next() {
			ghost++
			if r.replayOne(&replay{event: e, ghost: ghost}) != nil {
				return
			}
		}
	}
}

func (r *Relay) replayOne(p *replay) error {
	if p.at.Name == "" {
		p.at, _, _ = r.files.EntryOf(p.at.Dir) // without one there is no path either
	}
	if !r.redact(&p.event) {
		return nil
	}
	path, ok := r.files.PathOf(p.at)
	to, toOK := r.files.PathOf(p.to)
	if !ok || p.change == api.FileMoved && !toOK {
		return nil // nothing in the directory is watched any more
	}
	if p.gone != 0 || r.isGone(p.at.Dir) {
		p.gone, path = p.at.Dir, vanished.Name+"/"+p.at.Name
		if p.to.Dir == p.gone {
			to = vanished.Name + "/" + p.to.Name
		}
	}
	vacates := p.change == api.FileRemoved || p.change == api.FileMoved
	if vacates {
		p.left, p.replaced = cmp.Or(p.ended, r.departed(p.at)), r.departed(p.to)
	}
	if p.change == api.FileMoved {
		r.peek(p.to) // a node that has moved is watched at its new place
	}
	// The watcher may have left without a request.
	r.markActive()
	r.replay.Store(p)
	defer r.replay.Store(nil)
	_, err := r.agent.Ask(api.ShareQuestion{Replay: &api.FileEvent{Change: p.change, IsDir: p.isDir, Path: []byte(path), To: []byte(to)}})
	if err == nil && !p.looked.Load() && p.gone == 0 && r.isGone(p.at.Dir) {
		// It went while the agent was on its way there.
		return r.replayOne(&replay{event: p.event, ghost: p.ghost, gone: p.at.Dir})
	}
	if vacates {
		if id, isDir := r.peek(p.at); id != 0 {
			r.reappear(p.at, isDir)
		}
	}
	return err
}

// redact takes the hidden names out of an event, and reports whether anything is left to tell.
func (r *Relay) redact(e *event) bool {
	// The guest's kernel would drop the mounts on a name that comes or goes.
	changesName := e.change == api.FileCreated || e.change == api.FileRemoved || e.change == api.FileMoved
	for _, at := range []*entry{&e.at, &e.to} {
		if r.files.Hides(*at) || changesName && r.files.IsMountPoint(*at) {
			*at = elsewhere
		}
	}
	return e.at != elsewhere || e.ended != 0 || e.change == api.FileMoved && e.to != elsewhere
}

// vanished is where the agent finds a directory that has no name any more.
var vanished = entry{Dir: fuse.FUSE_ROOT_ID, Name: "vanished"}

func (r *Relay) isGone(dir uint64) bool {
	out, status := r.files.GetAttr(dir)
	return !status.Ok() || out.Nlink == 0
}

// peek returns the node that has a name now, or 0.
func (r *Relay) peek(at entry) (id uint64, isDir bool) {
	out, status := r.files.Lookup(at)
	if !status.Ok() {
		return 0, false
	}
	r.files.Forget(out.NodeId)
	return out.NodeId, out.IsDir()
}

// departed returns a node that the guest watches under a name which it no longer has, or 0.
func (r *Relay) departed(at entry) uint64 {
	r.mu.Lock()
	watched := r.watchedAt(at)
	r.mu.Unlock()
	if len(watched) == 0 {
		return 0
	}
	current, _ := r.peek(at)
	// Node ids grow, and an older file of that name has had its own event.
	return slices.Max(append(slices.DeleteFunc(watched, func(id uint64) bool { return id == current }), 0))
}
