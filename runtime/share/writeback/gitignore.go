package writeback

import (
	"io"
	"path"
	"slices"
	"strings"

	"github.com/go-git/go-git/v6/plumbing/format/gitignore"

	"github.com/agentvm/agentvm/policy"
)

// This file keeps hidden files ignored. Otherwise the user's `git add -A` or `git stash -u`
// would store one among the objects, which the guest reads.

// ignoreVerdict is what the project's ignore files say of a path. They are ordered from the safest.
type ignoreVerdict uint8

const (
	ignored ignoreVerdict = iota
	// unmentioned leaves it to the user's own excludes file.
	unmentioned
	unignored
)

// maxSearched bounds the names that are searched for hidden files. Past it, a change counts as exposing one.
const maxSearched = 1_000_000

// ignores reads the ignore files of the host, or texts in their place.
type ignores struct {
	*Guard
	replaced map[string]string
	// newTop, if it is set, is taken for the top of a working tree.
	newTop   string
	patterns map[string][]ignorePattern
}

func (g *Guard) newIgnores(replaced map[string]string) *ignores {
	return &ignores{Guard: g, replaced: replaced, patterns: map[string][]ignorePattern{}}
}

// ignorePattern is one line. folded is for core.ignoreCase, which the guest can set.
type ignorePattern struct{ exact, folded gitignore.Pattern }

func ignoreLines(text string) (lines []string) {
	for line := range strings.Lines(strings.TrimPrefix(text, "\ufeff")) {
		line, _, _ = strings.Cut(strings.TrimSuffix(strings.TrimSuffix(line, "\n"), "\r"), "\x00")
		if strings.TrimSpace(line) != "" && line[0] != '#' {
			lines = append(lines, line)
		}
	}
	return lines
}

func (s *ignores) patternsOf(file string) []ignorePattern {
	patterns, ok := s.patterns[file]
	if ok {
		return patterns
	}
	text, ok := s.replaced[strings.ToLower(file)]
	if !ok && s.host.Kind(file) == File {
		text = s.host.Read(file)
	}
	for _, line := range ignoreLines(text) {
		patterns = append(patterns, ignorePattern{gitignore.ParsePattern(line, nil), gitignore.ParsePattern(strings.ToLower(line), nil)})
	}
	s.patterns[file] = patterns
	return patterns
}

// topOf returns the working tree that a file is in. A project with no repository yet may get one at its top.
func (s *ignores) topOf(file string) string {
	for _, dir := range above(file) {
		if kind := s.host.Kind(dir + "/.git"); dir == s.newTop || kind == File || kind != Absent && s.exists(dir+"/.git/HEAD") || !s.exists(path.Dir(dir)) {
			return dir
		}
	}
	return path.Dir(file)
}

func (s *ignores) verdict(file string) (verdict ignoreVerdict) {
	top := s.topOf(file)
	names := strings.Split(strings.TrimPrefix(file, top+"/"), "/")
	// Git does not look into a directory that it ignores.
	for depth := 1; depth <= len(names); depth++ {
		switch v := s.verdictAt(top, names[:depth], depth < len(names)); {
		case v == ignored:
			return ignored
		case verdict != unignored:
			verdict = v
		}
	}
	return verdict
}

// verdictAt goes by the last line that matches, in the nearest file that has one.
func (s *ignores) verdictAt(top string, names []string, isDir bool) ignoreVerdict {
	for depth := len(names) - 1; depth >= -1; depth-- {
		file, rest := path.Join(top, path.Join(names[:max(depth, 0)]...), ".gitignore"), names[max(depth, 0):]
		if depth < 0 {
			file = s.excludeFile(top)
		}
		folded := strings.Split(strings.ToLower(path.Join(rest...)), "/")
		for _, p := range slices.Backward(s.patternsOf(file)) {
			switch {
			case p.exact.Match(rest, isDir) == gitignore.Exclude:
				return ignored
			case p.exact.Match(rest, isDir) == gitignore.Include, p.folded.Match(folded, isDir) == gitignore.Include:
				return unignored
			}
		}
	}
	return unmentioned
}

func (s *ignores) excludeFile(top string) string {
	if gitDir := s.gitDirOf(top); gitDir != "" {
		return s.repositoryAt(gitDir).common + "/info/exclude"
	}
	return ""
}

// anyHidden reports whether a file with hidden credentials below a directory passes a test.
func (g *Guard) anyHidden(dir string, test func(file string) bool) bool {
	searched := 0
	for dirs := []string{dir}; len(dirs) > 0; dirs = dirs[1:] {
		for _, name := range g.host.List(dirs[0]) {
			file := dirs[0] + "/" + name
			if searched++; searched > maxSearched || g.credentials.MayHide(file) && test(file) && g.credentials.Hides(file, "") {
				return true
			}
			if !isDotGit(file) && g.host.Kind(file) == Dir && !g.inDependencies(file) {
				dirs = append(dirs, file)
			}
		}
	}
	return false
}

// ignoreClass is that of a file of patterns for some directories.
func (g *Guard) ignoreClass(file string, dirs []string) Class {
	return Class{By: policy.KeyHideCredentials.Path, Harmless: func(before, after *io.SectionReader) bool {
		oldText, oldOK := textOf(before)
		text, ok := textOf(after)
		if !oldOK || !ok {
			return false
		}
		if onlyIgnoresMore(ignoreLines(oldText), ignoreLines(text)) {
			return true
		} else if g.isCheckout {
			return false
		}
		old, now := g.newIgnores(map[string]string{strings.ToLower(file): oldText}), g.newIgnores(map[string]string{strings.ToLower(file): text})
		exposes := func(file string) bool { return now.verdict(file) > old.verdict(file) }
		return !slices.ContainsFunc(dirs, func(dir string) bool {
			// The user may make those later. A removal is more likely that of the whole directory.
			return text != "" && (exposes(dir+"/.env") || exposes(dir+"/.env.local")) || g.anyHidden(dir, exposes)
		})
	}}
}

// onlyIgnoresMore reports whether the new lines are the old ones in their order, and others that negate nothing.
func onlyIgnoresMore(old, lines []string) bool {
	for _, line := range lines {
		if len(old) > 0 && line == old[0] {
			old = old[1:]
		} else if line[0] == '!' {
			return false
		}
	}
	return len(old) == 0
}

// newTopExposes reports whether a hidden file would no longer be ignored if a directory had a repository of its own.
func (g *Guard) newTopExposes(dir string) bool {
	if g.credentials == nil || g.inDependencies(dir) {
		return false
	}
	old, now := g.newIgnores(nil), g.newIgnores(nil)
	now.newTop = dir
	return g.anyHidden(dir, func(file string) bool { return now.verdict(file) > old.verdict(file) })
}

// MoveExposes reports whether renaming a directory would take a hidden file to where git does not ignore it.
func (g *Guard) MoveExposes(from, to string) bool {
	if g == nil || !g.git || g.credentials == nil || g.inDependencies(g.top+from) {
		return false
	}
	old, now := g.newIgnores(nil), g.AfterMove(from, to).newIgnores(nil)
	return g.anyHidden(g.top+from, func(file string) bool {
		return now.verdict(g.top+to+strings.TrimPrefix(file, g.top+from)) > old.verdict(file)
	})
}
