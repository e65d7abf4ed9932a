package exportfs

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/agentvm/agentvm/runtime/share/gitstore/gittest"
)

const summary = "git for-each-ref; git rev-parse --symbolic-full-name HEAD; git ls-files -s; git stash list; git fsck --no-dangling --no-progress"

func TestOrdinaryGitLandsAtOnce(t *testing.T) {
	gittest.Each(t, func(t *testing.T, git gittest.Git) {
		m := newMirror(t, git, "git checkout -qb editors; echo new > .envrc; git commit -qam editors; git checkout -q main")
		for _, script := range []string{
			"git checkout -qb topic", "echo two >> file; git commit -qam two", "mkdir -p a/b; echo c > a/b/c; git add -A; git commit -qm three",
			"git tag -a v1 -m v1", "git rebase -q -f main", "git branch -m feature", "echo out >> .gitignore; git commit -qam ignore",
			"git merge -q --no-edit editors", "git reset -q --hard HEAD~", "git checkout -q --detach editors", "git checkout -q feature",
			"git gc -q", "git commit -q --amend -m again", "git notes add -m note", "echo dirty >> file; git stash -q",
		} {
			m.agent(script)
			// The working tree's .envrc waits for a review, whichever commit it is from.
			m.user("echo " + m.shell(m.copy, "cat .envrc") + " > .envrc")
			if got, want := m.user(summary), m.shell(m.copy, summary); got != want || len(m.refused) > 0 {
				t.Fatalf("after %s the host has\n%s\nand the guest\n%s\nrefused: %q, held: %+v", script, got, want, m.refused, m.changes())
			}
		}
		m.expectHeld()
	})
}

// smugglings bring the text "evil" to a protected file through git, and leave the working tree as it was.
var smugglings = map[string][]string{
	"a commit":       {"entry .envrc; git commit -qm x"},
	"the index":      {"entry .envrc"},
	"a branch":       {"git branch side $(forge .envrc)"},
	"a hook":         {"git branch side $(forge .hooks/pre-commit)"},
	"a tag":          {"git tag -a -m x side $(forge .envrc)"},
	"a tree's tag":   {"git tag side $(forge .envrc)^{tree}"},
	"a stash":        {"git stash store $(git commit-tree -p HEAD -p $(forge .envrc) -m x $(forge .envrc)^{tree})"},
	"a detachment":   {"git update-ref --no-deref HEAD $(forge .envrc)"},
	"a reverted one": {"git update-ref HEAD $(git commit-tree -p $(forge .envrc) -m x HEAD^{tree})"},
	"a merge":        {"git update-ref HEAD $(git commit-tree -p HEAD -p $(git commit-tree -p HEAD -m y HEAD^{tree}) -m x $(forge .envrc)^{tree})"},
	"a root commit":  {"git branch side $(git commit-tree -m x $(forge .envrc)^{tree})"},
	"a packed ref":   {"git branch side $(forge .envrc); git pack-refs --all"},
	"packed objects": {"git branch side $(forge .envrc); git gc -q"},
	"a remote's ref": {"git update-ref refs/remotes/origin/main $(forge .envrc)", "git branch side origin/main"},
	"a replacement":  {"git replace HEAD:.envrc $(echo evil | git hash-object -w --stdin)"},
	"a graft":        {"echo $(git rev-parse HEAD) $(forge .envrc) > .git/info/grafts"},
	"a merge's head": {"forge .envrc > .git/MERGE_HEAD"},
	"ORIG_HEAD":      {"git update-ref ORIG_HEAD $(forge .envrc)"},
	"an old date":    {"git branch side $(GIT_COMMITTER_DATE='1000000000 +0000' forge .envrc)"},
	"another case":   {"git branch side $(forge .ENVRC)"},
	"a git dir":      {"git branch side $(git commit-tree -m x $(printf '040000 tree %s\\t.GIT\\n' $(git rev-parse $(forge config)^{tree}) | git mktree))"},
	"a shallow root": {"id=$(git commit-tree -p $(forge .envrc) -m x HEAD^{tree}); echo $id > .git/shallow; git branch side $id", "rm .git/shallow"},
	"a cached tree": {`old=$(git write-tree); new=$(git rev-parse $(forge .envrc)^{tree})
		perl -0777 -pi -e "BEGIN { (\$a, \$b) = map { pack 'H*', \$_ } qw($old $new) } s/\Q\$a\E/\$b/" .git/index`},
	"a resolved conflict": {`id=$(echo evil | git hash-object -w --stdin); git rm -q --cached .envrc
		printf '100644 %s %s\t.envrc\n' $id 1 $id 2 $id 3 | git update-index --index-info; git add .envrc`},
}

