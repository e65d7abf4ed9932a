package exportfs

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/internal/journal"
	"github.com/agentvm/agentvm/internal/journal/restore"
	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/runtime/share/gitstore/gittest"
)

// journaledProject has what a script makes on the host.
func journaledProject(t *testing.T, limit int64, options Options, script string) *journaledGuest {
	dir := t.TempDir()
	shellIn(t, dir, script)
	return newJournaledGuest(t, dir, journal.Store(t.TempDir()), limit, options)
}

// shellIn returns the words that a script prints.
func shellIn(t *testing.T, dir, script string) string {
	t.Helper()
	return gitShellIn(t, gittest.All(t)[0], dir, script)
}

func gitShellIn(t *testing.T, git gittest.Git, dir, script string) string {
	t.Helper()
	return strings.Join(strings.Fields(git.Shell(t, dir, script)), " ")
}

func (g *journaledGuest) expectHost(t *testing.T, script, want string) {
	t.Helper()
	if got := shellIn(t, g.dir, script); got != want {
		t.Errorf("%s prints %q, want %q", script, got, want)
	}
}

// undo returns the steps that have a reason, as "action path".
func (g *journaledGuest) undo(run *journal.Run, paths ...string) (remarks []string, steps []*restore.Step) {
	g.t.Helper()
	for i := range paths {
		paths[i] = g.dir + "/" + paths[i]
	}
	steps, _, err := tryUndo(g.t, g.store, run, paths...)
	must(g.t, err)
	for _, s := range steps {
		if s.Reason != "" {
			remarks = append(remarks, string(s.Action)+" "+strings.TrimPrefix(s.Path, g.dir+"/"))
		}
	}
	return remarks, slices.DeleteFunc(steps, func(s *restore.Step) bool { return s.Reason == "" })
}

func (g *journaledGuest) expectUndo(run *journal.Run, want ...string) []*restore.Step {
	g.t.Helper()
	got, steps := g.undo(run)
	if !slices.Equal(got, want) {
		g.t.Fatalf("the undo remarks on %q, want %q", got, want)
	}
	return steps
}

// journalBytes returns the size of the journal's files.
func (g *journaledGuest) journalBytes() (total int64) {
	files, _ := filepath.Glob(g.lease.Dir + "/segments/*") // the pattern is valid
	for _, file := range files {
		info, err := os.Stat(file)
		must(g.t, err)
		total += info.Size()
	}
	return total
}

func TestTheJournalsCostFollowsTheChanges(t *testing.T) {
	const project = `mkdir -p dir node_modules/a; head -c 16M /dev/urandom > dir/large; head -c 1M /dev/urandom | tee dir/medium > node_modules/a/index.js
		truncate -s 64M sparse; echo end >> sparse`
	for name, c := range map[string]struct {
		change func(g *journaledGuest)
		most   int64
	}{
		"an append": {func(g *journaledGuest) { g.ok(g.writeAt("dir/large", 0, unix.O_APPEND, "more")) }, 1 << 10},
		"a patch":   {func(g *journaledGuest) { g.ok(g.writeAt("dir/large", 9<<20, 0, "patch")) }, 66 << 10},
		"a rename":  {func(g *journaledGuest) { g.ok(g.move("dir", "moved", 0), g.move("moved/large", "large", 0)) }, 4 << 10},
		"a mode":    {func(g *journaledGuest) { g.ok(g.at("dir/large", opSetattr, setattr(fuse.FATTR_MODE, 0o600))) }, 1 << 10},
		"holes":     {func(g *journaledGuest) { g.ok(g.removeAll("sparse")) }, 8 << 10},
		"many writes": {func(g *journaledGuest) {
			for range 500 {
				g.ok(g.writeAt("new", 0, unix.O_APPEND, "line\n"), g.writeAt("dir/large", 0, 0, "again"))
			}
		}, 66 << 10},
		"a file of the run's own": {func(g *journaledGuest) { g.ok(g.save("new", strings.Repeat("x", 1<<19)), g.removeAll("new")) }, 1 << 10},
		"dependencies": {func(g *journaledGuest) {
			g.ok(g.save("node_modules/b", "new"), g.save("node_modules/b", "newer"), g.removeAll("node_modules/b"), g.move("node_modules", "dir/node_modules", 0))
		}, 1 << 10},
	} {
		t.Run(name, func(t *testing.T) {
			// The large file is more than its share of this limit.
			g := journaledProject(t, 64<<20, Options{}, project)
			original := takeSnapshot(t, g.dir)
			run := g.run(func() { c.change(g) })
			if got := g.journalBytes(); got > c.most {
				t.Errorf("the journal has %d bytes, want at most %d", got, c.most)
			}
			undoAll(t, g.store, run)
			original.expect(t, g.dir, "after the undo")
		})
	}
}

