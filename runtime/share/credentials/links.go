package credentials

import (
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/runtime/share/writeback"
)

// A symbolic link with a name such as .env passes its rule on to the file that it leads to. One
// with a name such as .aws passes on the rules of the files below it.

// Links is what is known of such links in all of a sandbox's volumes, since one can lead from a volume into another. Its
// paths are the host's, and its keys are folded. It forgets nothing. The zero value is empty, and it is safe for concurrent use.
type Links struct {
	// size counts the bytes of the entries, so it changes whenever a rule does.
	size atomic.Int64
	// mounts has the host's path of each volume, by its path in the container.
	mounts sync.Map

	mu sync.RWMutex // guards the rest
	// files has the rule of each file that has one from a link.
	files map[string]Rule
	// aliases has the names of the links that lead to each directory.
	aliases map[string][]string
	// steps has the files and directories to which each link is on the way.
	steps map[string][]string
}

// maxLinkBytes is room for some 30,000 links.
const maxLinkBytes, linkCost = 16 << 20, 256

// IsFull reports whether a link may have been left out.
func (l *Links) IsFull() bool { return l.size.Load() >= maxLinkBytes }

// add records a link that gives a file a rule, or a directory another name.
func (l *Links) add(steps []string, target string, rule Rule, alias string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.IsFull() {
		return
	}
	if l.files == nil {
		l.files, l.aliases, l.steps = map[string]Rule{}, map[string][]string{}, map[string][]string{}
	}
	key, added := fold(target), 0
	if known := l.files[key]; alias == "" && known.and(rule) != known {
		l.files[key], added = known.and(rule), linkCost+len(key)
	} else if alias != "" && !slices.Contains(l.aliases[key], alias) {
		l.aliases[key], added = append(l.aliases[key], alias), linkCost+len(key)
	}
	for _, step := range steps {
		if step = fold(step); !slices.Contains(l.steps[step], target) {
			l.steps[step], added = append(l.steps[step], target), added+len(step)+len(target)
		}
	}
	l.size.Add(int64(added))
}

// and returns the rule of a file that links give two.
func (r Rule) and(other Rule) Rule {
	switch {
	case r.IsGuarded() && other.IsGuarded() && r != other:
		return Sealed // the guest could otherwise choose a format in which nothing is found
	case other.replaces(r):
		return other
	}
	return r
}

// replaces reports whether a link's rule hides more than that of its target.
func (r Rule) replaces(own Rule) bool {
	if r.IsGuarded() {
		return !own.IsGuarded() || own.Format == Suspect && r.Format.IsMasked()
	}
	return !r.IsZero() && own.IsZero() || r == hintRule && own == anyJSONRule
}

// ruleOf returns the rule that links give a file.
func (l *Links) ruleOf(file string) Rule {
	l.mu.RLock()
	defer l.mu.RUnlock()
	file = fold(file)
	rule := l.files[file]
	for dir := file; len(l.aliases) > 0 && dir != ""; {
		dir = dir[:max(strings.LastIndex(dir, "/"), 0)]
		for _, alias := range l.aliases[dir] {
			rule = rule.and(RuleFor("", "/"+alias+file[len(dir):]))
		}
	}
	return rule
}

// hasAliasAbove reports whether a path is in a directory that a link leads to.
func (l *Links) hasAliasAbove(file string) bool {
	l.mu.RLock()
	defer l.mu.RUnlock()
	for dir := fold(file); len(l.aliases) > 0 && dir != ""; dir = dir[:max(strings.LastIndex(dir, "/"), 0)] {
		if l.aliases[dir] != nil {
			return true
		}
	}
	return false
}

// linkedRule returns the rule that a file has from a link, if that hides more than its own.
func (v *Volume) linkedRule(file string) (rule Rule, ok bool) {
	if v.links.size.Load() == 0 {
		return Rule{}, false
	}
	rule = v.links.ruleOf(v.top + file)
	return rule, !rule.IsZero() && rule.replaces(RuleFor(v.top, file))
}

// aliasOf returns the end of a link's path, if that would give rules to the files in a directory.
func (v *Volume) aliasOf(link string) string {
	if policy.InDependencies(link) || v.isRevealedFile(link) {
		return ""
	}
	name := fold(path.Base(link))
	isParent := func(known string) bool { return strings.HasSuffix(fold(link)+"/", known) }
	if i := slices.IndexFunc(credentialDirs, isParent); i >= 0 {
		return strings.Trim(credentialDirs[i], "/")
	}
	for known := range byDirectoryAndName {
		if name == path.Dir(known) || name == ".git" {
			return name
		}
	}
	return ""
}

