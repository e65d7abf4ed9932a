//go:build integration

package integration

import "testing"

func TestGitWorksBesideDeniedFilesThatTheHostHasChanged(t *testing.T) {
	const work = `git status --short; echo two > src/file; echo new > added; git diff --name-only
		git stash -q; cat src/file; git stash pop -q; git add -A; git commit -qm two
		echo three > src/file; git commit -qam three; echo four > src/file; git commit -qm four src/file; git reset -q --hard
		cp .git/index /tmp/index; cp /tmp/index .git/index; git status --short; ! cat keys/edited 2>/dev/null`
	for name, flags := range map[string][]string{"guarded": nil, "unguarded": {"--lift", "*", "--hide-credentials=false", "--deny", "test.pem"}} {
		t.Run(name, func(t *testing.T) {
			d := newDeveloper(t)
			d.onHost(`mkdir keys; echo old | tee keys/edited keys/removed keys/same test.pem; git add -A; git commit -qm keys
				echo newer > keys/edited; rm keys/removed; printf -- '-----BEGIN %s KEY-----\nMIIEvQIBADANBgkqhkiG9w0BAQEFAASC\n-----END %s KEY-----\n' PRIVATE PRIVATE > test.pem`).ok()
			d.sh(work, append(flags, "--deny", "keys")...).prints("src/file", "one")
			d.onHost(`git diff --name-status HEAD~3 HEAD; git status --short; git ls-files -v | grep -c ^H; cat keys/edited`).prints(
				"A\tadded", "M\tsrc/file", " M keys/edited", " D keys/removed", " M test.pem", "6", "newer")
			expectHeld(t, d.dir)
		})
	}
}