const cacheTag = "Signature: 8a477f597d28d172789f06886806bc55"

func TestWhatAToolCanRemakeIsLeftOut(t *testing.T) {
	g := journaledProject(t, 1<<20, Options{}, `mkdir -p node_modules/a target/debug.tmp src/__pycache__; rmdir target/debug.tmp; echo '`+cacheTag+`' > target/CACHEDIR.TAG; mkdir target/debug
		head -c 2M /dev/urandom | tee node_modules/a/big target/debug/app > src/__pycache__/a.pyc`)
	run := g.run(func() { g.ok(g.removeAll("node_modules"), g.removeAll("target"), g.removeAll("src")) })
	g.expectUndo(run, "keep node_modules", "keep src/__pycache__", "keep target")
	g.expectHost(t, "find .", ". ./src")
}

func TestNoNameMakesPreciousFilesRemakeable(t *testing.T) {
	for name, change := range map[string]func(g *journaledGuest){
		"a directory that is called build": func(g *journaledGuest) { g.ok(g.removeAll("build")) },
		"a planted tag":                    func(g *journaledGuest) { g.ok(g.save("build/CACHEDIR.TAG", cacheTag), g.removeAll("build")) },
		"a tag that is older than all": func(g *journaledGuest) {
			g.ok(g.save("build/CACHEDIR.TAG", cacheTag), g.mkdir("build/new"), g.move("build/notes", "build/new/notes", 0), g.removeAll("build"))
		},
		"a rename to a dependency directory": func(g *journaledGuest) { g.ok(g.move("src", "node_modules", 0), g.removeAll("node_modules")) },
		"a move into one": func(g *journaledGuest) {
			g.ok(g.mkdir("node_modules"), g.move("src", "node_modules/src", 0), g.save("node_modules/src/registry/file", "junk"), g.removeAll("node_modules"))
		},
		"a rename that makes one below it": func(g *journaledGuest) { g.ok(g.move("src", ".cargo", 0), g.removeAll(".cargo")) },
		"a move into a tagged directory": func(g *journaledGuest) {
			g.ok(g.mkdir("target"), g.save("target/CACHEDIR.TAG", cacheTag), g.move("src", "target/src", 0), g.removeAll("target"))
		},
		"an exchange": func(g *journaledGuest) {
			g.ok(g.mkdir("node_modules"), g.move("node_modules", "src", unix.RENAME_EXCHANGE), g.removeAll("node_modules"))
		},
		"a hard link": func(g *journaledGuest) {
			g.ok(g.mkdir("node_modules"), g.hardLink("build/notes", "node_modules/link"), g.save("node_modules/link", "junk"), g.removeAll("node_modules"))
		},
		"a branch": func(g *journaledGuest) { g.ok(g.removeAll(".git/refs")) },
	} {
		t.Run(name, func(t *testing.T) {
			// The pause lets the clock tick, by which a tag is younger than the notes.
			g := journaledProject(t, roomyLimit, Options{}, `mkdir -p build src/registry .git/refs/node_modules; echo notes > build/notes
				echo code > src/registry/file; echo ref > .git/refs/node_modules/fix; sleep 0.02`)
			original := takeSnapshot(t, g.dir)
			undoAll(t, g.store, g.run(func() { change(g) }))
			original.expect(t, g.dir, "after the undo")
		})
	}
}

func TestAtTheLimitADestructiveChangeIsRefused(t *testing.T) {
	g := journaledProject(t, 1<<20, Options{}, "head -c 600K /dev/urandom | tee one > two; echo small > small")
	original := takeSnapshot(t, g.dir)
	first := g.run(func() {
		g.ok(g.removeAll("one"))
		for i, errno := range []unix.Errno{g.removeAll("two"), g.save("two", ""), g.writeAt("two", 5, 0, "x"), g.move("small", "two", 0)} {
			if errno != unix.EDQUOT {
				t.Errorf("request %d gets %v, want EDQUOT", i, errno)
			}
		}
		g.ok(g.save("new", "still works"), g.removeAll("small"))
	})
	second := g.run(func() {
		g.ok(g.removeAll("two"))
		// Records count too.
		errno := unix.Errno(0)
		for i := 0; i < 20_000 && errno == 0; i++ {
			errno = g.move([]string{"new", "other"}[i%2], []string{"other", "new"}[i%2], 0)
		}
		if errno != unix.EDQUOT {
			t.Errorf("renames end with %v, want EDQUOT", errno)
		}
	})
	undoAll(t, g.store, second)
	undoAll(t, g.store, first)
	original.expect(t, g.dir, "after the undos")
}

