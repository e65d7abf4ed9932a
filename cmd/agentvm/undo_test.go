package main

import (
	"fmt"
	"os"
	"path"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/internal/journal"
	"github.com/agentvm/agentvm/launcher/project"
	"github.com/agentvm/agentvm/launcher/worktree"
	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/policy/xdg"
	"github.com/agentvm/agentvm/runtime/share/held"
)

// journaled is a machine whose project has a sandbox with an undo journal.
type journaled struct {
	machine
	store  journal.Store
	top    *os.File
	volume *journal.Volume
}

func newJournaled(t *testing.T, files map[string]string) journaled {
	j := journaled{machine: newMachine(t, files)}
	j.store = journal.Store(j.path("../undo"))
	j.write(nodeFile, fmt.Sprintf("undo.dir = %q\nheld.dir = %q", j.store, j.path("../held")))
	lease, err := j.store.Create(journal.Header{Sandbox: "box", Tier: policy.Owner, Mounts: []journal.Mount{{Path: j.path("p")}}})
	j.must(err)
	segments, marks, err := lease.Files()
	j.must(err)
	j.top, err = os.Open(j.path("p"))
	j.must(err)
	recorder := journal.NewRecorder(segments, marks, 1<<30)
	t.Cleanup(func() { recorder.Close(); lease.Release(); j.top.Close() })
	j.volume = recorder.Volume(0, j.path("p"), int(j.top.Fd()))
	return j
}

func (j journaled) entry(name string) journal.Entry {
	return journal.Entry{Dir: int(j.top.Fd()), Name: name, Path: "/" + name}
}

// sandbox runs a command that replaces files, or removes those without a text. It returns the run's ID.
func (j journaled) sandbox(command string, files map[string]string, more ...func()) string {
	j.Helper()
	running, err := j.store.Begin("box", strings.Fields(command))
	j.must(err)
	for name, text := range files {
		j.must(j.volume.Replace(j.entry(name), func() error {
			if err := os.RemoveAll(j.path("p/" + name)); err != nil || text == "" {
				return err
			}
			return os.WriteFile(j.path("p/"+name), []byte(text), 0o755)
		}))
	}
	for _, f := range more {
		f()
	}
	run, err := running.End()
	j.must(err)
	return run.ID
}

func TestDiffIsAPatchThatGitApplies(t *testing.T) {
	j := newJournaled(t, map[string]string{"p/edited": "one\n\ttwo\nthree", "p/gone": "gone\n", "p/dos": "a\r\nb\r\n", "p/old": "moved\n", "p/same": "same\n"})
	j.sh("cp -a . ../copy")
	j.sandbox("make", map[string]string{"edited": "one\n\t2\nthree\n", "gone": "", "dos": "a\r\nc\r\n", "a \"new\"\none": "é\n", "with space": "x\n", "same": "same\n"}, func() {
		j.must(j.volume.Rename(j.entry("old"), j.entry("new"), func() error { return os.Rename("old", "new") }))
	})
	j.write("patch", j.run("diff").ok("changed 7 files (3 added, 2 modified, 2 deleted)", "rename from old", "!same").raw)
	j.sh("cd ../copy; git apply ../patch; diff -r . ../p")
	j.run("diff --stat").ok("modified edited | 4 ++--", "renamed old => new | 0", "deleted gone | 1 -", `a "new"\none`)
	j.run("diff --json -- gone").ok(`"status": "deleted"`, `"deletions": 1`, "!edited")
	j.run("diff --color always -- dos").ok("\x1b[31m-b\x1b[m")
	j.run("diff --color red").fails("auto, always or never")
	j.run("diff -- typo").fails("changed nothing at ~/p/typo")
	j.run("diff edited").fails(`no run is "edited"`, "a path goes after --")
}

func TestAPatchHasGitsModesAndTypes(t *testing.T) {
	j := newJournaled(t, map[string]string{"p/a": "one\n", "p/private": "one\n"})
	j.link("p/l", "a")
	j.sh("chmod 600 private; cp -a . ../copy")
	j.sandbox("make", map[string]string{"l": "now a file\n", "private": "two\n"}, func() {
		j.must(j.volume.Create(j.entry("link"), func() error { return os.Symlink("a", "link") }))
		j.must(j.volume.Create(j.entry("empty"), func() error { return os.Mkdir("empty", 0o755) }))
	})
	j.write("patch", j.run("diff").ok("deleted file mode 120000", "new file mode 120000", "old mode 100644", "(private: mode 100600 => 100755)", "(empty: a directory, added)").raw)
	j.sh("cd ../copy; git apply ../patch; mkdir empty; diff -r --no-dereference . ../p")
}

