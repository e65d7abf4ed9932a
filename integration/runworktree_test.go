//go:build integration

package integration

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/agentvm/agentvm/integration/world"
	launch "github.com/agentvm/agentvm/launcher/session"
)

const listBranches = "git branch --format='%(refname:short) %(subject)'; git status --porcelain"

// useFullGit gives the developer an image with the rest of git's programs, and any others.
func (d *developer) useFullGit(files map[string]string, programs ...string) {
	d.t.Helper()
	spec := developersImage(d.t)
	spec.Programs = slices.Concat(spec.Programs, []string{"git-upload-pack", "git-receive-pack"}, programs)
	maps.Copy(spec.Files, files)
	d.serveImages(func(string, string) world.ImageSpec { return spec })
	d.configure(fmt.Sprintf("image = 'images.test/git-%d-%d:latest'", len(files), len(programs)))
}

// worktrees returns what `agentvm worktrees` lists.
func (d *developer) worktrees() (listed struct {
	Runs     []launch.WorktreeFiles
	Archives []string
}) {
	d.t.Helper()
	must(d.t, json.Unmarshal([]byte(d.cli("worktrees", "--json").ok().stdout), &listed))
	return listed
}

// pruneAll removes every finished run.
func (d *developer) pruneAll() {
	d.t.Helper()
	d.onHost(`sleep 1; agentvm prune --older-than 1s; test -z "$(ls ~/.local/share/agentvm/finished 2>/dev/null)"`).ok()
}

func TestRunInWorktrees(t *testing.T) {
	asEither(t, func(t *testing.T, d *developer) {
		d.onHost("git branch other; echo mine > uncommitted").ok()
		var runs sync.WaitGroup
		for _, name := range []string{"first", "second"} {
			runs.Go(func() {
				d.sh("test ! -e uncommitted; echo "+name+" > src/file; git commit -qam "+name+"; git branch -f main HEAD; git branch --show-current", "--worktree", name).
					says("1 new commit on the branch agentvm/"+name, `leaves out your uncommitted changes to "uncommitted"`).prints("agentvm/" + name)
			})
		}
		runs.Wait()
		d.onHost(listBranches).prints("agentvm/first first", "agentvm/second second", "main one", "other one", "?? uncommitted")
		d.onHost("find ~/.local/share/agentvm/worktrees ~/.local/share/agentvm/homes/v1 -mindepth 1").prints()
		if left := d.sandboxes(); len(left) > 0 {
			t.Errorf("clean runs left %+v", left)
		}

		// A failed run keeps its checkout, and so does a dirty one. The next goes on there.
		failed := d.sh("git commit -q --allow-empty -m more; exit 3", "--worktree", "first").exits(3).says("1 new commit", "is kept in "+d.home)
		dirty := d.sh("git config status.showUntrackedFiles no; echo draft > notes", "--worktree", "first", "--json", "--lift", "git").ok().receipt().Worktree
		if !dirty.Dirty || dirty.Commits != 0 || !strings.Contains(failed.stderr, dirty.Kept) {
			t.Errorf("a dirty run left %+v", dirty)
		}
		expectFile(t, dirty.Kept+"/notes", "draft\n")
		d.sh("git add notes; git commit -qm notes", "--worktree", "first").ok()
		d.onHost("test ! -e '"+dirty.Kept+"'; git log --format=%s agentvm/first").prints("notes", "more", "first", "one")
	})
}

func TestRunInAWorktreeLosesNothing(t *testing.T) {
	asEither(t, func(t *testing.T, d *developer) {
		d.useFullGit(nil)
		d.onHost("echo out > .gitignore; git add -A; git commit -qm ignore").ok()
		// The project has no origin, so in the sandbox the checkout's is itself.
		d.sh(`commit() { git commit -q --allow-empty -m "$1"; }
			git checkout -qb side; commit side; git checkout -q -; git fetch -q
			git checkout -qb pushed; commit pushed; git checkout -q -; git push -qu origin pushed
			commit reflog; git reset -q --hard HEAD^; commit tagged; git tag v1; git reset -q --hard HEAD^
			mkdir out; echo report > out/report.md; echo said > ~/transcript; git init -q out/lib; cd out/lib; commit nested`, "--worktree", "x").
			ok().says("1 on agentvm/x+side", "transcript, stay in "+d.home, "agentvm worktrees")
		d.onHost(listBranches).prints("agentvm/x+pushed pushed", "agentvm/x+side side", "main ignore")
		runs := d.worktrees().Runs
		if len(runs) != 1 || runs[0].State != launch.WorktreeFinished {
			t.Fatalf("the runs are %+v", runs)
		}
		d.cli("prune").ok()
		expectFile(t, runs[0].Checkout+"/out/report.md", "report\n")
		expectFile(t, runs[0].Home+"/transcript", "said\n")

		// Eight days later, only its commits are left.
		d.onHost(`sed -i "s/\"ended\": .*/\"ended\": \"$(date -d '8 days ago' -Is)\",/" ~/.local/share/agentvm/finished/*/run.json`).ok()
		d.cli("prune").ok()
		left := d.worktrees()
		if len(left.Runs) != 0 || len(left.Archives) != 1 {
			t.Fatalf("pruning left %+v", left)
		}
		d.onHost("for dir in '"+left.Archives[0]+`'/*; do git -C "$dir" log --all --format=%s; done | sort`).prints("ignore", "nested", "one", "reflog", "tagged")
	})
}

