package exportfs

import (
	"testing"

	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/agentvm/agentvm/internal/journal"
	"github.com/agentvm/agentvm/internal/journal/restore"
	"github.com/agentvm/agentvm/runtime/share/gitstore/gittest"
)

func TestTheSavedCopyOfALargeFileIsRightOrMissing(t *testing.T) {
	for limit, copies := range map[int64]int{roomyLimit: 1, 16 << 20: 0} {
		g := journaledProject(t, limit, Options{}, "head -c 5M /dev/urandom > db")
		want := digestOf(t, g.dir+"/db")
		run := g.run(func() { g.ok(g.writeAt("db", 0, 0, "sandbox")) })
		shellIn(t, g.dir, "echo user | dd of=db bs=1M seek=3 conv=notrunc status=none; touch -d @5 db")
		step := g.expectUndo(run, "keep db")[0]
		if len(step.Copies) != copies || copies == 1 && digestOf(t, step.Copies[0]) != want || copies == 0 && step.Reason != restore.ErrIncomplete.Error() {
			t.Errorf("with a limit of %d the step is %+v, want %d copies of the earlier version", limit, step, copies)
		}
	}
}

func TestUndoLeavesABackupOfHardLinksAlone(t *testing.T) {
	backup := t.TempDir()
	g := journaledProject(t, 16<<20, Options{}, "echo before | tee file moved mode > large; truncate -s 5M large")
	original := takeSnapshot(t, g.dir)
	run := g.run(func() {
		g.ok(g.save("file", "agent"), g.save("moved", "agent"), g.move("moved", "new", 0), g.writeAt("large", 0, 0, "agent"))
		g.ok(g.at("mode", opSetattr, setattr(fuse.FATTR_MODE, 0o600)))
	})
	const list = "; cksum *; stat -c '%a %y' *"
	want := shellIn(t, g.dir, "cp -al * "+backup+"; cd "+backup+list)
	g.expectUndo(run)
	original.expect(t, g.dir, "after the undo")
	g.expectHost(t, "cd "+backup+list, want)
}

func TestUndoOfAMoveWhoseOldPlaceIsTaken(t *testing.T) {
	g := journaledProject(t, roomyLimit, Options{}, "echo thesis > a")
	run := g.run(func() { g.ok(g.move("a", "b", 0)) })
	shellIn(t, g.dir, "echo mine > a")
	g.undo(run)
	g.expectHost(t, "cat *", "mine thesis")
}

func TestUndoNamesWhatTheUserRemovedFromARenamedDirectory(t *testing.T) {
	g := journaledProject(t, roomyLimit, Options{}, "mkdir d; echo original > d/f")
	run := g.run(func() { g.ok(g.move("d", "e", 0)) })
	shellIn(t, g.dir, "rm -r e")
	g.expectUndo(run, "keep d/f")
}

func TestUndoKeepsABranchThatTheUserSwitchedTo(t *testing.T) {
	for name, c := range map[string]struct{ sandbox, after, want string }{
		"a switch":        {"git branch fix", "git switch -q fix", "fix main"},
		"a packed branch": {"git branch fix; git pack-refs --all", "git switch -q fix", "fix main"},
		"a worktree":      {"git branch fix", "git worktree add -q ../other fix", "fix main"},
		"no switch":       {"git branch fix", "git status", "main"},
	} {
		for _, git := range gittest.All(t) {
			t.Run(name+"/"+git.Name, func(t *testing.T) {
				top := t.TempDir()
				git.Shell(t, top, "git init -q -b main project; cd project; echo one > file; git add -A; git commit -qm one")
				g := newJournaledGuest(t, top+"/project", journal.Store(t.TempDir()), roomyLimit, Options{})
				run := g.run(func() { g.runGit(t, git, c.sandbox) })
				git.Shell(t, g.dir, c.after)
				g.undo(run)
				if got := gitShellIn(t, git, g.dir, "git branch --format='%(refname:short)'; git status --short"); got != c.want {
					t.Errorf("got %q, want %q", got, c.want)
				}
			})
		}
	}
}

func TestUndoLeavesAMovedRepositoryWhole(t *testing.T) {
	for after, want := range map[string]string{
		"true":                               "lib one",
		"git gc -q":                          "new one",
		"git commit -q --allow-empty -m two": "lib one new two one",
	} {
		t.Run(after, func(t *testing.T) {
			g := journaledProject(t, roomyLimit, Options{}, "git init -q -b main lib; cd lib; echo one > file; git add -A; git commit -qm one")
			run := g.run(func() { g.ok(g.move("lib", "new", 0)) })
			shellIn(t, g.dir+"/new", after)
			g.undo(run)
			g.expectHost(t, "for d in *; do echo $d; git -C $d fsck --no-progress; git -C $d log --format=%s; git -C $d status --short; done", want)
		})
	}
}
