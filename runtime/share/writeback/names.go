package writeback

import (
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/agentvm/agentvm/policy"
)

// A file is protected by its own name, by the name of a link that leads to it, or because a protected config runs it.
// This file has the first, and keeps what reach.go finds of the others.

// names is a guard's protected names.
type names struct {
	policy.ProtectedNames
	links *linkSearch
}

func newNames(protections []string) names {
	return names{policy.NamesOf(protections), &linkSearch{found: make(chan struct{})}}
}

func (g *Guard) classifyByName(file string, kind Kind) Class {
	if len(g.protections) == 0 {
		return Class{}
	}
	return g.classifyCopy(file, kind, g.classifyInPlace(file, kind))
}

// classifyInPlace covers a link in the place of a directory such as .vscode too, which would lead round the names in that.
func (g *Guard) classifyInPlace(file string, kind Kind) Class {
	find := g.names.Covering
	if kind == Link {
		find = g.names.Leading
	}
	if by, ok := find(file); ok {
		return Class{By: by}
	}
	onHost := strings.ToLower(g.top + file)
	for _, r := range g.reachesOver(file) {
		if by, ok := r.covering(onHost, kind); ok {
			return Class{By: by, isConditional: true}
		}
	}
	return g.classifyManifest(file, kind)
}

// namesMatter reports whether renaming a directory can change what classifyByName says of anything in it.
// A directory moves freely with the protected files that it has, and with the scripts that those run.
func (g *Guard) namesMatter(from, to string) bool {
	return len(g.protections) > 0 && (!g.names.Alike(from, to) || g.reachesInto(from) || g.reachesInto(to) ||
		g.copyMatters(from) || g.copyMatters(to) || g.replacesCopies(to))
}

func (g *Guard) reachesInto(dir string) bool {
	return slices.ContainsFunc(g.reachesOver(dir), func(r *reach) bool { return r.touches(strings.ToLower(g.top + dir)) })
}

// reachesOver returns those of the volume's links, and of each of its directories that holds a path.
func (g *Guard) reachesOver(file string) []*reach {
	links := g.names.links.current(g.isProtectedLink)
	reaches := []*reach{g.pins.reaches.get(reachKey{links: links}, func() *reach { return g.reachOfLinks(links.paths) })}
	for _, dir := range append(sitesOver(file), "") {
		if r := g.reachAt(dir); r != nil {
			reaches = append(reaches, r)
		}
	}
	return reaches
}

// sitesOver returns the directories that hold a path and in which names count, nearest first, without the top.
func sitesOver(file string) []string {
	dirs := make([]string, 0, strings.Count(file, "/"))
	for end := strings.LastIndex(file, "/"); end > 0; end = strings.LastIndex(file[:end], "/") {
		if len(dirs) > 0 || !policy.InDependencies(file[:end+1]) {
			dirs = append(dirs, file[:end])
		}
	}
	return dirs
}

func (g *Guard) reachAt(dir string) *reach {
	return g.pins.reaches.get(reachKey{dir: dir}, func() *reach { return g.reachOfDir(dir) })
}

func (g *Guard) isProtectedLink(file string) bool {
	_, ok := g.names.Leading(file)
	return ok || g.isManifest(file)
}

const (
	// A reach is kept for refreshShare times as long as it took to find, between pinLife and maxReachLife.
	refreshShare, maxReachLife = 100, 10 * time.Second
	// maxCachedTargets bounds the memory of all reaches together.
	maxCachedTargets = 50_000
	// At most maxWorktrees are remembered, each for longer than a reach lives.
	maxWorktrees, worktreeMemory = 256, 2 * maxReachLife
)

// reachCache holds reaches by the directory or the list of links that they start from.
type reachCache struct {
	mu      sync.Mutex
	entries map[reachKey]cachedReach
	// size counts the entries and their targets.
	size int
	// worktrees has the directories that were last seen to get or have a worktree's .git file, and when. Their entries can be older.
	worktrees map[string]time.Time
}

// noteWorktree fails if too many are in use.
func (c *reachCache) noteWorktree(dir string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.worktrees == nil {
		c.worktrees = map[string]time.Time{}
	}
	if dir = strings.ToLower(dir); c.worktrees[dir].IsZero() {
		maps.DeleteFunc(c.worktrees, func(_ string, seen time.Time) bool { return time.Since(seen) > worktreeMemory })
		if len(c.worktrees) >= maxWorktrees {
			return false
		}
	}
	c.worktrees[dir] = time.Now()
	return true
}

func (c *reachCache) isNotedWorktree(dir string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.worktrees) > 0 && time.Since(c.worktrees[strings.ToLower(dir)]) < worktreeMemory
}

type reachKey struct {
	dir   string
	links *linkList
}

type cachedReach struct {
	*reach
	until time.Time
}

func (c *reachCache) get(key reachKey, find func() *reach) *reach {
	c.mu.Lock()
	defer c.mu.Unlock()
	began := time.Now()
	if cached, ok := c.entries[key]; ok && began.Before(cached.until) {
		return cached.reach
	}
	if c.entries == nil || len(c.entries) > maxPinRoots || c.size > maxCachedTargets {
		c.entries, c.size = map[reachKey]cachedReach{}, 0
	}
	c.drop(key)
	found := find()
	c.entries[key] = cachedReach{found, time.Now().Add(min(max(pinLife, refreshShare*time.Since(began)), maxReachLife))}
	c.size += found.size()
	return found
}

func (c *reachCache) drop(key reachKey) {
	c.size -= c.entries[key].size()
	delete(c.entries, key)
}

// forget drops the reaches of the directories that have moved, or with none given all. No other reach can have changed,
// since a directory with a target in it does not move.
func (c *reachCache) forget(moved []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(moved) == 0 {
		c.entries = nil
	}
	maps.DeleteFunc(c.worktrees, func(worktree string, _ time.Time) bool {
		return slices.ContainsFunc(moved, func(dir string) bool { return within(dir, worktree) })
	})
	for key := range c.entries {
		if slices.ContainsFunc(moved, func(dir string) bool { return within(dir, key.dir) }) {
			c.drop(key)
		}
	}
}
