package writeback

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

func indexOf(t testing.TB, format, version string) string {
	out, err := exec.CommandContext(t.Context(), "sh", "-ec", `cd "$0"; git init -q --object-format=$1; mkdir -p a/_git/hooks a/__
		touch a/_git/hooks/x a/__/y a/long-name-of-a-file later; git add a; git add -N later; git update-index --index-version $2; cat .git/index`,
		t.TempDir(), format, version).Output()
	if err != nil {
		t.Fatal(err)
	}
	return string(out)
}

// hasOrdinaryPaths reports whether an index can be read, and git would add each of its paths.
func hasOrdinaryPaths(text string, hashSize int) bool {
	index, err := parseIndex(section(text), hashSize)
	isOrdinary := err == nil && index.link == nil
	return isOrdinary && index.each(nil, "", func(e indexEntry) { isOrdinary = isOrdinary && isOrdinaryPath(e.name) }) == nil && isOrdinary
}

func TestIndexWithAPathThatGitWouldNotAdd(t *testing.T) {
	for format, hashSize := range map[string]int{"sha1": 20, "sha256": 32} {
		for _, version := range []string{"3", "4"} {
			index := indexOf(t, format, version)
			if !hasOrdinaryPaths(index, hashSize) {
				t.Errorf("%s, version %s: git's own is held", format, version)
			}
			for _, forged := range []string{strings.NewReplacer("__/", "._/", "git/", "GIT/", "a/_", "a/.").Replace(strings.Replace(index, "_git/", ".git/", 1)), strings.Replace(index, "__/", "../", 1), index[:100]} {
				if hasOrdinaryPaths(forged, hashSize) {
					t.Errorf("%s, version %s: %q passes", format, version, forged)
				}
			}
		}
	}
}

func FuzzIndex(f *testing.F) {
	f.Add(indexOf(f, "sha1", "3"))
	f.Add(indexOf(f, "sha1", "4"))
	f.Fuzz(func(t *testing.T, index string) {
		if hasOrdinaryPaths(index, 20) && len(index) > 80 && strings.HasPrefix(index, "DIRC\x00\x00\x00\x02\x01") && len(index) < 1<<24 {
			t.Error("it passes with fewer entries than it counts")
		}
	})
}

// FuzzRewrittenIndex checks that an index is written with the entries that were read.
func FuzzRewrittenIndex(f *testing.F) {
	f.Add(indexOf(f, "sha1", "3"))
	f.Add(indexOf(f, "sha1", "4"))
	f.Fuzz(func(t *testing.T, text string) {
		bits, _ := readBitmap([]byte(text))
		for range 1000 {
			bits.next()
		}
		rewrite := func(text string) string {
			index, err := parseIndex(section(text), 20)
			var entries []indexEntry
			if err != nil || index.link != nil || index.each(nil, "", func(e indexEntry) {
				entries = append(entries, indexEntry{slices.Clone(e.head), slices.Clone(e.name), e.flags})
			}) != nil {
				return ""
			}
			return string(index.encode(entries))
		}
		if index, err := parseIndex(section(text), 20); err == nil && index.link == nil {
			entries, _ := index.load(nil, "")
			index.hasSoundCaches(entries)
			index.resolvedVersions()
		}
		if once := rewrite(text); rewrite(once) != once {
			t.Errorf("%q is not read as it was written", once)
		}
	})
}
