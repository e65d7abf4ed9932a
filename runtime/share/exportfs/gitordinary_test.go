package exportfs

import (
	"testing"

	"github.com/agentvm/agentvm/runtime/share/gitstore/gittest"
)

func TestOrdinaryWorkBesideProtectedFilesLandsAtOnce(t *testing.T) {
	const (
		manifest = `printf '{\n"version": "1",\n"scripts": {"test": "jest"},\n"private": true,\n"lint-staged": {"*.js": "eslint"}\n}\n' > package.json; git add -A; git commit -qm p; `
		workflow = `mkdir -p .github/workflows; w() { cat > .github/workflows/ci.yml; git add -A; git commit -qm w; }; `
	)
	for name, c := range map[string]struct{ setup, agent string }{
		"a manifest's scripts": {manifest, "sed -i s/jest/vitest/ package.json; git commit -qam a"},
		"a merge of manifests": {
			manifest + `git checkout -qb s; sed -i 's/"1"/"2"/' package.json; git commit -qam s; git checkout -q main; sed -i s/true/false/ package.json; git commit -qam m`,
			"git merge -q s",
		},
		"the user's conflict in a manifest": {
			manifest + `git checkout -qb s; sed -i 's/"1"/"2"/' package.json; git commit -qam s; git checkout -q main; sed -i 's/"1"/"3"/' package.json; git commit -qam m; ! git merge s`,
			"sed -i '/^[<=>]/d; /3/d' package.json; git commit -qam merged",
		},
		"a manifest that a workflow reads": {
			manifest + workflow + "w <<'END'\n" + `run: echo "version=$(node -p "require('./package.json').version")" >> $GITHUB_OUTPUT` + "\nEND\n",
			"sed -i s/jest/vitest/ package.json; git commit -qam a",
		},
		"a build that copies the manifest": {manifest + "echo dist >> .git/info/exclude", "mkdir dist; cp package.json dist"},
		"a revert of the user's commit":    {"echo new > .envrc; git commit -qam new; echo old > .envrc; git stash -q; git checkout -q HEAD~ -- .envrc", "git commit -qm back"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m := newMirror(t, gittest.All(t)[0], c.setup)
			m.agent(c.agent)
			m.server.Finish()
			m.expectHeld()
			m.expectUser("git status --short; git rev-parse HEAD", m.shell(m.copy, "git rev-parse HEAD"))
		})
	}
}

func TestTheUsersNewestCommitIsTrustedAtOnce(t *testing.T) {
	m := newMirror(t, gittest.All(t)[0], "git commit -q --allow-empty -m two; git commit -q --allow-empty -m three")
	m.agent("git branch old HEAD~2")
	id := m.user(smugglingTools + "git branch mine $(forge .envrc); git rev-parse mine")
	m.note("", m.replace(".git/refs/heads/copy", mirrored{0o644, id + "\n"}))
	if m.server.fs.nodes.export("app").reported.Contains("/.git/refs/heads/copy") {
		t.Error("the branch was reported as held")
	}
	m.expectUser("git rev-parse copy", id)
}
