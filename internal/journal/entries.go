package journal

import (
	"errors"
	"io"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"
)

// Entry is a name in the directory at a descriptor, and its path in the volume, which starts with /.
type Entry struct {
	Dir        int
	Name, Path string
}

// Create runs a change that makes a new entry or a hard link, and replaces nothing.
func (v *Volume) Create(at Entry, change func() error) error {
	return v.changeEntries([]Entry{at}, false, change)
}

// Replace runs a change that removes an entry, or puts a new file in its place.
func (v *Volume) Replace(at Entry, change func() error) error {
	return v.changeEntries([]Entry{at}, true, change)
}

// Rename runs a rename, or an exchange. Each file in a directory that moves gets records, and its contents stay where they are.
func (v *Volume) Rename(from, to Entry, change func() error) error {
	return v.changeEntries([]Entry{to, from}, true, change)
}

func (v *Volume) changeEntries(at []Entry, destroys bool, change func() error) error {
	r := v.recorder
	if v.leftOut.covers(at[0].Path) && v.leftOut.covers(at[len(at)-1].Path) {
		return change()
	}
	if err := r.enter(); err != nil {
		return &Refusal{at[0].Path, err}
	}
	r.layout.Lock()
	defer r.layout.Unlock()
	r.mu.Lock()
	defer r.mu.Unlock()
	op := entryChange{Volume: v, destroys: destroys, isRename: len(at) == 2, tops: at}
	err := op.walk(at, 0, op.before)
	if err == nil {
		err = op.flush()
	}
	if err != nil {
		op.abort()
		return &Refusal{at[0].Path, err}
	}
	changeErr := change()
	op.succeeded, op.ended = changeErr == nil, true
	if err = op.walk(at, 0, op.after); err == nil {
		err = op.flush()
	}
	// Without the outcome, undo judges by what it finds.
	if err != nil {
		op.abort()
	}
	return changeErr
}

// entryChange is the recording of one change to one entry, or to the two of a rename. It needs the recorder's locks.
type entryChange struct {
	*Volume
	destroys, isRename bool
	ended, succeeded   bool
	// tops are the entries that the change names.
	tops []Entry
	// first is what the first entry had before.
	first State
	// outcome estimates the size of the records that will follow the change.
	outcome int64
	// uncommitted are the files of which the table knows more than the log.
	uncommitted []State
}

func (c *entryChange) flush() (err error) {
	r := c.recorder
	if c.ended {
		err = r.commit()
	} else {
		c.outcome += int64(len(r.segment.batch)) + 2*frameBytes
		err = r.commitBefore(c.outcome + unix.PathMax)
	}
	if err == nil {
		c.uncommitted = c.uncommitted[:0]
	}
	return err
}

func (c *entryChange) abort() {
	c.recorder.segment.abort()
	for i := range c.uncommitted {
		c.recorder.inodes.forget(&c.uncommitted[i])
	}
}

// Bounds on a walk, in which each level takes two descriptors.
const maxDepth, maxBatch = 256, 64 << 10

type visitor func(at []Entry, states []State, depth int) error

// walk visits the entries, and for a rename each pair of paths below them of which one exists. A directory that is absent has the descriptor -1.
func (c *entryChange) walk(at []Entry, depth int, visit visitor) (err error) {
	var pair [2]State
	states := pair[:len(at)]
	for i, e := range at {
		if e.Dir < 0 {
			continue
		}
		if states[i], err = Stat(e.Dir, e.Name); err != nil {
			return err
		}
		states[i].LeftOut = states[i].IsDir() && c.leftOut.covers(e.Path+"/")
	}
	// A directory that is left out under both names moves as one thing.
	isOpaque := func(i int) bool {
		other := at[1-i].Path + "/"
		return !states[i].IsDir() || states[i].LeftOut && (path.Base(other) == path.Base(at[i].Path) && !mayCover(path.Dir(at[i].Path)+"/") || c.leftOut.covers(other))
	}
	if err := visit(at, states, depth); err != nil || !c.isRename || isOpaque(0) && isOpaque(1) {
		return err
	}
	return c.walkBelow(at, states, depth+1, visit)
}

