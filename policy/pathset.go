package policy

import (
	"path"
	"slices"
	"strings"
)

// PathSet finds the setting whose [Pattern] covers a path, in a time that does not
// depend on how many it holds, as long as their parts differ in a fixed start or end.
// It is safe for concurrent use.
type PathSet struct{ anchored, floating pathNode }

// pathNode is where some patterns have got to after their first parts.
type pathNode struct {
	// setting's pattern ends here.
	setting *Setting
	// children are by the text of their part, which a literal one has unquoted.
	literals, globs map[string]*pathNode
	// byEnds lists the parts in globs, and lengths the lengths of their ends.
	byEnds  map[ends][]string
	lengths [][2]int
	// ahead is one of the settings whose patterns pass here.
	ahead *Setting
	// skip follows **, and has repeats set.
	skip    *pathNode
	repeats bool
}

// NewPathSet indexes expanded settings whose values are patterns.
func NewPathSet(ss Settings) *PathSet {
	set := &PathSet{}
	for i := range ss {
		pattern, err := ParsePattern(ss[i].Value)
		if err != nil {
			continue // Expand has refused it
		}
		node := &set.anchored
		if pattern.floats() {
			node = &set.floating
		}
		for _, part := range pattern.parts {
			node = node.child(part)
			node.ahead = &ss[i]
		}
		node.setting = &ss[i]
	}
	return set
}

func (n *pathNode) child(part string) *pathNode {
	if part == anyParts {
		if n.skip == nil {
			n.skip = &pathNode{repeats: true}
		}
		return n.skip
	}
	if n.literals == nil {
		n.literals, n.globs, n.byEnds = map[string]*pathNode{}, map[string]*pathNode{}, map[ends][]string{}
	}
	e, whole := literalEnds(part)
	children := n.globs
	if whole {
		children, part = n.literals, e.prefix
	} else if children[part] == nil {
		n.byEnds[e] = append(n.byEnds[e], part)
		if lengths := [2]int{len(e.prefix), len(e.suffix)}; !slices.Contains(n.lengths, lengths) {
			n.lengths = append(n.lengths, lengths)
		}
	}
	if children[part] == nil {
		children[part] = &pathNode{}
	}
	return children[part]
}

// Find returns the setting that covers a container's path, which is in the volume
// mounted at volume. A pattern for every volume sees no name above the volume's own.
func (set *PathSet) Find(volume, file string) (Setting, bool) {
	if s := set.anchored.find(splitPath(file)); s != nil {
		return *s, true
	}
	if s := set.floating.find(inVolume(volume, file)); s != nil {
		return *s, true
	}
	return Setting{}, false
}

func (n *pathNode) find(names []string) *Setting {
	_, covering := n.reach(names)
	return covering
}

// reach returns the nodes that names lead to, or the setting that covers them.
func (n *pathNode) reach(names []string) ([]*pathNode, *Setting) {
	for reached := []*pathNode{n}; ; names = names[1:] {
		for _, node := range reached {
			if node.skip != nil && !slices.Contains(reached, node.skip) {
				reached = append(reached, node.skip)
			}
		}
		if i := slices.IndexFunc(reached, func(n *pathNode) bool { return n.setting != nil }); i >= 0 {
			return nil, reached[i].setting
		}
		if len(names) == 0 || len(reached) == 0 {
			return reached, nil
		}
		var next []*pathNode
		for _, node := range reached {
			next = node.step(names[0], next)
		}
		reached = next
	}
}

// reach is that of both kinds of pattern.
func (set *PathSet) reach(volume, file string) (reached []*pathNode, covered bool) {
	anchored, first := set.anchored.reach(splitPath(file))
	floating, second := set.floating.reach(inVolume(volume, file))
	return slices.Concat(anchored, floating), first != nil || second != nil
}

func inVolume(volume, file string) []string {
	return splitPath("/" + strings.TrimPrefix(file, path.Dir(volume)))
}

// Ahead returns a setting that names a path as a directory on the way to what it covers. A ** names none.
func (set *PathSet) Ahead(volume, file string) (Setting, bool) {
	reached, _ := set.reach(volume, file)
	for _, n := range reached {
		if !n.repeats && n.ahead != nil {
			return *n.ahead, true
		}
	}
	return Setting{}, false
}

// Alike reports whether the patterns are sure to treat what is below two paths in the same way.
func (set *PathSet) Alike(volume, a, b string) bool {
	fromA, coveredA := set.reach(volume, a)
	fromB, coveredB := set.reach(volume, b)
	within := func(some, all []*pathNode) bool {
		return !slices.ContainsFunc(some, func(n *pathNode) bool { return !slices.Contains(all, n) })
	}
	return !coveredA && !coveredB && within(fromA, fromB) && within(fromB, fromA)
}

// IsEmpty reports whether the set has no pattern.
func (set *PathSet) IsEmpty() bool {
	return set.anchored.setting == nil && set.anchored.literals == nil && set.anchored.skip == nil && set.floating.skip == nil
}

// PathSetOf indexes patterns.
func PathSetOf(patterns []string) *PathSet {
	ss := make(Settings, len(patterns))
	for i, pattern := range patterns {
		ss[i].Value = pattern
	}
	return NewPathSet(ss)
}

// step appends the nodes that a name leads to.
func (n *pathNode) step(name string, next []*pathNode) []*pathNode {
	if n.repeats {
		next = append(next, n)
	}
	if child := n.literals[name]; child != nil {
		next = append(next, child)
	}
	for _, lengths := range n.lengths {
		if lengths[0]+lengths[1] > len(name) {
			continue
		}
		for _, part := range n.byEnds[ends{name[:lengths[0]], name[len(name)-lengths[1]:]}] {
			if matchPart(part, name) {
				next = append(next, n.globs[part])
			}
		}
	}
	return next
}
