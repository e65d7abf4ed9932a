//go:build integration

package integration

import (
	"strings"
	"sync"
	"testing"
)

func TestRunInWorktrees(t *testing.T) {
	asEither(t, func(t *testing.T, d *developer) {
		d.onHost("git branch other; echo mine > uncommitted").ok()
		var runs sync.WaitGroup
		for _, name := range []string{"first", "second"} {
			runs.Go(func() {
				d.sh("test ! -e uncommitted; echo "+name+" > src/file; git commit -qam "+name+"; git branch -f main HEAD; git branch --show-current", "--worktree", name).
					says("1 new commit on the branch agentvm/" + name).prints("agentvm/" + name)
			})
		}
		runs.Wait()
		const branches = "git branch --format='%(refname:short) %(subject)'; git status --porcelain"
		d.onHost(branches).prints("agentvm/first first", "agentvm/second second", "main one", "other one", "?? uncommitted")
		d.onHost("find ~/.local/share/agentvm/worktrees ~/.local/share/agentvm/homes/v1 -mindepth 1").prints()
		if left := d.sandboxes(); len(left) > 0 {
			t.Errorf("clean runs left %+v", left)
		}

		// A failed run keeps its checkout, and so does a dirty one. The next goes on there.
		failed := d.sh("git commit -q --allow-empty -m more; exit 3", "--worktree", "first").exits(3).says("1 new commit", "is kept in "+d.home)
		dirty := d.sh("echo draft > notes", "--worktree", "first", "--json").ok().receipt().Worktree
		if !dirty.Dirty || dirty.Commits != 0 || !strings.Contains(failed.stderr, dirty.Kept) {
			t.Errorf("a dirty run left %+v", dirty)
		}
		expectFile(t, dirty.Kept+"/notes", "draft\n")
		d.sh("git add notes; git commit -qm notes", "--worktree", "first").ok()
		d.onHost("test ! -e '"+dirty.Kept+"'; git log --format=%s agentvm/first").prints("notes", "more", "first", "one")
	})
}

func TestRunInAWorktreeLosesNothing(t *testing.T) {
	d := newDeveloper(t)
	for name, script := range map[string]string{
		"stashed":   "echo two > src/file; git stash -q",
		"elsewhere": "git checkout -qb side; git commit -q --allow-empty -m side; git checkout -q -",
		"hidden":    "git config status.showUntrackedFiles no; echo x > new",
	} {
		d.sh(script, "--worktree", name).says("is kept in").ok()
	}
	d.sh("git commit -q --allow-empty -m kept", "--worktree", "rewritten").ok()
	d.sh("git commit -q --allow-empty --amend -m other", "--worktree", "rewritten").fails("agentvm/rewritten", "is kept in")
	d.onHost("git log --format=%s agentvm/rewritten").prints("kept", "one")

	// What a run plants in its checkout, the host's git does not run.
	d.sh(`git config core.fsmonitor 'touch `+d.home+`/planted; false'; git commit -q --allow-empty -m x`, "--worktree", "planted", "--lift", "git").ok()
	d.onHost(`git config --global filter.any.smudge 'touch ~/planted'; echo '* filter=any' > .gitattributes; git add .gitattributes; git commit -qm filter`).ok()
	d.sh("true", "--worktree", "filtered").ok()
	d.onHost("test ! -e ~/planted; echo ~/other/.git/objects > .git/objects/info/alternates").ok()
	d.sh("true", "--worktree", "borrowed").exits(125).says("alternates")
	d.sh("true", "--worktree", "../x").exits(125).says("not a worktree's name")
}
