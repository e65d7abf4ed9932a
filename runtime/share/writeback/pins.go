package writeback

import (
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/agentvm/agentvm/policy"
)

// pin is a path, and all below it, that is covered because something of the host's leads there:
// core.hooksPath, an include, or a link.
type pin struct {
	path, by string
	isConfig bool
}

const (
	// pinLife is how long a change that the host makes can go unseen. A guest's change that would make a pin is held.
	pinLife     = time.Second
	maxPinRoots = 4096
	// git follows this many includes, and Linux this many links.
	maxIncludes, maxLinks = 10, 40
	maxConfigFiles        = 100
)

// pinCache holds pins by the directory whose settings made them.
type pinCache struct {
	mu    sync.Mutex
	pins  map[string][]pin
	since time.Time
	// reaches has its own lock.
	reaches reachCache
}

func (c *pinCache) get(dir string, find func() []pin) []pin {
	c.mu.Lock()
	defer c.mu.Unlock()
	if time.Since(c.since) > pinLife || len(c.pins) > maxPinRoots {
		c.pins, c.since = map[string][]pin{}, time.Now()
	}
	if _, ok := c.pins[dir]; !ok {
		c.pins[dir] = find()
	}
	return c.pins[dir]
}

// Forget drops what is known of the settings. After a rename, give it both paths, and it keeps what cannot have changed.
func (g *Guard) Forget(moved ...string) {
	if g != nil {
		g.pins.reaches.forget(moved)
		g.pins.mu.Lock()
		defer g.pins.mu.Unlock()
		g.pins.since = time.Time{}
	}
}

// pinsOver returns those of each repository that holds a path.
func (g *Guard) pinsOver(file string) (pins []pin) {
	for _, dir := range above(file) {
		pins = append(pins, g.pins.get(dir, func() []pin { return g.pinsOfDir(dir) })...)
	}
	return pins
}

// pinsOfDir returns none unless it is a working tree's top, or a git directory by itself.
func (g *Guard) pinsOfDir(dir string) (pins []pin) {
	if g.git && g.host.Kind(dir+"/.git") != Absent {
		pins = g.pinsOfRepository(dir, dir+"/.git")
	}
	if g.git && !isDotGit(dir) && g.isGitDir(dir) {
		pins = append(pins, g.pinsOfRepository(dir, dir)...)
	}
	return pins
}

// pinsThrough returns one for each link on the way to a path, and if there are any, one for where it leads.
func (g *Guard) pinsThrough(file string, p pin) (pins []pin) {
	resolved, links := g.resolve(file)
	for _, link := range links {
		pins = append(pins, pin{path: link, by: p.by})
	}
	if p.path = resolved; len(links) > 0 {
		pins = append(pins, p)
	}
	return pins
}

// Resolve returns where a path leads.
func Resolve(host Resolver, file string) string {
	resolved, _ := ResolveSteps(host, file)
	return resolved
}

func (g *Guard) resolve(file string) (resolved string, links []string) {
	return ResolveSteps(g.host, file)
}

// ResolveSteps returns where a path leads, and the links on its way.
func ResolveSteps(host Resolver, file string) (resolved string, links []string) {
	resolved = "/"
	for rest := strings.Split(file, "/"); len(rest) > 0; {
		next := path.Join(resolved, rest[0])
		if rest = rest[1:]; len(links) == maxLinks || host.Kind(next) != Link {
			resolved = next
			continue
		}
		target := host.Read(next)
		if links, rest = append(links, next), append(strings.Split(target, "/"), rest...); path.IsAbs(target) {
			resolved = "/"
		}
	}
	return resolved, links
}

// from returns a path as git would take it in a directory. It leaves .. for [Guard.resolve].
func from(dir, file string) string {
	if path.IsAbs(file) {
		return file
	}
	return dir + "/" + file
}

// gitSettings are what matters here of a repository's.
type gitSettings struct {
	// common is the directory that all its worktrees share.
	common string
	// files are its config files and their includes, whether or not they exist.
	files, hookDirs []string
	sha256          bool
	// worktree is core.worktree.
	worktree string
}

func (g *Guard) readResolved(file string) string {
	resolved, _ := g.resolve(file)
	return g.host.Read(resolved)
}

