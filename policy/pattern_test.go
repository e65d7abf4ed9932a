package policy

import (
	"math/rand/v2"
	"path"
	"slices"
	"strings"
	"testing"
)

// matches says, straight from the definition, whether a pattern's parts cover a path's.
func matches(parts, names []string) bool {
	switch {
	case len(parts) == 0:
		return true
	case parts[0] == anyParts:
		return matches(parts[1:], names) || len(names) > 0 && matches(parts, names[1:])
	case len(names) == 0:
		return false
	}
	ok, _ := path.Match(parts[0], names[0])
	return ok && matches(parts[1:], names[1:])
}

func randomParts(r *rand.Rand, most int, choices ...string) string {
	var parts []string
	for range 1 + r.IntN(most) {
		parts = append(parts, pick(r, choices...))
	}
	return "/" + strings.Join(parts, "/")
}

func randomPattern(r *rand.Rand) Pattern {
	p, err := ParsePattern(randomParts(r, 4, "a", "b", "a.b", "*", "**", "a*", "*.b", "a*b", "?", "[ab]", `a\*`, "[^a]*"))
	if err != nil {
		panic(err)
	}
	return p
}

func randomPath(r *rand.Rand, most int) string {
	return randomParts(r, most, "a", "b", "ab", "a.b", "a*", "c")
}

func TestPathSetAgreesWithTheDefinition(t *testing.T) {
	r := rand.New(rand.NewPCG(7, 7))
	found := 0
	for range 2000 {
		var (
			patterns []Pattern
			ss       Settings
		)
		for range r.IntN(4) {
			patterns = append(patterns, randomPattern(r))
			ss = append(ss, Setting{Value: patterns[len(patterns)-1].String()})
		}
		set := NewPathSet(ss)
		for range 20 {
			file := randomPath(r, 5)
			want := slices.ContainsFunc(patterns, func(p Pattern) bool { return matches(p.parts, splitPath(file)) })
			if _, got := set.Find("/", file); got != want {
				t.Fatalf("%q covers %s: got %v, want %v", patterns, file, got, want)
			} else if got {
				found++
			}
		}
	}
	if found < 4000 || found > 36000 {
		t.Errorf("%d of 40,000 cases matched, so the generators hardly differ", found)
	}
}

func TestRebase(t *testing.T) {
	r := rand.New(rand.NewPCG(8, 8))
	for range 40000 {
		p, from, to, rest := randomPattern(r), randomPath(r, 3), randomPath(r, 2), pick(r, "", randomPath(r, 3))
		want := matches(p.parts, splitPath(from+rest))
		if got := slices.ContainsFunc(p.Rebase(from, to), func(p Pattern) bool { return matches(p.parts, splitPath(to+rest)) }); got != want {
			t.Fatalf("%s from %s to %s is %q, which covers %q: got %v, want %v", p, from, to, p.Rebase(from, to), rest, got, want)
		}
	}
}

func TestPatternForEveryVolumeSeesNothingAboveIt(t *testing.T) {
	set := NewPathSet(Settings{{Value: "**/secrets"}})
	for file, want := range map[string]bool{"/secrets/p/a": false, "/secrets/p/a/secrets/b": true} {
		if _, got := set.Find("/secrets/p", file); got != want {
			t.Errorf("%s: got %v, want %v", file, got, want)
		}
	}
}
