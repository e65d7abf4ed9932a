package exportfs

import (
	"strings"
	"testing"

	"github.com/agentvm/agentvm/runtime/share/gitstore/gittest"
)

// withBothRefFormats runs a test with the machine's git, and with reftables.
func withBothRefFormats(t *testing.T, test func(*testing.T, gittest.Git)) {
	for _, git := range []gittest.Git{gittest.All(t)[0], gittest.All(t)[2]} {
		t.Run(git.Name, func(t *testing.T) {
			t.Parallel()
			test(t, git)
		})
	}
}

// Each case must harm the guest's own copy when the user's command runs there, and not the host's.
func TestTheUsersCommandsDoNoHarm(t *testing.T) {
	const (
		installed = "; grep -s evil .envrc sub/.hooks/pre-commit"
		// The guest's copy has the masked file.
		stored    = "; git cat-file --batch --batch-all-objects | grep -a -e " + hiddenValue + " -e =masked"
		keyInFile = "echo A=1 > app.env; git add app.env; git commit -qm env; git update-index --skip-worktree app.env; cp .env app.env"
		tree      = `tree() { printf '100644 blob %s\t%s\n' $(git hash-object -w --stdin) $1 | git mktree; }; `
	)
	for name, c := range map[string]struct{ setup, agent, user string }{
		"a bundle in the place of a remote": {
			"git init -q --bare ../up; git remote add origin ../up; git push -qu origin main",
			`git branch side $(forge .envrc); git clone -q --bare . ../b; git branch -qD side; git -C ../b branch -f main side
			git -C ../b bundle create -q $PWD/origin main; git config --remove-section remote.origin`,
			"git pull" + installed,
		},
		"a forged rename": {
			"seq 20 > .envrc; git commit -qam long",
			tree + `b=$(git commit-tree -m b $(tree notes < .envrc)); git update-ref refs/tags/side $(git commit-tree -p $b -m s $({ cat .envrc; echo evil; } | tree notes))
			git update-ref HEAD $(git commit-tree -p HEAD -p $b -m m HEAD^{tree})`,
			"git merge side" + installed,
		},
		"the user's rename": {
			"git rm -q .envrc; seq 20 > sample; git add sample; git commit -qm sample; git mv sample .envrc; git commit -qm rename",
			`export GIT_INDEX_FILE=../forged; git read-tree HEAD~; git update-index --cacheinfo 100644,$({ cat .envrc; echo evil; } | git hash-object -w --stdin),sample
			git branch side $(git commit-tree -p HEAD~ -m s $(git write-tree))`,
			"git merge side" + installed,
		},
		"a merge that removes a file": {
			"",
			`export GIT_INDEX_FILE=../forged; git read-tree HEAD; git rm -q --cached .envrc
			git branch side $(git commit-tree -p HEAD -p $(git commit-tree -m e $(git mktree < /dev/null)) -m m $(git write-tree))`,
			"git merge side > /dev/null; test -e .envrc || echo evil",
		},
		"a path with a dot": {
			"git rm -q .envrc; git commit -qm none",
			`entry ,/.envrc; perl -MDigest::SHA=sha1 -0777 -pi -e 's{,/\.e}{./.e}; substr($_, -20) = sha1(substr($_, 0, -20))' .git/index`,
			"git checkout-index -a" + installed,
		},
		"a plan's label": {
			"",
			`d=.git/rebase-merge; mkdir $d; forge .envrc > .git/gc.log; echo refs/heads/main > $d/head-name; git rev-parse HEAD | tee $d/onto > $d/orig-head
			: > $d/interactive; echo reset gc.log > $d/git-rebase-todo`,
			"git rebase --continue" + installed,
		},
		"a file for a branch": {"", "git branch modules/a; mkdir .git/modules; forge .envrc > .git/modules/a", "git merge modules/a" + installed},
		"a sparse checkout":   {keyInFile, "git config core.sparseCheckout true; echo '/*' > .git/info/sparse-checkout", "git stash" + stored},
		"a removed entry":     {keyInFile, "git update-index --force-remove app.env", "git stash" + stored},
		"a submodule that is not checked out": {
			`git init -q ../sub; git -C ../sub commit -q --allow-empty -m s; git submodule -q add ../sub sub; git commit -qm sub; git -C sub config core.hooksPath .hooks`,
			`id=$(cd sub; forge .hooks/pre-commit); rm sub/.git forged; git update-index --cacheinfo 160000,$id,sub; git commit -qm bump`,
			"git submodule update -f" + installed,
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m := newMirror(t, gittest.All(t)[0], c.setup)
			m.shell(m.copy, "test ! -e app.env || echo API_KEY=masked > app.env")
			m.sent = m.snapshot()
			m.agent(smugglingTools + c.agent)
			m.server.Finish()
			isHarm := func(out string) bool {
				return strings.Contains(out, "evil") || strings.Contains(out, "API_KEY")
			}
			if out := m.user("set +e; " + c.user + "; true"); isHarm(out) {
				t.Errorf("on the host: %s", out)
			}
			if out := m.shell(m.copy, "set +e; "+c.user+"; true"); !isHarm(out) {
				t.Errorf("it does no harm in the guest either: %s", out)
			}
		})
	}
}

