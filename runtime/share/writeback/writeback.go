// Package writeback says which of a project's files the host's own programs would run,
// so that the file server holds a guest's changes to them. It changes nothing itself.
//
// Only files and links are held. A directory runs nothing, and is always the host's own.
// Names are compared in lower case, for the file systems that do so.
package writeback

import (
	"io"
	"path"
	"slices"
	"strings"

	"github.com/agentvm/agentvm/policy"
)

// Kind is a file's type.
type Kind uint8

// The kinds. File is also whatever is neither of the others.
const (
	Absent Kind = iota
	File
	Link
	Dir
)

// Host is the host's files, by their absolute paths, as far as the sandbox has them.
// Its methods follow no link, and return nothing for what they cannot read.
type Host interface {
	Resolver
	List(dir string) []string
}

// Resolver is what it takes to follow links.
type Resolver interface {
	Kind(path string) Kind
	// Read returns a small file's contents, or a link's target.
	Read(path string) string
}

// Class says how a change to a file is treated. The zero value lets it through.
type Class struct {
	// By is the protection or the pattern that covers the file.
	By string
	// Harmless, if it is set, lets through the changes that it reports true for. A file that is absent is empty.
	Harmless func(before, after *io.SectionReader) bool
}

// IsPlain reports whether nothing covers the file.
func (c Class) IsPlain() bool { return c.By == "" }

// Guard is one volume's. Its methods take paths in the volume, which start with /, and are safe for concurrent use.
type Guard struct {
	host Host
	// top is the volume's path on the host, and destination in the container.
	top, destination         string
	protections              []string
	git                      bool
	bundled, own, inPackages *policy.PathSet
	pins                     *pinCache
	// credentials is nil if none are hidden.
	credentials Credentials
}

// New returns the guard of the named protections, and of the policy's own patterns, which are the container's.
func New(host Host, top, destination string, protections, own []string) *Guard {
	return &Guard{
		host: host, top: strings.TrimSuffix(top, "/"), destination: destination, protections: protections,
		git: slices.Contains(protections, policy.GitProtection), bundled: policy.TopSet(topName, protections), pins: &pinCache{},
		own: policy.PathSetOf(own), inPackages: policy.PathSetOf(slices.DeleteFunc(slices.Clone(own), func(pattern string) bool { return !inPackage(pattern) })),
	}
}

// topName stands for the volume's top in the bundled patterns.
const topName = "/top"

// inPackage is true of a path or pattern in node_modules. Packages are full of other projects' settings,
// so only the patterns that name that directory apply there.
func inPackage(file string) bool { return strings.Contains(file+"/", "/node_modules/") }

// Classify returns the class of a file or link at a path, whether or not one is there now.
func (g *Guard) Classify(file string, kind Kind) Class {
	if g == nil || kind == Dir {
		return Class{}
	}
	if s, ok := match(g.bundled, "/", topName+strings.ToLower(file), kind); ok {
		return Class{By: s.Name}
	}
	own := g.own
	if inPackage(file) {
		own = g.inPackages
	}
	if s, ok := match(own, g.destination, g.destination+file, kind); ok {
		return Class{By: s.Value}
	}
	onHost, class := g.top+file, Class{}
	if g.git {
		class = g.classifyForGit(onHost, kind)
	}
	for _, p := range g.pinsOver(onHost) {
		if covers := within(p.path, onHost); covers && p.isConfig && kind == File {
			class = stricter(class, Class{p.by, configIsHarmless})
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

// stricter returns a class that lets through only what both do.
func stricter(a, b Class) Class {
	switch {
	case a.IsPlain() || !b.IsPlain() && b.Harmless == nil:
		return b
	case b.IsPlain() || a.Harmless == nil:
		return a
	}
	return Class{a.By, func(before, after *io.SectionReader) bool {
		return a.Harmless(before, after) && b.Harmless(before, after)
	}}
}

func within(dir, file string) bool { return policy.Within(strings.ToLower(dir), strings.ToLower(file)) }

// MoveMatters reports whether renaming a directory can change the class of anything in it.
func (g *Guard) MoveMatters(from, to string) bool {
	if g == nil {
		return false
	}
	if inPackage(from) != inPackage(to) && !g.own.IsEmpty() || !g.own.Alike(g.destination, g.destination+from, g.destination+to) || g.AfterMaking(to) != nil {
		return true
	}
	return slices.ContainsFunc([]string{from, to}, func(dir string) bool {
		onHost := g.top + dir
		return !g.bundled.Alike("/", topName+strings.ToLower(dir), "/elsewhere") ||
			g.git && (isDotGit(onHost) || slices.ContainsFunc(above(onHost), g.isGitDir)) ||
			slices.ContainsFunc(g.pinsOver(onHost), func(p pin) bool { return within(p.path, onHost) || within(onHost, p.path) })
	})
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
	other, ok := map[string]string{"objects": "refs", "refs": "objects", "head": "commondir"}[strings.ToLower(name)]
	if !ok {
		return nil
	}
	if kind := g.host.Kind(dir + other); kind == Absent || kind == Dir && other == "commondir" || g.isCommonDir(path.Clean(dir)) {
		return nil
	}
	return g.over(func(file string) string {
		if strings.EqualFold(file, dir+name) {
			return dir + other
		}
		return file
	})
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
	after.host, after.pins = translated{g.host, translate}, &pinCache{}
	if g.credentials != nil {
		after.credentials = translatedCredentials{g.credentials, translate}
	}
	return &after
}

type translated struct {
	host      Host
	translate func(string) string
}

func (t translated) Kind(file string) Kind    { return t.host.Kind(t.translate(file)) }
func (t translated) Read(file string) string  { return t.host.Read(t.translate(file)) }
func (t translated) List(dir string) []string { return t.host.List(t.translate(dir)) }

// above returns the directories that hold a path, nearest first, without the root.
func above(file string) (dirs []string) {
	for dir := path.Dir(file); len(dir) > 1; dir = path.Dir(dir) {
		dirs = append(dirs, dir)
	}
	return dirs
}