func TestRunInAWorktreeKeepsWorkInProgress(t *testing.T) {
	d := newDeveloper(t)
	d.sh("echo two > src/file; git stash -q", "--worktree", "stashed").says("is kept in").ok()
	d.sh("git commit -q --allow-empty -m kept", "--worktree", "rewritten").ok()
	d.sh("git commit -q --allow-empty --amend -m other", "--worktree", "rewritten").ok().says("1 on agentvm/rewritten+2", "is kept in")
	d.onHost("git log --format=%s agentvm/rewritten").prints("kept", "one")

	// The next run collects what a killed client has left.
	term := d.onTerminal("agentvm", "run", "--worktree", "killed", "--", "sh", "-c", "git commit -q --allow-empty -m early; echo committed; sleep 600")
	term.await(t, "committed")
	must(t, term.cmd.Process.Kill())
	_ = term.cmd.Wait()
	d.sh("true", "--worktree", "killed").ok().says("1 new commit on the branch agentvm/killed")

	// What a run plants in its checkout, the host's git does not run.
	d.sh(`git config core.fsmonitor 'touch `+d.home+`/planted; false'; git commit -q --allow-empty -m x`, "--worktree", "planted", "--lift", "git").ok()
	d.pruneAll()
	d.onHost("test ! -e ~/planted; echo ~/other/.git/objects > .git/objects/info/alternates").ok()
	d.sh("true", "--worktree", "borrowed").exits(125).says("alternates")
	d.sh("true", "--worktree", "../x").exits(125).says("not a worktree's name")
}

func TestRunInAWorktreeHoldsProtectedCommits(t *testing.T) {
	asEither(t, func(t *testing.T, d *developer) {
		d.useFullGit(nil)
		d.onHost(`mkdir -p .github/workflows hooks; echo mine | tee .envrc .github/workflows/ci.yml; printf '#!/bin/sh\n' > hooks/post-merge; chmod +x hooks/*
			: > team.conf; echo /local > .gitignore; git add -A; git commit -qm setup; git config core.hooksPath hooks; git config include.path ../team.conf; git init -q --bare ~/server`).ok()
		const edit = "echo planted | tee .envrc .github/workflows/ci.yml; git commit -qam protected"
		for name, script := range map[string]string{
			"edits":   "echo two > src/file; git commit -qam plain; " + edit,
			"hook":    `echo 'touch ~/planted' >> hooks/post-merge; git commit -qam hook`,
			"include": `printf '[core]\nfsmonitor = touch ~/planted\n' > team.conf; git commit -qam include`,
			"ignore":  "echo /other > .gitignore; git commit -qam ignore",
			"env":     "echo PORT=1 > .env; git add -f .env; git commit -qm env",
			"aside":   "git checkout -qb side; " + edit + "; git tag v1; git checkout -q -",
		} {
			d.sh(script, "--worktree", name, "--hold", ".github/workflows").ok().says("wait for review", "`agentvm review`", "is kept in")
		}
		const useAll = `for branch in $(git branch --list 'agentvm/*' --format='%(refname)'); do git merge -q --no-edit $branch; done; git push -q --mirror ~/server`
		d.onHost(useAll+"; test ! -e ~/planted; ! git -C ~/server log -p --all | grep planted; cat .envrc src/file; "+listBranches).
			prints("mine", "two", "agentvm/edits plain", "main plain")
		d.pruneAll()
		checkouts := map[string]string{}
		for _, run := range d.worktrees().Runs {
			if run.State == launch.WorktreeInReview {
				checkouts[run.Name] = run.Checkout
			}
		}
		if len(checkouts) != 6 {
			t.Fatalf("these wait for review: %v", checkouts)
		}
		if shown := d.cli("review").ok().stdout; !strings.Contains(shown, checkouts["edits"]+"/.envrc") || !strings.Contains(shown, checkouts["hook"]+"/hooks/post-merge") {
			t.Errorf("the review in the project shows %s", shown)
		}

		d.cli("review", checkouts["edits"], "--apply", "all").ok().says("1 new commit on the branch agentvm/edits", "stay in")
		d.cli("review", "--drop", "all").ok()
		d.cli("review").prints("Nothing is held.")
		d.pruneAll()
		d.onHost(useAll+"; test ! -e ~/planted; cat .envrc; git -C ~/server log --all --format=%s").prints("planted", "protected", "plain", "setup", "one")
		d.onHost("git -C ~/.local/share/agentvm/commits/v1/*/project.git log --all --format=%s | sort").prints("env", "hook", "ignore", "include", "one", "protected", "setup")
	})
}

func TestRunInAWorktreeWithSubmodulesAndLFS(t *testing.T) {
	asEither(t, func(_ *testing.T, d *developer) {
		d.useFullGit(nil, "git-lfs")
		d.onHost(`git init -q -b main ~/lib; (cd ~/lib; echo lib > code; git add -A; git commit -qm lib); git -c protocol.file.allow=always submodule -q add ~/lib
			git lfs install; git lfs track '*.bin'; echo real > a.bin; git add -A; git commit -qm setup; rm -rf ~/lib`).ok()
		d.sh(`cat a.bin lib/code; git status --porcelain; echo new > b.bin; echo changed > lib/code; git -C lib commit -qam inner; git add -A; git commit -qm outer`,
			"--worktree", "x").says("1 new commit on the branch agentvm/x, 1 on agentvm/x in the submodule lib", "stay in").prints("real", "lib")
		d.pruneAll()
		d.onHost("git merge -q agentvm/x; git submodule -q update --no-fetch; cat b.bin lib/code; git cat-file -s :b.bin").prints("new", "changed", "126")
	})
}