func TestAPatchOfARecursiveChmodApplies(t *testing.T) {
	j := newJournaled(t, map[string]string{"p/dir/a": "one\n", "p/b": "one\n"})
	j.sh("cp -a . ../copy")
	j.sandbox("chmod", nil, func() {
		for name, mode := range map[string]os.FileMode{"dir": 0o777, "dir/a": 0o777, "b": 0o666} {
			file, err := os.Open(name)
			j.must(err)
			s, err := journal.Stat(int(file.Fd()), "")
			j.must(err)
			j.must(j.volume.Change(int(file.Fd()), s.Inode, journal.Edit{}, func() string { return "/" + name }, func() error { return file.Chmod(mode) }))
			j.must(file.Close())
		}
	})
	j.write("patch", j.run("diff").ok("(dir: mode 40", "!a/dir b/dir").raw)
	j.sh("cd ../copy; git apply ../patch; test -x dir/a")
}

func TestDiffShowsNoCredentialAndNoControlCharacter(t *testing.T) {
	const key = "sk-live-0123456789abcdefghij"
	j := newJournaled(t, map[string]string{
		"p/.env": "PORT=1\nAPI_KEY=" + key + "\n", "p/.netrc": "machine a.test password " + key + "\n", "p/settings": "[a]\nTOKEN=" + key + "\n", "p/large": strings.Repeat("x\n", 1<<20),
	})
	j.link("p/.env.local", "settings")
	j.sandbox("echo \x1b[2J", map[string]string{
		".env": "PORT=2\nAPI_KEY=" + key + "\n", ".netrc": "", "settings": "", "large": "", "binary": "\x00\x01", "\x1b[2J": "\x1b]52;c;eA==\a\r\u009b\n##[error]\n",
	})
	for _, command := range []string{"diff", "diff --json", "diff --stat", "history", "undo --dry-run"} {
		j.run(command).ok("!"+key, "!\x1b", "!\a")
	}
	j.run("diff").ok("+PORT=2", " API_KEY=sk-agentvm", "!\u009b", "it holds credentials", "a binary file, of 2 bytes", "a large file", "!##[error]")
}

func TestDiffOfAnEarlierRun(t *testing.T) {
	j := newJournaled(t, map[string]string{"p/file": "zero\n", "p/other": "zero\n"})
	first := j.sandbox("first", map[string]string{"file": "one\n", "other": "one\n"})
	j.sandbox("second", map[string]string{"file": "two\n"})
	j.write("p/other", "the user's\n")
	j.run("diff "+strings.ToUpper(first[:6])).ok("-zero\n+one\n", "changed or removed since the run", "!two", "!user")
}

func TestUndoStepsBackThroughTheRuns(t *testing.T) {
	j := newJournaled(t, map[string]string{"p/file": "zero\n"})
	j.run("history").ok("No run has changed files here")
	first := j.sandbox("first", map[string]string{"file": "one\n"})
	second := j.sandbox("second", map[string]string{"file": "two\n"}, func() { j.run("undo --yes").fails("is still going on") })
	j.sandbox("idle", nil)
	j.run("undo").fails(second, "restore file", "add --yes")
	j.run("undo --dry-run").ok(second)
	_, undone, _ := strings.Cut(j.run("undo --yes").ok(second, "Restored 1").stdout, "`agentvm undo ")
	j.run("history").ok("undone second", "- first", "agentvm undo "+second, "!idle")
	j.run("undo --yes " + undone[:8]).ok()
	j.run("history").ok("- second")
	for _, want := range []string{"one\n", "zero\n"} {
		if j.run("undo --yes --json").ok(`"action": "restore"`); j.sh("cat file") != want {
			t.Errorf("the file has %q, want %q", j.sh("cat file"), want)
		}
	}
	j.run("undo --yes").fails("no run has changes in ~/p")
	j.run("undo --yes " + first).ok("Everything is as it was")
	j.cd("elsewhere")
	j.run("history").ok("!first")
	j.run("history --all").ok("first")
}

func TestAnEmptyRunOrPathIsRefused(t *testing.T) {
	j := newJournaled(t, map[string]string{"p/file": "zero\n"})
	j.sandbox("first", map[string]string{"file": "one\n"})
	for _, command := range []string{"undo --yes", "diff"} {
		j.run(command, "").fails("RUN is empty")
		j.run(command, " ", "--", "file").fails("RUN is empty")
		j.run(command, "--", "").fails("PATH is empty")
		j.run(command, "README.md").fails(`no run is "README.md"`)
	}
	j.run("history").ok("!undone")
}

