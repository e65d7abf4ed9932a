package commands

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/agentvm/agentvm/launcher/inside"
)

func TestTemporaryFileGivesItsPlaceBack(t *testing.T) {
	home, given := t.TempDir(), map[string]string{}
	write := func(name, text string) {
		if err := os.WriteFile(filepath.Join(home, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	write("own", "the home's")
	both := []inside.File{{Path: "own", Temporary: true}, {Path: "new", Temporary: true}}
	for _, files := range [][]inside.File{both, both, nil} {
		if err := swapTemporary(home, files, given); err != nil {
			t.Fatal(err)
		}
		for _, file := range files {
			write(file.Path, "temporary")
		}
	}
	text, _ := os.ReadFile(filepath.Join(home, "own"))
	if entries, _ := os.ReadDir(home); len(entries) != 1 || string(text) != "the home's" || len(given) > 0 {
		t.Errorf("the home has %v with %q, and the record %v", entries, text, given)
	}
}
