package worktree

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
)

func TestEveryBranchComesBack(t *testing.T) {
	const side = "git checkout -qb side; commit side; git checkout -q -; "
	for name, c := range map[string]struct {
		script  string
		commits int
		want    []string
	}{
		"nothing":               {"git branch same; git checkout -qb main origin/main || true", 0, nil},
		"the run's":             {"commit a; commit b", 2, []string{"agentvm/x b"}},
		"HEAD on a new branch":  {"commit a; git checkout -qb feature; commit b", 2, []string{"agentvm/x b"}},
		"another":               {side, 0, []string{"agentvm/x+side side"}},
		"fetched from itself":   {side + "git remote set-url origin .; git fetch -q", 0, []string{"agentvm/x+side side"}},
		"pushed to itself":      {side + "git remote set-url origin .; git push -qu origin side", 0, []string{"agentvm/x+side side"}},
		"pushed elsewhere":      {side + "git init -q --bare ~/gone; git push -q ~/gone side:refs/heads/a; git fetch -q ~/gone a:refs/remotes/origin/a", 0, []string{"agentvm/x+side side"}},
		"the project's names":   {"git checkout -q main; commit m; git checkout -qb a/b origin/main; commit b; git checkout -q agentvm/x", 0, []string{"agentvm/x+a-b b", "agentvm/x+main m"}},
		"detached beside":       {"commit a; git checkout -q --detach HEAD^; commit b", 1, []string{"agentvm/x a", "agentvm/x+detached b"}},
		"HEAD behind":           {"commit a; git checkout -q main", 1, []string{"agentvm/x a"}},
		"HEAD unborn":           {"commit a; git checkout -q --orphan empty", 1, []string{"agentvm/x a"}},
		"its own deleted":       {"git checkout -q --detach; git branch -qD agentvm/x; commit a", 1, []string{"agentvm/x a"}},
		"packed":                {"commit a; " + side + "git gc -q", 1, []string{"agentvm/x a", "agentvm/x+side side"}},
		"names that would meet": {"git checkout -qb a/b; commit b; git checkout -qb a-b main; commit c; git checkout -q agentvm/x", 0, []string{"agentvm/x+a-b c", "agentvm/x+a-b+2 b"}},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			if o := f.run(c.script); o.Commits != c.commits || o.Dirty || len(o.Others)+min(o.Commits, 1) != len(c.want) {
				t.Errorf("the outcome is %+v", o)
			}
			f.expect(f.inMain(listBranches+"; git status --porcelain; git fsck --no-dangling"), append(c.want, "main one")...)
			if o := f.collect(); o.Commits != 0 || o.Others != nil {
				t.Errorf("a second collection gives %+v", o)
			}
			f.expire()
			f.expect(f.archived())
		})
	}
}

func TestNoBranchIsRewritten(t *testing.T) {
	for name, c := range map[string]struct{ user, run, want string }{
		"amended":     {"true", "git commit -q --amend -m b", "agentvm/x a"},
		"checked out": {"git checkout -q agentvm/x", "commit b", "agentvm/x a"},
		"the user's":  {"git checkout -q agentvm/x; commit mine; git checkout -q -", "commit b", "agentvm/x mine"},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.run("commit a")
			f.inMain(c.user)
			if o := f.run(c.run); !o.Dirty || !slices.Equal(o.Others, []Delivery{{Branch: "agentvm/x+2", Commits: 1}}) {
				t.Errorf("the outcome is %+v", o)
			}
			f.run("commit c")
			f.expect(f.inMain(listBranches+"; git status --porcelain"), c.want, "agentvm/x+2 c", "main one")
		})
	}
}

func TestADeletedBranchStaysDeleted(t *testing.T) {
	f := newFixture(t)
	f.run("commit a; git checkout -qb side; commit side; git checkout -q main")
	f.inMain("git branch -qD agentvm/x agentvm/x+side")
	f.run("true")
	f.expect(f.inMain(listBranches), "main one")
}

func TestAStashIsWorkInProgress(t *testing.T) {
	f := newFixture(t)
	if o := f.run("echo two > file; git stash -q"); !o.Dirty {
		t.Errorf("the outcome is %+v", o)
	}
}

