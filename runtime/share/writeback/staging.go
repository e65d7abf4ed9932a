package writeback

import (
	"bytes"
	"io"
	"path"
	"slices"
	"strings"
	"sync"
)

// This file keeps files with hidden credentials out of git's index. Once one is there, the user's
// next `git commit -a` or `git stash` stores its real contents among the objects, which the guest reads.

// Credentials knows which of the host's files have hidden credentials. It takes absolute paths.
type Credentials interface {
	// MayHide goes by the path alone.
	MayHide(path string) bool
	// Hides reports whether the guest lacks any of a file. It does not if it knows the binary object id of the real contents.
	Hides(path, id string) bool
}

// HideCredentials makes the guard keep hidden files out of git. It must be called before any other method.
// A checkout stands for another working tree, in which any ignored file may have credentials.
func (g *Guard) HideCredentials(c Credentials, isCheckout bool) {
	g.credentials, g.isCheckout = c, isCheckout
}

// ignoresChanges are the flags with which a user keeps a key in a tracked file out of commits.
const ignoresChanges = assumeUnchanged | skipWorktree

// exposure is a hidden file that a new index would let the user's git store.
type exposure struct {
	// file is its path on the host.
	file string
	// flags kept it out of commits in the old index. They are zero if that did not have it.
	flags uint32
}

// withheldFrom returns the exposures by the entries' names. Both lists are in order.
func (r repository) withheldFrom(old, entries []indexEntry) map[string]exposure {
	if r.credentials == nil {
		return nil
	}
	withheld, worktrees := map[string]exposure{}, r.worktreesOf(r.gitDir)
	// Only the first entry of a name is judged, so that one index tests one guess at the contents.
	var judged []byte
	for _, e := range entries {
		for len(old) > 0 && bytes.Compare(old[0].name, e.name) < 0 {
			old = old[1:]
		}
		var flags uint32
		if len(old) > 0 && bytes.Equal(old[0].name, e.name) {
			if flags = old[0].flags & ignoresChanges; flags == 0 || e.flags&ignoresChanges != 0 {
				continue
			}
		}
		if bytes.Equal(judged, e.name) {
			continue
		}
		judged = e.name
		for _, dir := range worktrees {
			if file := path.Join(dir, string(e.name)); r.credentials.MayHide(file) && r.credentials.Hides(file, e.id()) {
				withheld[string(e.name)] = exposure{file, flags}
				break
			}
		}
	}
	return withheld
}

// droppedFrom returns the old entries that keep a hidden file out of commits, and that a new index lacks.
// Without its entry, `git stash` stores the file because HEAD has it.
func (r repository) droppedFrom(old, entries []indexEntry) (dropped []indexEntry) {
	worktrees := sync.OnceValue(func() []string { return r.worktreesOf(r.gitDir) })
	for _, e := range old {
		if r.credentials == nil || e.flags&ignoresChanges == 0 || hasEntry(entries, "/"+string(e.name)) {
			continue
		}
		if slices.ContainsFunc(worktrees(), func(dir string) bool {
			file := path.Join(dir, string(e.name))
			return r.credentials.MayHide(file) && r.credentials.Hides(file, e.id())
		}) {
			dropped = append(dropped, e)
		}
	}
	return dropped
}

// ignoresHiddenChanges reports whether any worktree's index has such entries.
func (r repository) ignoresHiddenChanges() bool {
	hashSize, _ := r.format()
	return r.credentials != nil && slices.ContainsFunc(r.gitDirs(), func(gitDir string) bool {
		return r.withFile(gitDir+"/index", func(file *io.SectionReader) bool {
			worktree := r.repositoryAt(gitDir)
			_, entries, _ := worktree.loadIndex(file, hashSize) // git cannot use a damaged one either
			return len(worktree.droppedFrom(entries, nil)) > 0
		})
	})
}

// IsIndex reports whether a file is a repository's index.
func (g *Guard) IsIndex(file string) bool {
	return g != nil && g.git && strings.HasSuffix(file, "/index") && g.isGitDir(path.Dir(g.top+file)) && g.isInUse(path.Dir(g.top+file))
}

// CleanIndex returns the guest's index without the hidden files that it adds, and the host's paths of those. A hidden file whose
// changes git was told to ignore stays so. Caches that cannot be verified are left out too. It returns nil if it has nothing to change.
func (g *Guard) CleanIndex(file string, before, after *io.SectionReader) (cleaned []byte, files []string) {
	r := g.repositoryAt(path.Dir(g.top + file))
	hashSize, _ := r.format()
	index, entries, err := r.loadIndex(after, hashSize)
	if err != nil {
		return nil, nil
	}
	_, old, _ := r.loadIndex(before, hashSize) // what cannot be read counts as untracked
	withheld := r.withheldFrom(old, entries)
	dropped := r.droppedFrom(old, entries)
	if len(withheld)+len(dropped) == 0 && index.hasSoundCaches(entries) && r.hasPlainResolutions(index) {
		return nil, nil
	}
	for i, e := range entries {
		entries[i].flags |= withheld[string(e.name)].flags
	}
	entries = slices.DeleteFunc(entries, func(e indexEntry) bool {
		exposed, ok := withheld[string(e.name)]
		return ok && exposed.flags == 0
	})
	for _, exposed := range withheld {
		files = append(files, exposed.file)
	}
	slices.Sort(files)
	return index.encode(append(entries, dropped...)), files
}

// translatedCredentials is [translated] for credentials.
type translatedCredentials struct {
	Credentials
	translate func(string) string
}

func (t translatedCredentials) Hides(file, id string) bool {
	return t.Credentials.Hides(t.translate(file), id)
}
