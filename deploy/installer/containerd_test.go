package main

import (
	"os"
	"testing"
)

func TestTheBackupOutlastsARestoreThatFails(t *testing.T) {
	path := t.TempDir() + "/config.toml"
	if err := os.Mkdir(path, 0o700); err != nil { // no file can replace it
		t.Fatal(err)
	}
	if err := os.WriteFile(path+backupSuffix, []byte("good"), 0o600); err != nil {
		t.Fatal(err)
	}
	err := restoreConfig(t.Context(), path, []byte("good"))
	if kept, _ := os.ReadFile(path + backupSuffix); err == nil || string(kept) != "good" {
		t.Errorf("got %v, and the backup is %q", err, kept)
	}
}