// writeInGit is a sandbox's write of a file, whose directory exists.
func (j journaled) writeInGit(file, text string) {
	dir, err := os.Open(path.Dir(j.path("p/.git/" + file)))
	j.must(err)
	defer dir.Close()
	at := journal.Entry{Dir: int(dir.Fd()), Name: path.Base(file), Path: "/.git/" + file}
	j.must(j.volume.Replace(at, func() error {
		j.must(os.RemoveAll(".git/" + file))
		return os.WriteFile(".git/"+file, []byte(text), 0o644)
	}))
}

func TestUndoKeepsTheLogsOfAHeldCommitThatWasApplied(t *testing.T) {
	const onMain = "ref: refs/heads/main\n"
	for name, c := range map[string]struct{ head, review, want string }{
		"still held": {onMain, "true", "one\n"},
		"applied":    {onMain, "echo two > refs/heads/main", "one\ntwo\n"},
		"packed":     {onMain, "rm refs/heads/main; echo two refs/heads/main > packed-refs", "one\ntwo\n"},
		"detached":   {"one\n", "echo two > HEAD", "one\ntwo\n"},
	} {
		t.Run(name, func(t *testing.T) {
			j := newJournaled(t, map[string]string{
				"p/.git/HEAD": c.head, "p/.git/refs/heads/main": "one\n", "p/.git/logs/HEAD": "one\n", "p/.git/logs/refs/heads/main": "one\n",
			})
			j.sandbox("commit", nil, func() {
				if j.writeInGit("logs/HEAD", "one\ntwo\n"); c.head == onMain {
					j.writeInGit("logs/refs/heads/main", "one\ntwo\n")
				}
			})
			time.Sleep(30 * time.Millisecond) // a file's time is coarse
			j.sh("cd .git; " + c.review)
			j.run("undo --yes").ok(map[bool]string{true: "!"}[c.review == "true"] + "The run's commits in .git stay")
			if got := j.sh("cat .git/logs/HEAD"); got != c.want {
				t.Errorf("the log has %q, want %q", got, c.want)
			}
		})
	}
}

func TestARunWhoseVolumeIsGone(t *testing.T) {
	j := newJournaled(t, map[string]string{"p/file": "zero\n", "p/.git/HEAD": "one\n"})
	run := j.sandbox("commit", map[string]string{"file": "one\n"}, func() { j.writeInGit("HEAD", "two\n") })
	j.cd("elsewhere")
	j.must(os.Rename(j.path("p"), j.path("moved")))
	j.run("undo --yes "+run).fails("~/p has been moved or removed", "!p/file")
	j.run("diff "+run).fails("~/p has been moved or removed", "!not shown")
	j.run("history --all").ok("1 file (1 modified) and .git", "!agentvm undo")
}

func TestARunInAFinishedWorktree(t *testing.T) {
	const name = "p-fix-0123456789"
	j := newJournaled(t, map[string]string{"worktrees/" + name + "/file": "zero\n"})
	checkout := j.path("worktrees/" + name)
	lease, err := j.store.Create(journal.Header{Sandbox: name, Tier: policy.Owner, Mounts: []journal.Mount{{Path: checkout}}})
	j.must(err)
	defer lease.Release()
	j.must(os.WriteFile(lease.Dir+"/segments/000000000000.log", nil, 0o600))
	runs, err := lease.Runs()
	j.must(err)
	j.run("diff " + runs[0].ID).ok()
	j.must(os.Rename(checkout, j.path("finished")))
	j.run("diff "+runs[0].ID).fails("its work is on its branch", "agentvm worktrees")
	time.Sleep(30 * time.Millisecond) // a file's time is coarse
	j.must(os.Mkdir(checkout, 0o755))
	j.run("undo --yes " + runs[0].ID).fails("its work is on its branch")
}

func TestUndoOfTheLastRunNamesALaterWorktree(t *testing.T) {
	j := newJournaled(t, map[string]string{"p/file": "zero\n"})
	run := j.sandbox("first", map[string]string{"file": "one\n"})
	data, err := xdg.Data.Path("")
	j.must(err)
	for ended, want := range map[time.Duration]string{-time.Hour: "!worktree fix", time.Hour: "worktree fix"} {
		f := worktree.Finished{Version: 1, Identity: project.Identity{Project: j.path("p"), Worktree: "fix", Tier: policy.Owner, Environment: policy.InSandbox}, Ended: time.Now().Add(ended)}
		j.must(project.WriteJSON(data+"/finished/fix/run.json", f))
		j.run("undo --dry-run").ok(want)
		j.run("diff").ok(want)
		j.run("diff " + run).ok("!worktree fix")
	}
}

