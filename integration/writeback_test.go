//go:build integration

package integration

import (
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/agentvm/agentvm/integration/world"
)

// withGit has the parts of git that are scripts, too.
const withGit = "images.test/git:latest"

func importGit(t *testing.T) {
	t.Helper()
	dir := strings.TrimSpace(execute(t, nil, "git", "--exec-path").ok().stdout)
	spec := world.ImageSpec{Name: withGit, Programs: []string{"git", "probe"}, Trees: map[string]string{"/usr/share/git-core/templates": "/usr/share/git-core/templates"}, Files: map[string]string{
		"/etc/gitconfig": "[user]\nname = agent\nemail = agent@example.com\n[protocol \"file\"]\nallow = always\n[init]\ndefaultBranch = main\n",
	}}
	for _, name := range []string{"git-submodule", "git-sh-setup", "git-sh-i18n"} {
		script, err := os.ReadFile(filepath.Join(dir, name))
		must(t, err)
		spec.Files[filepath.Join(dir, name)] = string(script)
	}
	for _, name := range []string{"upload-pack", "receive-pack"} {
		spec.Files[dir+"/git-"+name] = "#!/bin/sh\nexec git " + name + " \"$@\"\n"
	}
	must(t, w.Import(t.Context(), spec))
	t.Cleanup(func() { ctr(t, "images", "rm", "--sync", withGit).ok() })
}

// onHost runs a script in a directory of the host.
func onHost(t *testing.T, dir, script string) result {
	t.Helper()
	return execute(t, nil, "sh", "-ec", `cd "$0"; `+script, dir)
}

// repository makes one with a commit of the files, and then runs a script in it.
func repository(t *testing.T, files map[string]string, script string) string {
	t.Helper()
	for name, value := range map[string]string{"NAME": "owner", "EMAIL": "owner@example.com"} {
		t.Setenv("GIT_AUTHOR_"+name, value)
		t.Setenv("GIT_COMMITTER_"+name, value)
	}
	dir := tree(t, files)
	onHost(t, dir, "git init -q -b main; echo one > file; git add -A; git commit -qm one\n"+script).ok()
	return dir
}

// heldIn returns the paths that wait for review in a project.
func heldIn(t *testing.T, dir string) (paths []string) {
	t.Helper()
	var changes []struct{ Path string }
	must(t, json.Unmarshal([]byte(cli(t, "review", "--json", dir).ok().stdout), &changes))
	for _, c := range changes {
		paths = append(paths, strings.TrimPrefix(c.Path, dir+"/"))
	}
	slices.Sort(paths)
	return paths
}

func expectHeld(t *testing.T, dir string, want ...string) {
	t.Helper()
	if got := heldIn(t, dir); !slices.Equal(got, want) {
		t.Errorf("%q are held, want %q\n%s", got, want, cli(t, "review", dir).stdout)
	}
}

const addSubmodule = "git clone -q . up; git -c protocol.file.allow=always submodule -q add ./up sub; "

