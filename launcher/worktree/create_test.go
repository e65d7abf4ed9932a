package worktree

import (
	"fmt"
	"slices"
	"testing"
)

func TestUncommittedChangesAreNamed(t *testing.T) {
	for script, want := range map[string]string{
		"mkdir out; echo x > out/ignored; touch file": "",
		"echo two > file": `changes to "file";`,
		"echo x > new; git add new; echo y > other":             `changes to "new" and 1 more`,
		"git config status.showUntrackedFiles no; echo x > new": `"new"`,
	} {
		f := newFixture(t)
		f.inMain(script)
		if notes := f.create(); want == "" {
			f.expect(notes)
		} else {
			f.expectIn(notes, want)
		}
	}
}

func TestMakingACheckoutRunsNoProgram(t *testing.T) {
	f := newFixture(t)
	f.inMain(`echo '* filter=a=b' > .gitattributes; git add -A; git commit -qm attributes; touch -d yesterday file
		git config core.fsmonitor 'touch ~/ran'; git config filter.a=b.clean 'touch ~/ran'; git config --global filter.a=b.smudge 'touch ~/ran'`)
	f.expect(f.create())
	f.inMain("test ! -e ~/ran")
}

func TestTheCheckoutHasTheProjectsOwnSettings(t *testing.T) {
	f := newFixture(t)
	f.inMain(`echo scratch >> .git/info/exclude; echo '*.secret filter=crypt' > .git/info/attributes; git config filter.crypt.clean 'tr a-z b-za'
		git config core.autocrlf input; git config user.email work@example.com; git remote add origin https://me:token@git.example/app`)
	f.create()
	f.expect(f.inCheckout(`touch scratch; printf 'a\r\n' > text; git add -A; git commit -qm text; git show --format=%ae --name-only; git cat-file -s HEAD:text
		git config remote.origin.url; echo plain > a.secret; git add a.secret || echo refused`), "work@example.com", "", "text", "2", "https://git.example/app", "refused")
}

const withSubmodules = `for name in inner lib unused; do git init -q ~/$name; (cd ~/$name; commit $name); done
	(cd ~/lib; git submodule -q add ~/inner; git commit -qm nest)
	git submodule -q add --name the/lib ~/lib 'deps/my lib'; git submodule -q add ~/unused; git submodule -q update --init --recursive
	git commit -qm submodules; git submodule -q deinit unused; rm -rf ~/inner ~/lib`

func TestSubmodules(t *testing.T) {
	f := newFixture(t)
	f.inMain(withSubmodules + "; echo mine > 'deps/my lib/inner/inner'")
	f.expectIn(f.create(), `"unused" is empty`, "git submodule update --init", `changes to "deps/my lib/inner/inner"`)
	// The sandbox sees the checkout at another path.
	f.expect(f.sh(f.home, fmt.Sprintf(`mv '%s' seen; cd seen; git status --porcelain; git submodule -q update 'deps/my lib'; cd 'deps/my lib/inner'; cat inner
		commit lost; git commit -q --amend -m deep; cd ..; git commit -qam middle; cd ../..; git commit -qam top; mv ~/seen '%[1]s'`, f.Dir())), "inner")
	o := f.collect()
	if want := []Delivery{{"deps/my lib/inner", "agentvm/x", 1}, {"deps/my lib", "agentvm/x", 1}}; o.Commits != 1 || !slices.Equal(o.Others, want) {
		t.Errorf("the outcome is %+v", o)
	}
	f.expire()
	f.expect(f.archived(), "inner", "lost")
	// The next run starts at the branch, whose submodules' commits the main tree has not checked out.
	f.create()
	f.expect(f.inCheckout("git -C 'deps/my lib/inner' log -1 --format=%s"), "deep")
	f.expect(f.inMain(`git -C 'deps/my lib/inner' checkout -q .; git merge -q agentvm/x; git submodule -q update --recursive --no-fetch
		git -C 'deps/my lib/inner' log -1 --format=%s`), "deep")
}

func TestANewSubmodulesCommitsAreKept(t *testing.T) {
	f := newFixture(t)
	f.run("git init -q ~/lib; (cd ~/lib; commit lib); git submodule -q add ~/lib; cd lib; commit lost; cd ..; git commit -qam add; git submodule -q deinit -f lib")
	f.expire()
	f.expectIn(f.archived(), "lost")
}

func TestASubmoduleCannotLeadOutOfTheProject(t *testing.T) {
	for name, plant := range map[string]string{"link": "ln -s ~/private sub", "file": "mkdir sub; echo gitdir: ~/private/.git > sub/.git"} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.inMain(`git init -q ~/private; (cd ~/private; commit private)
				git update-index --add --cacheinfo 160000,$(git -C ~/private rev-parse HEAD),sub; git commit -qm sub; ` + plant)
			f.expectIn(f.create(), `"sub" is empty`)
			f.expect(f.inCheckout("ls -A sub"))
		})
	}
}

