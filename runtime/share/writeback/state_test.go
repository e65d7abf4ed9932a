package writeback

import (
	"os"
	"testing"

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
