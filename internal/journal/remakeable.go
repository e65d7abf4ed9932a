package journal

import (
	"errors"
	"os"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/internal/beneath"
	"github.com/agentvm/agentvm/policy"
)

// cacheDirs belong to one tool each, which remakes them.
var cacheDirs = []string{"__pycache__", ".next", ".nuxt", ".svelte-kit", ".turbo", ".parcel-cache", ".pytest_cache"}

// taggedDirs can also be a person's, so they count only if a tool has made them with a CACHEDIR.TAG.
var taggedDirs = []string{"target", "build", ".venv", "venv", ".tox", ".nox", ".mypy_cache", ".ruff_cache"}

// See https://bford.info/cachedir/.
const tagName, tagSignature = "CACHEDIR.TAG", "Signature: 8a477f597d28d172789f06886806bc55"

const maxRemembered = 4096

// remakeable says which files of a volume the journal leaves out.
type remakeable struct {
	top int
	mu  sync.Mutex
	// tagged remembers each verdict, since `rm -r` can remove the tag first.
	tagged map[ID]bool
}

// covers reports whether a path lies in a directory that is left out. End a directory's path with / to ask about its contents.
func (m *remakeable) covers(file string) bool { return inRemakeable(file, m.isTagged) }

// mayCover is covers for a path that is still to come, or whose directories could be tagged later.
func mayCover(file string) bool { return inRemakeable(file, func(string) bool { return true }) }

func inRemakeable(file string, isTagged func(dir string) bool) bool {
	if policy.InDependencies(file) {
		return true
	}
	for start := 0; ; {
		name, _, isDir := strings.Cut(file[start:], "/")
		if !isDir || strings.EqualFold(name, ".git") {
			return false
		}
		end := start + len(name)
		if slices.Contains(cacheDirs, name) || slices.Contains(taggedDirs, name) && isTagged(file[:end]) {
			return true
		}
		start = end + 1
	}
}

var errOlder = errors.New("it is older than the tag")

// isTagged is false if anything in the directory is older than its tag, so planting a tag exposes nothing.
func (m *remakeable) isTagged(dir string) bool {
	fd, err := beneath.Open(m.top, "."+dir, unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return false
	}
	listing := os.NewFile(uintptr(fd), dir)
	defer listing.Close()
	self, err := Stat(fd, "")
	m.mu.Lock()
	defer m.mu.Unlock()
	if tagged, ok := m.tagged[self.ID]; ok || err != nil {
		return tagged
	}
	tag, err := Stat(fd, tagName)
	if err != nil || tag.Born == 0 || !tag.IsRegular() || !hasSignature(fd) {
		return false
	}
	tagged := eachName(listing, func(name string) error {
		s, err := Stat(fd, name)
		if s.Exists() && s.Born < tag.Born {
			return errOlder
		}
		return err
	}) == nil
	if m.tagged == nil || len(m.tagged) >= maxRemembered {
		m.tagged = map[ID]bool{}
	}
	m.tagged[self.ID] = tagged
	return tagged
}

func hasSignature(dir int) bool {
	fd, err := beneath.Open(dir, tagName, unix.O_RDONLY|unix.O_NONBLOCK)
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	start := make([]byte, len(tagSignature))
	_, err = unix.Pread(fd, start, 0)
	return err == nil && string(start) == tagSignature
}

// IsGitObject reports whether a path in a git directory is in an object store: git's own, a submodule's or that of LFS.
func IsGitObject(inGitDir string) bool {
	before, _, found := strings.Cut(inGitDir+"/", "/objects/")
	return found && !strings.Contains(before+"/", "/refs/") && !strings.Contains(before+"/", "/logs/")
}

// inGitDir returns the rest of a path after a directory whose name ends in .git.
func inGitDir(file string) (rest string, ok bool) {
	i := strings.Index(file, ".git/")
	return file[i+len(".git/")-1:], i >= 0
}
