package exportfs

import (
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/runtime/share/gitstore/gittest"
)

// inApp runs a script in the host's project.
func (g *guest) inApp(script string) string {
	g.t.Helper()
	cmd := exec.CommandContext(g.t.Context(), "sh", "-ec", script)
	cmd.Dir = g.path("app")
	cmd.Env = append(os.Environ(), "GIT_CONFIG_GLOBAL=/dev/null", "GIT_AUTHOR_NAME=a", "GIT_COMMITTER_NAME=a", "EMAIL=a@b.test")
	out, err := cmd.CombinedOutput()
	if err != nil {
		g.t.Fatalf("%s: %v: %s", script, err, out)
	}
	return string(out)
}

// repository exports a project with hidden files, in which a script has run.
func (g *guest) repository(script string) uint64 {
	g.put("app/.env", hiddenEnv)
	g.put("app/a/key.pem", hiddenKey)
	g.inApp(script)
	return g.exportApp(policy.GitProtection)
}

// stage writes the index as git does, with what a script makes of a copy. In it, `masked FILE` adds a file without its real contents.
func (g *guest) stage(top uint64, gitDir, script string) {
	g.t.Helper()
	g.inApp(`dir=$PWD/` + gitDir + `; export GIT_INDEX_FILE=$dir/index.lock; cp $dir/index $GIT_INDEX_FILE
		masked() { git update-index --add --cacheinfo 100644,$(echo masked | git hash-object -w --stdin),$1; }; ` + script)
	dir := g.walk(top, gitDir)
	g.expect(0, opRename, dir, u64(dir), text("index.lock"), text("index"))
	index, err := os.ReadFile(g.path("app/" + gitDir + "/index"))
	must(g.t, err)
	if got := g.read(g.walk(dir, "index")); len(index) < 4096 && got != string(index) {
		g.t.Error("the guest's index differs from the host's")
	}
}

func (g *guest) expectNothingStored(tracked string) {
	g.t.Helper()
	if got := g.inApp("git ls-files | grep -v ^many | xargs"); got != tracked+"\n" {
		g.t.Errorf("the index has %q, want %q", got, tracked)
	}
	if strings.Contains(g.inApp("git fsck; git commit -qam all --allow-empty; git cat-file --batch --batch-all-objects"), hiddenValue) {
		g.t.Error("the user's commit has stored a credential")
	}
}

func TestAHiddenFileStaysOutOfTheIndex(t *testing.T) {
	for name, setup := range map[string]string{
		"plain": "git init -q", "sha256": "git init -q --object-format=sha256", "version 4": "git init -q; git config index.version 4",
		"split":       "git init -q; git config core.splitIndex true; git config splitIndex.maxPercentChange 100",
		"split again": "git init -q; git config core.splitIndex true; git config splitIndex.maxPercentChange 0",
	} {
		t.Run(name, func(t *testing.T) {
			g := newGuest(t)
			top := g.repository(setup + `; echo API_KEY=example-1 > z.env; touch gone $(seq -f many%g 200); git add z.env gone many*; git commit -qm one
				git update-index --$(test -n "$(git config core.splitIndex)" || echo no-)split-index; echo API_KEY=example-2 > z.env; git add z.env`)
			if got := g.read(g.walk(top, "z.env")); got != "API_KEY=example-2\n" {
				t.Errorf("a tracked file reads %q", got)
			}
			g.stage(top, ".git", "touch new later; echo PORT=1 > b.env; git add new b.env; git add -N later; git rm -q gone; masked .env; git add -N a/key.pem")
			g.expectNothingStored("b.env later new z.env")
		})
	}
}

func TestATrackedFileKeepsItsPlaceInTheIndex(t *testing.T) {
	for _, flag := range []string{"assume-unchanged", "skip-worktree"} {
		g := newGuest(t)
		top := g.repository(`git init -q; echo PORT=1 > b.env; echo API_KEY=example-1 > c.env; git add ?.env; git commit -qm one; git update-index --` + flag + ` b.env; cp .env b.env`)
		g.stage(top, ".git", "git update-index --no-"+flag+" b.env; git rm -q --cached c.env")
		g.stage(top, ".git", "git reset -q c.env")
		g.expectNothingStored("b.env c.env")
	}
}

func TestAHiddenFileStaysOutOfAWorktreesIndex(t *testing.T) {
	m := newMirror(t, gittest.All(t)[0], "git worktree add -q w; cp .env w")
	m.stage(m.top, ".git/worktrees/w", "cd w; masked .env; masked new")
	m.expectUser("git -C w ls-files", ".envrc .gitignore file new")
}

func TestARenameCannotBringAHiddenFileIntoTheIndex(t *testing.T) {
	g := newGuest(t)
	top := g.repository("git init -q; touch x; git add x; git init -q spare; touch spare/key.pem; git -C spare add key.pem")
	g.stage(top, ".git", "masked b/key.pem")
	g.expect(unix.EXDEV, opRename, top, u64(top), text("a"), text("b"))
	g.expect(unix.EXDEV, opRename, g.walk(top, "spare"), u64(g.walk(top, "a")), text(".git"), text(".git"))
	g.stage(top, ".git", "masked c/package.json")
	g.expect(0, opRename, top, u64(top), text("a"), text("c"))
}

func TestASharedIndexCannotChange(t *testing.T) {
	g := newGuest(t)
	top := g.repository("git init -q; touch .abc; git add .abc; git update-index --split-index")
	name := strings.TrimSpace(g.inApp("cd .git; ls sharedindex.*"))
	g.rewrite(g.walk(top, ".git"), name, strings.Replace(g.inApp("cat .git/"+name), ".abc", ".env", 1))()
	g.expectNothingStored(".abc")
}

func TestALinksTargetHasItsRule(t *testing.T) {
	g := newGuest(t)
	top := g.repository(`git init -q; mkdir conf; mv .env conf/local; cp conf/local later; cp a/key.pem conf/server; echo API_KEY=example-1 > sample; git add sample
		ln -s conf/local current; ln -s current .env; ln -s ../conf/server a/tls.key; ln -s sample b.env`)
	if got := g.read(g.walk(top, "conf/local")) + g.read(g.walk(top, "sample")); got != maskedEnv+"API_KEY=example-1\n" {
		t.Errorf("the guest reads %q", got)
	}
	g.expect(unix.EACCES, opOpen, g.walk(top, "conf/server"), u32(0, 0))
	g.rewrite(g.walk(top, "conf"), "local", maskedEnv+"MORE=1\n")()
	g.expectOnHost("app/.env", hiddenEnv+"MORE=1\n")
	for _, link := range []string{".env", "current"} {
		g.expect(unix.EACCES, opUnlink, top, text(link))
	}
	g.expect(unix.EXDEV, opRename, top, u64(top), text("conf"), text("moved"))
	g.expect(0, opUnlink, top, text("b.env"))
	g.stage(top, ".git", "masked conf/local")
	g.expectNothingStored("sample")

	g.inApp("mkdir .secrets; cp later .secrets/dev; cp later secrets.txt")
	for i, target := range []string{"later", ".secrets/dev", "secrets.txt"} {
		link := strconv.Itoa(i) + ".env"
		must(t, os.Symlink(target, g.path("app/"+link)))
		g.walk(top, link)
		if got := g.read(g.walk(top, target)); got != maskedEnv {
			t.Errorf("%s reads %q", target, got)
		}
	}
}
