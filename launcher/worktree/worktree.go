// Package worktree gives a run a branch and a checkout of its own, and keeps what the run made.
//
// The checkout is a clone, and not one of git's worktrees, which could change every branch.
// Once a sandbox has had it, the host's git never runs in it. It reads a [snapshot] instead.
//
//	Create ──> in use ──Collect──> commits on the project's branches
//	             └──Retire──> [Finished] ──a week, then Prune──> only the commits that the project lacks
package worktree

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/agentvm/agentvm/internal/statefile"
	"github.com/agentvm/agentvm/launcher/project"
	"github.com/agentvm/agentvm/policy/hosttool"
)

// Worktree is one name's checkout of a project.
type Worktree struct {
	Store project.Store
	ID    project.Identity
	Tools hosttool.Runner
}

// New returns the worktree of a sandbox.
func New(store project.Store, id project.Identity, tools hosttool.Runner) Worktree {
	return Worktree{Store: store, ID: id, Tools: tools}
}

// Of is New for a command that need not run in the project.
func Of(store project.Store, id project.Identity) Worktree {
	return New(store, id, hosttool.Runner{Projects: []string{id.Project}})
}

var validName = regexp.MustCompile(`^[A-Za-z0-9]+([_.-][A-Za-z0-9]+)*$`)

// CheckName fails for a name that is not safe as a branch's.
func CheckName(name string) error {
	if !validName.MatchString(name) || len(name) > 60 || strings.HasSuffix(name, ".lock") {
		return fmt.Errorf("%.100q is not a worktree's name, which has up to 60 letters and digits, with _, . or - between them", name)
	}
	return nil
}

// Branch returns the name of its branch, in the checkout and in the project.
func (w Worktree) Branch() string { return "agentvm/" + w.ID.Worktree }

// Dir returns the top of the checkout.
func (w Worktree) Dir() string { return w.Store.Checkout(w.ID) }

// Exists reports whether there is a checkout.
func (w Worktree) Exists() bool {
	_, err := os.Lstat(w.Dir())
	return err == nil
}

const recordVersion = 1

// record is what the host knows of a checkout. It lies beside the checkout, where no sandbox reaches.
type record struct {
	Version int `json:"version"`
	// Repositories are the project's own, and then its submodules.
	Repositories []repository `json:"repositories"`
	// Done is set while only a review keeps the checkout from being retired.
	Done bool `json:"done,omitempty"`
	// Reused is set once a run has found the checkout that another made.
	Reused bool `json:"reused,omitempty"`
}

// repository is one that the checkout has a clone of.
type repository struct {
	// Path is its top, relative to the project's and to the checkout's.
	Path string `json:"path"`
	// GitDir is the clone's, relative to the checkout.
	GitDir string `json:"git_dir"`
	// Base is the commit at which the clone started, or that the run's branch last got.
	Base string `json:"base,omitempty"`
	// Delivered are the commits that have been put on branches of the project.
	Delivered []string `json:"delivered,omitempty"`
}

func recordPath(checkout string) string { return checkout + ".json" }

// readRecord makes one up for a checkout that has none, as those of 56bf0a0 do, or a damaged one.
// The commits of any submodules then go to the archive.
func readRecord(checkout string) (record, error) {
	r, err := statefile.Read[record](recordPath(checkout), recordVersion)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, statefile.ErrDamaged) || err == nil && len(r.Repositories) == 0 {
		return record{Version: recordVersion, Repositories: []repository{{Path: ".", GitDir: ".git"}}}, nil
	}
	return r, err
}

// MarkDone notes that the last run was clean, and that its VM is gone. The next run takes that back.
func (w Worktree) MarkDone() error { return w.changeRecord(func(r *record) { r.Done = true }) }

// IsDone reports whether that holds.
func (w Worktree) IsDone() bool {
	known, err := readRecord(w.Dir())
	return err == nil && known.Done
}

// IsReused reports whether a run other than the one that made the checkout may have work in it.
func (w Worktree) IsReused() bool {
	known, err := readRecord(w.Dir())
	return err != nil || known.Reused
}

func (w Worktree) changeRecord(change func(*record)) error {
	known, err := readRecord(w.Dir())
	if err != nil {
		return err
	}
	change(&known)
	return project.WriteJSON(recordPath(w.Dir()), known)
}

// inProject returns the project's own copy of a repository.
func (w Worktree) inProject(path string) repo {
	r := repo{tools: w.Tools, dir: filepath.Join(w.ID.Project, path), usersConfig: true}
	if path != "." {
		// With a damaged .git, git would take the submodule's own files for a bare repository, and obey their config.
		r = r.with("safe.bareRepository", "explicit")
	}
	return r
}

// Remove deletes the checkout with all that is in it.
func (w Worktree) Remove() error {
	if err := w.Store.Discard(w.Dir()); err != nil {
		return err
	}
	return os.RemoveAll(recordPath(w.Dir()))
}