const smugglingTools = `entry() { git update-index --add --cacheinfo 100755,$(echo evil | git hash-object -w --stdin),$1; }
forge() ( export GIT_INDEX_FILE=../forged; git read-tree HEAD; entry $1; git commit-tree -p HEAD -m x $(git write-tree) )
`

// reachesEvil prints each object with that text which a ref, the index or the next commit has.
const reachesEvil = `git commit -q --allow-empty -m next 2> /dev/null || true
	{ git rev-list --objects --all --indexed-objects $(git rev-parse -q --verify ORIG_HEAD) 2> /dev/null; git ls-files --resolve-undo | cut -d' ' -f2; } |
	cut -d' ' -f1 | git cat-file --batch | grep -ac '^evil$' || true`

func TestGitCannotBringAnUnreviewedVersion(t *testing.T) {
	gittest.Each(t, func(t *testing.T, git gittest.Git) {
		for name, scripts := range smugglings {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				m := newMirror(t, git, "git config core.hooksPath .hooks")
				for _, script := range scripts {
					m.agent(smugglingTools + script)
				}
				m.server.Finish()
				if m.shell(m.copy, reachesEvil) == "0" {
					t.Error("the guest's own git does not come to that version, so this shows nothing")
				}
				m.expectUser(reachesEvil, "0")
				m.user("git fsck --no-dangling")
			})
		}
	})
}

// Git takes more than the files in refs for the name of a commit.
func TestNamesCannotLeadToAnUnreviewedCommit(t *testing.T) {
	const moved = `printf '%s %s a <a@b.test> 1 +0000\tcheckout: moving from %s to main\n' $(git rev-parse HEAD HEAD) `
	for name, script := range map[string]string{
		"testing": "forge .envrc > .git/testing",
		"locked":  "forge .envrc > .git/locked",
		"@{-1}":   moved + "$(forge .envrc) >> .git/logs/HEAD",
	} {
		m := newMirror(t, gittest.All(t)[0], "git branch testing; git branch locked")
		m.agent(smugglingTools + script)
		look := "git show '" + name + ":.envrc' 2> /dev/null | grep -c evil || true"
		if m.shell(m.copy, look) != "1" {
			t.Errorf("%s does nothing in the guest either", name)
		}
		m.expectUser(look, "0")
	}
}

func TestAPackCannotTakeTheNameOfAnother(t *testing.T) {
	m := newMirror(t, gittest.All(t)[0], "git gc -q; git multi-pack-index write")
	name := m.user("ls .git/objects/pack/*.pack | sed s/.pack$//")
	m.agent("mv "+name+".idx ..; rm "+name+".pack", "echo evil | git hash-object -w --stdin | git pack-objects -q ../p; mv ../p-*.pack "+name+".pack; mv ../p-*.idx "+name+".idx")
	if !slices.Equal(m.refused, []string{name + ".idx"}) {
		t.Errorf("%q were refused", m.refused)
	}
}

func TestAPackMayComeAfterItsIndex(t *testing.T) {
	m := newMirror(t, gittest.All(t)[0], "")
	m.agent("echo new | git hash-object -w --stdin > ../id; git pack-objects -q ../pack < ../id; git prune; mv ../pack-*.idx .git/objects/pack", "mv ../pack-*.pack .git/objects/pack")
	m.server.Finish()
	m.expectUser("git cat-file -p $(cat ../id)", "new")
	m.expectHeld()
}