func TestASubmodulesNameCannotLeadOutOfItsDirectory(t *testing.T) {
	f := newFixture(t)
	f.inMain(`for sub in a b c; do git init -q $sub; (cd $sub; commit $sub); done
		printf '[submodule "../../../x"]\npath=a\n[submodule "n"]\npath=b\n[submodule "n/hooks"]\npath=c\n' > .gitmodules; git add -A; git commit -qm sub`)
	f.expectIn(f.create(), `"c" is empty`, "overlaps")
	f.expect(f.inCheckout("test -d a/.git; test ! -e .git/modules/n/hooks; cat a/a b/b"), "a", "b")
}

func TestAForgedCommitCannotPutASubmoduleOutsideTheCheckout(t *testing.T) {
	f := newFixture(t)
	f.inMain(`mkdir ~/outside; git init -q a/b; (cd a/b; commit b)
		dir=$(printf '160000 commit %s\tb\n' $(git -C a/b rev-parse HEAD) | git mktree); link=$(printf %s ~/outside | git hash-object -w --stdin)
		raw() { printf '%s\0' "$1"; for byte in $(echo $2 | sed 's/../& /g'); do printf "\\$(printf %o 0x$byte)"; done; }
		tree=$({ raw '40000 a' $dir; raw '120000 a' $link; } | git hash-object -w --literally -t tree --stdin)
		git update-ref HEAD $(git commit-tree -m forged $tree)`)
	notes, err := f.Create(t.Context())
	if err == nil {
		f.expectIn(fmt.Sprint(notes), "through a link")
	}
	f.expect(f.inMain("ls -A ~/outside"))
}

const withLFS = `git lfs install; git lfs track '*.bin'; echo real > a.bin; echo tool > 'b c.bin'; chmod +x 'b c.bin'; : > empty.bin; git add -A; git commit -qm lfs`

func TestLargeFiles(t *testing.T) {
	f := newFixture(t)
	f.inMain(withLFS + "; touch -d yesterday a.bin; echo edit > 'b c.bin'")
	f.expectIn(f.create(), `changes to "b c.bin";`)
	f.expect(f.inCheckout(`cat a.bin 'b c.bin'; test -x 'b c.bin'; before=$(cat .git/hooks/*); git status --porcelain
		rm a.bin; git checkout -q a.bin; cat a.bin; echo new > new.bin; git add -A; git commit -qm new; test "$before" = "$(cat .git/hooks/*)"`), "real", "tool", "real")
	f.collect()
	f.expire()
	f.expect(f.inMain("git merge -q agentvm/x; cat new.bin; git lfs fsck >&2"), "new")
}

func TestADamagedLargeFileDoesNotComeBack(t *testing.T) {
	f := newFixture(t)
	f.inMain(withLFS)
	f.create()
	f.inCheckout(`echo new > new.bin; git add -A; git commit -qm new; object=$(grep -rlx new .git/lfs/objects); rm -f $object; echo forged > $object`)
	_, err := f.Collect(t.Context())
	f.expectIn(fmt.Sprint(err), "is damaged")
	f.expect(f.inMain(listBranches+"; ! grep -r forged .git/lfs"), "main lfs")
}

func TestASparseLargeFileCannotFillTheDisk(t *testing.T) {
	f := newFixture(t)
	f.create()
	f.inCheckout(`commit a; mkdir -p .git/lfs/objects/00/00; truncate -s 17G .git/lfs/objects/00/00/$(printf %064d 0)`)
	_, err := f.Collect(t.Context())
	f.expectIn(fmt.Sprint(err), "more than 16")
}

func TestMissingLargeFilesAreNamed(t *testing.T) {
	f := newFixture(t)
	f.inMain(withLFS + `; object=$(grep -rlx real .git/lfs/objects); rm -f $object`)
	f.expectIn(f.create(), `"a.bin"`, "git lfs fetch")
	f.expect(f.inCheckout("cat 'b c.bin'; git status --porcelain"), "tool")
}

func TestABareRepositoryInASubmodulesPlaceIsNotObeyed(t *testing.T) {
	for _, dotGit := range []string{"true", "mkdir -p .git/objects .git/refs; echo damaged > .git/HEAD"} {
		f := newFixture(t)
		f.inMain(`git update-index --add --cacheinfo 160000,$(printf %040d 1),sub; git commit -qm sub; git init -q --bare sub; cd sub
			git config remote.r.url ~; git config remote.r.promisor true; git config remote.r.uploadpack 'touch ~/ran; false'; ` + dotGit)
		f.expectIn(f.create(), `"sub" is empty`)
		f.inMain("test ! -e ~/ran")
	}
}

func TestACheckoutIsUnusedUntilAnotherRunFindsIt(t *testing.T) {
	f := newFixture(t)
	for _, want := range []bool{false, true, true} {
		if f.create(); f.IsReused() != want {
			t.Errorf("want %v", want)
		}
	}
}

func TestTheOriginsPasswordIsLeftOut(t *testing.T) {
	for address, want := range map[string]string{
		"https://me:token@git.example/app": "https://git.example/app",
		"HTTP://me:p%ss^@git.example/a@b":  "HTTP://git.example/a@b",
		"https://me:p@ss@git.example/app":  "https://git.example/app",
		"https://git.example/a@b":          "https://git.example/a@b",
		"ssh://git@git.example/app":        "ssh://git@git.example/app",
	} {
		if got := withoutPassword(address); got != want {
			t.Errorf("%s gives %s", address, got)
		}
	}
}