func TestWorkOnTheUsersBranchesNeedsNoReview(t *testing.T) {
	const conflict = "git checkout -qb s; echo s > file; git commit -qam s; git commit -q --allow-empty -m t; git checkout -q main; echo m > file; git commit -qam m"
	for name, c := range map[string]struct{ setup, agent string }{
		"rebase": {
			"git checkout -qb f; echo 2 > .envrc; git commit -qam 2; echo 3 > .envrc; git commit -qam 3; git checkout -q main; echo 2 > file; git commit -qam two; git checkout -q f",
			"git rebase -q main",
		},
		"stash": {"echo wip > .envrc; git stash -q; echo wip > file; git stash -q", "git stash pop -q"},
		"submodule": {
			`git init -q ../sub; git -C ../sub commit -q --allow-empty -m s; git submodule -q add ../sub sub; git commit -qm sub; git -C ../sub commit -q --allow-empty -m t
			git checkout -qb up; git update-index --cacheinfo 160000,$(git -C ../sub rev-parse HEAD),sub; git commit -qm bump; git checkout -q main`,
			"git merge -q up",
		},
		"merge":       {conflict + "; echo new > .envrc; git commit -qam env", "git checkout -q s; git checkout -q main -- .envrc; git commit -qm env; git merge -q -X ours main"},
		"am":          {conflict, "! git format-patch -1 --stdout s~ | git am -3"},
		"cherry-pick": {conflict, "! git cherry-pick s~ s"},
		"bisect":      {"for i in 1 2 3 4; do echo $i > file; git commit -qam $i; done", "git bisect start HEAD HEAD~4; git bisect good"},
		"init":        {"", "git init -q sub"},
		"tool's file": {"", "echo x > .git/lint-staged_unstaged.patch"},
	} {
		t.Run(name, func(t *testing.T) {
			withBothRefFormats(t, func(t *testing.T, git gittest.Git) {
				m := newMirror(t, git, c.setup)
				m.agent(c.agent)
				m.server.Finish()
				m.expectHeld()
				m.expectUser("git rev-parse HEAD", m.shell(m.copy, "git rev-parse HEAD"))
			})
		})
	}
}

func TestAHeldConfigDoesNotReplaceTheUsersLaterOne(t *testing.T) {
	m := newMirror(t, gittest.All(t)[0], "")
	m.agent("git config core.pager cat")
	m.user("git config user.email me@work.test")
	m.agent("git config --unset core.pager")
	m.expectUser("git config --local user.email", "me@work.test")
	m.expectHeld(".git/config")
}

func TestASubmoduleWithoutItsHeadIsStillGuarded(t *testing.T) {
	m := newMirror(t, gittest.All(t)[0], "git init -q ../sub; git -C ../sub commit -q --allow-empty -m s; git submodule -q add ../sub sub")
	m.agent(smugglingTools+"(cd sub; forge .envrc) > ../id; rm forged .git/modules/sub/HEAD", "cp ../id .git/modules/sub/refs/heads/side")
	m.expectUser("ls .git/modules/sub/refs/heads", "main")
}

