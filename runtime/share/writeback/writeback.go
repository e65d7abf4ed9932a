// Package writeback says which of a project's files the host's own programs would run,
// so that the file server holds a guest's changes to them. It changes nothing itself.
//
// Only files and links are held. A directory runs nothing, and is always the host's own.
// Names are compared in lower case, for the file systems that do so.
package writeback

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"github.com/agentvm/agentvm/policy"
)

// Guard is one volume's. Its methods take paths in the volume, which start with /, and are safe for concurrent use.
type Guard struct {
	host Host
	// top is the volume's path on the host, and destination in the container.
	top, destination string
	protections      []string
	git              bool
	names            names
	own, inPackages  *policy.PathSet
	pins             *pinCache
	// credentials is nil if none are hidden.
	credentials Credentials
	isCheckout  bool
	memory      memory
	// isHypothetical is set for a guard of the files as they would be after a change. It trusts no ref.
	isHypothetical bool
}

// New returns the guard of the named protections, and of the policy's own patterns, which are the container's.
func New(host Host, top, destination string, protections, own []string) *Guard {
	return &Guard{
		host: host, top: strings.TrimSuffix(top, "/"), destination: destination, protections: protections,
		git: slices.Contains(protections, policy.GitProtection), names: newNames(protections), pins: &pinCache{}, memory: newMemory(),
		own: policy.PathSetOf(own), inPackages: policy.PathSetOf(slices.DeleteFunc(slices.Clone(own), func(pattern string) bool { return !inPackage(pattern) })),
	}
}

// inPackage is true of a path or pattern in node_modules. Packages are full of other projects' settings,
// so only the patterns that name that directory apply there.
func inPackage(file string) bool { return strings.Contains(file+"/", "/node_modules/") }

// Classify returns the class of a file or link at a path, whether or not one is there now.
func (g *Guard) Classify(file string, kind Kind) Class {
	if g == nil || kind == Dir {
		return Class{}
	}
	class := g.classify(file, kind)
	if dir := g.host.Unlisted(); dir != "" {
		return Class{By: cmp.Or(class.By, policy.GitProtection), Write: Refuse, Removal: Refuse,
			Reason: dir + " has too many entries for changes to be judged; move them away, and start the sandbox again"}
	}
	return class
}

func (g *Guard) classify(file string, kind Kind) Class {
	class := g.classifyByName(file, kind)
	if !class.IsPlain() && class.Harmless == nil {
		return class
	}
	own := g.own
	if inPackage(file) {
		own = g.inPackages
	}
	if s, ok := match(own, g.destination, g.destination+file, kind); ok {
		return Class{By: s.Value}
	}
	onHost := g.top + file
	if g.git {
		class = stricter(class, g.classifyForGit(onHost, kind))
	}
	for _, p := range g.pinsOver(onHost) {
		if covers := within(p.path, onHost); covers && p.isConfig && kind == File {
			class = stricter(class, g.configClass(onHost, p.by))
		} else if covers || kind == Link && within(onHost, p.path) {
			return Class{By: p.by}
		}
	}
	return class
}

// match also covers a link in the place of a directory above a pattern, which would lead round it.
func match(set *policy.PathSet, volume, file string, kind Kind) (policy.Setting, bool) {
	if s, ok := set.Find(volume, file); ok || kind != Link {
		return s, ok
	}
	return set.Ahead(volume, file)
}

func within(dir, file string) bool { return policy.Within(strings.ToLower(dir), strings.ToLower(file)) }

// MoveMatters reports whether renaming a directory can change the class of anything in it.
func (g *Guard) MoveMatters(from, to string) bool {
	if g == nil {
		return false
	}
	if g.inDependencies(g.top+from) != g.inDependencies(g.top+to) || inPackage(from) != inPackage(to) && !g.own.IsEmpty() || !g.own.Alike(g.destination, g.destination+from, g.destination+to) || g.AfterMaking(to) != nil {
		return true
	}
	return g.namesMatter(from, to) || slices.ContainsFunc([]string{from, to}, func(dir string) bool {
		onHost := g.top + dir
		return g.git && (isDotGit(onHost) || slices.ContainsFunc(above(onHost), g.isGitDir)) ||
			slices.ContainsFunc(g.pinsOver(onHost), func(p pin) bool { return within(p.path, onHost) || within(onHost, p.path) })
	})
}

// MovesWithRepository reports whether a file, given by its path in a directory that is being renamed,
// is in a .git that moves whole with its working tree. It then means to git what it meant before.
func (g *Guard) MovesWithRepository(from, to, file string) bool {
	return strings.Contains(file, "/.git/") && g.inDependencies(g.top+from+file) == g.inDependencies(g.top+to+file) &&
		!slices.ContainsFunc(slices.Concat(above(g.top+from+"/file"), above(g.top+to+"/file")), g.isGitDir)
}

// AfterMove returns the guard as it would be once a directory has been renamed.
func (g *Guard) AfterMove(from, to string) *Guard {
	return g.over(func(file string) string {
		if policy.Within(g.top+to, file) {
			return g.top + from + strings.TrimPrefix(file, g.top+to)
		}
		return file
	})
}

// AfterMaking returns nil, unless a new entry would make git take its directory for a
// repository. It then returns the guard as it would be.
func (g *Guard) AfterMaking(file string) *Guard {
	if g == nil || !g.git {
		return nil
	}
	dir, name := path.Split(g.top + file)
	other := g.completedBy(path.Clean(dir), strings.ToLower(name))
	if other == "" {
		return nil
	}
	return g.over(func(file string) string {
		if strings.EqualFold(file, dir+name) {
			return dir + other
		}
		return file
	})
}

// completedBy returns an entry of a directory that a new one would make into a repository in use, or "" if it would not.
func (g *Guard) completedBy(dir, name string) (other string) {
	other = map[string]string{"objects": "refs", "refs": "objects", "head": "commondir", "worktrees": "refs"}[name]
	switch {
	case other == "":
		return ""
	case g.isCommonDir(dir):
		if (name == "head" || name == "worktrees") && !g.isInUse(dir) {
			return "refs"
		}
		return ""
	}
	if kind := g.host.Kind(dir + "/" + other); kind == Absent || kind == Dir && other == "commondir" || name == "worktrees" {
		return ""
	}
	return other
}

// MakesRepository reports whether an entry is one without which its directory would be no repository.
func (g *Guard) MakesRepository(file string) bool {
	if name := strings.ToLower(path.Base(file)); g == nil || !g.git || name != "objects" && name != "refs" {
		return false
	}
	dir := path.Dir(g.top + file)
	return !isDotGit(dir) && g.isCommonDir(dir)
}

func (g *Guard) over(translate func(string) string) *Guard {
	after := *g
	after.host, after.pins, after.isHypothetical = translated{g.host, translate, &after}, &pinCache{}, true
	if g.credentials != nil {
		after.credentials = translatedCredentials{g.credentials, translate}
	}
	return &after
}

// above returns the directories that hold a path, nearest first, without the root.
func above(file string) (dirs []string) {
	for dir := path.Dir(file); len(dir) > 1; dir = path.Dir(dir) {
		dirs = append(dirs, dir)
	}
	return dirs
}