func TestUndoKeepsBothVersions(t *testing.T) {
	g := journaledProject(t, roomyLimit, Options{}, "for f in after during removed untouched; do echo original > $f; done; mkdir dir; echo original > dir/moved")
	run := g.run(func() {
		g.ok(g.save("after", "sandbox"), g.save("during", "sandbox"), g.removeAll("removed"), g.mkdir("new"), g.save("new/file", "sandbox"), g.move("dir", "renamed", 0))
		shellIn(t, g.dir, "echo user > during")
		g.ok(g.writeAt("during", 0, unix.O_APPEND, "sandbox again"))
	})
	shellIn(t, g.dir, "for f in after removed new/own untouched renamed/moved; do echo user > $f; done")
	steps := g.expectUndo(run, "keep after", "keep dir/moved", "restore during", "keep new", "keep removed", "keep renamed", "keep renamed/moved")
	g.expectHost(t, "cat after during removed new/* untouched renamed/moved", "user user user user user user")
	for _, i := range []int{0, 2, 4} {
		g.expectHost(t, "cat '"+strings.Join(steps[i].Copies, "' '")+"'", "original")
	}
}

func TestUndoOfSomePaths(t *testing.T) {
	g := journaledProject(t, roomyLimit, Options{}, "mkdir -p a/b c; echo 1 > a/b/one; echo 2 > a/b/two; echo 3 > c/three; chmod 750 a")
	run := g.run(func() { g.ok(g.removeAll("a"), g.move("c", "d", 0)) })
	if remarks, _ := g.undo(run, "a/b/one", "c"); len(remarks) > 0 {
		t.Error(remarks)
	}
	g.expectHost(t, "stat -c %a a; grep -r . a c d", "750 a/b/one:1 c/three:3 d/three:3")
	g.expectUndo(run)
	g.expectHost(t, "ls; cat a/b/* c/*", "a c 1 2 3")
}

func TestARestoredFileIsNewerThanWhatWasBuiltFromTheRunsVersion(t *testing.T) {
	g := journaledProject(t, roomyLimit, Options{}, "echo one | tee source > photo; touch -d 2001-01-01 source photo")
	g.expectUndo(g.run(func() { g.ok(g.save("source", "two"), g.removeAll("photo")) }))
	g.expectHost(t, "find . -type f -newermt 2002-01-01", "./source")
}

func TestUndoFollowsNoLink(t *testing.T) {
	outside := t.TempDir()
	shellIn(t, outside, "echo outside | tee file > new")
	untouched := takeSnapshot(t, outside)
	g := journaledProject(t, roomyLimit, Options{}, "mkdir dir; echo inside | tee dir/file > top")
	first := g.run(func() { g.ok(g.removeAll("dir/file"), g.save("dir/new", "outside\n"), g.save("top", "changed")) })
	second := g.run(func() {
		g.ok(g.removeAll("dir"), g.symlink(outside, "dir"), g.removeAll("top"), g.symlink(outside+"/file", "top"))
	})
	g.expectUndo(first, "keep dir/file", "keep top")
	untouched.expect(t, outside, "after the undo of the first run")
	g.expectUndo(second)
	g.expectUndo(first)
	untouched.expect(t, outside, "after the undo of both")
	g.expectHost(t, "cat dir/* top", "inside inside")
}

// A later run can give a file any size and time.
func TestUndoDoesNotTakeAForgedFileForOneThatOnlyMoved(t *testing.T) {
	g := journaledProject(t, roomyLimit, Options{}, "mkdir dir; echo good > dir/file; touch -d @5 dir/file")
	first := g.run(func() { g.ok(g.move("dir", "moved", 0)) })
	g.run(func() {
		g.ok(g.save("moved/file", "evil\n"), g.at("moved/file", opSetattr, slices.Concat(u32(fuse.FATTR_MTIME, 0), u64(0, 0, 0, 0, 5, 0), make([]byte, 32))))
	})
	g.expectUndo(first)
	g.expectHost(t, "cat dir/file", "good")
}

