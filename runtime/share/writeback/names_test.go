package writeback

import (
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/agentvm/agentvm/policy"
)

// namedFiles is a host with the machine's files, and no more than names need. It counts its listings.
type namedFiles struct {
	Host
	listed *int
}

func (namedFiles) Unlisted() string { return "" }

func (namedFiles) Kind(file string) Kind {
	info, err := os.Lstat(file)
	switch {
	case err != nil:
		return Absent
	case info.IsDir():
		return Dir
	case info.Mode().Type() == fs.ModeSymlink:
		return Link
	}
	return File
}

func (namedFiles) Read(file string) string {
	if target, err := os.Readlink(file); err == nil {
		return target
	}
	data, _ := os.ReadFile(file)
	return string(data)
}

func (h namedFiles) List(dir string) (names []string) {
	*h.listed++
	entries, _ := os.ReadDir(dir)
	for _, e := range entries {
		names = append(names, e.Name())
	}
	return names
}

// guardOfNames makes the files, of which those that start with -> are links, and returns their guard with all protections but git.
func guardOfNames(t *testing.T, files map[string]string, lifted ...string) *Guard {
	t.Helper()
	top := t.TempDir()
	var links []string
	for name, text := range files {
		err := os.MkdirAll(filepath.Dir(top+"/"+name), 0o755)
		if target, isLink := strings.CutPrefix(text, "->"); isLink && err == nil {
			links, err = append(links, "/"+name), os.Symlink(target, top+"/"+name)
		} else if err == nil {
			err = os.WriteFile(top+"/"+name, []byte(text), 0o644)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	g := New(namedFiles{listed: new(0)}, top, "/src", policy.Filesystem{Lifted: append(lifted, policy.GitProtection)}.Protections(), nil)
	g.SearchLinksWith(func() LinkWalk {
		return func(note func(string)) {
			for _, link := range links {
				note(link)
			}
		}
	})
	return g
}

// expectCovered takes paths by their protection. One that ends with @ is a link.
func expectCovered(t *testing.T, g *Guard, want map[string]string) {
	t.Helper()
	for by, files := range want {
		for file := range strings.FieldsSeq(files) {
			kind := File
			if strings.HasSuffix(file, "@") {
				kind = Link
			}
			if got := g.Classify("/"+strings.TrimSuffix(file, "@"), kind).By; got != by {
				t.Errorf("%s is covered by %q, want %q", file, got, by)
			}
		}
	}
}

func expectMoves(t *testing.T, g *Guard, matter bool, moves ...string) {
	t.Helper()
	for move := range slices.Chunk(moves, 2) {
		if g.MoveMatters(move[0], move[1]) != matter {
			t.Errorf("moving %s to %s matters: %v", move[0], move[1], !matter)
		}
	}
}

func TestLinksPassTheirProtectionOn(t *testing.T) {
	g := guardOfNames(t, map[string]string{
		".claude/hooks/check":     "->../../scripts/check.sh",
		".claude/skills/a":        "->../../skills/a",
		".claude/skills/project":  "->../..",
		".claude/skills/loop":     "->loop",
		"skills/a/deep/tool":      "->../../../Tools/x",
		"packages/web/.envrc":     "->../../step/env",
		"step":                    "->shared",
		"packages/web/.vscode":    "->../../editor",
		"editor/launch.json":      "->../launch",
		"packages/a/package.json": "->../../manifest",
		"node_modules/a/.envrc":   "->../../free",
	})
	expectCovered(t, g, map[string]string{
		"claude": "scripts/check.sh scripts@ skills/a/new tools/x",
		"direnv": "shared/env step@ shared@",
		"vscode": "editor/tasks.json editor@ launch other/.vscode@",
		"":       "scripts/other.sh skills/b shared/other editor/extensions.json free src/main.go other/.vscode node_modules/a/.vscode@",
	})
	if g.Classify("/manifest", File).IsPlain() {
		t.Error("a manifest is plain through a link")
	}
	expectMoves(t, g, true, "/scripts", "/old", "/new", "/shared", "/packages/web", "/web", "/new", "/editor", "/skills/a/deep", "/new")
	expectMoves(t, g, false, "/src", "/lib", "/skills/b", "/skills/c")
}

var callers = map[string]string{
	".github/workflows/ci.yml": `
jobs:
  test:
    steps:
      - uses: ./tools/setup
      - uses: ./
      - run: ./ci/test.sh && ci/absent.sh && ./gradlew && ./bin/built && ./bin/unbuilt && node dist/cli.js && pytest tests/a.py
      - run: ci/os/${{ matrix.os }}.sh; . .venv/bin/activate; node_modules/.bin/tsc; ../outside.sh; ./linked.sh
      - {working-directory: web, run: node deploy.js}`,
	"tools/setup/action.yml":  "runs: {steps: [{run: ./from-action.sh}]}",
	"action.yml":              "runs: {main: lib/action.js}",
	"ci/test.sh":              "#!/bin/bash\n. \"$(dirname \"$0\")/lib.sh\"\n./ci/test.sh",
	"ci/lib.sh":               "python3 tools/report.py",
	"ci/os/linux.sh":          "./from-matrix.sh",
	"gradlew":                 "#!/bin/sh",
	"bin/built":               "\x7fELF\x00",
	"linked.sh":               "->real/script",
	"web/deploy.js":           "",
	".venv/bin/activate":      "export A=1",
	"node_modules/.bin/tsc":   "#!/bin/sh",
	".gitlab-ci.yml":          "include: /pipelines/*.yml",
	"pipelines/a.yml":         "a: {script: [./from-include.sh]}",
	".pre-commit-config.yaml": "repos: [{hooks: [{entry: hooks/check.py}]}]",
	".husky/pre-push":         "npm test\nsh hooks/push.sh",
	"app/lefthook.yml":        "pre-commit: {commands: {a: {run: ./lint.sh}}}",
	"app/package.json":        `{"scripts": {"test": "./test.sh"}, "lint-staged": {"*.js": ["./format.sh"]}}`,
}

func TestConfigsPassTheirProtectionOnToWhatTheyRun(t *testing.T) {
	g := guardOfNames(t, callers)
	expectCovered(t, g, map[string]string{
		"ci": `ci/test.sh ci/absent.sh ci/lib.sh tools/report.py gradlew ci/os/new.sh ci/os@ from-matrix.sh web/deploy.js real/script linked.sh@
			tools/setup/new from-action.sh action.yml lib/action.js pipelines/new.yml from-include.sh`,
		"pre-commit":  "hooks/check.py",
		"husky":       "hooks/push.sh",
		"lefthook":    "app/lint.sh",
		"lint-staged": "app/format.sh",
		"": `bin/built bin/unbuilt dist/cli.js tests/a.py ci/other.sh ci/os/README .venv/bin/activate node_modules/.bin/tsc
			tools/other lint.sh app/test.sh Makefile lib/other.js tools/setup/node_modules/a/index.js`,
	})
	expectMoves(t, g, true, "/ci", "/old", "/new", "/ci/os", "/new", "/real", "/new", "/app/.husky", "/node_modules/a", "/a", "/vendor", "/old")
	expectMoves(t, g, false, "/app", "/moved", "/tests", "/spec", "/node_modules/.tmp", "/node_modules/a")
	expectCovered(t, guardOfNames(t, callers, "ci"), map[string]string{"": "ci/test.sh .github/workflows/ci.yml", "husky": "hooks/push.sh"})
}

func TestScriptsStayProtectedInADirectoryThatHasMoved(t *testing.T) {
	g := guardOfNames(t, callers)
	expectCovered(t, g, map[string]string{"": "moved/lint.sh"})
	if err := os.Rename(g.top+"/app", g.top+"/moved"); err != nil {
		t.Fatal(err)
	}
	g.Forget("/app", "/moved")
	expectCovered(t, g, map[string]string{"lefthook": "moved/lint.sh", "": "app/lint.sh"})
}

func TestNamesCostNoMoreInALargerProject(t *testing.T) {
	listings := func(dirs int) int {
		files := map[string]string{".github/workflows/ci.yml": "run: ./a.sh"}
		for i := range dirs {
			files[fmt.Sprintf("src/%d/.envrc", i)] = ""
		}
		g := guardOfNames(t, files)
		expectCovered(t, g, map[string]string{"": "node_modules/a/b/c/index.js"})
		return *g.host.(namedFiles).listed
	}
	if small, large := listings(1), listings(200); small != large {
		t.Errorf("a small project takes %d listings, and a large one %d", small, large)
	}
}

func TestOnlyAManifestsHooksAreHeld(t *testing.T) {
	const plain, hooked = `{"devDependencies": {"husky": "9"}}`, `{"name": "a", "lint-staged": {"*.js": "eslint"}}`
	conflicted := func(ours, theirs string) string {
		return "<<<<<<< HEAD\n" + ours + "\n=======\n" + theirs + "\n>>>>>>> side\n"
	}
	g := guardOfNames(t, nil)
	for _, c := range []struct {
		file, before, after string
		harmless            bool
	}{
		{"package.json", "", plain, true},
		{"package.json", plain, "", true},
		{"package.json", plain, `{"unfinished`, true},
		{"package.json", hooked, "\ufeff{\r\n\"lint-staged\" : {\"*.js\": \"eslint\"}, \"name\": \"b\"}", true},
		{"package.json", plain, hooked, false},
		{"package.json", hooked, plain, false},
		{"package.json", hooked, `{"lint-staged": {"*.js": "eslint"}, "lint-st\u0061ged": {"*": "x"}}`, false},
		{"package.json", plain, `{"simple-git-hooks": {"pre-commit": "x"},}`, false},
		{"package.json", hooked, conflicted(hooked, hooked), true},
		{"package.json", conflicted(hooked, hooked), hooked, true},
		{"package.json", plain, strings.ReplaceAll(conflicted(plain, plain), "\n=", "\r\n||||||| base\r\n{}\r\n="), true},
		{"package.json", plain, conflicted(plain, hooked), false},
		{"package.json", plain, "/*\n" + conflicted("||||||| base\n*/"+hooked+"/*", "") + "*/", false},
		{"package.json", plain, conflicted(hooked, hooked), false},
		{"package.json", conflicted(plain, hooked), hooked, false},
		{"package.yaml", "name: a", "name: b", true},
		{"package.yaml", "name: a", "lint-staged: {a: b}", false},
	} {
		section := func(text string) *io.SectionReader {
			return io.NewSectionReader(strings.NewReader(text), 0, int64(len(text)))
		}
		if g.Classify("/a/"+c.file, File).Harmless(section(c.before), section(c.after)) != c.harmless {
			t.Errorf("from %s to %s is harmless: %v", c.before, c.after, !c.harmless)
		}
	}
	expectCovered(t, g, map[string]string{"": "node_modules/a/package.json"})
}

func TestADirectoryCannotBringAScriptIntoAWorktree(t *testing.T) {
	g := guardOfNames(t, callers)
	if err := os.CopyFS(g.top+"/tree", fstest.MapFS{".git": {Data: []byte("gitdir: " + g.top + "/.git/worktrees/tree\n")}}); err != nil {
		t.Fatal(err)
	}
	expectMoves(t, g, true, "/new", "/tree/ci", "/new", "/tree/app", "/tree/ci", "/old")
	expectMoves(t, g, false, "/tree/tests", "/tree/spec", "/tree/node_modules/.tmp", "/tree/node_modules/.bin", "/tree", "/moved")
}

func TestWhatAWorkflowReadsOrTestsIsTheProjectsOwn(t *testing.T) {
	files := map[string]string{
		"package.json": "{}", "docs/requirements.txt": "mkdocs", "src/version.py": "v = 1", "src/version.ts": "export {}", "config/app.json": "{}",
		"vendor/bin/phpunit": "#!/usr/bin/env php", "ci/vars.env": "A=1", "ci/tool.tcl": "#!/usr/bin/tclsh", "ci/plain": "true",
	}
	for step, free := range map[string]string{
		`echo "v=$(node -p "require('./package.json').version")" >> $GITHUB_OUTPUT`: "",
		"const app = require('./config/app.json')":                                  "config/app.json",
		"uv run --with-requirements docs/requirements.txt mkdocs build":             "docs/requirements.txt",
		"python - <<EOF\nv = open('src/version.py').read()\nEOF":                    "src/version.py",
		"const text = fs.readFileSync('src/version.ts', 'utf8')":                    "src/version.ts",
		"pytest `\n  src/version.py":                                                "src/version.py",
		"vendor/bin/phpunit; php ./vendor/bin/phpunit":                              "vendor/bin/phpunit",
		"python tests/test_a.py; ruby -Itest test/a_test.rb; node a.test.js":        "tests/test_a.py test/a_test.rb a.test.js",
		"${{ matrix.runner }} src/a.spec.ts":                                        "src/a.spec.ts",
	} {
		t.Run(step, func(t *testing.T) {
			files[".github/workflows/ci.yml"] = fmt.Sprintf("run: %q", step+"\n. ci/vars.env; ci/tool.tcl; ci/plain; execSync('ci/a.sh'); sh('ci/b.sh'); ci/test_all.sh")
			g := guardOfNames(t, files)
			expectCovered(t, g, map[string]string{"": free, "ci": "ci/vars.env ci/tool.tcl ci/plain ci/a.sh ci/b.sh ci/test_all.sh"})
			if g.Classify("/package.json", File).Harmless == nil {
				t.Error("all of package.json is held")
			}
		})
	}
}

func TestACopyOfAManifestPassesUnlessItsHooksRunAScript(t *testing.T) {
	const tools, script = `{"lint-staged": {"*": "eslint"}, "commitlint": {"extends": ["@a/b"]}}`, `{"lint-staged": {"*": "./format.sh"}}`
	g := guardOfNames(t, map[string]string{"a/package.json": tools, "b/package.json": script})
	for _, c := range []struct {
		dir, before, after string
		harmless           bool
	}{
		{"/a/.next/standalone", "", tools, true},
		{"/a/dist", tools, "", true},
		{"/a/dist", tools, `{"lint-staged": {"*": "evil"}}`, false},
		{"/a/dist", script, tools, false},
		{"/a", tools, "", false},
		{"/b/dist", "", script, false},
		{"/b/dist", "", tools, false},
	} {
		if g.Classify(c.dir+"/package.json", File).Harmless(sectionOf(c.before), sectionOf(c.after)) != c.harmless {
			t.Errorf("in %s, from %s to %s is harmless: %v", c.dir, c.before, c.after, !c.harmless)
		}
	}
}
