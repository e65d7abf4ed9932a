package exportfs

import (
	"os"
	"path"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/runtime/share/credentials"
	"github.com/agentvm/agentvm/runtime/share/held"
)

// This file finds the names that a file has in a volume. The kernel only says how many it has in all.

const (
	// maxSearched bounds the entries that a search reads, and maxIndexBytes the names that it keeps.
	maxSearched, maxIndexBytes = 1 << 21, 32 << 20
	// indexEntryBytes is what a name takes in the index besides its text.
	indexEntryBytes = 96
	// indexLife is how long the index is kept after its last use.
	indexLife = time.Minute
)

// fileNumber identifies a file by what a listing tells.
type fileNumber struct{ mount, inode uint64 }

// hardLinkIndex has the paths of a volume's files that have several. They are only hints, and are checked at each use.
type hardLinkIndex struct {
	// mu guards the rest, and is held while a file is unshared. It is taken after fileSystem.layout.
	mu    sync.Mutex
	paths map[fileNumber][]string
	bytes int
	// searched is when the last search began, and isPartial is set if that missed any name.
	searched  time.Time
	isPartial bool
	expiry    *time.Timer
}

func (x *hardLinkIndex) add(file fileNumber, name string) {
	if x.bytes += len(name) + indexEntryBytes; x.bytes > maxIndexBytes {
		x.isPartial = true
		return
	}
	if x.paths == nil {
		x.paths = map[fileNumber][]string{}
	}
	x.paths[file] = append(x.paths[file], name)
}

func (x *hardLinkIndex) clear() {
	x.paths, x.bytes, x.searched, x.isPartial = nil, 0, time.Time{}, false
}

// keepAlive puts off the index's expiry.
func (x *hardLinkIndex) keepAlive() {
	if x.expiry != nil {
		x.expiry.Reset(indexLife)
		return
	}
	x.expiry = time.AfterFunc(indexLife, func() {
		x.mu.Lock()
		defer x.mu.Unlock()
		x.clear()
	})
}

// search fills the index with the files that have several names below top, and with one more file whatever its names.
func (x *hardLinkIndex) search(top int, wanted fileNumber) {
	x.clear()
	x.searched = time.Now()
	var numbers []uint64
	isWhole := (&hardLinkSearch{left: maxSearched, visit: func(file fileNumber, dir, name string) {
		if file != wanted {
			numbers = append(numbers, file.inode)
		} else if x.bytes < maxIndexBytes {
			x.add(file, dir+"/"+name)
		}
	}}).walk(top, "")
	slices.Sort(numbers)
	repeated := numbers[:0]
	for i := 1; i < len(numbers); i++ {
		if numbers[i] == numbers[i-1] {
			repeated = append(repeated, numbers[i])
		}
	}
	if len(repeated) > 0 {
		(&hardLinkSearch{left: maxSearched, visit: func(file fileNumber, dir, name string) {
			if _, ok := slices.BinarySearch(repeated, file.inode); ok && file != wanted {
				x.add(file, dir+"/"+name)
			}
		}}).walk(top, "")
	}
	x.isPartial = x.isPartial || !isWhole
}

// hardLinkSearch lists a tree without looking at any file.
type hardLinkSearch struct {
	// left is how many more entries it may read.
	left  int
	visit func(file fileNumber, dir, name string)
}

// walk reports whether it has seen every entry that the server may list.
func (s *hardLinkSearch) walk(dir int, dirPath string) (isWhole bool) {
	st, err := statFD(dir)
	if isWhole = err == nil && len(dirPath) <= maxWalkedPath; !isWhole {
		return false
	}
	err = eachEntry(dir, func(entry fuse.DirEntry) error {
		if s.left--; s.left < 0 {
			return unix.E2BIG
		}
		// Some file systems list no types.
		if kind := entry.Mode & unix.S_IFMT; kind == unix.S_IFDIR || kind == 0 {
			if below, err := held.OpenBeneath(dir, entry.Name, unix.O_PATH|unix.O_DIRECTORY); err == nil {
				defer closeFD(below)
				isWhole = s.walk(below, dirPath+"/"+entry.Name) && isWhole
				return nil
			}
		}
		s.visit(fileNumber{st.Mnt_id, entry.Ino}, dirPath, entry.Name)
		return nil
	})
	return isWhole && (err == nil || isAbsent(err) || os.IsPermission(err))
}

// noteHardLink saves a search for a link that the guest has made.
func (s spot) noteHardLink(n *node, fd int) {
	e := n.export
	if e.HostPath == "" {
		return
	}
	from, fromErr := e.locate(n, fd)
	dir, err := e.locate(s.parent, s.dir)
	if fromErr != nil || err != nil {
		return
	}
	x, file := &e.hardLinks, fileNumber{n.mount, n.inode}
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.keepAlive(); x.bytes > maxIndexBytes {
		x.clear()
	}
	if len(x.paths[file]) == 0 && !from.unlinked {
		x.add(file, from.path)
	}
	x.add(file, dir.path+"/"+s.name)
}