// readSettings takes every include, whatever its condition.
func (g *Guard) readSettings(gitDir string) gitSettings {
	s := gitSettings{common: gitDir}
	if common := strings.TrimSpace(g.readResolved(gitDir + "/commondir")); common != "" {
		s.common, _ = g.resolve(from(gitDir, common))
	}
	var read func(file string, depth int)
	read = func(file string, depth int) {
		if depth > maxIncludes || len(s.files) >= maxConfigFiles {
			return
		}
		s.files = append(s.files, file)
		entries, _ := parseConfig(g.readResolved(file)) // git stops at a mistake, and so runs nothing
		for _, e := range entries {
			switch {
			case e.key == "core.hookspath":
				s.hookDirs = append(s.hookDirs, e.value)
			case e.key == "core.worktree":
				s.worktree = e.value
			case e.key == "extensions.objectformat":
				s.sha256 = e.value == "sha256"
			case e.key == "include.path", strings.HasPrefix(e.key, "includeif.") && strings.HasSuffix(e.key, ".path"):
				for _, included := range g.spellings(file[:strings.LastIndex(file, "/")], e.value) {
					read(included, depth+1)
				}
			}
		}
	}
	read(s.common+"/config", 0)
	read(gitDir+"/config.worktree", 0)
	return s
}

// spellings returns what a path in a config can mean. The user's home is one of the directories above the volume, or of no interest.
func (g *Guard) spellings(dir, file string) (files []string) {
	if !strings.HasPrefix(file, "~") {
		return []string{from(dir, file)}
	}
	_, inHome, _ := strings.Cut(file, "/")
	for _, home := range append(above(g.top), g.top) {
		files = append(files, home+"/"+inHome)
	}
	return files
}

// pinsOfRepository takes the top of a working tree, and its .git, which may be a file or a link.
func (g *Guard) pinsOfRepository(top, dotGit string) (pins []pin) {
	pinAt := func(file string, isConfig bool) (resolved string) {
		p := pin{by: policy.GitProtection, isConfig: isConfig}
		p.path, _ = g.resolve(file)
		pins = append(append(pins, p), g.pinsThrough(file, p)...)
		return p.path
	}
	gitDir, _ := g.resolve(dotGit)
	if target, ok := strings.CutPrefix(g.host.Read(gitDir), "gitdir:"); ok {
		gitDir, _ = g.resolve(from(top, strings.TrimSpace(target)))
	}
	settings := g.readSettings(gitDir)
	for _, file := range settings.files {
		pinAt(file, true)
	}
	var hookDirs []string
	if dir, links := g.resolve(settings.common + "/hooks"); len(links) == 0 {
		hookDirs = append(hookDirs, dir) // its samples are anyone's to write
	} else {
		hookDirs = append(hookDirs, pinAt(settings.common+"/hooks", false))
	}
	// A hook runs in the working tree, or for a bare repository and a push in the git directory.
	for _, hooks := range settings.hookDirs {
		for _, dir := range append(g.spellings(top, hooks), g.spellings(gitDir, hooks)...) {
			if resolved, _ := g.resolve(dir); resolved != top && resolved != gitDir {
				hookDirs = append(hookDirs, pinAt(dir, false))
				continue
			}
			// Those directories hold all else too.
			for _, name := range hookNames {
				pinAt(dir+"/"+name, false)
			}
		}
	}
	for _, dir := range hookDirs {
		for _, name := range g.host.List(dir) {
			pins = append(pins, g.pinsThrough(dir+"/"+name, pin{by: policy.GitProtection})...)
		}
	}
	return append(pins, g.pinsOfModules(gitDir+"/modules")...)
}

// pinsOfModules returns those of the submodules that a directory keeps. They hold wherever
// the guest has put the submodule's files, and can lie outside them.
func (g *Guard) pinsOfModules(dir string) (pins []pin) {
	if g.host.Kind(dir) != Dir {
		return nil
	}
	// A guest can put objects and refs in any directory on the way.
	isRepository := g.isCommonDir(dir)
	if isRepository && g.readSettings(dir).worktree != "" {
		top, _ := g.resolve(from(dir, g.readSettings(dir).worktree))
		return slices.DeleteFunc(g.pinsOfRepository(top, dir), func(p pin) bool { return p.path == dir+"/config" || p.path == dir+"/config.worktree" })
	}
	for _, name := range g.host.List(dir) {
		if !isRepository || name != "objects" {
			pins = append(pins, g.pinsOfModules(dir+"/"+name)...)
		}
	}
	return pins
}

// hookNames are those of githooks(5).
var hookNames = strings.Fields(`applypatch-msg pre-applypatch post-applypatch pre-commit pre-merge-commit prepare-commit-msg commit-msg
	post-commit pre-rebase post-checkout post-merge pre-push pre-receive update proc-receive post-receive post-update reference-transaction
	push-to-checkout pre-auto-gc post-rewrite sendemail-validate post-index-change p4-changelist p4-prepare-changelist p4-post-changelist p4-pre-submit`)