func TestALongPlanShowsWhatItRemovesAndSkips(t *testing.T) {
	before, after := map[string]string{"p/node_modules/a/index.js": "a"}, map[string]string{"z-new": "new", "node_modules": ""}
	for i := range maxSteps + 5 {
		before[fmt.Sprint("p/f", i)], after[fmt.Sprint("f", i)] = "old", ""
	}
	j := newJournaled(t, before)
	j.sandbox("clean", after)
	j.run("undo --yes").ok("remove z-new", "and 6 more to restore", "skip node_modules/", "Did not restore node_modules", "install or build", "kept 0")
}

func TestUndoDropsTheRunsHeldRemovals(t *testing.T) {
	j := newJournaled(t, map[string]string{"p/file": "a\n", "p/.envrc": "a\n", "p/.mcp.json": "{}", "p/.git/config": ""})
	lease, err := held.Acquire(j.path("../held"), j.path("p"), j.top, policy.Owner, true)
	j.must(err)
	defer lease.Release()
	tree := held.NewTree(lease.Tree)
	j.must(tree.MarkRemoved("/.mcp.json"))
	time.Sleep(30 * time.Millisecond) // a file's time is coarse
	j.sandbox("rm", map[string]string{"file": ""}, func() {
		j.must(tree.MarkRemoved("/.envrc"))
		j.must(tree.MarkRemoved("/.git/config"))
		j.must(unix.Mknodat(tree.FD(), path.Clean(held.Name("/.exrc")), unix.S_IFREG|0o644, 0))
	})
	j.run("undo --yes").ok("held change to .envrc and 1 more", "2 held changes still wait for `agentvm review`")
	j.run("review").ok(".mcp.json", ".exrc", "!.envrc", "!config")
}

func TestUndoDropsHeldGitStateOnlyOnceItIsSafe(t *testing.T) {
	for name, c := range map[string]struct {
		after func(j journaled, hold func(ref string))
		stays bool
	}{
		"an ordinary undo":   {func(journaled, func(string)) {}, false},
		"a later run's ref":  {func(_ journaled, hold func(string)) { hold("later") }, true},
		"a kept repository":  {func(j journaled, _ func(string)) { j.write("p/.git/MERGE_MSG", "the user's") }, true},
		"an undo that fails": {func(j journaled, _ func(string)) { j.sh("truncate -s 0 " + string(j.store) + "/*/segments/*.data") }, true},
	} {
		t.Run(name, func(t *testing.T) {
			j := newJournaled(t, map[string]string{"p/file": "a\n", "p/.git/HEAD": "ref: refs/heads/main\n"})
			lease, err := held.Acquire(j.path("../held"), j.path("p"), j.top, policy.Owner, true)
			j.must(err)
			defer lease.Release()
			tree := held.NewTree(lease.Tree)
			hold := func(ref string) {
				j.must(tree.MarkRemoved("/.git/" + ref))
				j.must(tree.SetNote("/.git/"+ref, held.Note{Name: ref}.Encode()))
			}
			git, err := os.Open(j.path("p/.git"))
			j.must(err)
			defer git.Close()
			run := j.sandbox("merge", map[string]string{"file": ""}, func() {
				hold("own")
				at := journal.Entry{Dir: int(git.Fd()), Name: "MERGE_MSG", Path: "/.git/MERGE_MSG"}
				j.must(j.volume.Create(at, func() error { return os.WriteFile(".git/MERGE_MSG", nil, 0o644) }))
			})
			time.Sleep(30 * time.Millisecond) // a file's time is coarse
			c.after(j, hold)
			j.run("undo --yes " + run)
			if tree.HasNote("/.git/own") != c.stays {
				t.Errorf("the run's held ref stays: %t, want %t", !c.stays, c.stays)
			}
		})
	}
}

func TestAProjectCannotChangeTheUndoJournalUnasked(t *testing.T) {
	for text, want := range map[string]string{"' Off '": "for good", "false": "for good", "'1m'": "undo journal set to 1M"} {
		m := newMachine(t, map[string]string{projectFile: "filesystem.undo = " + text})
		m.run("compile").fails(want)
		m.run("compile --trust untrusted").ok("grants are ignored", "!fs.undo")
	}
	m := newMachine(t, nil)
	m.compiles("--undo 1.5g", "fs.undo=1536M")
	m.run("compile --undo /tmp/journal").fails("is not a size", "or write off")
}