func TestNoCommitIsLost(t *testing.T) {
	const aside = "git checkout -q --detach; commit lost; "
	const back = "; git checkout -q agentvm/x; rm -r .git/logs"
	for name, script := range map[string]string{
		"tag":            aside + "git tag -am message v1" + back,
		"any ref":        aside + "git update-ref refs/odd/one HEAD" + back,
		"remote branch":  aside + "git remote set-url origin https://git.example/app; git update-ref refs/remotes/origin/a HEAD" + back,
		"no ref":         aside + "true" + back,
		"reflog":         "commit lost; git reset -q --hard HEAD^",
		"amended":        "commit a; git commit -q --amend -m lost; git commit -q --amend -m other",
		"older stash":    "echo 2 > file; git stash push -qm lost; echo 3 > file; git stash -q",
		"note":           "git update-ref refs/notes/commits $(git commit-tree -m lost HEAD^{tree})",
		"git's worktree": "git worktree add -q --detach ~/other; cd ~/other; commit lost",
		"nested":         "git init -q out/lib; cd out/lib; commit lost",
		"nested SHA-256": "git init -q --object-format=sha256 out/lib; cd out/lib; commit lost",
		"nested bare":    "git init -q --bare out/$(printf 'b\\377'); git init -q ~/tmp; to=$PWD/out; cd ~/tmp; commit lost; git push -q \"$to\"/* main",
		"nested shallow": "git init -q ~/lib; (cd ~/lib; commit a; commit b); git clone -q --depth 1 file://$HOME/lib out/lib; cd out/lib; commit lost",
		"nested, pushed": "git init -q --bare ~/gone; git clone -q ~/gone out/lib; cd out/lib; commit lost; git push -q origin HEAD",
		"nested, closed": "git init -q out/lib; (cd out/lib; commit lost; echo junk > .git/HEAD; echo junk > .git/refs/heads/bad); chmod 0 out",
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.run(script)
			f.expire()
			f.expectIn(f.archived(), "lost")
			// Nobody may have reviewed it, so no push of the project's can take it along.
			if all := f.inMain("git cat-file --batch-all-objects --batch | grep -ac lost || true"); all != "0" {
				t.Error("the project has the commit")
			}
		})
	}
}

func TestWhatIsElsewhereIsNotArchived(t *testing.T) {
	f := newFixture(t)
	f.inMain("commit dangling; git reset -q --hard HEAD^")
	f.run("git init -q ~/lib; (cd ~/lib; commit theirs); git clone -q ~/lib out/lib; git -C out/lib remote set-url origin git@git.example:lib")
	f.expire()
	f.expect(f.archived())
}

func TestTheArchiveOutlivesTheProject(t *testing.T) {
	f := newFixture(t)
	f.run("commit lost; git tag v1; git reset -q --hard HEAD^")
	finished := f.retire()
	must(t, os.RemoveAll(f.ID.Project))
	must(t, finished.Prune(t.Context(), f.Store))
	f.expect(f.archived(), "lost", "one")
	for dir, want := range map[string]int{f.ID.Project + "/src": 1, "/": 1, f.home + "/other": 0} {
		if got := Archives(f.Store, dir); len(got) != want {
			t.Errorf("%s has the archives %q", dir, got)
		}
	}
	f.expectIn(f.sh(ArchiveDir(f.Store, f.ID.Project), "git -C project.git for-each-ref"), "refs/runs/x-", "/tags/v1")
}

func TestACheckoutStaysIfItsCommitsCannotBeSaved(t *testing.T) {
	f := newFixture(t)
	f.run("commit lost; id=$(git rev-parse HEAD:lost); git reset -q --hard HEAD^; rm -f .git/objects/$(echo $id | sed 's|..|&/|')")
	finished := f.retire()
	f.expectIn(fmt.Sprint(finished.Prune(t.Context(), f.Store)), finished.Dir+" stays")
	f.expect(f.sh(finished.Checkout(), "git log -1 --format=%s HEAD@{1}"), "lost")
}

func TestServerURL(t *testing.T) {
	for address, want := range map[string]bool{
		"https://github.com/a/b": true, "git@github.com:a/b": true, "ssh://git@git.example:22/b": true, "https://u@git.example/b": true,
		"/tmp/a.git": false, "../a.git/b": false, "a.git/b": false, "file:///a.b/c": false, "http://localhost:3000/a": false, "git://127.0.0.1/a": false, "": false,
	} {
		if serverURL().MatchString(address) != want {
			t.Errorf("%q: want %v", address, want)
		}
	}
}

func TestTheHostObeysNothingInTheCheckout(t *testing.T) {
	f := newFixture(t)
	f.sh(f.home, `git init -q private; cd private; commit private; git gc -q; printf '#!/bin/sh\ntouch ~/ran\n' > ~/evil; chmod +x ~/evil`)
	f.run(`commit a; commit b; git reset -q --hard HEAD^; mkdir .git/hooks
		for hook in reference-transaction post-update pre-auto-gc; do cp ~/evil .git/hooks/$hook; done
		git -C ~/private rev-parse HEAD > ~/id
		echo ~/private/.git/objects > .git/objects/info/alternates; ln -s ~/private/.git/objects/pack/* .git/objects/pack/
		mkfifo .git/refs/heads/fifo .git/objects/pack/pack-fifo.idx; ln -s ~/id .git/refs/heads/link
		for key in core.fsmonitor uploadpack.packObjectsHook core.alternateRefsCommand core.sshCommand remote.origin.uploadpack; do git config $key ~/evil; done
		git config remote.origin.promisor true; rm -f ~/ran`)
	f.inCheckout("cp ~/id .git/refs/heads/stolen")
	_, _ = f.Collect(t.Context()) // a ref without its commit is an error with some releases of git
	f.expire()
	f.expect(f.inMain(listBranches+`; test ! -e ~/ran; ! git cat-file -e "$(cat ~/id)"`), "agentvm/x a", "main one")
	f.expect(f.archived(), "a", "b", "one")
}

