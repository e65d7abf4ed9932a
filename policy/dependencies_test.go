package policy

import "testing"

func TestInDependencies(t *testing.T) {
	for file, want := range map[string]bool{
		"":                                  false,
		"/node_modules":                     false,
		"/node_modules/":                    true,
		"node_modules/a":                    true,
		"/web/node_modules/a/.git/config":   true,
		"/my_node_modules/a":                false,
		"/node_modules.old/a":               false,
		"/.venv/lib/py/site-packages/a.py":  true,
		"/vendor/bundle/a":                  true,
		"/vendor/bundle":                    false,
		"/vendor/a":                         false,
		"/vendor/github.com/a/b/c.go":       true,
		"/vendor/llama.cpp/a":               false,
		"/.go/pkg/mod/golang.org/x/a":       true,
		"/.go/pkg/mod/cache/download/a":     true,
		"/pkg/mod/mod.go":                   false,
		"/pkg/mod/parse/parse.go":           false,
		"/.git/refs/heads/node_modules/fix": false,
	} {
		if got := InDependencies(file); got != want {
			t.Errorf("InDependencies(%q) = %v", file, got)
		}
	}
}
