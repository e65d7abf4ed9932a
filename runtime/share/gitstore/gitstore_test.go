package gitstore

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/agentvm/agentvm/runtime/share/gitstore/gittest"
)

// disk is the machine's files.
type disk struct{}

func (disk) Open(path string) (*os.File, error) { return os.Open(path) }

func (disk) List(dir string) (names []string) {
	entries, _ := os.ReadDir(dir)
	for _, e := range entries {
		names = append(names, e.Name())
	}
	return names
}

func section[T string | []byte](data T) *io.SectionReader {
	return io.NewSectionReader(bytes.NewReader([]byte(data)), 0, int64(len(data)))
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func idOf(text string) ID {
	id, ok := ParseID(text)
	if !ok {
		panic("not an id: " + text)
	}
	return id
}

// sample returns a repository with merges, tags, each mode, and files that make deltas.
func sample(t testing.TB, git gittest.Git, commits int) string {
	t.Helper()
	random := rand.New(rand.NewPCG(1, 2))
	var script strings.Builder
	lines := make([]string, 40)
	for i := range commits {
		lines[random.IntN(len(lines))] = fmt.Sprint(random.Uint64(), random.Uint64(), random.Uint64())
		fmt.Fprintf(&script, "commit refs/heads/main\nmark :%d\ncommitter A <a@example.com> %d +0100\ndata <<E\nchange %d\n\nbody\nE\n", i+1, 1_000_000_000+i, i)
		if i%5 == 4 {
			fmt.Fprintf(&script, "merge :%d\n", i-2)
		}
		for _, file := range []string{"644 inline a.txt", "755 inline a/run", fmt.Sprintf("644 inline a-b/c/%d", i%7)} {
			fmt.Fprintf(&script, "M %s\ndata <<E\n%s\n%s\nE\n", file, file, strings.Join(lines, "\n"))
		}
		fmt.Fprintf(&script, "M 120000 inline link\ndata 1\na\nM 160000 %s sub\n", strings.Repeat("12", git.HashSize))
	}
	dir := git.Init(t)
	git.Input(t, dir, script.String(), "-c", "fastimport.unpackLimit=100000", "fast-import", "--quiet")
	git.Shell(t, dir, "git tag -m one one; git tag -m two two one; git tag -m tree tree HEAD:a; git tag -m blob blob HEAD:a.txt")
	return dir
}

// describe returns an object as git shows it.
func describe(objects *Objects, id ID, kind string) (string, error) {
	var text strings.Builder
	switch kind {
	case "commit":
		c, err := objects.Commit(id)
		return fmt.Sprintf("%s %s %d %s", c.Tree, c.Parents, c.Time, c.Subject), err
	case "tag":
		peeled, kind, err := objects.Peel(id)
		return fmt.Sprint(peeled, " ", kind), err
	case "tree":
		entries, err := objects.Tree(id)
		for _, e := range entries {
			fmt.Fprintf(&text, "%06o %s %s\n", e.Mode, e.ID, e.Name)
		}
		return strings.TrimSuffix(text.String(), "\n"), err
	}
	data, err := objects.Blob(id, 1<<20)
	return strings.TrimSuffix(string(data), "\n"), err
}

// showArgs makes git print what describe returns.
func showArgs(kind, id string) []string {
	return map[string][]string{
		"commit": {"show", "-s", "--format=%T [%P] %ct %s", id},
		"tag":    {"cat-file", "--batch-check=%(objectname) %(objecttype)"},
		"tree":   {"ls-tree", "--format=%(objectmode) %(objectname) %(path)", id},
		"blob":   {"cat-file", "blob", id},
	}[kind]
}

func TestObjectsAreReadAsGitReadsThem(t *testing.T) {
	gittest.Each(t, func(t *testing.T, git gittest.Git) {
		dir := sample(t, git, 10)
		kinds, want := map[string]string{}, map[string]string{}
		for line := range strings.Lines(git.Run(t, dir, "cat-file", "--batch-all-objects", "--batch-check")) {
			id, kind := strings.Fields(line)[0], strings.Fields(line)[1]
			kinds[id], want[id] = kind, git.Input(t, dir, id+"^{}\n", showArgs(kind, id)...)
		}
		for _, layout := range []struct{ name, script, gitDir string }{
			{"loose", "true", ".git"},
			{"deltas by offset", "git repack -adfq", ".git"},
			{"deltas by id", "git -c repack.useDeltaBaseOffset=false repack -adfq", ".git"},
			{"large offsets", "cd .git/objects/pack; rm -f *.idx *.rev; git index-pack --index-version=2,100 *.pack", ".git"},
			{"alternates", "git clone -qs --bare . b; git clone -qs --bare b c; echo ../../b/objects >c/objects/info/alternates", "c"},
		} {
			git.Shell(t, dir, layout.script)
			objects := OpenObjects(disk{}, dir+"/"+layout.gitDir, git.HashSize)
			for id, kind := range kinds {
				if got, err := describe(objects, idOf(id), kind); err != nil || got != want[id] {
					t.Errorf("%s: %s %s is %q, %v; want %q", layout.name, kind, id, got, err, want[id])
				}
			}
			if _, _, err := objects.Peel(ID(strings.Repeat("x", git.HashSize))); !errors.Is(err, ErrMissing) {
				t.Errorf("%s: an unknown id gives %v", layout.name, err)
			}
			objects.Close()
			verifyFiles(t, dir+"/.git/objects", git.HashSize)
		}
	})
}

func verifyFiles(t *testing.T, dir string, hashSize int) {
	t.Helper()
	files := append(must(filepath.Glob(dir+"/??/*")), must(filepath.Glob(dir+"/pack/*.idx"))...)
	if len(files) == 0 {
		t.Fatal("there are no objects")
	}
	for _, file := range files {
		var err error
		if stem, ok := strings.CutSuffix(file, ".idx"); ok {
			err = VerifyPack(section(must(os.ReadFile(stem+".pack"))), section(must(os.ReadFile(file))), hashSize)
		} else {
			err = VerifyLoose(section(must(os.ReadFile(file))), idOf(strings.ReplaceAll(file[len(dir):], "/", "")))
		}
		if err != nil {
			t.Errorf("%s: %v", file, err)
		}
	}
}

func TestRefsAreReadAsGitReadsThem(t *testing.T) {
	gittest.Each(t, func(t *testing.T, git gittest.Git) {
		dir := sample(t, git, 5)
		for _, script := range []string{
			"git worktree add -q -b other linked HEAD~; git symbolic-ref refs/remotes/o/HEAD refs/heads/other",
			"git update-ref refs/bisect/bad HEAD; git -C linked update-ref refs/bisect/good HEAD; git -C linked update-ref ORIG_HEAD HEAD~",
			// Small blocks give a reftable several levels of indexes.
			"git config reftable.blockSize 256; git config core.logAllRefUpdates always; seq -f 'create refs/heads/b%g/x HEAD' 300 | git update-ref --stdin",
			"git pack-refs --all",
			"git branch -qD b7/x; git tag -d tree; git branch -f b8/x HEAD~; git reflog expire --expire=all refs/heads/b9/x",
			"git rev-parse HEAD~ HEAD >.git/MERGE_HEAD; [ -d .git/reftable ] || git rev-parse HEAD | tee .git/refs/heads/x.lock >.git/refs/heads/.x",
		} {
			git.Shell(t, dir, script)
			for tree, gitDir := range map[string]string{dir: dir + "/.git", dir + "/linked": dir + "/.git/worktrees/linked"} {
				compareRefs(t, git, tree, OpenRefs(disk{}, gitDir, dir+"/.git", git.Reftable))
			}
			for _, file := range must(filepath.Glob(dir + "/.git/reftable/*.ref")) {
				if _, err := ReadTable(section(must(os.ReadFile(file)))); err != nil {
					t.Errorf("after %s: %v", script, err)
				}
			}
		}
	})
}

func compareRefs(t *testing.T, git gittest.Git, tree string, refs *Refs) {
	t.Helper()
	got, want := map[string]string{}, map[string]string{}
	for line := range strings.Lines(git.Run(t, tree, "for-each-ref", "--format=%(refname) %(if)%(symref)%(then)%(symref)%(else)%(objectname)%(end)")) {
		want[strings.Fields(line)[0]] = strings.Fields(line)[1]
	}
	for name, ref := range must(refs.All()) {
		if got[name] = ref.Target + ref.ID.String(); must(refs.Lookup(name)) != ref {
			t.Errorf("Lookup and All differ on %s", name)
		}
	}
	if !maps.Equal(got, want) {
		t.Errorf("%s has %v; want %v", tree, got, want)
	}
	for _, name := range []string{
		"HEAD", "ORIG_HEAD", "MERGE_HEAD", "refs/bisect/bad", "refs/remotes/o/HEAD", "refs/heads/b7/x", "refs/heads/b8", "refs/heads/main/x",
		"main-worktree/HEAD", "worktrees/linked/HEAD",
	} {
		want, _ := git.Command(t, tree, "rev-parse", "-q", "--verify", name).Output()
		if got, err := refs.Resolve(name); err != nil || got.String() != strings.TrimSpace(string(want)) {
			t.Errorf("%s in %s is %s, %v; want %s", name, tree, got, err, want)
		}
	}
}
