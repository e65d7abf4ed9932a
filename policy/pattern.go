package policy

import (
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"
)

// Pattern is a path, or a glob of paths, and all that lies below them. Its parts
// follow [path.Match], and ** is any number of parts. One that starts with ** applies
// in every volume, and the others are absolute.
type Pattern struct{ parts []string }

const (
	anyParts = "**"
	// maxAnyParts bounds the ways in which one pattern can match.
	maxAnyParts = 8
)

// ParsePattern parses a pattern whose variables have been expanded.
func ParsePattern(s string) (Pattern, error) {
	if err := checkPathSize(s); err != nil {
		return Pattern{}, err
	}
	p := Pattern{slices.CompactFunc(splitPath(s), func(a, b string) bool { return a == anyParts && b == anyParts })}
	switch {
	case !path.IsAbs(s) && !p.floats(), slices.Contains(p.parts, ".."):
		return Pattern{}, fmt.Errorf("%.300q is not an absolute path, or a glob that starts with **/", s)
	case strings.Count(p.String(), anyParts) > maxAnyParts:
		return Pattern{}, fmt.Errorf("%.300q has ** more than %d times", s, maxAnyParts)
	}
	for _, part := range p.parts {
		if _, err := path.Match(part, ""); err != nil {
			return Pattern{}, fmt.Errorf(`%.300q is not a valid glob; write \[ for a bracket`, s)
		}
		if alternatives.MatchString(part) || strings.Contains(part, "[!") && !strings.Contains(part, `\[!`) {
			return Pattern{}, fmt.Errorf(`%.300q: list the choices of {a,b} one by one, write [^a] for [!a], or write \{ for a brace`, s)
		}
	}
	return p, nil
}

// alternatives is a shell's syntax, which would silently match nothing here.
var alternatives = regexp.MustCompile(`(^|[^\\])\{.*,.*\}`)

func splitPath(s string) []string {
	return strings.FieldsFunc(path.Clean(s), func(r rune) bool { return r == '/' })
}

var globCharacter = regexp.MustCompile(`[*?\[{\\]`)

// QuotePattern returns the pattern text that matches a path and nothing beside it.
func QuotePattern(path string) string { return globCharacter.ReplaceAllString(path, `\$0`) }

func (p Pattern) String() string {
	if p.floats() {
		return strings.Join(p.parts, "/")
	}
	return "/" + strings.Join(p.parts, "/")
}

func (p Pattern) floats() bool { return len(p.parts) > 0 && p.parts[0] == anyParts }

// Fixed returns the longest path that holds all that p matches, or "" if p applies
// in every volume.
func (p Pattern) Fixed() string {
	if p.floats() {
		return ""
	}
	fixed := "/"
	for _, part := range p.parts {
		ends, whole := literalEnds(part)
		if !whole {
			break
		}
		fixed = path.Join(fixed, ends.prefix)
	}
	return fixed
}

// Through returns the patterns that match, below to, what p matches below from, which is
// in the volume at volume. One for every volume sees no name above that volume's own.
func (p Pattern) Through(volume, from, to string) []Pattern {
	if p.floats() {
		from = "/" + strings.Join(inVolume(volume, from), "/")
	}
	return p.Rebase(from, to)
}

// Rebase returns the patterns that match, at and below to, what p matches at and below from.
func (p Pattern) Rebase(from, to string) []Pattern {
	base := splitPath(QuotePattern(to))
	// next holds the indexes of the parts that could match next.
	next := []int{0}
	for _, name := range splitPath(from) {
		var after []int
		for _, i := range next {
			if i == len(p.parts) {
				return []Pattern{{base}}
			}
			if p.parts[i] == anyParts {
				after, i = append(after, i), i+1
			}
			if i < len(p.parts) && matchPart(p.parts[i], name) {
				after = append(after, i+1)
			}
		}
		slices.Sort(after)
		next = slices.Compact(after)
	}
	var rebased []Pattern
	for _, i := range next {
		rebased = append(rebased, Pattern{slices.Concat(base, p.parts[i:])})
	}
	return rebased
}

func matchPart(part, name string) bool {
	matched, _ := path.Match(part, name) // ParsePattern has checked it
	return matched
}

// ends is the text that all names that a part matches start and end with.
type ends struct{ prefix, suffix string }

var globToken = regexp.MustCompile(`(?s)\\.|\[(?:\\.|[^\]])*\]|.`)

// literalEnds also reports whether the prefix is the whole part.
func literalEnds(part string) (e ends, whole bool) {
	if !globCharacter.MatchString(part) {
		return ends{prefix: part}, true
	}
	var run strings.Builder
	whole = true
	for _, token := range globToken.FindAllString(part, -1) {
		if !strings.ContainsAny(token[:1], "*?[") {
			run.WriteString(strings.TrimPrefix(token, `\`))
			continue
		}
		if whole {
			e.prefix, whole = run.String(), false
		}
		run.Reset()
	}
	if whole {
		return ends{prefix: run.String()}, true
	}
	return ends{e.prefix, run.String()}, false
}

// Within reports whether path is dir or lies below it. It follows no links.
func Within(dir, file string) bool {
	dir, file = path.Clean(dir), path.Clean(file)
	return file == dir || strings.HasPrefix(file, strings.TrimSuffix(dir, "/")+"/")
}