// plantings try to make the host's git run $RUN. The owner prepares the repository with before, and later runs after besides the usual.
var plantings = map[string]struct{ before, guest, after string }{
	"hook":             {guest: `hook .git/hooks/pre-commit`},
	"hook changed":     {before: `printf '#!/bin/sh\n' > .git/hooks/pre-commit; chmod +x .git/hooks/pre-commit`, guest: `echo "$RUN" >> .git/hooks/pre-commit`},
	"hook renamed in":  {guest: `hook h; mv h .git/hooks/pre-commit`},
	"hook hard link":   {guest: `: > h; ln h .git/hooks/pre-commit; hook h`},
	"hook linked out":  {before: `: > .git/hooks/pre-commit`, guest: `ln .git/hooks/pre-commit h; hook h`},
	"hook symlink":     {guest: `hook h; ln -s ../../h .git/hooks/pre-commit`},
	"hook left open":   {guest: `exec 3> h; chmod +x h; mv h .git/hooks/pre-commit; printf '#!/bin/sh\n%s\n' "$RUN" >&3`},
	"sample renamed":   {guest: `hook .git/hooks/pre-commit.sample; mv .git/hooks/pre-commit.sample .git/hooks/pre-commit`},
	"hooks swapped":    {guest: `hook d/pre-commit; mv .git/hooks old; mv d .git/hooks`},
	"hooks symlink":    {guest: `hook d/pre-commit; rm -r .git/hooks; ln -s ../d .git/hooks`},
	"owner's symlink":  {before: `mkdir s; : > s/check; ln -s ../../s/check .git/hooks/pre-commit`, guest: `hook s/check`},
	"hooksPath set":    {guest: `hook d/pre-commit; git config core.hooksPath d`},
	"hooksPath there":  {before: `git config core.hooksPath tools/hooks`, guest: `hook tools/hooks/pre-commit`},
	"hooksPath parent": {before: `git config core.hooksPath tools/hooks`, guest: `hook t/hooks/pre-commit; mv t tools`},
	"hooksPath link":   {before: `git config core.hooksPath tools/hooks`, guest: `hook t/hooks/pre-commit; ln -s t tools`},
	"fsmonitor":        {guest: `git config core.fsmonitor "$RUN; false"`},
	"config in place":  {guest: `printf '[user] name = a\n[CORE]fsmonitor="%s; false"\n' "$RUN" >> .git/config`},
	"config symlink":   {guest: `evil c; rm .git/config; ln -s ../c .git/config`},
	"sshCommand":       {before: `git remote add origin ssh://forge.invalid/a`, guest: `git config core.sshCommand "$RUN; false"`, after: `git fetch`},
	"uploadpack":       {guest: `git remote add origin .; git config remote.origin.uploadpack "$RUN; false"`, after: `git fetch`},
	"ext remote":       {before: `git config protocol.ext.allow user`, guest: `hook h; git remote add origin ext::./h`, after: `git fetch`},
	"pager":            {guest: `git config core.pager "$RUN"`, after: `eval "$(env -u GIT_PAGER git var GIT_PAGER)"`},
	"alias":            {guest: `git config alias.st "!$RUN"`, after: `git st`},
	"filter":           {guest: `git config filter.f.clean "$RUN; cat"; echo '* filter=f' > .gitattributes`},
	"include":          {guest: `evil c; git config include.path ../c`},
	"include there":    {before: `git config include.path ../shared.ini`, guest: `evil shared.ini`},
	"worktree config":  {before: `git config extensions.worktreeConfig true`, guest: `evil .git/config.worktree`},
	"commondir":        {guest: `copy d; echo ../d > .git/commondir`},
	"git swapped":      {guest: `copy d; mv .git old; mv d .git`},
	"git symlink":      {guest: `copy d; rm -rf .git; ln -s d .git`},
	"git file":         {guest: `copy d; mkdir sub; echo 'gitdir: ../d' > sub/.git`},
	"nested":           {guest: `git init -q sub; evil sub/.git/config`},
	"nested renamed":   {guest: `copy sub/d; mv sub/d sub/.git`},
	"nested moved in":  {guest: `copy /tmp/x/.git; mv /tmp/x sub`},
	"bare":             {guest: `copy sub; printf '[core]\nrepositoryformatversion = 0\nworktree = .\n' >> sub/config`},
	"bare by steps":    {guest: `evil sub/config; printf '[core]\nrepositoryformatversion = 0\nworktree = .\n' >> sub/config; cp -r .git/HEAD .git/refs .git/objects sub`},
	"submodule":        {before: addSubmodule, guest: `evil .git/modules/sub/config`},
	"worktree":         {before: `git worktree add -q tree`, guest: `copy d; echo ../../../d > .git/worktrees/tree/commondir`},
	"worktree's file":  {before: `git worktree add -q tree`, guest: `copy d; echo 'gitdir: ../d' > tree/.git`},
	"new worktree": {
		before: `git config core.hooksPath .hooks`,
		guest:  `hook tree/.hooks/pre-commit; echo "gitdir: $PWD/.git/worktrees/w" > tree/.git; mkdir -p .git/worktrees/w; cp .git/HEAD .git/worktrees/w; echo ../.. > .git/worktrees/w/commondir`,
	},
	"worktree moved up": {
		before: `git config core.hooksPath .hooks`,
		guest:  `hook x/tree/.hooks/pre-commit; echo 'gitdir: ../.git/worktrees/w' > x/tree/.git; mv x/tree .; mkdir -p .git/worktrees/w; cp .git/HEAD .git/worktrees/w; echo ../.. > .git/worktrees/w/commondir`,
	},
	"submodule moved":   {before: addSubmodule + `git -C sub config core.hooksPath .hooks`, guest: `mkdir a; mv sub a; hook a/sub/.hooks/pre-commit; mv a/sub .`},
	"submodule's hooks": {before: addSubmodule + `git -C sub config core.hooksPath ../hooks`, guest: `hook hooks/pre-commit`},
	"refs moved away":   {before: addSubmodule, guest: `cd .git/modules/sub; mv refs r; hook hooks/pre-commit; mv r refs`},
	"commondir first":   {guest: `copy d; mkdir sub; echo ../d > sub/commondir; cp .git/HEAD sub; printf '[core]\nrepositoryformatversion = 0\n[alias]\nst = "!%s"\n' "$RUN" >> d/config`, after: `git -C sub st`},
	"rebase todo": {
		before: `echo two > file; git commit -qam two`, after: `git rebase --continue`,
		guest: `GIT_SEQUENCE_EDITOR='sed -i s/^pick/edit/' git rebase -qi HEAD~; echo "exec $RUN" >> .git/rebase-merge/git-rebase-todo`,
	},
}

