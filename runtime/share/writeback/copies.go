package writeback

import (
	"io"
	"slices"
	"strings"
)

// `git worktree add` inside the project makes a copy of each protected file. A file in such a worktree is protected
// if its original at the volume's top is, and may be written and removed while it is the same as that.

// linksToTop takes the text of a .git file.
func (g *Guard) linksToTop(text string) bool {
	return strings.HasPrefix(text, "gitdir: "+g.top+"/.git/worktrees/")
}

// mayLink reports whether a directory on the host may get a .git file with some text. Only an empty one may
// become a worktree, because its files would otherwise have been written while they were plain.
func (g *Guard) mayLink(dir, text string) bool {
	if !g.linksToTop(text) || g.linksToTop(g.host.Read(dir+"/.git")) {
		return true
	}
	return !slices.ContainsFunc(g.host.List(dir), func(name string) bool { return name != ".git" }) &&
		g.pins.reaches.noteWorktree(strings.TrimPrefix(dir, g.top))
}

// originalOf returns the path at the volume's top of one in a worktree, or "". A worktree that is being removed
// can lose its .git file first, and is then not linked.
func (g *Guard) originalOf(file string) (original string, isLinked bool) {
	for _, dir := range sitesOver(file) {
		r, wasNoted := g.reachAt(dir), g.pins.reaches.isNotedWorktree(dir)
		if !wasNoted && (r == nil || !r.hasDotGit) {
			continue
		}
		if isLinked = g.linksToTop(g.host.Read(g.top + dir + "/.git")); isLinked || wasNoted {
			g.pins.reaches.noteWorktree(dir)
			return file[len(dir):], isLinked
		}
	}
	return "", false
}

// classifyCopy adds to the class that a file has by itself.
func (g *Guard) classifyCopy(file string, kind Kind, class Class) Class {
	original, isLinked := g.originalOf(file)
	if original == "" {
		return class
	}
	inherited := g.classifyInPlace(original, kind)
	if inherited.IsPlain() {
		return class
	}
	if isLinked && (class.IsPlain() || inherited.Harmless == nil && class.Harmless != nil) {
		class, class.isConditional = inherited, true
	}
	if kind != File || class.IsPlain() {
		return class
	}
	isOriginal := func(contents *io.SectionReader) bool {
		return g.withFile(g.top+original, func(other *io.SectionReader) bool { return isSameText(contents, other) })
	}
	harmless := class.Harmless
	class.Harmless = func(before, after *io.SectionReader) bool {
		return isLinked && isOriginal(after) || harmless != nil && harmless(before, after)
	}
	if g.withFile(g.top+file, isOriginal) {
		class.Removal = Pass
	}
	return class
}

func isSameText(a, b *io.SectionReader) bool {
	if a.Size() != b.Size() {
		return false
	}
	textA, okA := textOf(a)
	textB, okB := textOf(b)
	return okA && okB && textA == textB
}

// copyMatters reports whether a directory in a worktree can have files that are protected for their originals' sake.
func (g *Guard) copyMatters(dir string) bool {
	original, _ := g.originalOf(dir)
	return original != "" && g.reachesInto(original)
}

// replacesCopies reports whether a directory that is moved into a worktree takes the place of one of the project's.
// That may have configs of its own, which name files in it.
func (g *Guard) replacesCopies(to string) bool {
	original, _ := g.originalOf(to)
	return original != "" && !g.inDependencies(g.top+to) && g.exists(g.top+original)
}