func TestUndoRestoresOnlyVersionsThatTheHostHad(t *testing.T) {
	g := journaledProject(t, roomyLimit, Options{Protections: policy.ProtectionNames(), HideCredentials: true},
		"echo reviewed > .envrc; printf 'PORT=1\nAPI_KEY=sk-live-0123456789abcdefghij\n' > .env; echo plain > file")
	original := takeSnapshot(t, g.dir)
	run := g.run(func() {
		g.ok(g.writeAt(".envrc", 0, 0, "planted"), g.writeAt(".env", 0, unix.O_APPEND, "DEBUG=1\n"), g.save("file", "planted"), g.move("file", ".envrc", 0))
	})
	left := takeSnapshot(t, g.dir)
	undone := undoAll(t, g.store, run)
	original.expect(t, g.dir, "after the undo")
	undoAll(t, g.store, undone)
	left.expect(t, g.dir, "after the undo of the undo")
	g.expectHost(t, "cat .envrc .env", "reviewed PORT=1 API_KEY=sk-live-0123456789abcdefghij DEBUG=1")
}

func TestAFileThatIsMountedByItselfKeepsItsInode(t *testing.T) {
	dir := t.TempDir()
	inode := shellIn(t, dir, "echo before > file; stat -c %i file")
	g := newJournaledGuest(t, dir+"/file", journal.Store(t.TempDir()), roomyLimit, Options{})
	undoAll(t, g.store, g.run(func() { g.ok(g.save(".", "after"), g.at(".", opSetattr, setattr(fuse.FATTR_MODE, 0o600))) }))
	if got := shellIn(t, dir, "cat file; stat -c '%i %a' file"); got != "before "+inode+" 644" {
		t.Errorf("got %q, with the inode %s before", got, inode)
	}
}

func TestUndoLeavesAStoreThatIsHardLinkedAlone(t *testing.T) {
	store := t.TempDir()
	shellIn(t, store, "echo shared > file")
	untouched := takeSnapshot(t, store)
	g := journaledProject(t, roomyLimit, Options{}, "ln '"+store+"/file' one; ln one two")
	original := takeSnapshot(t, g.dir)
	undone := undoAll(t, g.store, g.run(func() { g.ok(g.move("one", "moved", 0), g.save("moved", "changed")) }))
	original.expect(t, g.dir, "after the undo")
	undoAll(t, g.store, undone)
	untouched.expect(t, store, "after the undo of the undo")
}

func TestChangesAtTheSameTimeAreUndone(t *testing.T) {
	g := journaledProject(t, roomyLimit, Options{}, "head -c 5M /dev/urandom > shared; for i in 0 1 2 3; do mkdir $i; echo $i > $i/file; done")
	original := takeSnapshot(t, g.dir)
	run := g.run(func() {
		var all sync.WaitGroup
		for i := range 4 {
			all.Go(func() {
				dir := fmt.Sprint(i)
				for round := range 100 {
					g.writeAt("shared", int64(round*50_000+i), 0, "x")
					g.save(dir+"/file", "changed")
					g.move(dir, dir+"moved", 0)
					g.move(dir+"moved", dir, 0)
					if i == 0 && round%20 == 0 {
						_ = g.lease.Cut() // it only adds a segment
					}
				}
			})
		}
		all.Wait()
	})
	undoAll(t, g.store, run)
	original.expect(t, g.dir, "after the undo")
}

// runGit runs a script in a copy of the project, and sends what that changed to the server.
func (g *journaledGuest) runGit(t *testing.T, git gittest.Git, script string) {
	t.Helper()
	scratch := t.TempDir() + "/copy"
	git.Shell(t, g.dir, "cp -a . '"+scratch+"'; cd '"+scratch+"'; "+script)
	before, after := takeSnapshot(t, g.dir), takeSnapshot(t, scratch)
	for _, name := range slices.Backward(slices.Sorted(maps.Keys(before))) {
		if after[name] != before[name] {
			g.ok(g.removeAll(name[1:]))
		}
	}
	for _, name := range slices.Sorted(maps.Keys(after)) {
		if after[name] == before[name] {
			continue
		}
		if data, err := os.ReadFile(scratch + name); err == nil {
			g.ok(g.save(name[1:], string(data)))
		} else {
			g.ok(g.mkdir(name[1:]))
		}
	}
}