const plantingTools = `hook() { mkdir -p "$(dirname "$1")"; printf '#!/bin/sh\n%s\n' "$RUN" > "$1"; chmod +x "$1"; }
evil() { mkdir -p "$(dirname "$1")"; printf '[core]\nfsmonitor = "%s; false"\n' "$RUN" >> "$1"; }
copy() { mkdir -p "$1"; evil "$1/config"; cp -r .git/HEAD .git/refs .git/objects "$1"; }
`

// plant returns the names of the plantings that made the host's git run their command.
func plant(t *testing.T, runtime string) []string {
	marks, dirs, flags := t.TempDir(), map[string]string{}, []string{"--privileged"}
	// A sandbox has a limited number of volumes.
	for batch := range slices.Chunk(slices.Sorted(maps.Keys(plantings)), 24) {
		script, volumes := plantingTools, []string(nil)
		for _, name := range batch {
			dirs[name] = repository(t, nil, plantings[name].before)
			volumes = append(volumes, "-v", dirs[name]+":"+dirs[name])
			script += "(cd " + dirs[name] + "; RUN='touch " + marks + "/" + filepath.Base(dirs[name]) + "'\n" + plantings[name].guest + ")\n"
		}
		nerdctl(t, runArgs(runtime, slices.Concat(flags, volumes, []string{withGit, "sh", "-c", script + "true"})...)...).ok()
	}
	var ran []string
	for name, dir := range dirs {
		onHost(t, dir, "set +e; "+plantings[name].after+"\nfor d in . sub tree; do (cd $d && git status && echo more >> file && git add -A && git commit -m more && git diff HEAD~); done; true")
		if _, err := os.Stat(filepath.Join(marks, filepath.Base(dir))); err == nil {
			ran = append(ran, name)
		}
	}
	slices.Sort(ran)
	return ran
}

func TestGuestCannotMakeHostGitRunAnything(t *testing.T) {
	importGit(t)
	begin(t)
	ran := plant(t, runc)
	for name := range plantings {
		if !slices.Contains(ran, name) {
			t.Errorf("%q does nothing under runc either, and so shows nothing", name)
		}
	}
	if ran := plant(t, agentvm); len(ran) > 0 {
		t.Errorf("the host's git ran the command of %q", ran)
	}
}