// hardLinks are the names of a file that a change may reach.
type hardLinks struct {
	paths []string
	// st is the file's attributes from before they were checked.
	st unix.Statx_t
	// areAll is set if the file has no other name, and wereStale if a hint was wrong.
	areAll, wereStale bool
}

// findHardLinks searches the volume unless the index is good for the node. hardLinkIndex.mu must be held.
func (fs *fileSystem) findHardLinks(n *node, fd int, contents bool) (found hardLinks, err error) {
	at, err := n.export.locate(n, fd)
	if err != nil {
		return found, err
	}
	x, file := &n.export.hardLinks, fileNumber{n.mount, n.inode}
	x.keepAlive()
	check := func() (hardLinks, error) {
		hints := x.paths[file]
		if !at.unlinked {
			hints = append([]string{at.path}, hints...)
		}
		fs.nodes.moves.RLock()
		defer fs.nodes.moves.RUnlock()
		return n.checkHardLinks(fd, hints, contents)
	}
	if found, err = check(); err != nil || found.areAll {
		if found.wereStale && len(x.paths[file]) > 0 {
			x.paths[file] = found.paths
		}
		return found, err
	}
	changed := time.Unix(found.st.Ctime.Sec, int64(found.st.Ctime.Nsec))
	if found.wereStale || len(found.paths) == 0 || changed.Add(settleTime).After(x.searched) {
		x.search(n.export.root.fd, file)
		found, err = check()
	}
	// A copy must get the name that the guest has used, or what it writes would be lost.
	if err == nil && !found.areAll && (!at.unlinked && !slices.Contains(found.paths, at.path) || len(found.paths) == 0 && x.isPartial) {
		return found, unix.ESTALE
	}
	return found, err
}

// checkHardLinks returns those of some paths that lead to the node, and at which it may be changed.
// nodeTable.moves must be held, so that the guest cannot have one name counted twice.
func (n *node) checkHardLinks(fd int, hints []string, contents bool) (found hardLinks, err error) {
	if found.st, err = statFD(fd); err != nil {
		return found, err
	}
	type entry struct {
		dir  identity
		name string
	}
	seen, entries := map[string]bool{}, map[entry][]string{}
	for _, file := range hints {
		if seen[file] {
			continue
		}
		seen[file] = true
		dir, ok := n.dirOfLink(file)
		if found.wereStale = found.wereStale || !ok; ok && !n.export.rules.Load().keeps(file, n.kind, fd, contents) {
			key := entry{dir, foldName(path.Base(file))}
			found.paths, entries[key] = append(found.paths, file), append(entries[key], file)
		}
	}
	count := 0
	for _, spellings := range entries {
		count += n.export.countEntries(spellings)
	}
	found.areAll = count >= int(found.st.Nlink)
	return found, nil
}

// countEntries takes paths in one directory that could be spellings of one entry. A listing has each entry once.
func (e *export) countEntries(spellings []string) (count int) {
	if len(spellings) == 1 {
		return 1
	}
	unlisted := map[string]bool{}
	for _, file := range spellings {
		unlisted[path.Base(file)] = true
	}
	if dir, err := e.openBeneath(path.Dir(spellings[0])); err == nil {
		defer closeFD(dir)
		_ = eachEntry(dir, func(entry fuse.DirEntry) error { // too low a count only costs a copy
			if unlisted[entry.Name] {
				delete(unlisted, entry.Name)
				count++
			}
			return nil
		})
	}
	return max(count, 1)
}

// dirOfLink returns a path's directory, if the path leads to the node.
func (n *node) dirOfLink(file string) (dir identity, ok bool) {
	fd, err := n.export.openBeneath(path.Dir(file))
	if err != nil {
		return dir, false
	}
	defer closeFD(fd)
	dirStat, dirErr := statFD(fd)
	st, err := statAt(fd, path.Base(file))
	return identityOf(&dirStat), dirErr == nil && err == nil && identityOf(&st) == n.identity
}

// foldName gives one result for any two names that a file system could take for the same.
func foldName(name string) string {
	if strings.ContainsFunc(name, func(r rune) bool { return r > unicode.MaxASCII }) {
		return ""
	}
	return strings.ToLower(name)
}

// keeps reports whether a change must not reach the host's file at a path. With contents set, it is one that can be held.
func (r *rules) keeps(file string, kind uint16, fd int, contents bool) bool {
	if r == nil {
		return false
	}
	if _, protected := r.find(r.protect, file); protected || r.isDenied(file) || isDraft(file) || r.export.held.State(file) != held.Untouched {
		return true
	}
	s := r.screenAt(file)
	view := s.inspect(fd)
	return view.Denied != "" || contents && (view.Hides() || s.stages(kind) || s.rule.Writes == credentials.AtCreation || !r.guard.Classify(file, kindOf(kind)).IsPlain())
}