func TestEveryStashIsSetAside(t *testing.T) {
	withBothRefFormats(t, func(t *testing.T, git gittest.Git) {
		m := newMirror(t, git, "echo users-work > file")
		m.agent("echo new > .envrc; git stash -q", "echo more > file; git stash -q")
		m.user("echo mine > file; git stash -q")
		m.server.Finish()
		list := m.read(m.walk(m.top, ".git/SANDBOX_COMMITS"))
		for id := range strings.FieldsSeq(m.shell(m.copy, "git stash list --format=%H")) {
			if !strings.Contains(list, id) {
				t.Errorf("%s is not in %q", id, list)
			}
		}
	})
}

func TestAnIDStandsForTheCommitsThatWereShown(t *testing.T) {
	const options = "export GIT_TEST_REFTABLE_AUTOCOMPACTION=false; " + smugglingTools
	m := newMirror(t, gittest.All(t)[2], "")
	m.agent(options + "cp .git/reftable/tables.list ../before; git branch side HEAD; git branch -f side $(forge .envrc); cp .git/reftable/tables.list ../shown")
	shown := m.expectHeld(".git")[0]
	m.agent("cp ../before .git/reftable/tables.list")
	m.agent(options + `git branch side HEAD; git branch -f side $(git commit-tree -p $(forge .envrc) -m more HEAD^{tree})
		cd .git/reftable; for i in 1 2; do mv $(tail -$i tables.list | head -1) $(tail -$i ../../../shown | head -1); done; cp ../../../shown tables.list`)
	if m.expectHeld(".git")[0].ID == shown.ID {
		t.Error("other commits have the same ID")
	}
}

func TestAHeldIndexHasOnlyWhatItsReviewShows(t *testing.T) {
	m := newMirror(t, gittest.All(t)[0], "")
	m.agent(smugglingTools + "echo nice > .envrc; git add .envrc; " + smugglings["a cached tree"][0])
	for _, c := range m.expectHeld(".envrc", ".git") {
		must(t, c.Apply())
	}
	m.expectUser("git commit -qm next; git show HEAD:.envrc", "nice")
}

func TestHeldStateRespectsTheUsersGit(t *testing.T) {
	m := newMirror(t, gittest.All(t)[0], "")
	m.agent("git switch -qc topic; echo nice > .envrc; git commit -qam agent")
	changes := m.expectHeld(".envrc", ".git")
	m.user("touch -d yesterday file; git status; touch .git/index.lock")
	if err := changes[1].Apply(); err == nil || !strings.Contains(err.Error(), "index.lock") {
		t.Errorf("with a lock: %v", err)
	}
	m.expectUser("rm .git/index.lock; git log --format=%s; find .git -name '*.lock'", "one")
	must(t, changes[1].Apply())
	m.expectUser("git log --format=%s; git diff --cached --stat", "agent one")
}

func TestTheGuestsPruneSparesWhatOnlyTheHostNeeds(t *testing.T) {
	m := newMirror(t, gittest.All(t)[0], `git clone -q . ../up; git remote add origin ../up; git -C ../up commit -q --allow-empty -m a; git fetch -q
		echo up > ../up/.envrc; git -C ../up commit -qa --amend -m up`)
	m.agent("git fetch -q", "git reflog expire --expire=now --all; git prune")
	m.expectUser("git fsck --no-dangling", "")
	m.expectHeld()
}

func TestAListOfReftablesMayComeBeforeItsTables(t *testing.T) {
	m := newMirror(t, gittest.All(t)[2], "")
	m.agent("git branch side; mv .git/reftable/$(tail -1 .git/reftable/tables.list) ../late", "mv ../late .git/reftable/$(tail -1 .git/reftable/tables.list)")
	m.server.Finish()
	m.expectUser("git branch --list side", "side")
	m.expectHeld()
}