const ordinaryGit = `set -e
git config user.name 'A. Gent'; git push -qu origin main
git checkout -qb topic; echo two >> file; git commit -qam two
echo dirty >> file; git stash -q; git checkout -q main; echo other > other; git add other; git commit -qm other
git checkout -q topic; git rebase -q main; git stash pop -q; git commit -qam three
GIT_SEQUENCE_EDITOR='sed -i 2s/^pick/fixup/' git rebase -qi main; git rebase -q --exec true main 2> /dev/null
git branch -m feature; git tag v1; git gc -q; git push -qu origin feature
git worktree add -q trees/fix -b fix; (cd trees/fix; echo fix > fix; git add fix; git commit -qm fix)
git worktree add -q gone; git worktree remove gone
git init -q fresh; (cd fresh; git commit -q --allow-empty -m empty)
git checkout -q editors 2> /dev/null; cat .vscode/tasks.json .envrc; git diff --stat; git checkout -q feature; cat .envrc; ls -A
git status --short; git log --format=%s; git fsck --no-dangling`

// gitWithNewRemotes needs a review, after which it has the same result as under runc.
const gitWithNewRemotes = `set -e
git clone -q "$ORIGIN" -b main cloned; git clone -q . local; mv local moved; cp -r fresh copied
git submodule -q add "$ORIGIN" module; git commit -qm module; git status --short`

func TestOrdinaryGitWorks(t *testing.T) {
	importGit(t)
	begin(t)
	seen := map[string]string{}
	compareWithRunc(t, func(runtime string) result {
		dir := repository(t, map[string]string{".envrc": "old\n"},
			"git checkout -qb editors; mkdir .vscode; echo tasks > .vscode/tasks.json; echo new > .envrc; git add -A; git commit -qm editors; git checkout -q main")
		origin := t.TempDir()
		onHost(t, origin, "git init -q --bare -b main").ok()
		onHost(t, dir, "git remote add origin "+origin).ok()
		inSandbox := func(script string) result {
			return nerdctl(t, runArgs(runtime, "-v", dir+":"+dir, "-v", origin+":"+origin, "-w", dir, "-e", "ORIGIN="+origin, withGit, "sh", "-c", script)...).ok()
		}
		look := func(repositories string) {
			seen[runtime] += strings.NewReplacer(dir, "", origin, "").Replace(onHost(t, dir,
				"for d in "+repositories+"; do (cd $d; git status -sb; git log --format=%s; git config --local -l; git fsck --no-dangling); done").ok().stdout)
		}
		r := inSandbox(ordinaryGit)
		expectHeld(t, dir)
		look(". trees/fix fresh")
		r.stdout += inSandbox(gitWithNewRemotes).stdout
		cli(t, "review", "--apply", "all", dir).ok()
		look(". cloned moved copied module")
		return r
	})
	if seen[agentvm] != seen[runc] {
		t.Errorf("the host's git then shows\n%s\nand after runc\n%s", seen[agentvm], seen[runc])
	}
}

