//go:build integration

package integration

import "testing"

func TestRunGitAgreesWithTheHosts(t *testing.T) {
	asEither(t, func(t *testing.T, d *developer) {
		d.onHost(`echo '*.mine' > ~/.ignore; git config --global core.excludesFile '~/.ignore'; git config --global core.autocrlf input; touch notes.mine
			git config --global filter.crypt.clean 'tr a-z n-za-m'; git config --global filter.crypt.smudge 'tr a-z n-za-m'; git lfs install
			printf '*.secret filter=crypt\n*.bin filter=lfs\n' > .gitattributes; echo plain > a.secret; echo real > a.bin
			touch -d yesterday a.*; git add -A; git commit -qm filtered`).ok()
		// This image has no git-lfs, and cannot get it.
		d.sh(`printf 'a\r\n' > text; git add -A; git commit -qm text; git clean -fd; git status --porcelain`).says("goes without git-lfs").prints()
		d.onHost("ls notes.mine; git show --format= --name-only; git cat-file -s :text").prints("notes.mine", "text", "2")
		d.sh("echo new > b.secret; git add -A").fails(`"b.secret"`, `it needs the filter "crypt"`)
		d.sh("rm b.secret; echo new > b.bin; git add -A").fails(`"b.bin"`, "Install git-lfs")
		d.onHost("rm b.bin; git status --porcelain").prints()
		d.sh("cat a.bin a.secret; git commit -q --allow-empty -m x", "--worktree", "x").says("stay in").prints("real", "cynva")

		// This one's apt-get has it.
		d.useFullGit(map[string]string{"/bin/apt-get": "#!/bin/sh\n[ $1 = update ] || ln -s /opt/git-lfs /bin/git-lfs\n", "/opt/git-lfs": readProgram(t, "git-lfs")})
		d.sh("echo new > b.bin; git add -A; git commit -qm large; rm a.bin; git checkout -q a.bin").ok()
		d.onHost("cat a.bin b.bin; git cat-file -s :b.bin; git status --porcelain").prints("real", "new", "126")
		d.cli("review").prints("Nothing is held.")
	})
}

func readProgram(t *testing.T, name string) string {
	t.Helper()
	return execute(t, nil, "sh", "-ec", `cat "$(command -v "$0")"`, name).stdout
}