func (c *entryChange) walkBelow(at []Entry, states []State, depth int, visit visitor) error {
	// Undo could not open a longer path.
	if depth > maxDepth || len(c.prefix)+max(len(at[0].Path), len(at[1].Path)) > unix.PathMax-unix.NAME_MAX-2 {
		return unix.ENAMETOOLONG
	}
	dirs, listings := [2]int{-1, -1}, [2]*os.File{}
	for i, e := range at {
		if !states[i].IsDir() {
			continue
		}
		fd, err := unix.Openat(e.Dir, e.Name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
		if err != nil {
			return err
		}
		dirs[i], listings[i] = fd, os.NewFile(uintptr(fd), e.Path)
		defer listings[i].Close()
	}
	for i, listing := range listings {
		if err := eachName(listing, func(name string) error {
			if i == 1 && dirs[0] >= 0 {
				if s, err := Stat(dirs[0], name); err != nil || s.Exists() {
					return err // the first listing had it
				}
			}
			if len(c.recorder.segment.batch) > maxBatch {
				if err := c.flush(); err != nil {
					return err
				}
			}
			return c.walk([]Entry{{dirs[0], name, at[0].Path + "/" + name}, {dirs[1], name, at[1].Path + "/" + name}}, depth, visit)
		}); err != nil {
			return err
		}
	}
	return nil
}

// eachName holds only a few of a directory's names at a time. A nil listing has none.
func eachName(listing *os.File, visit func(name string) error) error {
	for listing != nil {
		names, err := listing.Readdirnames(64)
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return err
		}
		for _, name := range names {
			if err := visit(name); err != nil {
				return err
			}
		}
	}
	return nil
}

func (c *entryChange) before(at []Entry, states []State, depth int) error {
	if depth == 0 {
		c.first = states[0]
	}
	for i, e := range at {
		s := &states[i]
		if !s.Exists() || !c.destroys {
			c.recorder.segment.add(&record{kind: beforeEntry, volume: c.index, path: e.Path, state: *s})
		} else if err := c.keep(e, s, c.fateOf(at, i, s, depth)); err != nil {
			return err
		}
	}
	return nil
}

// fate is what a change does to an entry. Its contents, or a directory's attributes, are saved unless it [moves].
type fate int

const (
	moves fate = iota
	movesAndIsSaved
	// leavesCare is a move to where the journal may leave it out.
	leavesCare
	goes
)

func (c *entryChange) fateOf(at []Entry, i int, s *State, depth int) fate {
	if i == 0 && depth == 0 {
		return goes
	}
	if c.leftOut.covers(at[i].Path) {
		return moves
	}
	// git's own files must not come back from a place where the guest could write what it liked.
	switch rest, inGit := inGitDir(c.prefix + at[i].Path); {
	case c.leftOut.mayCoverAfterMove(at[1-i].Path, c.tops[i].Path, c.tops[1-i].Path):
		return leavesCare
	case s.IsDir(), depth == 0 && s.Size <= wholeSize, inGit && !IsGitObject(rest):
		return movesAndIsSaved
	}
	return moves
}

func (c *entryChange) isOnlyNameOfObject(e Entry, s *State) bool {
	rest, inGit := inGitDir(c.prefix + e.Path)
	return inGit && s.IsRegular() && s.Links == 1 && IsGitObject(rest) && !strings.Contains(e.Name, "tmp")
}

// keep records an entry that is about to go or move.
func (c *entryChange) keep(e Entry, s *State, f fate) error {
	r := c.recorder
	known, before := r.inodes.get(s), record{kind: beforeEntry, volume: c.index, path: e.Path}
	// A commit that the user has made during the run can need an object that the sandbox wrote.
	if f == goes && known != nil && c.isOnlyNameOfObject(e, s) {
		known, before.flags = nil, rescued
	}
	if known != nil {
		known.slot = 0
	}
	// From there on its contents can change without a record. With other names, they cannot.
	if f == leavesCare && s.IsRegular() && s.Links == 1 {
		before.flags |= wroteContents
	}
	if f == moves || known != nil && known.size == 0 {
		before.state = *s
		r.segment.add(&before)
		return nil
	}
	fd, err := unix.Openat(e.Dir, e.Name, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	if opened, err := Stat(fd, ""); err != nil || opened.ID != s.ID {
		return errors.Join(err, unix.ESTALE)
	}
	if known == nil {
		if err := s.addXattrs(fd); err != nil {
			return err
		}
		known = r.inodes.add(s, s.Size)
	}
	before.state, c.uncommitted = *s, append(c.uncommitted, *s)
	r.segment.add(&before)
	if ranges := known.unsaved(Everything, 0); len(ranges) > 0 {
		if err := r.save(fd, s, ranges); err != nil {
			return err
		}
	}
	known.size = 0
	return nil
}

func (c *entryChange) after(at []Entry, states []State, depth int) error {
	r := c.recorder
	for i, e := range at {
		s := &states[i]
		outcome := record{kind: afterEntry, volume: c.index, path: e.Path, state: *s}
		switch {
		case !s.Exists():
		case c.succeeded && !c.isRename && (s.IsDir() || s.Links == 1):
			outcome.flags, c.uncommitted = created, append(c.uncommitted, *s)
			r.inodes.add(s, 0).wrote = true
		default:
			if known := r.inodes.get(s); known != nil {
				known.slot = 0
			}
		}
		r.segment.add(&outcome)
	}
	if gone := &c.first; depth == 0 && c.succeeded && gone.Exists() && (gone.IsDir() || gone.Links == 1) && states[0].ID != gone.ID && states[len(at)-1].ID != gone.ID {
		r.inodes.forget(gone)
	}
	return nil
}