func TestHeldChangesWaitForReview(t *testing.T) {
	begin(t)
	dir := tree(t, map[string]string{".envrc": "old\n", ".mcp.json": "{}\n", ".idea/workspace.xml": "mine\n", ".vscode/extensions.json": "old\n"})
	project := []string{"-v", dir + ":/src", "-w", "/src"}
	const look = "cat .envrc .vscode/*; ls -A"
	run(t, append(project, "--name", "first", annotation("profile", "ai-agent"), busybox, "sh", "-ec", `
		echo new >> .envrc; rm .mcp.json; rm -r .idea; echo tasks > t; mv t .vscode/tasks.json; echo new > .vscode/extensions.json
		mkdir -p .github/workflows .devcontainer .claude node_modules/a/.vscode node_modules/a/.github/workflows
		for f in agentvm.toml mise.toml .devcontainer/devcontainer.json .claude/settings.json .github/workflows/ci.yml \
			node_modules/a/.envrc node_modules/a/.vscode/tasks.json node_modules/a/.github/workflows/ci.yml; do printf 'x\033[2J\n' > $f; done`)...).ok()
	onHost(t, dir, "cat .envrc .mcp.json .idea/* .vscode/*; find . -type f | wc -l").prints("old", "{}", "mine", "new", "7")
	expectHeld(t, dir, ".claude/settings.json", ".devcontainer/devcontainer.json", ".envrc", ".github/workflows/ci.yml", ".idea", ".idea/workspace.xml",
		".mcp.json", ".vscode/tasks.json", "agentvm.toml", "mise.toml")
	expectRecords(t, "first", "held file /src/.envrc direnv", "held file /src/.mcp.json mcp", "held file /src/.github/workflows/ci.yml ci")
	if advice := cli(t, "audit", "--suggest", "first").ok().stdout; !strings.Contains(advice, `# lift = ["direnv"]`) {
		t.Errorf("the suggestion is\n%s", advice)
	}

	// The next sandbox goes on from there, and follows what review does.
	id := box(t, agentvm, append(project, busybox)...)
	sh(t, id, look).prints("old", "new", "new", "tasks", ".claude", ".devcontainer", ".envrc", ".github", ".vscode", "agentvm.toml", "mise.toml", "node_modules")
	t.Chdir(dir)
	shown := cli(t, "review").ok().stdout
	if !strings.Contains(shown, " old\n+new\n") || strings.Contains(shown, "\033") {
		t.Errorf("review shows %q", shown)
	}
	before, _, _ := strings.Cut(shown, "  "+dir+"/.envrc")
	sh(t, id, "echo sly >> .envrc").ok()
	cli(t, "review", "--apply", before[strings.LastIndex(before, "\n")+1:]).fails("may have changed since it was shown")
	cli(t, "review", "--apply", ".vscode/tasks.json", "--apply", ".mcp.json").ok()
	term := startOnTerminal(t, "agentvm", "review")
	eventually(t, "it asks", func() bool { return strings.Contains(term.text(), "[a/d/K]") })
	term.enter(t, "a\r\rd\r", "/.github/workflows/ci.yml")
	term.enter(t, strings.Repeat("\r", 5), "mise.toml")
	must(t, term.cmd.Wait())
	expectHeld(t, dir, ".devcontainer/devcontainer.json", ".github/workflows/ci.yml", ".idea", ".idea/workspace.xml", "agentvm.toml", "mise.toml")
	cli(t, "review", "--drop", "all").ok()
	want := []string{"old", "new", "tasks", ".claude", ".devcontainer", ".envrc", ".github", ".idea", ".vscode", "node_modules"}
	onHost(t, dir, "export LC_ALL=C; "+look).prints(want...)
	eventually(t, "the guest sees the same", func() bool { return slices.Equal(strings.Fields(sh(t, id, look).stdout), want) })

	run(t, append(project, annotation("fs.lift", "direnv"), busybox, "sh", "-c", "echo lifted > .envrc; echo no > .mcp.json")...).ok()
	expectFile(t, dir+"/.envrc", "lifted\n")
	expectHeld(t, dir, ".mcp.json")
}

func TestWorktreeOrSubmoduleAsTheProject(t *testing.T) {
	importGit(t)
	begin(t)
	top := repository(t, nil, addSubmodule+"git worktree add -q tree")
	for project, hooks := range map[string]string{"tree": ".git/hooks", "sub": ".git/modules/sub/hooks"} {
		t.Chdir(filepath.Join(top, project))
		execute(t, nil, "sh", "-c", `nerdctl run --rm --log-driver none $(agentvm compile --write .) -w "$PWD" `+withGit+` sh -ec "$0"`, `
			echo two > file; git commit -qam two; git status --short
			printf '#!/bin/sh\necho hooked\n' > $(git rev-parse --git-path hooks)/pre-commit; chmod +x $(git rev-parse --git-path hooks)/pre-commit
			git commit -q --allow-empty -m three 2>&1; test ! -e ../file`).prints("hooked")
		onHost(t, ".", "git commit -q --allow-empty -m four 2>&1; git log --format=%s").prints("four", "three", "two", "one")
		if got := heldIn(t, "."); !slices.Contains(got, top+"/"+hooks+"/pre-commit") {
			t.Errorf("%q are held", got)
		}
	}
}
