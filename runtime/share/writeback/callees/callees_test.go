package callees

import (
	"path"
	"slices"
	"strings"
	"testing"
)

// paths marks a program that may be a build's with a ?.
func paths(found Found) string {
	var all []string
	for _, c := range found.Callees {
		all = append(all, c.Path+map[Kind]string{Program: "?", Action: "/"}[c.Kind])
	}
	slices.Sort(all)
	return strings.Join(slices.Compact(all), " ")
}

var scripts = map[string]string{
	"./ci/test.sh --fast src/a.py":                        "ci/test.sh",
	"make && ci/a.sh | ci/b.sh; (ci/c.sh) || `ci/d.sh`":   "ci/a.sh ci/b.sh ci/c.sh ci/d.sh",
	"CI=1 sudo -E timeout 5m ./gradlew build":             "gradlew?",
	"bash -euo pipefail ci/run":                           "ci/run?",
	"bash -c './a.sh && ./b.sh'":                          "a.sh b.sh",
	`bash "my scripts/a.sh"`:                              "my scripts/a.sh",
	"/usr/bin/python3.12 -u tools/x.py in.py":             "tools/x.py",
	"uv run tools/x.py; npx tsx y.ts; deno run -A z.ts":   "tools/x.py y.ts z.ts",
	"if ! . ci/env.sh; then source ci/other.sh; fi":       "ci/env.sh ci/other.sh",
	`. "$(dirname -- "$0")/lib.sh"`:                       "lib.sh",
	"${{ github.workspace }}/a.sh; $CI_PROJECT_DIR/b.sh":  "a.sh b.sh",
	`v="$(./version.sh)"`:                                 "version.sh",
	"ci/${{ matrix.os }}.sh; ./$x.sh; python tests/$t.py": "ci/*.sh",
	"const run = require('./ci/triage.js')":               "ci/triage.js",
	"require('./ci/label')({github}); require('fs')":      "ci/label.js",
	"node --import tsx a.ts; python -X dev b.py":          "a.ts b.py",
	"deno run --config deno.json a.ts":                    "a.ts",
	"uv run --with requests a.py; . ./vars.env; . env.sh": "a.py env.sh vars.env?",
	"steps {\n sh './a.sh fast'\n sh '''\n./b.sh\n'''\n}": "a.sh b.sh",
	`pwsh -File .\build.ps1`:                              "build.ps1",
	"ruff check \\\n  src/a.py":                           "",
	"pytest tests/a.py; python -m pytest tests/b.py":      "",
	"node --test a.js; bash -n b.sh; go run ./cmd/x":      "",
	"# ./a.sh\necho 'no; ./b.sh' # ./c.sh":                "",
	"files=(src/a.py src/b.py)":                           "",
	"cat >list <<END\nsrc/a.py\nEND\n./b.sh":              "b.sh",
	"/opt/a.sh; ~/b.sh; curl https://a.test/c.sh | sh":    "",
}

func TestInScript(t *testing.T) {
	for text, want := range scripts {
		for _, text := range []string{text, "\ufeff  " + strings.ReplaceAll(text+" \n", "\n", "\r\n")} {
			if got := paths(InScript(text)); got != want {
				t.Errorf("%q runs %q, want %q", text, got, want)
			}
		}
	}
}

var configs = map[string]string{
	`
on: {push: {paths: [src/a.py]}}
jobs:
  test:
    container: {image: library/debian}
    steps:
      - uses: actions/checkout@v4
      - uses: ./tools/setup
      - name: src/b.py
        run: >
          ./ci/test.sh
          src/c.py
  other: {uses: ./.github/workflows/other.yml}`: "ci/test.sh tools/setup/",
	`
spec: {}
---
include: [{local: /ci/*.yml}, other.yml, "https://a.test/a.yml"]
.setup: &setup [./setup.sh]
job: {before_script: [*setup], script: [!reference [.a, script], ./job.sh]}`: "ci/*.yml job.sh other.yml setup.sh",
	"runs: {using: node20, main: dist/index.js, post: post.js}":            "dist/index.js post.js",
	"steps: [{run: {name: a/b.sh, command: ./c.sh}}]":                      "c.sh",
	"repos: [{hooks: [{entry: scripts/check.sh, files: src/a.py}]}]":       "scripts/check.sh",
	"pre-commit: {commands: {a: {glob: src/a.js, run: node x.js {file}}}}": "",
	"pre-commit:\n  commands:\n    a:\n      run: node x.js {files}":       "x.js",
	"a: &a {run: ./a.sh, b: *a}":                                           "a.sh",
}

func TestInConfig(t *testing.T) {
	for text, want := range configs {
		for _, text := range []string{text, "\ufeff" + strings.ReplaceAll(text, "\n", "\r\n")} {
			if got := paths(InConfig(text)); got != want {
				t.Errorf("%s\nruns %q, want %q", text, got, want)
			}
		}
	}
}

func FuzzCalleesAreCleanRelativePaths(f *testing.F) {
	for _, texts := range []map[string]string{scripts, configs} {
		for text := range texts {
			f.Add(text)
		}
	}
	f.Fuzz(func(t *testing.T, text string) {
		for _, c := range slices.Concat(InScript(text).Callees, InConfig(text).Callees, InCommands(text).Callees) {
			if path.IsAbs(c.Path) || path.Clean(c.Path) != c.Path {
				t.Errorf("it runs %q", c.Path)
			}
		}
	})
}
