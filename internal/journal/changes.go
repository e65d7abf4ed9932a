package journal

import (
	"fmt"
	"iter"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// Change is what a run did at one path of the host. A nil version stands for nothing.
type Change struct {
	Path string
	// Original is from before the run. Earlier is the same, unless someone else changed the path between two of the
	// sandbox's changes: it is then their latest version.
	Original, Earlier *Version
	// Result is what the run left there.
	Result *Version
	// Interleaved is set if someone else changed the path in that way.
	Interleaved bool
	// Resized is set if one of their changes did more than replace a file with another of its size.
	Resized bool
	// Unfinished is set if the outcome of the last change is not on record, because the writer was killed.
	Unfinished bool
	// Rescued is the last git object that was removed at the path, if the sandbox had made it.
	Rescued *Version
}

// Changes is a run's records, folded into one change for each path.
type Changes struct {
	Run    *Run
	ByPath map[string]*Change
	// Versions are those of the files that the run did not make, also if their paths are unknown.
	Versions []*Version

	inodes map[ID]*Version
	// following is set once the run's own records have been read. Later ones only add to its versions.
	following bool
	// origins leads from a time that an undo has given a file to the time of the version that it restored.
	origins map[rewrite]int64
	// copies leads from an inode that an undo has made to the one that it stands for.
	copies map[ID]ID
	// interrupted has the last state in which an undo of this run that is not finished left each inode.
	interrupted map[ID]*State
	resumed     bool
	// later has the versions that later runs have saved, by the stamp that they had.
	later map[laterKey]*Version
}

type rewrite struct{ size, modified int64 }

type laterKey struct {
	ID
	stamp
}

// Changes reads a run's records.
func (r *Run) Changes() (*Changes, error) {
	c := &Changes{Run: r, ByPath: map[string]*Change{}, inodes: map[ID]*Version{}, origins: map[rewrite]int64{}, copies: map[ID]ID{}, interrupted: map[ID]*State{}}
	for _, s := range r.segments {
		if err := c.read(s); err != nil {
			return nil, err
		}
	}
	c.following = true
	return c, nil
}

// Follow reads what the runs after this one did to its files. That finds the contents of a file that this run only
// moved and a later one removed, and tells an undo's changes from the user's. It skips what cannot be read.
func (c *Changes) Follow(runs []*Run) {
	c.later = map[laterKey]*Version{}
	for _, s := range c.Run.later(runs) {
		_ = c.read(s) // those files then count as changed by someone else
	}
}

// Watch has the changes follow an undo of their run as it goes. The lease has the run's mounts.
func (c *Changes) Watch(l *Lease, r *Recorder) {
	r.observe = func(rec *record) { c.add(segment{journal: l.Journal}, rec) }
}

func (c *Changes) read(s segment) error {
	log, err := os.OpenFile(s.path(logSuffix), os.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer log.Close()
	if err := readRecords(log, func(r *record) { c.add(s, r) }); err != nil {
		return fmt.Errorf("%s: %w", log.Name(), err)
	}
	return nil
}

// hostPath returns nothing unless the record's path lies in one of the journal's volumes.
func (j *Journal) hostPath(r *record) string {
	if r.volume >= len(j.Mounts) || !strings.HasPrefix(r.path, "/") || path.Clean(r.path) != r.path || strings.Contains(r.path, "\x00") {
		return ""
	}
	m := j.Mounts[r.volume]
	if isTop := r.path == "/"; m.IsFile && !isTop || isTop && (r.kind != beforeInode || r.state.IsDir() == m.IsFile || !r.state.IsDir() && !r.state.IsRegular()) {
		return ""
	}
	return path.Join(m.Path, r.path)
}

func (c *Changes) add(s segment, r *record) {
	switch r.kind {
	case savedRange:
		if v := c.inodes[r.state.ID]; v != nil {
			extent := Extent{r.offset, r.length, s.path(dataSuffix), r.position}
			v.saved = append(v.saved, extent)
			for _, earlier := range v.waiting {
				earlier.Mixed = earlier.Mixed || earlier.Superseded && !earlier.IsWhole()
				earlier.saved = append(earlier.saved, extent)
			}
		}
	case rewritten:
		c.origins[rewrite{r.state.Size, r.state.Modified}] = c.origin(r.state.Size, r.earlier)
		if r.state.ID != r.earlierID {
			c.copies[r.state.ID] = r.earlierID
		}
	case afterInode:
		c.changeInode(r)
	default:
		c.changePath(s.journal.hostPath(r), r)
	}
	if undo := s.journal.Undo; c.following && undo != nil && undo.Run == c.Run.ID && !undo.Finished {
		if c.resumed = c.resumed || !s.started.IsZero(); r.kind == afterInode || r.flags&created != 0 {
			c.interrupted[r.state.ID] = new(r.state)
		}
	}
}

func (c *Changes) changeInode(r *record) {
	v := c.inodes[r.state.ID]
	if v == nil {
		return
	}
	state := r.state
	if state.Target = v.Target; !state.HasXattrs {
		state.Xattrs, state.HasXattrs = v.Last.Xattrs, v.Last.HasXattrs
	}
	for _, v := range append([]*Version{v}, v.waiting...) {
		if !v.Superseded {
			v.Last = state
		}
	}
	if !c.following {
		v.Left, v.Unsettled = v.Last, false
	}
}

// observe returns the version of which a record has a state, and starts one if the state is not the last on record.
func (c *Changes) observe(file string, r *record) *Version {
	s := r.state
	if !s.Exists() {
		return nil
	}
	s.HasXattrs = s.HasXattrs || s.IsDir() && r.flags&created != 0
	old := c.inodes[s.ID]
	continues := old != nil && old.Last.stamp() == s.stamp() && r.flags&created == 0
	key := laterKey{s.ID, s.stamp()}
	v := old
	// A later run's first record of a file as this run left it starts a version too, for [Changes.Later].
	if !continues || c.later != nil && r.kind != afterEntry && c.later[key] == nil && old.Left.stamp() == s.stamp() {
		v = &Version{State: s, Left: s, Last: s, created: r.flags&created != 0}
		v.follow(old, continues)
		if c.inodes[s.ID] = v; !c.following && !v.created {
			c.Versions = append(c.Versions, v)
		} else if c.later != nil && !v.created {
			c.later[key] = v
		}
	}
	for _, v := range append([]*Version{v}, v.waiting...) {
		v.learn(file, &s, r.flags)
	}
	if v.links = s.Links; !c.following {
		v.Wrote, v.Unsettled = v.WroteLast, r.kind == beforeInode
	}
	return v
}

// learn takes a record of the version's inode.
func (v *Version) learn(file string, s *State, flags recordFlags) {
	if file != "" {
		v.LastPath = file
	}
	if v.Superseded {
		return
	}
	v.WroteLast = v.WroteLast || flags&wroteContents != 0
	// A file that only moves has no attributes on record.
	for _, state := range []*State{&v.State, &v.Left, &v.Last} {
		if s.HasXattrs && !state.HasXattrs {
			state.Xattrs, state.HasXattrs = s.Xattrs, true
		}
	}
}

const maxWaiting = 16

// follow has a new version pass what is saved of it on to the inode's earlier ones.
func (v *Version) follow(old *Version, continues bool) {
	if old == nil {
		return
	}
	for _, earlier := range append(old.waiting, old) {
		earlier.Superseded = earlier.Superseded || !continues
		if !v.created && !earlier.created && (continues && !earlier.Superseded || !earlier.IsWhole()) {
			v.waiting = append(v.waiting, earlier)
		}
	}
	// Only a path's first and last versions are ever restored.
	if old.waiting = nil; len(v.waiting) > maxWaiting {
		v.waiting = slices.Delete(v.waiting, maxWaiting/2, maxWaiting/2+1)
	}
}

func (c *Changes) changePath(file string, r *record) {
	v := c.observe(file, r)
	if file == "" || c.following {
		return
	}
	change := c.ByPath[file]
	switch {
	case change == nil && r.kind == afterEntry:
		return // it came into being during a rename
	case change == nil:
		change = &Change{Path: file, Original: v.unlessNew(), Earlier: v.unlessNew()}
		c.ByPath[file] = change
	case r.kind != afterEntry && !change.Unfinished && change.Result != v:
		change.interleave(v)
	}
	if r.kind == afterEntry && change.Result != v {
		c.forgetTemporary(change, v)
	}
	if change.Result, change.Unfinished = v, r.kind == beforeEntry; r.flags&rescued != 0 && v != nil && v.created {
		change.Rescued = &Version{State: r.state, Left: r.state, Last: r.state}
		v.waiting = append(v.waiting, change.Rescued)
	}
}

// interleave takes what someone else has put at the path.
func (c *Change) interleave(v *Version) {
	c.Earlier, c.Interleaved = v.unlessNew(), true
	c.Resized = c.Resized || v == nil || c.Result == nil || v.Size != c.Result.Left.Size
}

func (v *Version) unlessNew() *Version {
	if v != nil && v.created {
		return nil
	}
	return v
}

// forgetTemporary is for a path whose result is about to be another. A build can make and remove millions of files.
func (c *Changes) forgetTemporary(change *Change, result *Version) {
	gone := change.Result
	if gone == nil || !gone.created {
		return
	}
	if gone.LastPath == change.Path && (gone.IsDir() && result == nil || !gone.IsDir() && gone.links == 1) && c.inodes[gone.ID] == gone {
		delete(c.inodes, gone.ID)
	}
	if result == nil && change.Original == nil && !change.Interleaved && change.Rescued == nil {
		delete(c.ByPath, change.Path)
	}
}

func (c *Changes) origin(size, modified int64) int64 {
	if earlier, ok := c.origins[rewrite{size, modified}]; ok {
		return earlier
	}
	return modified
}

// Same reports whether a file is in a state that is on record, or is an undo's copy of that. It leaves owners out.
func (c *Changes) Same(now, recorded State) bool {
	return now.Mode == recorded.Mode && now.Size == recorded.Size && now.Target == recorded.Target &&
		(!now.IsRegular() || c.origin(now.Size, now.Modified) == c.origin(recorded.Size, recorded.Modified)) &&
		SameXattrs(now, recorded)
}

// Originals returns the inodes that undos have made a file to stand for.
func (c *Changes) Originals(now State) iter.Seq[ID] {
	return func(yield func(ID) bool) {
		id, ok := c.copies[now.ID]
		for left := len(c.copies); ok && left > 0 && yield(id); left-- {
			id, ok = c.copies[id]
		}
	}
}

// VersionOf returns the version of the run that a file is still, as the run left it.
func (c *Changes) VersionOf(now State) *Version {
	v := c.inodes[now.ID]
	if v == nil {
		return nil
	}
	for _, v := range append([]*Version{v}, v.waiting...) {
		if c.Same(now, v.Left) {
			return v
		}
	}
	return nil
}

// IsInterrupted reports whether a file is as an undo of this run has left it, which has been stopped or is going on.
func (c *Changes) IsInterrupted(now State) bool {
	last := c.interrupted[now.ID]
	return last != nil && last.stamp() == now.stamp()
}

// IsResumed reports whether an undo of this run has been stopped, or has failed.
func (c *Changes) IsResumed() bool { return c.resumed }

// Later returns what a later run has saved of the file as this run left it. It needs [Changes.Follow].
func (c *Changes) Later(v *Version) *Version { return c.later[laterKey{v.ID, v.Left.stamp()}] }
