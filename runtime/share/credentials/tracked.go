package credentials

import (
	"crypto/sha1" //nolint:gosec // git's object ids
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/runtime/share/writeback"
)

// Host is the host's files by their absolute paths, as far as the sandbox has them.
type Host interface {
	writeback.Resolver
	writeback.Opener
	OpenDir(dir string) (*os.File, error)
}

// indexes says which files git tracks. The guest can write an index, so a file counts only if the index has
// the object id of its real contents. The guest cannot compute that without knowing them.
type indexes struct {
	host  Host
	top   string
	cache *lru.Cache[string, *gitIndex]
	// hasRule takes a path in the volume.
	hasRule func(file string) bool
	links   *Links
}

// gitIndex holds the object ids of the entries that have a rule.
type gitIndex struct {
	// links is the size that the volume's had, since a new link gives another file a rule.
	links    int64
	size     int64
	modified time.Time
	byPath   map[string]string
	// byName lets a file stay tracked while its directory has been renamed, and git has not been told.
	byName map[string][]string
	// paths has those entries and the directories above them, folded and with a leading /.
	paths map[string]bool
	// bytes estimates the memory of all that.
	bytes int
}

func (x *gitIndex) isFull() bool { return x.bytes >= maxIndexMemory }

func (x *gitIndex) add(entry, id string) {
	x.byPath[entry] = id
	x.bytes += 2 * (len(entry) + mapEntryBytes)
	if name := path.Base(entry); len(x.byName[name]) < maxNamesakes {
		x.byName[name] = append(x.byName[name], id)
	}
	for file := path.Clean("/" + fold(entry)); !x.paths[file]; file = path.Dir(file) {
		x.paths[file] = true
		x.bytes += mapEntryBytes
	}
}

const (
	maxIndexes, maxIndexBytes = 16, 1 << 30
	// maxIndexMemory is room for some 65,000 entries, and bounds the cached indexes together too.
	maxIndexMemory, mapEntryBytes = 24 << 20, 80
	// maxNamesakes bounds how many guesses at a file's contents one index can test.
	maxNamesakes = 16
	// indexSettles is longer than a timestamp's tick. An index that is newer could change without showing it.
	indexSettles = 50 * time.Millisecond
)

func newIndexes(host Host, top string, hasRule func(string) bool, links *Links) *indexes {
	cache, _ := lru.New[string, *gitIndex](maxIndexes) // fails only for a size below 1
	return &indexes{host, top, cache, hasRule, links}
}

func (x *indexes) tracks(file, text string) bool {
	if strings.Contains(file, "/.git/") {
		return false
	}
	for dir := file; dir != ""; {
		dir = dir[:strings.LastIndex(dir, "/")]
		index := x.read(x.top + dir)
		if index == nil {
			continue
		}
		ids := append([]string{index.byPath[file[len(dir)+1:]]}, index.byName[path.Base(file)]...)
		return len(ids) > 1 && isStoredAs(ids, text)
	}
	return false
}

// isStoredAs allows for core.autocrlf, with which git stores a file without its carriage returns.
func isStoredAs(ids []string, text string) bool {
	return isBlobIn(ids, text) || isBlobIn(ids, strings.ReplaceAll(text, "\r\n", "\n"))
}

func isBlobIn(ids []string, text string) bool {
	blob := fmt.Appendf(nil, "blob %d\x00%s", len(text), text)
	short, long := sha1.Sum(blob), sha256.Sum256(blob) //nolint:gosec // as above
	return slices.Contains(ids, string(short[:])) || slices.Contains(ids, string(long[:]))
}

// MayTrack reports whether an index may have a file with a rule at or below a path, which need not exist.
func (v *Volume) MayTrack(file string) bool {
	for dir := file; v != nil && dir != ""; {
		dir = dir[:strings.LastIndex(dir, "/")]
		if index := v.indexes.read(v.top + dir); index != nil && (index.isFull() || index.paths[fold(file[len(dir):])]) {
			return true
		}
	}
	return false
}

// HasID reports whether the host's file has a binary object id.
func (v View) HasID(id string) bool { return v.real != "" && isStoredAs([]string{id}, v.real) }

// gitDirOf returns the git directory that a working tree whose top is dir would have.
func (x *indexes) gitDirOf(dir string) string {
	pointer, err := x.host.Open(dir + "/.git")
	if err != nil {
		return dir + "/.git"
	}
	defer pointer.Close()
	text, _ := io.ReadAll(io.LimitReader(pointer, 4096)) // what is cut short leads nowhere
	gitDir := strings.TrimSpace(strings.TrimPrefix(string(text), "gitdir:"))
	if !path.IsAbs(gitDir) {
		gitDir = dir + "/" + gitDir
	}
	return path.Clean(gitDir)
}

// read returns nil if dir is not the top of a working tree.
func (x *indexes) read(dir string) *gitIndex {
	gitDir := x.gitDirOf(dir)
	file, err := x.host.Open(gitDir + "/index")
	if err != nil {
		return nil
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil
	}
	links := x.links.size.Load()
	if known, ok := x.cache.Get(dir); ok && known.links == links && known.size == info.Size() && known.modified.Equal(info.ModTime()) {
		return known
	}
	index := &gitIndex{links: links, size: info.Size(), modified: info.ModTime(), byPath: map[string]string{}, byName: map[string][]string{}, paths: map[string]bool{}}
	writeback.VisitIndex(x.host, gitDir, io.NewSectionReader(file, 0, min(info.Size(), maxIndexBytes)), func(entry, id string) {
		if !index.isFull() && len(entry) < unix.PathMax && x.hasRule(dir[len(x.top):]+path.Clean("/"+entry)) {
			index.add(entry, id)
		}
	})
	if time.Since(info.ModTime()) > indexSettles {
		x.remember(dir, index)
	}
	return index
}

// remember adds an index to the cache, and drops the oldest ones until the rest fit.
func (x *indexes) remember(dir string, index *gitIndex) {
	x.cache.Add(dir, index)
	total := 0
	for _, cached := range slices.Backward(x.cache.Values()) {
		if total >= maxIndexMemory {
			x.cache.RemoveOldest()
		}
		total += cached.bytes
	}
}
