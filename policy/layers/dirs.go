package layers

import (
	"cmp"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/policy/approval"
	"github.com/agentvm/agentvm/policy/secretstore"
	"github.com/agentvm/agentvm/policy/xdg"
)

// Dirs are the user's own directories.
type Dirs struct{ Config, State string }

// UserDirs follows the XDG variables, where they are absolute.
func UserDirs() (Dirs, error) {
	config, configErr := xdg.Config.Path("")
	state, stateErr := xdg.State.Path("")
	return Dirs{Config: config, State: state}, cmp.Or(stateErr, configErr)
}

// Profiles returns the user's profiles, and then the node's.
func (d Dirs) Profiles(node policy.Node) policy.Profiles {
	return append(policy.Profiles{filepath.Join(d.Config, "profiles")}, node.Profiles...)
}

// Repository returns the directory of the user's settings for an origin.
func (d Dirs) Repository(origin string) string { return filepath.Join(d.Config, "repos", origin) }

// Approvals returns their store.
func (d Dirs) Approvals() approval.Store { return approval.Store(filepath.Join(d.State, "approvals")) }

// Secrets returns their store.
func (d Dirs) Secrets() secretstore.Store {
	return secretstore.Store(filepath.Join(d.State, "secrets"))
}

// Logins returns the directory of their store.
func (d Dirs) Logins() string { return filepath.Join(d.State, "logins") }

// Resolve follows the links in an absolute path, as far as it exists.
func Resolve(path string) string {
	resolved, rest := "/", strings.Split(path, "/")
	for ; len(rest) > 0; rest = rest[1:] {
		next := filepath.Join(resolved, rest[0])
		info, err := os.Lstat(next)
		if err == nil && info.Mode()&os.ModeSymlink != 0 {
			next, err = filepath.EvalSymlinks(next)
		}
		if err != nil {
			break
		}
		resolved = next
	}
	return filepath.Join(resolved, strings.Join(rest, "/"))
}

// Upward yields an absolute path, and then each directory above it.
func Upward(path string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for yield(path) && path != filepath.Dir(path) {
			path = filepath.Dir(path)
		}
	}
}

// downward returns the same from the root down.
func downward(path string) []string {
	steps := slices.Collect(Upward(path))
	slices.Reverse(steps)
	return steps
}

// WithinAny reports whether a path is at or below one of some directories.
func WithinAny(dirs map[string]bool, path string) bool {
	for dir := range Upward(path) {
		if dirs[dir] {
			return true
		}
	}
	return false
}

// HoldsHome reports whether a resolved path is the home directory, or one above it.
func HoldsHome(path string) bool {
	home := os.Getenv("HOME")
	return path == "/" || filepath.IsAbs(home) && policy.Within(path, Resolve(home))
}
