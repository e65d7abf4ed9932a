package journal

import (
	"errors"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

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

// tagWindow is how soon after making a directory a tool has tagged it.
const tagWindow = 2 * time.Second

// cloneCaches are the directories of dependencies in which tools keep repositories of their own.
var cloneCaches = []string{".cargo/git", ".cargo/registry", ".terraform/modules", ".build/checkouts", "pkg/mod/cache"}

const maxRemembered = 4096

// remakeable says which files of a volume the journal leaves out.
type remakeable struct {
	top int
	mu  sync.Mutex
	// tagged remembers each verdict, since `rm -r` can remove the tag first.
	tagged map[ID]bool
	// repositories has the packages that have been seen with a .git, which can go first too.
	repositories map[string]bool
}

// covers reports whether a path lies in a directory that is left out. End a directory's path with / to ask about its contents.
func (m *remakeable) covers(file string) bool { return inRemakeable(file, m.isTagged, m.isRepository) }

func always(string) bool { return true }

func never(string) bool { return false }

// mayCover is covers by the names alone.
func mayCover(file string) bool { return inRemakeable(file, always, never) }

// AlwaysLeftOut reports whether a path's names alone put it in a directory that is left out.
func AlwaysLeftOut(file string) bool { return inRemakeable(file, never, never) }

// mayCoverAfterMove is covers, at any later time, for a path that a rename is about to make.
func (m *remakeable) mayCoverAfterMove(file, from, to string) bool {
	return inRemakeable(file, func(dir string) bool {
		if policy.Within(to, dir) {
			dir = from + dir[len(to):]
		}
		return m.canBeTagged(dir)
	}, never)
}

// inFetched reports whether a path is in a dependency that a package manager can fetch again.
// People patch what is in vendor, and work in a package that is a repository.
func inFetched(file string, isRepository func(dir string) bool) bool {
	for rest := file; ; {
		pattern, below, found := policy.CutDependencies(rest)
		if !found || slices.Contains(cloneCaches, pattern) {
			return found
		}
		if !strings.HasPrefix(pattern, "vendor/") && !inRepository(file, below, isRepository) {
			return true
		}
		rest = below
	}
}

// inRepository takes a path, and its part below a directory of dependencies. A package's name has one or two parts.
func inRepository(file, below string, isRepository func(dir string) bool) bool {
	end := len(file) - len(below) - 1
	for i, name := range strings.Split(below, "/") {
		if end += 1 + len(name); name == ".git" || i < 2 && name != "" && isRepository(file[:end]) {
			return true
		}
	}
	return false
}

func (m *remakeable) isRepository(dir string) bool {
	fd, err := beneath.Open(m.top, "."+dir+"/.git", unix.O_PATH)
	m.mu.Lock()
	defer m.mu.Unlock()
	if err != nil {
		return m.repositories[dir]
	}
	_ = unix.Close(fd)
	if m.repositories == nil || len(m.repositories) >= maxRemembered {
		m.repositories = map[string]bool{}
	}
	m.repositories[strings.Clone(dir)] = true
	return true
}

func inRemakeable(file string, isTagged, isRepository func(dir string) bool) bool {
	if inFetched(file, isRepository) {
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

// isTagged is false if the tag was written or put there after the directory's first moments, or anything in the directory
// is older. So planting a tag exposes nothing.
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
	if err != nil || !isTimely(tag, self) || !hasSignature(fd) {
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

func isTimely(tag, dir State) bool {
	return tag.IsRegular() && tag.Born != 0 && time.Duration(tag.changed-dir.Born) <= tagWindow
}

// untilTooOld returns how long a tag that is put in a directory can still count. The clock of files lags a little.
func untilTooOld(dir State) time.Duration {
	return time.Until(time.Unix(0, dir.Born).Add(tagWindow + 50*time.Millisecond))
}

// canBeTagged reports whether a directory is tagged, or ever could be.
func (m *remakeable) canBeTagged(dir string) bool {
	fd, err := beneath.Open(m.top, "."+dir, unix.O_PATH|unix.O_DIRECTORY)
	if err != nil {
		return true
	}
	defer unix.Close(fd)
	self, err := Stat(fd, "")
	if err != nil || untilTooOld(self) > 0 {
		return true
	}
	tag, err := Stat(fd, tagName)
	m.mu.Lock()
	defer m.mu.Unlock()
	return err != nil || isTimely(tag, self) || m.tagged[self.ID]
}

// AwaitTagWindow returns when a file that is put at an entry cannot make the journal leave out its directory.
func AwaitTagWindow(at Entry) {
	if at.Name != tagName {
		return
	}
	if dir, err := Stat(at.Dir, ""); err == nil {
		time.Sleep(min(untilTooOld(dir), 2*tagWindow))
	}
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
