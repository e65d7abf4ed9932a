package restore

import (
	"cmp"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/agentvm/agentvm/internal/journal"
)

// differs reports whether the run can have left a path otherwise than a version has it.
func differs(c *journal.Change, v *journal.Version) bool {
	switch {
	case c.Unfinished, c.Result != nil && c.Result.Unsettled:
		return true
	case v == nil || c.Result == nil:
		return v != c.Result
	case v != c.Result && (!v.IsDir() || v.LeftOut && c.Result.LeftOut && !c.Result.IsNew()):
		return true
	}
	return v == c.Result && v.Wrote || v.Modified != c.Result.Left.Modified || !sameAttributes(v.State, c.Result.Left)
}

func sameAttributes(a, b journal.State) bool {
	return a.Mode == b.Mode && a.UID == b.UID && a.GID == b.GID && journal.SameXattrs(a, b)
}

// comparePaths puts a directory right before what is in it.
func comparePaths(a, b string) int {
	for i := range min(len(a), len(b)) {
		switch {
		case a[i] == b[i]:
		case a[i] == '/':
			return -1
		case b[i] == '/':
			return 1
		default:
			return cmp.Compare(a[i], b[i])
		}
	}
	return cmp.Compare(len(a), len(b))
}

func (t *Tree) sorted() []*journal.Change {
	return slices.SortedFunc(maps.Values(t.ByPath), func(a, b *journal.Change) int { return comparePaths(a.Path, b.Path) })
}

// Changed returns the changes that show, by path. A file that was only touched, or written again as it was, has none.
func (t *Tree) Changed() []*journal.Change {
	return slices.DeleteFunc(t.sorted(), func(c *journal.Change) bool {
		v := c.Original
		if !differs(c, v) {
			return true
		}
		if c.Unfinished {
			now, err := t.Stat(c.Path)
			return err == nil && (v == nil && !now.Exists() || v != nil && t.Same(now, v.State))
		}
		if v == nil || c.Result == nil || !sameAttributes(v.State, c.Result.Left) || v.Size != c.Result.Left.Size {
			return false
		}
		if v == c.Result && !v.Wrote {
			return true
		}
		now, err := t.Stat(c.Path)
		return err == nil && t.Same(now, c.Result.Left) && t.hasContents(c.Path, now, v)
	})
}

// Summary counts what a run changed.
type Summary struct {
	// Added, Modified and Deleted count the files and links outside git directories.
	Added    int `json:"added"`
	Modified int `json:"modified"`
	Deleted  int `json:"deleted"`
	// Directories counts those that were made, removed or given another mode.
	Directories int `json:"directories"`
	// Git has the git directories that changed, and GitDeleted how many of their files are gone.
	Git        []string `json:"git"`
	GitDeleted int      `json:"git_deleted"`
}

// Files returns how many files changed outside git directories.
func (s Summary) Files() int { return s.Added + s.Modified + s.Deleted }

// IsZero reports whether nothing changed.
func (s Summary) IsZero() bool { return s.Files()+s.Directories+len(s.Git) == 0 }

// Summarize takes what [Tree.Changed] returns.
func (t *Tree) Summarize(changed []*journal.Change) Summary {
	s := Summary{Git: []string{}}
	for _, c := range changed {
		was, is := HasFile(c.Original), HasFile(c.Result) && !c.Unfinished
		switch dir := t.GitDir(c.Path); {
		case dir != "":
			// `git status` rewrites the index.
			if was && is && path.Base(c.Path) == "index" && c.Original.Size == c.Result.Left.Size {
				continue
			}
			if !slices.Contains(s.Git, dir) {
				s.Git = append(s.Git, dir)
			}
			if was && !is {
				s.GitDeleted++
			}
		case was && is:
			s.Modified++
		case was:
			s.Deleted++
		case is:
			s.Added++
		case !isLeftOut(c):
			s.Directories++
		}
	}
	return s
}

// HasFile reports whether a version is anything but a directory.
func HasFile(v *journal.Version) bool { return v != nil && !v.IsDir() }

func isLeftOut(c *journal.Change) bool {
	return c.Original != nil && c.Original.LeftOut || c.Result != nil && c.Result.LeftOut
}

// GitDir returns the outermost git directory that a path is or lies in, or nothing.
func (t *Tree) GitDir(file string) string {
	for end := 0; ; {
		i := strings.Index(file[end:]+"/", ".git/")
		if i < 0 {
			return ""
		}
		end += i + len(".git")
		dir := file[:end]
		if c := t.ByPath[dir]; dir == file && c != nil && !isDir(c.Original) && !isDir(c.Result) {
			return "" // a worktree's or a submodule's pointer
		}
		if a, _ := t.anchorOf(dir); a == nil { // in a volume that is gone, the path alone tells
			continue
		}
		if path.Base(dir) == ".git" || t.ByPath[dir+"/HEAD"] != nil {
			return dir
		}
		if head, _ := t.Stat(dir + "/HEAD"); head.IsRegular() { // without one it is no repository
			return dir
		}
	}
}

func isDir(v *journal.Version) bool { return v != nil && v.IsDir() }