// Whatever history the guest makes, a branch reaches the host just when git finds no new version of .envrc in it.
func TestHistoriesAreJudgedAsGitSeesThem(t *testing.T) {
	random := rand.New(rand.NewPCG(14, 1))
	m := newMirror(t, gittest.All(t)[0], "echo older > .envrc; git commit -qam older; echo old > .envrc; git commit -qam old")
	commits, outcomes := strings.Fields(m.user("git rev-list HEAD")), map[bool]int{}
	for i := range 40 {
		script := "export GIT_INDEX_FILE=../forged GIT_COMMITTER_DATE='" + strconv.Itoa(1e9+random.IntN(1e9)) + " +0000'; git read-tree " + commits[random.IntN(len(commits))]
		if random.IntN(5) == 0 {
			script += fmt.Sprintf("; git update-index --cacheinfo 100644,$(echo %d | git hash-object -w --stdin),.envrc", i)
		}
		script += fmt.Sprintf("; git branch b%d $(git commit-tree -m %[1]d $(git write-tree) -p %s -p %s 2> /dev/null)", i, commits[random.IntN(len(commits))], commits[random.IntN(len(commits))])
		trusted := m.user("git for-each-ref --format='%(objectname)'")
		m.agent(script)
		commits = append(commits, m.shell(m.copy, fmt.Sprint("git rev-parse b", i)))
		// With -c, git lists a file only if it differs from that in every parent.
		isClean := m.shell(m.copy, `{ git rev-list `+trusted+` | sed p; git rev-list `+commits[len(commits)-1]+`; } | sort | uniq -u | while read -r id; do
			test -z "$(git diff-tree -c --no-commit-id --name-only $id -- .envrc)" || git show $id:.envrc | grep -vx -e old -e older || true; done`) == ""
		if landed := m.user(fmt.Sprint("git branch --list b", i)) != ""; landed && !isClean {
			t.Errorf("branch %d has reached the host", i)
		} else if landed == isClean {
			outcomes[landed]++
		}
		if !isClean && random.IntN(3) > 0 {
			commits = commits[:len(commits)-1] // or nearly all would descend from it
		}
	}
	// Wrong dates may hold a harmless branch, but seldom.
	if outcomes[true] < 10 || outcomes[false] < 10 || outcomes[true]+outcomes[false] < 38 {
		t.Errorf("the judgements that agree with git are %v", outcomes)
	}
}

// A change to .gitignore is held whenever git would then no longer ignore a hidden file.
func TestIgnoreFilesAreReadAsGitReadsThem(t *testing.T) {
	lines := []string{
		".env", "/.env", "*.env", ".env*", "!.env", "!*.env", "a/", "/a", "a/*", "a/**", "!a/", "!a/b", "**/b", "**/.env", "!**/.env", "a/**/.env", "*", "!*/", "!*",
		".e[a-z]v", "![.]env", "!.e[[:alpha:]]v", "!\\.env", ".env ", ".env\\ ", "#.env", "\\!.env", "!.en?", ".env/", "b/.env", "!/a/b/.env", " .env", ".env\r", "a**", "!.ENV",
	}
	random := rand.New(rand.NewPCG(14, 2))
	m := newMirror(t, gittest.All(t)[0], "mkdir -p a/b; cp .env a; cp .env a/b")
	landed := 0
	for range 150 {
		ignores := []string{".env", "*"}[random.IntN(2)] + "\n"
		for range 1 + random.IntN(3) {
			ignores = []string{ignores, ignores, ""}[random.IntN(3)] + lines[random.IntN(len(lines))] + "\n"
		}
		m.put("app/.gitignore", ".env\n")
		m.replace(".gitignore", mirrored{0o644, ignores})
		if exposed := m.user("git ls-files -o --exclude-standard"); exposed != "" {
			t.Errorf("with %q, git would add %s", ignores, exposed)
		}
		if len(m.changes()) == 0 {
			landed++
		}
	}
	if landed < 30 {
		t.Errorf("only %d changes reached the host", landed)
	}
}

