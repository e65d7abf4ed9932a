package gitstore

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/agentvm/agentvm/runtime/share/gitstore/gittest"
)

func TestRefNamesAreThoseOfGit(t *testing.T) {
	git, random := gittest.All(t)[0], rand.New(rand.NewPCG(1, 2))
	parts := strings.Split("a,b,c,refs/,/,.,.lock,@,{,é,\xff,*, ,\x7f,\\", ",")
	for range 150 {
		var name string
		for range 1 + random.IntN(3) {
			name += parts[random.IntN(len(parts))]
		}
		if want := git.Command(t, "/", "check-ref-format", "--allow-onelevel", name).Run() == nil; IsRefName(name) != want {
			t.Errorf("git takes %q for a name: %v", name, want)
		}
	}
}

var looseRefs = map[string]Ref{
	emptyTreeHex + "\n":                  {ID: idOf(emptyTreeHex)},
	strings.ToUpper(emptyTreeHex):        {ID: idOf(emptyTreeHex)},
	emptyTreeHex + "\t\tbranch 'a'\r\nb": {ID: idOf(emptyTreeHex)},
	"ref:\t refs/heads/a \r\n":           {Target: "refs/heads/a"},
	"ref: refs/heads/../../a":            {},
	"ref: refs/heads/a\x00b":             {},
	"ref: refs/heads/a\nb":               {},
	" " + emptyTreeHex:                   {},
	emptyTreeHex + "0":                   {},
	"":                                   {},
}

func TestParseRef(t *testing.T) {
	for text, want := range looseRefs {
		if got, ok := ParseRef(text); got != want || ok != (want != Ref{}) {
			t.Errorf("%q is %v, %v", text, got, ok)
		}
	}
}

const sorted = "# pack-refs with: peeled fully-peeled sorted \n"

// packedRefs has the number of refs in each file, in which ID stands for one, or -1 for an error.
var packedRefs = map[string]int{
	"":                                     0,
	sorted + "ID refs/a\n^ID\nID refs/b\n": 2,
	"ID refs/b\nID refs/a\n":               2,
	sorted + "ID refs/b\nID refs/a\n":      -1,
	"ID refs/a\nID refs/b\nID refs/a\n":    -1,
	"ID refs/a\n^ID\n^ID\n":                -1,
	"^ID\n":                                -1,
	"ID refs/a":                            -1,
	"ID refs/a\r\n":                        -1,
	"ID\trefs/a\n":                         -1,
	"ID HEAD\n":                            -1,
	"ID refs/a\x00b\n":                     -1,
	"ID refs/a\n" + sorted:                 -1,
	"ID refs/a\n\n":                        -1,
}

func TestParsePackedRefs(t *testing.T) {
	for text, want := range packedRefs {
		if refs, err := ParsePackedRefs(section(strings.ReplaceAll(text, "ID", emptyTreeHex))); (err != nil) != (want < 0) || len(refs) != max(want, 0) {
			t.Errorf("%q has %v, %v", text, refs, err)
		}
	}
	if refs, err := ParsePackedRefs(nil); err != nil || len(refs) > 0 {
		t.Errorf("no file has %v, %v", refs, err)
	}
}

func TestADamagedRefHidesItsPackedValue(t *testing.T) {
	dir := t.TempDir()
	writeFile(dir+"/packed-refs", []byte(emptyTreeHex+" refs/a\n"+emptyTreeHex+" refs/b\n"))
	writeFile(dir+"/refs/a", []byte("damaged"))
	writeFile(dir+"/HEAD", []byte("ref: HEAD"))
	refs := OpenRefs(disk{}, dir, dir, false)
	if all, err := refs.All(); err == nil || !slices.Equal(slices.Collect(maps.Keys(all)), []string{"refs/b"}) {
		t.Errorf("it has %v, %v", all, err)
	}
	for _, name := range []string{"refs/a", "HEAD", "../a"} {
		if id, err := refs.Resolve(name); err == nil {
			t.Errorf("%s is %s", name, id)
		}
	}
}

func FuzzRefFiles(f *testing.F) {
	for text := range packedRefs {
		f.Add(strings.ReplaceAll(text, "ID", emptyTreeHex))
	}
	for text := range looseRefs {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if ref, ok := ParseRef(text); ok && (ref.ID == "") == (ref.Target == "") || strings.Contains(ref.Target, "..") {
			t.Errorf("it is %v", ref)
		}
		refs, err := ParsePackedRefs(section(text))
		for line := range strings.Lines(text) {
			if id, name, _ := strings.Cut(strings.TrimSuffix(line, "\n"), " "); err == nil && id != "#" && id[0] != '^' && refs[name].ID != idOf(id) {
				t.Errorf("%q is read as %v", line, refs[name])
			}
		}
	})
}

