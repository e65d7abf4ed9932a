package exportfs

import (
	"testing"

	"github.com/agentvm/agentvm/runtime/share/gitstore/gittest"
)

const callingProject = `mkdir -p .github/workflows web/app shared; echo 'run: ./ci.sh' > .github/workflows/ci.yml
	echo old | tee ci.sh > shared/env; ln -s ../../shared/env web/app/.envrc; echo '{"lint-staged": {}}' > package.json; git add -A; git commit -qm two`

func TestCommitsToWhatProtectedFilesLeadToAreHeld(t *testing.T) {
	for _, file := range []string{"ci.sh", "shared/env", "web/.envrc", "package.json", ".gitmodules"} {
		m := newMirror(t, gittest.All(t)[0], callingProject)
		m.agent("echo evil > " + file + "; git add -A; git commit -qm x")
		m.server.Finish()
		m.expectUser("git log --all --format=%s; git status -s", "two one")
	}
	m := newMirror(t, gittest.All(t)[0], callingProject)
	m.agent(`echo new > other.sh; echo '{"name": "a", "lint-staged": {}}' > package.json; git add -A; git commit -qm three`)
	m.expectUser("git log --format=%s; git status -s", "three two one")
}

func TestAWorktreeInTheProjectHasItsProtections(t *testing.T) {
	m := newMirror(t, gittest.All(t)[0], callingProject+"; git rm -q web/app/.envrc; git commit -qm three")
	m.agent("git worktree add -q --no-checkout tree", "git -C tree reset -q --hard")
	m.expectHeld()
	m.expectUser("git -C tree status -s; cat tree/.envrc", "old")
	m.agent("rm tree/.git", "rm -r tree; git worktree prune")
	m.expectHeld()
	m.expectUser("find tree -type f", "")

	m.agent("git worktree add -q --no-checkout next", "echo evil | tee next/.envrc > next/ci.sh")
	m.expectHeld("next/.envrc", "next/ci.sh")
	m.agent("mkdir late; echo evil > late/ci.sh", "cp next/.git late")
	m.expectHeld("late/.git", "next/.envrc", "next/ci.sh")
}

// A guest can have written the script there before the project's workflow named it.
func TestAScriptInAnotherWorktreeVouchesForNothing(t *testing.T) {
	m := newMirror(t, gittest.All(t)[0], callingProject+"; git worktree add -q --detach tree; echo evil > tree/ci.sh; chmod +x tree/ci.sh")
	m.agent(smugglingTools + "git branch side $(forge ci.sh)")
	m.server.Finish()
	m.expectUser("cat tree/ci.sh; git branch --list side", "evil")
}
