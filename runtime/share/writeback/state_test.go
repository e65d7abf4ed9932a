package writeback

import (
	"os"
	"strconv"
	"testing"
	"time"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/runtime/share/gitstore/gittest"
)

// plainHost has this machine's files, and a guest that has changed none.
type plainHost struct{ guard *Guard }

func (*plainHost) Kind(file string) Kind {
	switch info, err := os.Lstat(file); {
	case err != nil:
		return Absent
	case info.IsDir():
		return Dir
	}
	return File
}

func (*plainHost) Read(file string) string {
	data, _ := os.ReadFile(file)
	return string(data)
}

func (*plainHost) List(dir string) (names []string) {
	entries, _ := os.ReadDir(dir)
	for _, e := range entries {
		names = append(names, e.Name())
	}
	return names
}

func (*plainHost) Open(file string) (*os.File, error) { return os.Open(file) }
func (*plainHost) OpenHeld(string) (*os.File, error)  { return nil, os.ErrNotExist }
func (*plainHost) Unlisted() string                   { return "" }
func (*plainHost) IsStable(string) bool               { return true }
func (*plainHost) IsHeld(string) bool                 { return false }
func (*plainHost) Mirrors(string) bool                { return true }
func (*plainHost) Tops() []string                     { return nil }

func (h *plainHost) Classify(file string, kind Kind) Class {
	return h.guard.Classify(file[len(h.guard.top):], kind)
}

// FuzzState checks that no file of a repository's state passes with the id of a commit that has an unreviewed .envrc.
func FuzzState(f *testing.F) {
	git, host := gittest.All(f)[0], &plainHost{}
	dir := git.Init(f)
	evil := git.Shell(f, dir, `git commit -q --allow-empty -m one; echo evil > .envrc; git add .envrc; git commit -qm evil; git rev-parse HEAD; git reset -q --hard HEAD~`)
	host.guard = New(host, dir, dir, []string{policy.GitProtection, "direnv"}, nil)
	// Each has the start that makes git read the id.
	files := [][2]string{
		{"HEAD", evil + "\n"}, {"refs/heads/a", evil + "\n"}, {"packed-refs", evil + " refs/heads/a\n"}, {"MERGE_HEAD", evil + "\n"},
		{"sequencer/todo", "pick " + evil + "\n"}, {"logs/HEAD", "checkout: moving from " + evil + " to a\n"}, {"index", host.Read(dir + "/.git/index")},
		{"shallow", ""}, {tableList, ""}, {SetAsideName, ""},
	}
	for i, file := range files {
		f.Add(uint8(i), file[1])
	}
	f.Fuzz(func(t *testing.T, which uint8, text string) {
		file := files[int(which)%len(files)]
		class := host.guard.Classify("/.git/"+file[0], File)
		class.State.Explain(section(""), section(text))
		if file[1] != "" && file[0] != "index" && class.Harmless(section(""), section(file[1]+text)) {
			t.Errorf("%s passes", file[0])
		}
	})
}

// BenchmarkCommit compares the checks of a commit's index and ref with the time that git takes to make the commit.
func BenchmarkCommit(b *testing.B) {
	for _, files := range []int{1000, 100_000} {
		b.Run(strconv.Itoa(files), func(b *testing.B) {
			git, host := gittest.All(b)[0], &plainHost{}
			dir := git.Init(b)
			git.Shell(b, dir, `id=$(git hash-object -w /dev/null); seq `+strconv.Itoa(files)+` | awk -v id=$id '{ print "100644 " id "\tsrc/" $1 % 997 "/file" $1 }' |
				git update-index --index-info; git commit -qm one`)
			host.guard = New(host, dir, dir, []string{policy.GitProtection, "direnv"}, nil)
			var inGit, inGuard time.Duration
			for b.Loop() {
				oldIndex, oldRef := host.Read(dir+"/.git/index"), host.Read(dir+"/.git/refs/heads/main")
				start := time.Now()
				ref := git.Shell(b, dir, "date +%N > file; git add file; git commit-tree -p HEAD -m next $(git write-tree)")
				inGit += time.Since(start)
				index := host.Read(dir + "/.git/index")
				start = time.Now()
				// Git writes the index twice.
				for _, change := range [][3]string{{"index", oldIndex, index}, {"index", index, index}, {"refs/heads/main", oldRef, ref}} {
					if !host.guard.Classify("/.git/"+change[0], File).Harmless(section(change[1]), section(change[2])) {
						b.Fatal(change[0], "is held")
					}
				}
				inGuard += time.Since(start)
			}
			b.ReportMetric(float64(inGuard)/float64(inGit), "guard/git")
		})
	}
}