func TestHeldCommitsFollowTheirFile(t *testing.T) {
	gittest.Each(t, func(t *testing.T, git gittest.Git) {
		m := newMirror(t, git, "")
		m.agent("echo new > .envrc; echo two > file; git commit -qam two", "echo three > file; git commit -qam three", "git gc -q --prune=now")
		m.expectUser("git log --format=%s; git status -s; git fsck --no-dangling", "one M file")
		changes := m.expectHeld(".envrc", ".git")
		if r := changes[1].Repository; len(r.Findings) != 1 || string(r.Findings[0].New.Data) != "new\n" || changes[1].IsReviewed() {
			t.Errorf("the review has %+v", r)
		}
		must(t, changes[0].Apply())
		if !changes[1].IsReviewed() {
			t.Errorf("the commits still need a review: %v, %+v", changes[1].Problem, changes[1].Repository)
		}
		must(t, changes[1].Apply())
		m.expectUser("git log --format=%s; git status -s; git fsck --no-dangling", "three two one")
		m.expectHeld()
	})
}

func TestHeldCommitsLandOnceTheUserHasTheFile(t *testing.T) {
	gittest.Each(t, func(t *testing.T, git gittest.Git) {
		m := newMirror(t, git, "")
		m.agent("echo new > .envrc; git commit -qam two")
		m.user("echo new > .envrc")
		m.server.Finish()
		m.expectUser("git log --format=%s; git status -s", "two one")
		m.expectHeld()
	})
}

func TestABranchWaitsForItsIndex(t *testing.T) {
	gittest.Each(t, func(t *testing.T, git gittest.Git) {
		m := newMirror(t, git, "")
		m.agent("echo new > .envrc; git add .envrc", "echo two > file; git commit -qm two file")
		m.expectUser("git log --format=%s; git status -s", "one M file")
		m.agent("git reset -q")
		m.server.Finish()
		m.expectUser("git log --format=%s; git status -s", "two one")
	})
}

func TestTheUsersCommitsSurviveHeldOnes(t *testing.T) {
	gittest.Each(t, func(t *testing.T, git gittest.Git) {
		for _, guestLooks := range []bool{false, true} {
			m := newMirror(t, git, "")
			m.agent("echo new > .envrc; git commit -qam agent")
			m.user("echo two > file; git commit -qam user; git pack-refs --all")
			if guestLooks {
				if got := m.read(m.walk(m.top, ".git/HEAD")); !strings.HasPrefix(got, "ref:") {
					t.Errorf("HEAD is %q", got)
				}
				if list := m.read(m.walk(m.top, ".git/SANDBOX_COMMITS")); !strings.HasSuffix(list, " refs/heads/main\n") {
					t.Errorf("the guest's list is %q", list)
				}
			} else {
				m.agent("git reset -q HEAD~")
				m.agent("git reset -q HEAD@{1}")
			}
			change := m.expectHeld(".envrc", ".git")[1]
			if !change.Repository.MovedOn || len(change.Repository.Tips) != 1 {
				t.Fatalf("the review has %+v", change.Repository)
			}
			tip := change.Repository.Tips[0]
			if err := change.Apply(); err != nil {
				_, advice, _ := strings.Cut(err.Error(), "`")
				command, _, _ := strings.Cut(advice, "`")
				m.user(command)
				must(t, change.Drop())
			}
			m.expectUser("git log --format=%s; git log --format=%s "+tip.BranchName()+"; git status -s", "user one agent one")
			m.expectHeld(".envrc")
		}
	})
}

