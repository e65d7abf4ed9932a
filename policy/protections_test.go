package policy

import (
	"math/rand/v2"
	"strings"
	"testing"
)

func TestProtectedNames(t *testing.T) {
	names := NamesOf(ProtectionNames())
	for file, want := range map[string]string{
		"/.envrc":                                "direnv",
		"/packages/web/.EnvRC":                   "direnv",
		"/packages/web/.vscode/tasks.json":       "vscode",
		"/.vscode/extensions.json":               "",
		"/.config/mise.ci.toml":                  "mise",
		"/.pre-commit-config.yaml":               "pre-commit",
		"/.config/lefthook-local.toml":           "lefthook",
		"/cmd/lefthook/lefthook.go":              "",
		"/a/.github/actions/b/action.yml":        "ci",
		"/.gitlab-ci.yml":                        "ci",
		"/Jenkinsfile":                           "ci",
		"/.gitmodules":                           "git",
		"/.run/app.pid":                          "",
		"/.run/app.run.xml":                      "idea",
		"/node_modules/a/.envrc":                 "",
		"/vendor/github.com/a/b/.travis.yml":     "",
		"/.opencode/node_modules/a/index.js":     "opencode",
		"/.git/refs/heads/Jenkinsfile":           "",
		"/.git/logs/refs/heads/update/mise.toml": "",
		"/.git/trees/a/.envrc":                   "direnv",
	} {
		if got, _ := names.Covering(file); got != want {
			t.Errorf("%s is covered by %q, want %q", file, got, want)
		}
	}
}

func TestEveryProtectedNameIsIndexed(t *testing.T) {
	for name, patterns := range protectedNames {
		names := NamesOf([]string{name})
		for pattern := range strings.FieldsSeq(patterns) {
			for _, file := range expandBraces(pattern) {
				if _, ok := names.Covering("/a/" + strings.ReplaceAll(file, "*", "x")); !ok {
					t.Errorf("%s does not cover %s", name, file)
				}
			}
		}
	}
}

func TestDirectoriesThatAreAlikeProtectTheSameNames(t *testing.T) {
	names, random := NamesOf(ProtectionNames()), rand.New(rand.NewPCG(1, 2))
	elements := strings.Fields("a b .envrc .vscode tasks.json .config mise conf.d node_modules vendor bundle x.com pkg mod .git refs .idea")
	randomPath := func() (file string) {
		for range 1 + random.IntN(3) {
			file += "/" + elements[random.IntN(len(elements))]
		}
		return file
	}
	alike := 0
	for range 30_000 {
		a, b, below := randomPath(), randomPath(), randomPath()
		if !names.Alike(a, b) {
			continue
		}
		alike++
		inA, _ := names.Leading(a + below)
		if inB, _ := names.Leading(b + below); inA != inB {
			t.Fatalf("%s has %q in %s, and %q in %s", below, inA, a, inB, b)
		}
	}
	if alike < 1000 {
		t.Errorf("only %d pairs were alike", alike)
	}
}
