package writeback

import (
	"encoding/binary"
	"io"
	"path"
	"slices"
	"time"
)

// Git stops at a tracked file that has changed and that it cannot read. So the guest is shown an index in which
// such a file has the flags that make git leave it alone, and they are taken out of the index that the guest writes.

// Tracked is a file that an index has, as git last saw it.
type Tracked struct {
	// Path is the host's.
	Path     string
	Size     uint32
	Modified time.Time
}

// Index is the index of a git directory. It needs no protection to be on.
type Index struct {
	repository repository
	hashSize   int
	worktrees  []string
}

// IndexAt returns nil unless a path of the host's is that of an index.
func IndexAt(host Host, file string) *Index {
	g, gitDir := &Guard{host: host}, path.Dir(file)
	if path.Base(file) != "index" || !g.isGitDir(gitDir) {
		return nil
	}
	r := g.repositoryAt(gitDir)
	hashSize, _ := r.format()
	return &Index{r, hashSize, g.worktreesOf(gitDir)}
}

// matches reports whether a check holds for an entry in any working tree. One with a conflict takes no flags.
func (x *Index) matches(e indexEntry, check func(Tracked) bool) bool {
	word := func(i int) uint32 { return binary.BigEndian.Uint32(e.head[4*i:]) }
	for _, dir := range x.worktrees {
		if e.flags&stageMask == 0 && check(Tracked{dir + "/" + string(e.name), word(9), time.Unix(int64(word(2)), int64(word(3)))}) {
			return true
		}
	}
	return false
}

// hasAny reads a version of the index, and reports whether a check holds for an entry. It checks them all.
func (x *Index) hasAny(file *io.SectionReader, check func(indexEntry) bool) (found bool) {
	index, err := parseIndex(file, x.hashSize)
	return err == nil && index.each(x.repository.host, x.repository.gitDir, func(e indexEntry) { found = check(e) || found }) == nil && found
}

// HasAny is true if a check holds for any file in a version of the index. It checks them all.
func (x *Index) HasAny(file *io.SectionReader, check func(Tracked) bool) bool {
	return x.hasAny(file, func(e indexEntry) bool { return x.matches(e, check) })
}

// Mark returns a version of the index in which git leaves some files alone. It returns nil for one that is damaged or too large.
func (x *Index) Mark(file *io.SectionReader, isUnreadable func(Tracked) bool) []byte {
	index, entries, err := x.repository.loadIndex(file, x.hashSize)
	if err != nil {
		return nil
	}
	for i, e := range entries {
		// `git reset --hard` heeds only skip-worktree, and a sparse checkout clears that.
		if x.matches(e, isUnreadable) {
			entries[i].flags |= ignoresChanges
		}
	}
	return index.encode(entries)
}

// Unmark returns the guest's index without the flags that Mark may have set, and that the host's does not have.
// It returns nil if there are none. mayBeMarked must hold for each file that may have been unreadable.
func (x *Index) Unmark(hosts, guests *io.SectionReader, mayBeMarked, isUnreadable func(Tracked) bool) []byte {
	// By itself, skip-worktree may be a sparse checkout's.
	isMarked := func(e indexEntry) bool {
		return e.flags&assumeUnchanged != 0 && x.matches(e, mayBeMarked) || e.flags&skipWorktree != 0 && x.matches(e, isUnreadable)
	}
	if !x.hasAny(guests, isMarked) {
		return nil
	}
	index, entries, err := x.repository.loadIndex(guests, x.hashSize)
	if err != nil {
		return nil
	}
	_, old, _ := x.repository.loadIndex(hosts, x.hashSize) // what cannot be read has no flags
	for i, e := range entries {
		if !isMarked(e) {
			continue
		}
		var kept uint32
		if at, found := slices.BinarySearchFunc(old, e, compareEntries); found {
			kept = old[at].flags
		}
		entries[i].flags &^= ignoresChanges &^ kept
	}
	return index.encode(entries)
}
