package writeback

import (
	"slices"
	"sync"
	"time"
)

// A link with a protected name can lead from one branch of a volume to another, so only a search of the whole volume finds it.
// That runs in the background, from the guest's first change on, and never delays a start.

// LinkWalk calls note with the path in the volume of each link. It is called once, in the background.
type LinkWalk func(note func(link string))

const (
	// maxLinkWait is how long changes wait for the first search.
	maxLinkWait = 3 * time.Second
	// minLinkLife is the least time between searches. They take at most one part in refreshShare of the time.
	minLinkLife = 5 * time.Second
)

// linkList is the result of a search. It is replaced only by a different one.
type linkList struct{ paths []string }

var noLinks = &linkList{}

type linkSearch struct {
	// prepare is nil if there is no way to search.
	prepare func() LinkWalk
	// found is closed when the first search ends.
	found chan struct{}

	mu      sync.Mutex // guards the rest
	links   *linkList
	running int
	// stale is when the next search is due, and deadline when changes stop waiting for the first.
	stale, deadline time.Time
}

// SearchLinksWith gives a new guard its way to find links. prepare is called during a request, before each search.
func (g *Guard) SearchLinksWith(prepare func() LinkWalk) { g.names.links.prepare = prepare }

// ShareLinkSearch runs a walk that the caller needs anyway, and saves the guard one of its own.
func (g *Guard) ShareLinkSearch(walk LinkWalk) {
	if g == nil {
		walk(func(string) {})
		return
	}
	s := g.names.links
	s.mu.Lock()
	s.running++
	s.mu.Unlock()
	s.run(walk, g.isProtectedLink)
}

// run ends a search that running counts.
func (s *linkSearch) run(walk LinkWalk, keep func(link string) bool) {
	began := time.Now()
	var paths []string
	walk(func(link string) {
		if keep(link) {
			paths = append(paths, link)
		}
	})
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.links == nil {
		s.links = noLinks
		close(s.found)
	}
	// None is forgotten, since a guest can fill the volume until a search gives up.
	paths = append(paths, s.links.paths...)
	slices.Sort(paths)
	if paths = slices.Compact(paths); len(paths) > len(s.links.paths) {
		s.links = &linkList{paths}
	}
	s.running--
	s.stale = time.Now().Add(max(minLinkLife, refreshShare*time.Since(began)))
}

// current returns the paths that have been protected links, and starts a search if one is due.
func (s *linkSearch) current(keep func(link string) bool) *linkList {
	if s.prepare == nil {
		return noLinks
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.running == 0 && time.Now().After(s.stale) {
		s.running++
		go s.run(s.prepare(), keep)
	}
	if s.deadline.IsZero() {
		s.deadline = time.Now().Add(maxLinkWait)
	}
	if wait := time.Until(s.deadline); s.links == nil && wait > 0 {
		s.mu.Unlock()
		select {
		case <-s.found:
		case <-time.After(wait):
		}
		s.mu.Lock()
	}
	if s.links == nil {
		return noLinks
	}
	return s.links
}
