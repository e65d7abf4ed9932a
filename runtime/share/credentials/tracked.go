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

	"github.com/agentvm/agentvm/runtime/share/writeback"
)

// Host opens the host's regular files by their absolute paths, as far as the sandbox has them.
type Host interface {
	Open(path string) (*os.File, error)
}

// indexes says which files git tracks. The guest can write an index, so a file counts only if the index has
// the object id of its real contents. The guest cannot compute that without knowing them.
type indexes struct {
	host  Host
	top   string
	cache *lru.Cache[string, *gitIndex]
}

// gitIndex holds the object ids of the entries that have a rule.
type gitIndex struct {
	size     int64
	modified time.Time
	byPath   map[string]string
	// byName lets a file stay tracked while its directory has been renamed, and git has not been told.
	byName map[string][]string
}

const (
	maxIndexes, maxIndexBytes, maxIndexEntries = 16, 1 << 30, 1 << 16
	// maxNamesakes bounds how many guesses at a file's contents one index can test.
	maxNamesakes = 16
	// indexSettles is longer than a timestamp's tick. An index that is newer could change without showing it.
	indexSettles = 50 * time.Millisecond
)

func newIndexes(host Host, top string) *indexes {
	cache, _ := lru.New[string, *gitIndex](maxIndexes) // fails only for a size below 1
	return &indexes{host, top, cache}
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
		// With core.autocrlf, git stores a file without its carriage returns.
		return len(ids) > 1 && (isBlobIn(ids, text) || isBlobIn(ids, strings.ReplaceAll(text, "\r\n", "\n")))
	}
	return false
}

func isBlobIn(ids []string, text string) bool {
	blob := fmt.Appendf(nil, "blob %d\x00%s", len(text), text)
	short, long := sha1.Sum(blob), sha256.Sum256(blob) //nolint:gosec // as above
	return slices.Contains(ids, string(short[:])) || slices.Contains(ids, string(long[:]))
}

// open returns the index of the working tree whose top is dir.
func (x *indexes) open(dir string) (*os.File, error) {
	pointer, err := x.host.Open(dir + "/.git")
	if err != nil {
		return x.host.Open(dir + "/.git/index")
	}
	defer pointer.Close()
	text, _ := io.ReadAll(io.LimitReader(pointer, 4096)) // what is cut short leads nowhere
	gitDir := strings.TrimSpace(strings.TrimPrefix(string(text), "gitdir:"))
	if !path.IsAbs(gitDir) {
		gitDir = dir + "/" + gitDir
	}
	return x.host.Open(path.Join(gitDir, "index"))
}

// read returns nil if dir is not the top of a working tree.
func (x *indexes) read(dir string) *gitIndex {
	file, err := x.open(dir)
	if err != nil {
		return nil
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil
	}
	if known, ok := x.cache.Get(dir); ok && known.size == info.Size() && known.modified.Equal(info.ModTime()) {
		return known
	}
	index := &gitIndex{size: info.Size(), modified: info.ModTime(), byPath: map[string]string{}, byName: map[string][]string{}}
	for entry, id := range writeback.IndexEntries(io.NewSectionReader(file, 0, min(info.Size(), maxIndexBytes))) {
		if len(index.byPath) >= maxIndexEntries || RuleFor(dir, "/"+entry).IsZero() {
			continue
		}
		index.byPath[entry] = id
		if name := path.Base(entry); len(index.byName[name]) < maxNamesakes {
			index.byName[name] = append(index.byName[name], id)
		}
	}
	if time.Since(info.ModTime()) > indexSettles {
		x.cache.Add(dir, index)
	}
	return index
}
