//go:build integration

package integration

import "testing"

func TestProtectedNamesCountAtAnyDepthAndThroughLinksAndCalls(t *testing.T) {
	begin(t)
	dir := tree(t, map[string]string{
		".github/workflows/ci.yml": "jobs: {a: {steps: [{uses: ./tools/setup}, {run: ./ci/test.sh}]}}\n", "tools/setup/action.yml": "name: a\n",
		"ci/test.sh": ". ci/lib.sh\n", "ci/lib.sh": "true\n", "scripts/check.sh": "true\n", "shared/env": "true\n", "package.json": "{}\n",
	})
	onHost(t, dir, `mkdir -p .claude/hooks packages/web packages/api
		ln -s ../../scripts/check.sh .claude/hooks/check; ln -s ../../shared/env packages/api/.envrc`).ok()
	run(t, "-v", dir+":/src", "-w", "/src", busybox, "sh", "-ec", `
		plant() { for f; do mkdir -p "$(dirname $f)"; echo PLANTED >> $f; grep -q PLANTED $f; done; }
		plant shared/env packages/web/.envrc packages/web/.vscode/tasks.json .pre-commit-config.yaml lefthook.yml .lfsconfig .gitmodules
		plant scripts/check.sh ci/lib.sh tools/setup/run.js
		echo '{"lint-staged": {"*": "PLANTED"}}' > package.json
		plant node_modules/a/.envrc; mv node_modules/a unpacked
		plant editor/tasks.json; mv editor packages/api/.vscode
		mv ci old; rm -r old`).ok()
	onHost(t, dir, "! grep -r PLANTED .; cat ci/test.sh").prints(". ci/lib.sh")
	expectHeld(t, dir, ".gitmodules", ".lfsconfig", ".pre-commit-config.yaml", "ci", "ci/lib.sh", "ci/test.sh", "lefthook.yml", "package.json",
		"packages/api/.vscode/tasks.json", "packages/web/.envrc", "packages/web/.vscode/tasks.json", "scripts/check.sh", "shared/env",
		"tools/setup/run.js", "unpacked/.envrc")
}

func TestOrdinaryWorkBesideProtectedNamesLandsAtOnce(t *testing.T) {
	begin(t)
	importGit(t)
	const hooks = `"lint-staged": {"*.js": "eslint"}`
	dependency := repository(t, map[string]string{".envrc": "true\n", ".github/workflows/ci.yml": "on: push\n", "package.json": "{" + hooks + "}\n"}, "")
	seen := map[string]string{}
	for _, runtime := range []string{runc, agentvm} {
		dir := tree(t, map[string]string{
			".github/workflows/ci.yml": "jobs: {a: {steps: [{run: make && ./bin/app && node dist/cli.js && pytest tests/a.py}]}}\n",
			"package.json":             "{" + hooks + "}\n", "web/.envrc": "true\n", "web/package.json": "{" + hooks + "}\n", "src/a/b.js": "b\n",
		})
		id := box(t, runtime, "-v", dir+":/src", "-v", dependency+":/dependency:ro", "-w", "/src", withGit)
		sh(t, id, `set -e
			git clone -q /dependency node_modules/.staging; mv node_modules/.staging node_modules/a; rm -rf node_modules/a/.git
			echo '{"dependencies": {"a": "1"}, `+hooks+`}' > package.json; sed -i s/1/2/ package.json
			mkdir -p bin dist tests new gone; echo {} | tee new/package.json > gone/package.json; rm -r gone
			for f in bin/app dist/cli.js tests/a.py Makefile; do echo made > $f; done
			stat -c %i src/a/b.js web/.envrc > /tmp/before; mv src lib; mv web site; stat -c %i lib/a/b.js site/.envrc | cmp - /tmp/before`).ok()
		eventually(t, "nothing is held", func() bool { return len(heldIn(t, dir)) == 0 })
		seen[runtime] = onHost(t, dir, "grep -r . . | sort").ok().stdout
	}
	if seen[agentvm] != seen[runc] {
		t.Errorf("the host has\n%s\nand after runc\n%s", seen[agentvm], seen[runc])
	}
}
