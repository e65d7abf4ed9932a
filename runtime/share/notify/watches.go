package notify

import (
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"github.com/sirupsen/logrus"
	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/runtime/paths"
)

// maxWatches bounds what a guest takes from the host's fs.inotify.max_user_watches.
const maxWatches = 8192

const watchMask = unix.IN_CREATE | unix.IN_DELETE | unix.IN_MOVE | unix.IN_MODIFY | unix.IN_ATTRIB |
	unix.IN_CLOSE_WRITE | unix.IN_EXCL_UNLINK

// interest is what the guest wants to hear of a node. A file or directory is
// watched through its parent, since the host's kernel would not report its end
// while the server has a descriptor for it.
type interest struct {
	// whole is set if the guest watches the node itself.
	whole bool
	// children are the nodes in it that the guest watches, by name.
	children map[string][]uint64
}

type watch struct {
	interest
	descriptor int32
}

// watches are the host's. Only follow changes them, with Relay.mu held.
type watches struct {
	// inotify is made for the first watch, as a user has few of them.
	inotify *os.File
	byNode  map[uint64]watch
	// nodes holds several for a directory that is in several exports.
	nodes  map[int32][]uint64
	warned sync.Once
}

func (r *Relay) interests(watched []uint64) map[uint64]interest {
	wanted := map[uint64]interest{}
	for _, id := range watched {
		at, isDir, ok := r.files.EntryOf(id)
		if !ok {
			continue
		}
		if i := wanted[id]; isDir || at.Dir == fuse.FUSE_ROOT_ID {
			i.whole = !isDir || r.byNode[id].whole || !r.files.Hides(at) && r.files.MayList(id)
			wanted[id] = i
		}
		if i := wanted[at.Dir]; at.Dir != fuse.FUSE_ROOT_ID {
			if i.children == nil {
				i.children = map[string][]uint64{}
			}
			i.children[at.Name] = append(i.children[at.Name], id)
			wanted[at.Dir] = i
		}
	}
	return wanted
}

// follow watches what the guest does. It added the new ones at some time after since.
func (r *Relay) follow(watched []uint64, since time.Time) {
	wanted, before := r.interests(watched), r.byNode
	byNode, nodes := map[uint64]watch{}, map[int32][]uint64{}
	keep := func(id uint64, w watch) { byNode[id], nodes[w.descriptor] = w, append(nodes[w.descriptor], id) }
	for id, i := range wanted {
		if w, ok := before[id]; ok {
			keep(id, watch{i, w.descriptor})
		}
	}
	for id, i := range wanted {
		if _, ok := before[id]; ok {
			continue
		}
		if len(byNode) == maxWatches {
			r.warn(fmt.Errorf("it watches more than %d directories", maxWatches))
			break
		}
		// A guest may forget the directory of a file that it watches.
		if !r.files.Remember(id) {
			continue
		}
		if descriptor, ok := r.addWatch(id); ok {
			keep(id, watch{i, descriptor})
		} else {
			r.files.Forget(id)
		}
	}
	r.mu.Lock()
	for descriptor := range r.nodes {
		if nodes[descriptor] == nil {
			r.control(func(fd int) { _, _ = unix.InotifyRmWatch(fd, uint32(descriptor)) }) // it goes with its file too
		}
	}
	r.byNode, r.nodes = byNode, nodes
	r.mu.Unlock()
	for id := range before {
		if _, kept := byNode[id]; !kept {
			r.files.Forget(id)
		}
	}
	for id, w := range byNode {
		r.catchUp(id, before[id].interest, w.interest, since)
	}
}

func (r *Relay) addWatch(id uint64) (descriptor int32, ok bool) {
	if r.inotify == nil {
		fd, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
		if err != nil {
			r.warn(fmt.Errorf("inotify_init: %w; see fs.inotify.max_user_instances", err))
			return 0, false
		}
		r.mu.Lock()
		r.inotify = os.NewFile(uintptr(fd), "inotify")
		r.mu.Unlock()
		go r.listen()
	}
	status := r.files.WithDescriptor(id, func(file int) (err error) {
		r.control(func(fd int) {
			var added int
			added, err = unix.InotifyAddWatch(fd, paths.OfFD(file), watchMask)
			descriptor = int32(added)
		})
		return err
	})
	if status == fuse.Status(unix.ENOSPC) {
		r.warn(fmt.Errorf("inotify_add_watch: %w; see fs.inotify.max_user_watches", unix.ENOSPC))
	}
	return descriptor, status.Ok()
}

// control calls f with the inotify descriptor, if there is one.
func (w *watches) control(f func(fd int)) {
	if conn, err := w.inotify.SyscallConn(); err == nil {
		_ = conn.Control(func(fd uintptr) { f(int(fd)) }) // it is never closed
	}
}

func (w *watches) warn(err error) {
	w.warned.Do(func() { logrus.Warnf("the guest will miss some of the host's changes: %v", err) })
}

// watchedAt returns the nodes that the guest watches under a name. Relay.mu must be held.
func (w *watches) watchedAt(at entry) []uint64 {
	return slices.Clone(w.byNode[at.Dir].children[at.Name])
}