func TestALinkedGitDirectoryIsRefused(t *testing.T) {
	f := newFixture(t)
	f.create()
	f.inCheckout("commit a; mv .git unguarded; ln -s unguarded .git")
	_, err := f.Collect(t.Context())
	f.expectIn(fmt.Sprint(err), "through a link")
	f.expect(f.inMain(listBranches), "main one")
}

func TestAMalformedCommitIsRefused(t *testing.T) {
	f := newFixture(t)
	f.create()
	f.inCheckout(`tree=$(printf '040000 tree %s\t.git\n' $(git rev-parse HEAD^{tree}) | git mktree); git update-ref HEAD $(git commit-tree -p HEAD -m bad $tree)`)
	_, err := f.Collect(t.Context())
	f.expectIn(fmt.Sprint(err), "hasDotgit")
	f.expect(f.inMain(listBranches), "main one")
}

func TestTooManyBranches(t *testing.T) {
	f := newFixture(t)
	f.create()
	f.inCheckout(fmt.Sprintf("commit a; c=$(git commit-tree -m b HEAD^{tree}); seq 0 %d | sed \"s|.*|create refs/heads/b& $c|\" | git update-ref --stdin", maxBranches))
	o, err := f.Collect(t.Context())
	if o.Commits != 1 || !strings.Contains(fmt.Sprint(err), "the limit is 100") {
		t.Errorf("got %+v, %v", o, err)
	}
}

// The commands are those with which 56bf0a0 made a checkout, and collected from it.
func TestACheckoutOfTheLastReleaseOpens(t *testing.T) {
	f := newFixture(t)
	f.inMain(fmt.Sprintf(`git clone -q --no-hardlinks --no-checkout --template= --origin origin . '%s'; cd '%[1]s'
		git checkout -q -B agentvm/x origin/main; commit collected; git update-ref refs/agentvm/base HEAD; git push -q origin agentvm/x
		echo draft > notes; git checkout -qb side; commit side; git checkout -q -`, f.Dir()))
	if o := f.run("git add notes; git commit -qm notes"); o.Commits != 1 {
		t.Errorf("the outcome is %+v", o)
	}
	f.expect(f.inMain(listBranches+"; git show agentvm/x:notes"), "agentvm/x notes", "agentvm/x+side side", "main one", "draft")
	f.expire()
}

func TestADamagedRecordLosesNoCommit(t *testing.T) {
	f := newFixture(t)
	if o := f.run(`commit a; : > "$PWD.json"`); o.Commits != 1 {
		t.Errorf("the outcome is %+v", o)
	}
	f.expect(f.inMain(listBranches), "agentvm/x a", "main one")
}

func TestOtherKindsOfProject(t *testing.T) {
	for name, script := range map[string]string{
		"SHA-256":        `git init -q --object-format=sha256 "My App"; cd "My App"; commit one`,
		"shallow":        `(cd old; commit two); git clone -q --depth 1 "file://$PWD/old" "My App"`,
		"git's worktree": `git -C old worktree add -qb other "../My App"`,
		"partial":        `(cd old; git rm -q file; commit two; git config uploadpack.allowFilter true); git clone -q --filter=blob:none "file://$PWD/old" "My App"; rm -rf old`,
		"bare":           `git clone -q --bare old "My App"`,
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.sh(f.home, `mv "My App" old; `+script)
			t.Setenv("GIT_DIR", f.home+"/none") // as in a hook
			f.create()
			f.inCheckout("unset GIT_DIR; commit lost; git commit -q --amend -m a")
			f.collect()
			f.expire()
			must(t, os.Unsetenv("GIT_DIR"))
			f.expect(f.inMain("git log -1 --format=%s agentvm/x"), "a")
			f.expectIn(f.archived(), "lost")
		})
	}
}

// The file server judges a submodule's refs only while git could work there.
func TestNothingComesFromAnIncompleteGitDirectory(t *testing.T) {
	for _, script := range []string{"rm HEAD", "git pack-refs --all; rm -r refs"} {
		f := newFixture(t)
		f.inMain("git init -q ~/lib; (cd ~/lib; commit lib); git submodule -q add ~/lib; git commit -qm lib")
		f.run("cd lib; git checkout -qb side; commit unjudged; cd ../.git/modules/lib; " + script)
		f.expect(f.inMain("cd lib; "+listBranches), "main lib")
		f.expire()
		f.expectIn(f.archived(), "unjudged")
	}
}

func TestASubmodulesLargeFilesOutlastItsCheckout(t *testing.T) {
	f := newFixture(t)
	f.inMain("git init -q ~/lib; (cd ~/lib; " + withLFS + "); git submodule -q add ~/lib; git commit -qm lib")
	f.create()
	f.inCheckout("cd lib; commit new.bin")
	f.inMain("git submodule -q deinit lib")
	f.collect()
	f.inMain("git submodule -q update --init")
	f.expire()
	f.inMain("grep -rqx new.bin .git/modules/lib/lfs/objects")
}