// NoteLink takes the path of a symbolic link on the host. Its target need not exist yet.
func (v *Volume) NoteLink(link string) {
	if v == nil {
		return
	}
	rule, alias := v.Rule(link), v.aliasOf(link)
	if rule.IsZero() && alias == "" {
		return
	}
	target, steps := writeback.ResolveSteps(v.indexes.host, v.top+link)
	v.noteTarget(steps, target, rule, alias)
	if len(steps) == 0 || v.indexes.host.Kind(target) != writeback.Absent {
		return
	}
	// The link may be written for the container, where the volumes have other paths.
	inGuest := v.indexes.host.Read(v.top + link)
	if !path.IsAbs(inGuest) {
		inGuest = path.Join(v.destination, path.Dir(link), inGuest)
	}
	for dir := path.Clean(inGuest); dir != "/" && dir != "."; dir = path.Dir(dir) {
		if top, ok := v.links.mounts.Load(dir); ok {
			target, more := writeback.ResolveSteps(v.indexes.host, top.(string)+strings.TrimPrefix(path.Clean(inGuest), dir))
			v.noteTarget(append(more, v.top+link), target, rule, alias)
			return
		}
	}
}

func (v *Volume) noteTarget(steps []string, target string, rule Rule, alias string) {
	kind := v.indexes.host.Kind(target)
	if alias != "" && kind != writeback.File && len(steps) > 0 {
		v.links.add(steps, target, Rule{}, alias)
	}
	top := path.Dir(target)
	if policy.Within(v.top, top) {
		top = v.top
	}
	if kind != writeback.Dir && (top != v.top && rule.IsGuarded() || rule.replaces(RuleFor(top, strings.TrimPrefix(target, top)))) {
		v.links.add(steps, target, rule, "")
	}
}

// The budgets of a search, in directory entries.
const (
	// QuickSearch does not slow a start noticeably.
	QuickSearch = 10_000
	// FullSearch has no end but the volume's.
	FullSearch = 1 << 62
	// directoryCost is how many entries take as long to list as a directory takes to open.
	directoryCost = 20
)

// OpenDir opens a directory for listing.
type OpenDir func(dir string) (*os.File, error)

// Search visits what is below a directory and is no directory itself, nearest to the top first. It leaves
// out dependencies, git's objects and what cannot be read, and reports whether the budget was enough.
func Search(open OpenDir, top string, budget int64, visit func(file string, kind fs.FileMode)) bool {
	const batch = 512
	for dirs := []string{""}; len(dirs) > 0; dirs = dirs[1:] {
		if budget -= directoryCost; budget <= 0 {
			return false
		}
		dir, err := open(top + dirs[0])
		for err == nil && budget > 0 {
			var entries []os.DirEntry
			entries, err = dir.ReadDir(batch)
			budget -= int64(len(entries))
			for _, entry := range entries {
				if file := dirs[0] + "/" + entry.Name(); !entry.IsDir() {
					visit(file, entry.Type())
				} else if !policy.InDependencies(file+"/") && (entry.Name() != "objects" || !inGitDir(file)) {
					dirs = append(dirs, file)
				}
			}
		}
		dir.Close()
	}
	return budget > 0
}

// Listing is what a search of a volume has found.
type Listing struct {
	// Links are for [Volume.NoteLink], and Originals for [Originals.Add].
	Links, Originals []string
	// Complete is set if the budget was enough.
	Complete bool
}

// List searches the volume. It reads only through open, which takes paths in the volume.
// It calls note with every link that it sees.
func (v *Volume) List(open OpenDir, budget int64, note func(link string)) (found Listing) {
	found.Complete = Search(open, "", budget, func(file string, kind fs.FileMode) {
		if kind == fs.ModeSymlink {
			note(file)
		}
		if kind == fs.ModeSymlink && (!v.Rule(file).IsZero() || v.aliasOf(file) != "") {
			found.Links = append(found.Links, file)
		} else if kind.IsRegular() && len(found.Originals) < maxOriginals && v.isOriginal(file) {
			found.Originals = append(found.Originals, file)
		}
	})
	return found
}

// FindLinks searches the volume for links, and reports whether the budget was enough.
func (v *Volume) FindLinks(budget int64) bool {
	found := v.List(func(dir string) (*os.File, error) { return v.indexes.host.OpenDir(v.top + dir) }, budget, func(string) {})
	for _, link := range found.Links {
		v.NoteLink(link)
	}
	return found.Complete
}

// TargetsOf returns the host's paths of the files that could lose their rules without a link.
func (v *Volume) TargetsOf(link string) []string {
	if v == nil || v.links.size.Load() == 0 {
		return nil
	}
	v.links.mu.RLock()
	targets := slices.Clone(v.links.steps[fold(v.top+link)])
	v.links.mu.RUnlock()
	return v.filesIn(targets)
}

// LinkedBelow returns the host's paths of the files that could lose their rules if a directory were renamed.
func (v *Volume) LinkedBelow(dir string) (found []string) {
	if v == nil {
		return nil
	}
	dir = fold(v.top+dir) + "/"
	v.links.mu.RLock()
	for step, targets := range v.links.steps {
		for _, target := range targets {
			if strings.HasPrefix(step, dir) || strings.HasPrefix(fold(target)+"/", dir) {
				found = append(found, target)
			}
		}
	}
	v.links.mu.RUnlock()
	return v.filesIn(found)
}

// filesIn adds to some targets the files with a rule in those that are directories.
func (v *Volume) filesIn(targets []string) []string {
	for _, target := range targets {
		Search(v.indexes.host.OpenDir, target, FullSearch, func(file string, _ fs.FileMode) {
			if !v.links.ruleOf(target + file).IsZero() {
				targets = append(targets, target+file)
			}
		})
	}
	return targets
}