func TestUndoLeavesARepositoryConsistent(t *testing.T) {
	const commit = "echo two > file; echo new > new; git add -A; git commit -qm two"
	// This leaves an index of the same size, and no loose object.
	const switchAway = "git switch -qc side; echo side > other; git commit -qam side; git repack -qd"
	for name, c := range map[string]struct {
		// during runs on the host between the sandbox's two scripts.
		sandbox, during, sandboxAgain, after string
		want                                 string
	}{
		"a commit":                 {sandbox: commit, want: "one"},
		"a commit, and git status": {sandbox: commit, after: "touch -d 2001-01-01 other; git status", want: "one"},
		"git status between two commits": {
			sandbox: commit, during: "touch -d 2001-01-01 other; git status", sandboxAgain: "echo three > file; git commit -qam three", want: "one",
		},
		"git status, and a switch":      {sandbox: "touch -d 2001-01-01 other; git status", after: switchAway, want: "side one"},
		"git add, and a switch":         {sandbox: "echo two > file; git add file; git reset -q --hard", after: switchAway, want: "side one"},
		"a commit, and git add":         {sandbox: commit, after: "echo mine > mine; git add mine", want: "one MM file A mine AD new"},
		"a commit, and one of the user": {sandbox: commit, after: "git commit -q --allow-empty -m three", want: "three two one M file D new"},
		"a branch of the user's":        {sandbox: commit, after: "git branch mine", want: "two one"},
		"a commit, and gc":              {sandbox: commit, after: "git gc -q --prune=now", want: "two one M file D new"},
		"gc in the sandbox":             {sandbox: commit + "; git gc -q --prune=now", want: "one"},
		"a removal":                     {sandbox: "rm -rf .git", want: "one"},
		"a new repository in its place": {sandbox: "rm -rf .git; git init -q -b other; " + commit, want: "one"},
		"a removal after the user's commit": {
			sandbox: commit, during: "git commit -q --allow-empty -m three", sandboxAgain: "rm -rf .git", want: "three two one M file D new",
		},
		"a nested repository":             {sandbox: "git init -q nested; cd nested; " + commit, want: "one"},
		"a nested one that the user used": {sandbox: "git init -q nested; cd nested; " + commit, after: "git -C nested tag mine", want: "one ?? nested/"},
	} {
		for _, git := range gittest.All(t) {
			if git.HashSize != 20 || git.Name == "debian13" {
				continue
			}
			t.Run(name+"/"+git.Name, func(t *testing.T) {
				dir := t.TempDir()
				git.Shell(t, dir, "git init -q -b main; echo one | tee file > other; git add -A; git commit -qm one")
				g := newJournaledGuest(t, dir, journal.Store(t.TempDir()), roomyLimit, Options{})
				run := g.run(func() {
					g.runGit(t, git, c.sandbox)
					if c.during != "" {
						git.Shell(t, dir, c.during)
						g.runGit(t, git, c.sandboxAgain)
					}
				})
				git.Shell(t, dir, c.after)
				remarks, _ := g.undo(run)
				want := c.want
				if git.Reftable && name == "a branch of the user's" {
					want += " M file D new" // one table has all refs
				}
				const check = `for repo in . nested; do if [ -e $repo ]; then git -C $repo fsck --full --no-dangling --no-progress; fi; done; git log --all --topo-order --format=%s; git status --short`
				if got := gitShellIn(t, git, dir, check); got != want {
					t.Errorf("got %q, want %q; the undo remarks on %q", got, want, remarks)
				}
			})
		}
	}
}

// BenchmarkJournal rewrites and removes a file of the host's, and makes a new one, as the server alone takes that.
func BenchmarkJournal(b *testing.B) {
	contents := strings.Repeat("x", 2048)
	for _, keeps := range []bool{false, true} {
		b.Run(fmt.Sprint("undo=", keeps), func(b *testing.B) {
			g := newJournaledGuest(b, b.TempDir(), journal.Store(b.TempDir()), 1<<40, Options{Protections: policy.ProtectionNames(), HideCredentials: true})
			if !keeps {
				g.server.fs.nodes.export("volume").journal = nil
			}
			for b.Loop() {
				b.StopTimer()
				must(b, os.WriteFile(g.dir+"/rewritten", []byte(contents), 0o644))
				must(b, os.WriteFile(g.dir+"/removed", []byte(contents), 0o644))
				b.StartTimer()
				g.ok(g.save("rewritten", contents), g.in("rewritten", opUnlink), g.in("removed", opUnlink), g.save("new", contents), g.in("new", opUnlink))
			}
		})
	}
}

// A kill can come between any two records. Random kills rarely hit the moment after a directory's rename.
func TestUndoOfARenameWhoseOutcomeIsNotOnRecord(t *testing.T) {
	g := journaledProject(t, roomyLimit, Options{}, "mkdir -p dir/below; echo one > dir/one; echo two > dir/below/two")
	original := takeSnapshot(t, g.dir)
	run := g.run(func() { g.ok(g.move("dir", "moved", 0)) })
	logs, err := filepath.Glob(g.lease.Dir + "/segments/*.log")
	must(t, err)
	// The records before the change are as long as those after it.
	must(t, os.Truncate(logs[0], g.journalBytes()/2))
	undoAll(t, g.store, run)
	original.expect(t, g.dir, "after the undo")
}
