package exportfs

import (
	"slices"
	"testing"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"

	"github.com/agentvm/agentvm/internal/journal/restore"
)

// outliveTagWindow waits until the directories that exist can no longer be tagged.
func outliveTagWindow() { time.Sleep(2100 * time.Millisecond) }

func TestUndoDoesNotTakeAFileThatWasForgedInDependencies(t *testing.T) {
	const forged = "node_modules/dir/main.go"
	forge := func(g *journaledGuest) {
		g.ok(g.save(forged, "evil\n"), g.at(forged, opSetattr, slices.Concat(u32(fuse.FATTR_MTIME, 0), u64(0, 0, 0, 0, 5, 0), make([]byte, 32))))
	}
	for name, c := range map[string]struct{ first, second func(g *journaledGuest) }{
		"moved there": {func(g *journaledGuest) { g.ok(g.move("dir", "node_modules/dir", 0)) }, forge},
		"linked there and back": {func(g *journaledGuest) { g.ok(g.move("dir/main.go", "moved", 0)) }, func(g *journaledGuest) {
			g.ok(g.mkdir("node_modules/dir"), g.hardLink("moved", forged), g.removeAll("moved"))
			must(g.t, g.lease.Cut())
			forge(g)
			g.ok(g.move(forged, "moved", 0))
		}},
	} {
		t.Run(name, func(t *testing.T) {
			g := journaledProject(t, roomyLimit, Options{}, "mkdir dir node_modules; echo good > dir/main.go; touch -d @5 dir/main.go")
			first := g.run(func() { c.first(g) })
			g.run(func() { c.second(g) })
			g.expectUndo(first)
			g.expectHost(t, "cat dir/main.go", "good")
		})
	}
}

func TestAWriteThroughALinkInDependenciesIsCounted(t *testing.T) {
	g := journaledProject(t, roomyLimit, Options{}, "mkdir node_modules; echo good > notes")
	run := g.run(func() {
		g.ok(g.hardLink("notes", "node_modules/l"), g.save("node_modules/l", "junk"), g.removeAll("node_modules/l"))
	})
	g.expectHost(t, "cat notes", "junk")
	tree, err := restore.Open(run, nil) // as the receipt, history and a bare undo do
	must(t, err)
	defer tree.Close()
	if tree.Summarize(tree.Changed()).IsZero() {
		t.Error("the run counts as having changed nothing")
	}
}

func TestVendoredCodeAndRepositoriesInDependenciesComeBack(t *testing.T) {
	g := journaledProject(t, roomyLimit, Options{}, `
		for fork in vendor/github.com/me/fork node_modules/fork node_modules/@me/fork .cargo/git/clone; do
			mkdir -p $fork/.git $fork/node_modules/own; echo work | tee $fork/.git/HEAD $fork/code > $fork/node_modules/own/code
		done
		mkdir vendor/github.com/patched node_modules/plain; echo work | tee vendor/github.com/patched/code > node_modules/plain/code`)
	g.undo(g.run(func() {
		g.ok(g.move("node_modules/fork", "node_modules/.retired", 0), g.removeAll("vendor"), g.removeAll("node_modules"), g.removeAll(".cargo"))
	}))
	g.expectHost(t, "grep -rl work . | LC_ALL=C sort", "./node_modules/@me/fork/.git/HEAD ./node_modules/@me/fork/code ./node_modules/fork/.git/HEAD ./node_modules/fork/code "+
		"./vendor/github.com/me/fork/.git/HEAD ./vendor/github.com/me/fork/code ./vendor/github.com/patched/code")
}

func TestAPlantedTagNeverCounts(t *testing.T) {
	g := journaledProject(t, roomyLimit, Options{}, "mkdir build; echo notes > build/notes")
	outliveTagWindow()
	g.run(func() { g.ok(g.save("build/CACHEDIR.TAG", cacheTag)) })
	// The second round has the directory that the undo has made.
	for range 2 {
		g.run(func() { g.ok(g.save("draft", "notes"), g.move("draft", "build/notes", 0)) })
		// A new server remembers no verdict.
		g.stop()
		g = newJournaledGuest(t, g.dir, g.store, roomyLimit, Options{})
		g.expectUndo(g.run(func() { g.ok(g.removeAll("build")) }))
		g.expectHost(t, "cat build/notes", "notes")
	}
}

func TestARenameBelowAnUntaggedBuildCopiesNothing(t *testing.T) {
	g := journaledProject(t, 1<<20, Options{}, "mkdir -p app/build/data; head -c 8M /dev/urandom > app/build/data/big")
	original := takeSnapshot(t, g.dir)
	outliveTagWindow()
	undoAll(t, g.store, g.run(func() { g.ok(g.move("app/build/data", "app/build/old", 0), g.move("app", "moved", 0)) }))
	original.expect(t, g.dir, "after the undo")
}

func TestAMoveIsSavedIfATagCanFollowIt(t *testing.T) {
	g := journaledProject(t, roomyLimit, Options{}, "mkdir src; echo code > src/file")
	original := takeSnapshot(t, g.dir)
	undoAll(t, g.store, g.run(func() {
		g.ok(g.mkdir("new"), g.save("new/CACHEDIR.TAG", cacheTag), g.mkdir("new/below"), g.move("src", "new/below/src", 0))
		outliveTagWindow()
		g.ok(g.move("new", "build", 0), g.removeAll("build"))
	}))
	original.expect(t, g.dir, "after the undo")
}
