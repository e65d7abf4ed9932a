package commands

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/agentvm/agentvm/internal/disktest"
	"github.com/agentvm/agentvm/launcher/inside"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func expectText(t *testing.T, path, want string) {
	t.Helper()
	if got, err := os.ReadFile(path); string(got) != want {
		t.Errorf("%s has %q, %v; want %q", path, got, err, want)
	}
}

func TestADamagedRecordLosesNoSavedFile(t *testing.T) {
	files := []inside.File{{Path: "own", Data: []byte("temporary"), Temporary: true}}
	for _, damaged := range disktest.Damaged([]byte(`{"own": "0 0"}`)) {
		home := t.TempDir()
		must(t, os.WriteFile(home+"/own", []byte("the home's"), 0o600))
		must(t, putFiles(home, files))
		must(t, os.WriteFile(filepath.Join(home, furnishedFile), damaged, 0o600))
		must(t, putFiles(home, files))
		expectText(t, home+"/own", "temporary")
		must(t, putFiles(home, nil))
		expectText(t, home+"/own", "the home's")
	}
}

func TestAFileThatCannotBeSavedIsNotReplaced(t *testing.T) {
	home := t.TempDir()
	name := strings.Repeat("x", 250) // too long for the suffix
	must(t, os.WriteFile(filepath.Join(home, name), []byte("the home's"), 0o600))
	if putFiles(home, []inside.File{{Path: name, Data: []byte("temporary"), Temporary: true}}) == nil {
		t.Error("there is no error")
	}
	expectText(t, filepath.Join(home, name), "the home's")
}

func TestAFullDiskKeepsTheHomesFiles(t *testing.T) {
	disktest.Run(t, func(disk disktest.Disk) {
		version := func(text string) []inside.File { return []inside.File{{Path: "settings", Data: []byte(text)}} }
		must(t, putFiles(disk.Dir, version("first")))
		free := disk.Fill()
		if putFiles(disk.Dir, version("second")) == nil {
			t.Error("there is no error")
		}
		expectText(t, disk.Dir+"/settings", "first")
		free()
		must(t, putFiles(disk.Dir, version("second")))
		expectText(t, disk.Dir+"/settings", "second")
	})
}
