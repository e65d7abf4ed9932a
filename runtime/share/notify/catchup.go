package notify

import (
	"os"
	"slices"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/guest-agent/api"
)

const (
	// clockTick is how far a file's times can lag behind the clock.
	clockTick = 10 * time.Millisecond
	// maxCatchUp bounds the names that are examined in one directory.
	maxCatchUp = 4096
)

// catchUp reports what the host changed between the guest's new watch and the
// survey that found it, as far as the times of the files tell.
func (r *Relay) catchUp(id uint64, before, now interest, since time.Time) {
	since = since.Add(-clockTick)
	var names []string
	if now.whole && !before.whole {
		names = r.list(id)
	}
	for name, nodes := range now.children {
		if before.whole || len(before.children[name]) > 0 {
			r.endWatches(nodes, before.children[name], since)
			continue
		}
		at := entry{Dir: id, Name: name}
		if current, _ := r.peek(at); !slices.Contains(nodes, current) {
			_, isDir, _ := r.files.EntryOf(nodes[0])
			r.addMissed(since, event{change: api.FileRemoved, isDir: isDir, at: at})
		} else if !now.whole {
			names = append(names, name)
		}
	}
	for _, name := range names {
		at := entry{Dir: id, Name: name}
		for _, e := range r.changesTo(at, since) {
			r.addMissed(since, e)
		}
	}
}

// endWatches tells the new watches among nodes if their files were removed before they were known.
func (r *Relay) endWatches(nodes, known []uint64, since time.Time) {
	for _, id := range nodes {
		if slices.Contains(known, id) {
			continue
		}
		if out, status := r.files.GetAttr(id); status.Ok() && out.Nlink == 0 {
			r.addMissed(since, event{change: api.FileRemoved, isDir: out.IsDir(), at: elsewhere, ended: id})
		}
	}
}

// list returns the names in a directory, or the empty name for a file.
func (r *Relay) list(id uint64) (names []string) {
	status := r.files.WithDescriptor(id, func(fd int) error {
		fd, err := unix.Openat(fd, ".", unix.O_RDONLY|unix.O_NOATIME|unix.O_CLOEXEC, 0)
		if err != nil {
			return err
		}
		dir := os.NewFile(uintptr(fd), "")
		defer dir.Close()
		names, _ = dir.Readdirnames(maxCatchUp) // whatever could be read
		return nil
	})
	if status == fuse.ENOTDIR {
		return []string{""}
	}
	return names
}

func (r *Relay) changesTo(at entry, since time.Time) (events []event) {
	var st unix.Statx_t
	r.files.WithDescriptor(at.Dir, func(fd int) error { // a file that is gone has no times
		return unix.Statx(fd, at.Name, unix.AT_EMPTY_PATH|unix.AT_SYMLINK_NOFOLLOW, unix.STATX_BASIC_STATS|unix.STATX_BTIME, &st)
	})
	recent := func(t unix.StatxTimestamp) bool { return time.Unix(t.Sec, int64(t.Nsec)).After(since) }
	kind := st.Mode & unix.S_IFMT
	if recent(st.Btime) && at.Name != "" {
		events = append(events, event{change: api.FileCreated, isDir: kind == unix.S_IFDIR, at: at})
	}
	if kind == unix.S_IFREG && recent(st.Ctime) && recent(st.Mtime) {
		events = append(events, event{change: api.FileModified, at: at}, event{change: api.FileClosed, at: at})
	}
	return events
}

func (r *Relay) addMissed(since time.Time, e event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.own.changedSince(e.at, since) {
		r.queue.add(e)
	}
}