// oneTable returns a repository whose refs and logs are in one reftable with several levels of indexes, and that file.
func oneTable(t testing.TB, git gittest.Git, refs string) (dir, file string) {
	dir = git.Init(t)
	git.Shell(t, dir, `git config reftable.blockSize 256; git config reftable.restartInterval 2
		export GIT_AUTHOR_DATE='1000000000 +0000' GIT_COMMITTER_DATE='1000000000 +0000'; git commit -q --allow-empty -m one; git tag -m a a
		seq -f 'create refs/heads/%02g-with-a-name-that-is-long-enough-to-fill-an-index HEAD' `+refs+` | git update-ref -m made --stdin; git pack-refs`)
	return dir, must(filepath.Glob(dir + "/.git/reftable/*.ref"))[0]
}

func TestReftableLogsAreReadAsGitReadsThem(t *testing.T) {
	for _, git := range slices.DeleteFunc(gittest.All(t), func(git gittest.Git) bool { return !git.Reftable }) {
		dir, file := oneTable(t, git, "40")
		table := must(ReadTable(section(must(os.ReadFile(file)))))
		var got []string
		for _, log := range table.Logs {
			got = append(got, strings.TrimPrefix(log.Ref, "refs/heads/")+"@{0} "+log.New.String()+" "+strings.TrimSpace(log.Message))
		}
		want := strings.Split(git.Shell(t, dir, "for ref in $(git reflog list); do git log -g --format='%gd %H %gs' $ref; done"), "\n")
		if !slices.Equal(got, want) {
			t.Errorf("the logs are %q, want %q", got, want)
		}
		if table.Refs["refs/tags/a"].Peeled.String() != git.Run(t, dir, "rev-parse", "HEAD") {
			t.Errorf("the tag is %v", table.Refs["refs/tags/a"])
		}
	}
}

// withCRC makes the checksum of a table of version 1 right.
func withCRC(table []byte) []byte {
	if end := len(table) - crc32.Size; end >= 64 {
		binary.BigEndian.PutUint32(table[end:], crc32.ChecksumIEEE(table[end-64:end]))
	}
	return table
}

func TestGitFindsInAChangedReftableOnlyWhatWasRead(t *testing.T) {
	git, random := gittest.All(t)[2], rand.New(rand.NewPCG(1, 2))
	dir, file := oneTable(t, git, "40")
	original := must(os.ReadFile(file))
	known := must(ReadTable(section(original))).Refs
	const wanted = 60
	compared, refused := 0, 0
	for compared < wanted {
		changed, at := bytes.Clone(original), random.IntN(len(original))
		changed[at] ^= 1 << random.IntN(8)
		table, err := ReadTable(section(withCRC(changed)))
		if err != nil {
			refused++
			continue
		}
		// A change to an id shows nothing about the structure.
		if maps.EqualFunc(table.Refs, known, func(_, _ Ref) bool { return true }) && !maps.Equal(table.Refs, known) {
			continue
		}
		compared++
		writeFile(file, changed)
		names := slices.Sorted(maps.Keys(known))
		names = append(names, slices.Sorted(maps.Keys(table.Refs))...)
		cmd := git.Command(t, dir, "cat-file", "--batch-check=%(objectname)")
		cmd.Stdin = strings.NewReader(strings.Join(names, "\n"))
		for i, found := range strings.Split(strings.TrimSpace(string(must(cmd.Output()))), "\n") {
			want := table.Refs[names[i]]
			if want.Target != "" {
				want = table.Refs[want.Target]
			}
			if id, _ := ParseID(found); id != want.ID {
				t.Errorf("with byte %d changed, git finds %s for %s, and %q was read", at, found, names[i], want.ID.String())
			}
		}
	}
	if refused < wanted {
		t.Errorf("only %d changes were refused", refused)
	}
}

func FuzzReftable(f *testing.F) {
	for _, refs := range []string{"1", "12"} {
		_, file := oneTable(f, gittest.All(f)[2], refs)
		f.Add(must(os.ReadFile(file)))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		table, _ := ReadTable(section(withCRC(bytes.Clone(data))))
		for name, ref := range table.Refs {
			if !IsRefName(name) || ref.ID != "" && ref.Target != "" || !bytes.Contains(data, []byte(ref.ID)) {
				t.Errorf("%q is %v", name, ref)
			}
		}
	})
}