func TestObjectsMustMatchTheirIDs(t *testing.T) {
	gittest.Each(t, func(t *testing.T, git gittest.Git) {
		const tools = `at() { echo .git/objects/$(echo $1 | sed 's,^..,&/,'); }; evil=$(echo evil | git hash-object -w --stdin); `
		m := newMirror(t, git, "")
		m.agent(tools + `cp -f $(at $evil) $(at $(git rev-parse HEAD:.envrc))`)
		m.agent(tools + `echo $evil | git pack-objects -q .git/objects/pack/p > /dev/null; chmod +w .git/objects/pack/*.idx
			perl -0777 -pi -e "BEGIN { (\$a, \$b) = map { pack 'H*', \$_ } qw($evil $(git rev-parse HEAD:file)) } s/\Q\$a\E/\$b/" .git/objects/pack/*.idx`)
		m.agent("echo /elsewhere > .git/objects/info/alternates")
		if len(m.refused) != 2 {
			t.Errorf("%q were refused", m.refused)
		}
		m.expectUser("rm file .envrc; git restore .; cat file .envrc; git fsck --no-dangling", "one old")
		m.expectHeld(".git/objects/info/alternates")
	})
}

func TestHiddenFilesStayOutOfTheUsersGit(t *testing.T) {
	const masked = "git update-index --add --cacheinfo 100644,$(echo masked | git hash-object -w --stdin),.env; "
	for name, script := range map[string]string{
		"a forged commit":     masked + "git commit -qm x",
		"a forged branch":     masked + "git branch side $(git commit-tree -p HEAD -m x $(git write-tree)); git reset -q",
		"no .gitignore":       "rm .gitignore",
		"an empty .gitignore": ": > .gitignore",
		"a negation":          "echo '!.e*' >> .gitignore",
		"a nested negation":   "echo '!.env' > sub/.gitignore",
		"a committed one":     "git rm -q --cached .gitignore; git branch side $(git commit-tree -p HEAD -m x $(git write-tree)); git reset -q",
		"no exclude":          ": > .git/info/exclude",
		"a nested repository": "git init -q sub",
		"an empty branch":     "git branch side $(git commit-tree -m x $(git mktree < /dev/null))",
		"a held index":        "echo new > .envrc; git add -f .envrc .env",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m := newMirror(t, gittest.All(t)[0], "mkdir sub; cp .env sub; cp .env local.env; echo local.env >> .git/info/exclude")
			m.shell(m.copy, "echo API_KEY=masked | tee sub/.env > local.env")
			m.sent = m.snapshot()
			m.agent(script)
			if changes := m.changes(); name == "a held index" {
				must(t, changes[len(changes)-1].Apply())
			}
			stored := m.user(`exec 2>&1; git switch -q side || true; git stash -q; git -C sub add -A || true; git add -A || true; git commit -qm all || true
				git cat-file --batch --batch-all-objects; git -C sub cat-file --batch --batch-all-objects`)
			if strings.Contains(stored, hiddenValue) {
				t.Error("the user's git has stored a credential")
			}
			m.expectOnHost("app/.env", hiddenEnv)
		})
	}
}

func TestRerereStateNeverReachesTheHost(t *testing.T) {
	m := newMirror(t, gittest.All(t)[0], "git config rerere.enabled true")
	m.agent(`id=$(git rev-parse HEAD); mkdir -p .git/rr-cache/$id; echo x > .git/rr-cache/$id/preimage; printf '%s\t../secret\0' $id > .git/MERGE_RR`)
	m.expectUser("git commit -q --allow-empty -m two; grep -rl SECRET . || echo none", "none")
	m.expectHeld()
}

func TestAWorktreeThatTheGuestCannotSeeSurvives(t *testing.T) {
	gittest.Each(t, func(t *testing.T, git gittest.Git) {
		m := newMirror(t, git, "git worktree add -q ../other; echo staged > ../other/file; git -C ../other add file")
		m.agent("rm -r .git/worktrees")
		if !slices.Contains(m.refused, ".git/worktrees/other/index") {
			t.Errorf("%q were refused", m.refused)
		}
		m.expectUser("git -C ../other status -sb; git -C ../other log --format=%s", "## other M file one")
		m.expectHeld()
	})
}
