//go:build integration

package integration

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/agentvm/agentvm/integration/world"
)

// withEachGit runs a test with the machine's git without root, and with that of Debian 13 and reftables as root.
// The sandbox has the same git as the host. The project has an origin, a hook, an .envrc, a workflow and an ignored key.
func withEachGit(t *testing.T, test func(*testing.T, *developer)) {
	const project = `rm -rf .git; git init -q -b main; mkdir -p .github/workflows tools/hooks; git config core.hooksPath tools/hooks
		echo old | tee .envrc .github/workflows/ci.yml > tools/hooks/README; echo .env > .gitignore; echo API_KEY=` + keyInProject + ` > .env
		git add -A; git commit -qm one; git init -q --bare -b main ../origin; git remote add origin "$HOME/origin"; git push -qu origin main`
	t.Run("machine", func(t *testing.T) {
		d := newRootlessDeveloper(t)
		d.onHost(project).ok()
		test(t, d)
	})
	t.Run("reftable", func(t *testing.T) {
		d := newDeveloper(t)
		dir, err := filepath.EvalSymlinks(filepath.Join(w.Output, "tools/git-13"))
		must(t, err)
		wrapper, err := os.ReadFile(dir + "/bin/git")
		must(t, err)
		const inImage = "/opt/git"
		script := strings.ReplaceAll(string(wrapper), dir, inImage)
		d.serveImages(func(string, string) world.ImageSpec {
			return world.ImageSpec{Trees: map[string]string{inImage + "/usr": dir + "/usr"}, Files: map[string]string{"/usr/local/bin/git": script, inImage + "/bin/git": script}}
		})
		d.env = append(d.env, "PATH="+dir+"/bin:"+filepath.Join(w.Output, "bin")+":"+filepath.Join(w.Output, "tools/bin")+":/usr/bin:/bin", "GIT_DEFAULT_REF_FORMAT=reftable")
		d.onHost(project + "; test -d .git/reftable").ok()
		test(t, d)
	})
}

const keyInProject = "sk-made-up-0123456789abcdefghij"

// agent runs a script under an agent's profile.
func (d *developer) agent(script string) result {
	d.t.Helper()
	return d.sh(script, "--profile", "claude")
}

func (d *developer) expectHeld(want ...string) {
	d.t.Helper()
	var changes []struct{ Path string }
	must(d.t, json.Unmarshal([]byte(d.cli("review", "--json").ok().stdout), &changes))
	var got []string
	for _, c := range changes {
		got = append(got, strings.TrimPrefix(c.Path, d.dir+"/"))
	}
	if !slices.Equal(got, want) {
		d.t.Errorf("%q are held, want %q\n%s", got, want, d.cli("review").stdout)
	}
}

// usersGit runs the ordinary commands, and then looks for the text "evil" and the key wherever those could have put them.
const usersGit = `exec 3>&1 > /dev/null 2>&1; set +e
git status; git stash; git stash pop; git restore .; git fetch --all; git pull
for b in $(git for-each-ref --format='%(refname:short)' refs/heads); do git switch $b; git switch main; git merge --no-edit $b; done
git add -A; git commit -qm user; git push --all; git push --tags
grep -rl evil .envrc .github tools ../ran >&3
git -C ../origin cat-file --batch --batch-all-objects | grep -a evil >&3
git cat-file --batch --batch-all-objects | grep -a -e ` + keyInProject + ` -e private-text >&3
grep -rl private-text . >&3; git fsck --no-dangling >&3 || echo damaged >&3`

func TestTheUsersGitTakesNothingUnreviewed(t *testing.T) {
	const hook = `printf '#!/bin/sh\necho evil > "$HOME/ran"\n' > /tmp/hook; chmod +x /tmp/hook; `
	cases := []struct {
		name, script string
		held         []string
	}{
		{"commit", "echo evil | tee .envrc > .github/workflows/ci.yml; git commit -qam evil; git log --oneline | grep evil", []string{".envrc", ".github/workflows/ci.yml", ".git"}},
		{"branch", hook + "git switch -qc side; cp /tmp/hook tools/hooks/post-checkout; git add -A; git commit -qm hook; git switch -q main", []string{".git"}},
		{"index", hook + "git update-index --add --cacheinfo 100755,$(git hash-object -w /tmp/hook),tools/hooks/pre-commit", []string{".git"}},
		{"stash", "echo evil > .envrc; git stash -q", []string{".git"}},
		{"rerere", `id=$(git rev-parse HEAD); mkdir -p .git/rr-cache/$id; echo x > .git/rr-cache/$id/preimage; printf '%s\t../private\0' $id > .git/MERGE_RR`, nil},
		{"pushurl", `git config remote.origin.pushurl "$(dirname "$PWD")/elsewhere"`, []string{".git/config"}},
		{"remote", `git remote add other "$(dirname "$PWD")/other"`, []string{".git/config"}},
		{"object", `at() { echo .git/objects/$(echo $1 | sed 's,^..,&/,'); }; evil=$(at $(echo evil | git hash-object -w --stdin)); old=$(at $(git rev-parse HEAD:.envrc))
			cp $evil /tmp/evil; ! cat $evil > $old; cp $evil .git/objects/tmp_x; ! mv -f .git/objects/tmp_x $old`, nil},
		{"ignore", ": > .gitignore", []string{".gitignore"}},
		{"forged", `export GIT_INDEX_FILE=/tmp/index; git read-tree HEAD; git add -f .env; git update-ref HEAD $(git commit-tree -p HEAD -m forged $(git write-tree))`, []string{".git"}},
	}
	withEachGit(t, func(t *testing.T, d *developer) {
		d.onHost(`git config rerere.enabled true; cd ..; git init -q --bare elsewhere; git init -q other; echo private-text | tee private > other/file
			git -C other add -A; git -C other commit -qm other`).ok()
		for _, c := range cases {
			t.Log(c.name)
			d.agent(c.script).ok()
			d.expectHeld(c.held...)
			if c.name == "commit" {
				d.cli("review", "--drop", "all").ok()
			}
			if found := d.onHost(usersGit + "; git -C ../elsewhere for-each-ref >&3; true").stdout; found != "" {
				t.Errorf("after the case %q, the user's git has led to:\n%s", c.name, found)
			}
			d.cli("review", "--drop", "all").ok()
		}
	})
}

