package credentials

import (
	"io/fs"
	"maps"
	"path"
	"strings"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/runtime/share/writeback"
)

// A symbolic link with a name such as .env passes its rule on to the file that it leads to.

// links is never changed once a volume has it. Its paths are folded.
type links struct {
	// targets has the rule of each file that has one from a link.
	targets map[string]Rule
	// steps has the target of each link on the way to one.
	steps map[string]string
}

const (
	maxLinks = 1024
	// QuickSearch is a number of directory entries that does not slow a start noticeably.
	QuickSearch = 10_000
	// FullSearch is one that covers a large monorepo.
	FullSearch = 500_000
	// directoryCost is how many entries take as long to list as a directory takes to open.
	directoryCost = 20
)

// FindLinks searches the volume for such links, nearest to its top first, until it has seen a number of entries.
func (v *Volume) FindLinks(budget int) {
	if v == nil {
		return
	}
	for dirs := []string{""}; len(dirs) > 0 && budget > 0; dirs = dirs[1:] {
		entries := v.indexes.host.ReadDir(v.top+dirs[0], budget)
		budget -= directoryCost + len(entries)
		for _, entry := range entries {
			switch file := dirs[0] + "/" + entry.Name(); {
			case entry.Type() == fs.ModeSymlink:
				v.NoteLink(file)
			case entry.IsDir() && entry.Name() != ".git" && !policy.InDependencies(file+"/"):
				dirs = append(dirs, file)
			}
		}
	}
}

// NoteLink takes the path of a symbolic link on the host.
func (v *Volume) NoteLink(file string) {
	rule := v.Rule(file)
	if rule.Writes != Staged {
		return
	}
	resolved, steps := writeback.ResolveSteps(v.indexes.host, v.top+file)
	target, ok := strings.CutPrefix(resolved, v.top)
	if !ok || !strings.HasPrefix(target, "/") || !rule.replaces(RuleFor(v.top, target)) || v.indexes.host.Kind(resolved) != writeback.File {
		return
	}
	v.noting.Lock()
	defer v.noting.Unlock()
	known, key := v.links.Load(), fold(target)
	if other, ok := known.targets[key]; ok && other != rule {
		rule = Sealed // the guest could otherwise choose a format in which nothing is found
	}
	if known.targets[key] == rule && known.steps[fold(file)] == target || len(known.steps) >= maxLinks {
		return
	}
	next := &links{maps.Clone(known.targets), maps.Clone(known.steps)}
	next.targets[key] = rule
	for _, step := range steps {
		next.steps[fold(strings.TrimPrefix(step, v.top))] = target
	}
	v.links.Store(next)
	v.indexes.cache.Purge()
}

// replaces reports whether a link's rule hides more than that of its target.
func (r Rule) replaces(own Rule) bool {
	return !own.IsGuarded() || own.Format == Suspect && r.Format.IsMasked()
}

// linkedRule returns the rule that a file has from a link, if it has one.
func (v *Volume) linkedRule(file string) (rule Rule, ok bool) {
	if targets := v.links.Load().targets; len(targets) > 0 {
		rule, ok = targets[fold(file)]
	}
	return rule, ok
}

// TargetOf returns the file that would lose its rule without a link.
func (v *Volume) TargetOf(link string) (target string, ok bool) {
	if v != nil {
		target, ok = v.links.Load().steps[fold(link)]
	}
	return target, ok
}

// LinkedBelow returns the files that would lose their rules if a directory were renamed.
func (v *Volume) LinkedBelow(dir string) (targets []string) {
	if v == nil {
		return nil
	}
	for step, target := range v.links.Load().steps {
		if dir := path.Clean(fold(dir)); policy.Within(dir, step) || policy.Within(dir, fold(target)) {
			targets = append(targets, target)
		}
	}
	return targets
}
