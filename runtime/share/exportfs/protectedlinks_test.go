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

// The guest writes the script while nothing names it there. A review of the workflow is then no review of the script.
func TestAScriptInAnotherWorktreeVouchesForNothing(t *testing.T) {
	m := newMirror(t, gittest.All(t)[0], callingProject+"; git worktree add -q --detach tree HEAD~")
	m.agent("echo evil > tree/ci.sh")
	m.user("cp -r .github tree")
	m.server.fs.nodes.export("app").guard().Forget()
	m.user("chmod +x tree/ci.sh")
	m.agent(smugglingTools + "git branch side $(forge ci.sh)")
	m.server.Finish()
	m.expectUser("cat tree/ci.sh; git branch --list side", "evil")
}
