//go:build integration

package integration

import (
	"encoding/json"
	"strings"
	"testing"
)

// fingerprint lists the project's files outside .git, with their modes, targets and checksums.
func (d *developer) fingerprint() string {
	d.t.Helper()
	return d.onHost(`find . -name .git -prune -o -printf '%p %y %m %l\n' | sort; find . -name .git -prune -o -type f -exec sha256sum {} + | sort`).ok().stdout
}

func (d *developer) expectFingerprint(want string) {
	d.t.Helper()
	if got := d.fingerprint(); got != want {
		d.t.Errorf("the project has\n%s\nwant\n%s", got, want)
	}
}

func TestUndoBringsBackARemovedRepository(t *testing.T) {
	asEither(t, func(t *testing.T, d *developer) {
		d.onHost(`echo precious > notes.txt; git branch side; echo two >> src/file; git stash -q; git gc -q; echo three > src/new; git add src/new; git commit -qm three`).ok()
		const state = `git fsck --strict --no-dangling; git for-each-ref; git stash list; git reflog; git status --porcelain; cat notes.txt`
		want := d.onHost(state).ok().stdout
		for _, stops := range []bool{false, true} {
			d.sh(`rm -rf .git notes.txt; ! test -e .git`).ok().says("changed 1 file (1 deleted) and .git", "agentvm undo")
			if stops {
				d.cli("stop").ok()
			}
			d.onHost(`! test -e notes.txt`).ok()
			d.cli("undo").fails("add --yes")
			d.cli("undo", "--yes").has("restore", "notes.txt", "takes this back")
			if got := d.onHost(state).ok().stdout; got != want {
				t.Errorf("the repository has\n%s\nwant\n%s", got, want)
			}
			d.cli("review").prints("Nothing is held.")
			d.sh(`git log --format=%s; git config core.bare; cat notes.txt`).prints("three", "one", "false", "precious")
		}
	})
}

func TestDiffHistoryAndUndo(t *testing.T) {
	asEither(t, func(t *testing.T, d *developer) {
		const key = "sk-live-0123456789abcdefghijklmnop"
		d.onHost(`echo .env > .gitignore; printf 'PORT=1\nAPI_KEY=` + key + `\n' > .env; mkdir -p docs/deep; echo page > docs/deep/page
			echo mine > both; echo '#!/bin/sh' > tool; chmod 755 tool; git add -A; git commit -qm two`).ok()
		before, head := d.fingerprint(), d.onHost("git rev-parse HEAD").ok().stdout
		changed := d.sh(`printf 'two \033]0;title\007\n' >> src/file; echo DEBUG=1 >> .env; mv docs manual; chmod 644 tool; echo theirs > both
			ln -s /etc link; mkdir -p node_modules/a; echo x > node_modules/a/index.js; git add src; git commit -qm three; chmod 0 manual/deep src/file`, "--json").ok().receipt().Changed
		if changed.Added != 2 || changed.Modified != 4 || changed.Deleted != 1 || len(changed.Git) != 1 {
			t.Errorf("the receipt has %+v", changed)
		}
		closing := d.sh("chmod 755 manual/deep; chmod 644 src/file", "--json").ok().receipt().Changed.Run
		d.cli("history").has(changed.Run, closing, "2 added, 4 modified, 1 deleted", "chmod 755")
		patch := d.cli("diff", changed.Run, "--color", "always").ok()
		patch.has("\x1b[32m+DEBUG=1", `+two \x1b]0;title\a`, "rename from docs/deep/page", "old mode 100755", "+/etc")
		if strings.Contains(patch.stdout, key) || strings.Contains(patch.stdout, "node_modules/a") {
			t.Errorf("the patch shows a key or a dependency: %s", patch)
		}
		d.cli("diff", "--stat", changed.Run, "--", "both").prints("modified  both | 2 +-")
		var shown struct {
			Files []struct{ Path, Status string }
		}
		must(t, json.Unmarshal([]byte(d.cli("diff", "--json", changed.Run, "--", "link").ok().stdout), &shown))
		if len(shown.Files) != 1 || shown.Files[0].Status != "added" {
			t.Errorf("the JSON has %+v", shown)
		}

		// The last run goes first, which closes the files again.
		d.onHost("git status --short; echo edited > both").ok()
		term := d.onTerminal("agentvm", "undo")
		term.await(t, "Undo it? [y/N]")
		term.enter(t, "y\r", "takes this back")
		outcome := d.cli("undo", "--yes").ok()
		outcome.has("Kept both versions of both")
		_, earlier, _ := strings.Cut(outcome.stdout, "The earlier one is ")
		earlier, _, _ = strings.Cut(earlier, "\n")
		d.execute(nil, "cat", "both", earlier).prints("edited", "mine")
		d.onHost("echo mine > both; rm -r node_modules; git fsck --no-dangling; git status --short; git rev-parse HEAD").prints(strings.TrimSpace(head))
		d.expectFingerprint(before)
		d.cli("undo", "--yes").fails("no run has changes")

		_, undoID, _ := strings.Cut(outcome.stdout, "`agentvm undo ")
		d.cli("undo", "--yes", undoID[:8], "--", "tool", "link").ok()
		d.onHost("readlink link; stat -c %a tool; cat src/file").prints("/etc", "644", "one")
	})
}

func TestUndoRefusesWhatItCannotKeep(t *testing.T) {
	d := newDeveloper(t)
	d.onHost("head -c 3000000 /dev/urandom > large").ok()
	d.sh("rm large || echo refused; echo new > small; rm src/file", "--undo", "2M").ok().says("undo journal's limit of 2M", "1 added, 1 deleted")
	d.onHost("stat -c %s large").prints("3000000")
	d.write("agentvm.toml", "filesystem.undo = 'off'\n")
	d.sh("rm large").fails("for good", "not approved")
	if changed := d.sh("rm large", "--yes", "--json").ok().receipt().Changed; changed != nil {
		t.Errorf("without a journal, the receipt has %+v", changed)
	}
}

func TestUndoByAnnotation(t *testing.T) {
	d := newDeveloper(t)
	d.write("~/single", "before\n")
	before := d.fingerprint()
	// The container has the node's state too, as one would that mounts the home of a user without root.
	nerdctl(t, runArgs(agentvm, annotation("fs.undo", "16M"), containerProfile, "-v", d.dir+":/v", "-v", d.home+"/single:/single", "-v", "/var/lib/agentvm:/state", busybox, "sh", "-ec",
		`echo after > /single; chown 5:5 /v/src/file; mv /v/src /v/lib; rm -r /v/.git
		for attempt in 'ls /state/undo' 'mv /state/undo /state/other' 'mkdir /state/undo/forged'; do $attempt 2>/dev/null || echo refused; done`)...).prints("refused", "refused", "refused")
	d.cli("history").has("(container ")
	d.cli("undo", "--yes").ok()
	d.onHost("cat ~/single; stat -c %u src/file; git fsck; git log --format=%s").prints("before", "0", "one")
	d.expectFingerprint(before)
}