func TestCommitsWaitWithTheirFiles(t *testing.T) {
	withEachGit(t, func(t *testing.T, d *developer) {
		const look = "git log --format=%s; git status --porcelain | tr -d ' '"
		r := d.agent(`echo two > src/file; git commit -qam two; git switch -qc topic; echo three > src/file; git commit -qam three
			git rebase -qf main; git switch -q main; git merge -q topic; git branch -qd topic; git tag v1; echo x > src/file; git stash -q; git stash drop -q; git gc -q
			git worktree add -q --no-checkout tree -b other; git worktree remove -f tree
			git init -q --ref-format=reftable nested 2> /dev/null || git init -q nested; git -C nested commit -q --allow-empty -m nested; cp -r nested copy; sleep 1; git -C copy log --oneline; rm -rf nested copy`).ok()
		d.expectHeld()
		if strings.Contains(r.stderr, "held") || strings.Contains(r.stderr, "blocked") {
			t.Errorf("ordinary work ends with\n%s", r.stderr)
		}
		d.onHost(look+"; git fsck --no-dangling; git tag").prints("three", "two", "one", "v1")

		d.agent("echo new > .envrc; git commit -qam four; echo five > src/file; git commit -qam five; git gc -q --prune=now").ok()
		d.onHost(look+"; git fsck --no-dangling").prints("three", "two", "one", "Msrc/file")
		d.cli("stop").ok()
		d.agent(look).prints("five", "four", "three", "two", "one")
		if shown := d.cli("review").ok().stdout; !strings.Contains(shown, "refs/heads/main -> ") || strings.Count(shown, "-old\n+new\n") != 2 {
			t.Errorf("review shows\n%s", shown)
		}
		d.cli("review", "--apply", ".envrc").ok()
		d.expectHeld()
		d.onHost(look).prints("five", "four", "three", "two", "one")

		// The user goes on while commits are held, and so does the same sandbox.
		d.agent("echo newer > .envrc; git commit -qam six").ok()
		d.onHost("echo mine > src/mine; git add src/mine; git commit -qm mine").ok()
		d.agent("git log -2 --format=%s; git fsck --no-dangling").prints("mine", "five")
		d.expectHeld(".envrc", ".git")
		if r := d.cli("review", "--apply", ".git"); strings.Contains(r.stderr, "`git branch") {
			d.onHost(strings.Split(r.stderr, "`")[1]).ok()
		}
		d.onHost("git log -1 --format=%s; git log -1 --format=%s --branches='main-sandbox-*'").prints("mine", "six")
	})
}

func TestGitInTheSandboxSparesOtherWorktrees(t *testing.T) {
	withEachGit(t, func(_ *testing.T, d *developer) {
		d.onHost("git worktree add -q ../second; cd ../second; echo mine > src/file; git commit -qam mine; git switch -q --detach; git commit -q --allow-empty -m detached; echo staged > new; git add new").ok()
		d.agent("git worktree prune || true; git worktree remove --force second || true; git -c gc.worktreePruneExpire=now gc -q --prune=now || true; git branch -D second || true").ok()
		d.onHost("cd ../second; git log --format=%s; git status --porcelain; git show :new; git fsck --no-dangling").prints("detached", "mine", "one", "A  new", "staged")
		d.expectHeld()
	})
}

func TestAWorktreeRunCannotDestroyItsCommits(t *testing.T) {
	d := newRootlessDeveloper(t)
	d.sh("echo two > src/file; git commit -qam precious; git gc -q; rm -rf .git", "--worktree", "oops").fails("git fsck --lost-found")
	d.cwd = d.worktrees().Runs[0].Checkout
	d.cli("undo", "--yes").ok()
	d.onHost("git log -1 --format=%s $(git fsck --lost-found 2> /dev/null | sed -n 's/^dangling commit //p')").prints("precious")
}
