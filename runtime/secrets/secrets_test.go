package secrets

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/agentvm/agentvm/policy"
)

func newTestVault() (*Vault, *Set) {
	published := new(Set)
	rules := []policy.Secret{{Name: "KEY", Declared: true}, {Name: "KNOWN"}, {Name: "CUT", Declared: true, Removed: true}}
	return NewVault(rules, func(s Set) error { *published = s; return nil }), published
}

func TestVariables(t *testing.T) {
	const key, cut = "ghp_0123456789abcdef", "cut-cut-cut-cut"
	v, published := newTestVault()
	process := &specs.Process{Env: []string{"KEY=" + key + "\r", "KNOWN=none", "CUT=" + cut, "URL=https://" + key + "@a.test"}, Args: []string{"--key=" + key, cut}}
	if err := v.TakeVariables(process.Env); err != nil {
		t.Fatal(err)
	}
	v.Hide(process)
	placeholder, shown := (*published)[0].Values[0].Placeholder, fmt.Sprint(process.Env, process.Args)
	if strings.Contains(shown, key[4:]) || strings.Contains(shown, cut) || strings.Count(shown, placeholder) != 3 ||
		!strings.HasPrefix(placeholder, "ghp_") || len(placeholder) != len(key) || process.Env[1] != "KNOWN=none" {
		t.Errorf("the guest gets %s", shown)
	}
	for entry, want := range map[string]string{"KEY=short": "has 5 bytes", "KEY=two\nlines of it": "a line break", "KNOWN=" + strings.Repeat("x", 9000): "needs 8 to 8192"} {
		if err := v.TakeVariables([]string{entry}); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), entry[6:]) {
			t.Errorf("%.20q: got the error %v, want %q", entry, err, want)
		}
	}
	var err error
	for i := 0; err == nil && i < 2*maxValues; i++ {
		err = v.TakeVariables([]string{fmt.Sprint("KEY=value-number-", i)})
	}
	if err == nil || !strings.Contains(err.Error(), "one too many") {
		t.Errorf("got the error %v", err)
	}
}

func TestMirror(t *testing.T) {
	source, outside := t.TempDir(), filepath.Join(t.TempDir(), "outside")
	write := func(path, text string) {
		t.Helper()
		if err := os.WriteFile(path, []byte(text), 0o640); err != nil {
			t.Fatal(err)
		}
	}
	write(outside, "the host's own")
	write(source+"/other", "")
	if err := os.Symlink(outside, source+"/link"); err != nil {
		t.Fatal(err)
	}
	v, published := newTestVault()
	m := &Mirror{Path: t.TempDir() + "/copy", Files: []File{{Secret: "KEY", Path: "key", Origin: "origin"}}, Open: func() (*os.File, error) { return os.Open(source) }}
	// A file can be updated any number of times, and the first placeholder is in a variable.
	var first string
	for i := range 2 * maxValues {
		value := fmt.Sprint("value-number-", i)
		write(source+"/key", value+"\n")
		if i > 0 {
			// The next value, which is about to be renamed.
			write(source+"/key.new", "not-known-yet")
			write(source+"/other", "not-known-yet")
		}
		placeholders, err := m.Read(v, i == 0)
		if err == nil {
			err = m.Write(v.Scrubber())
		}
		if got, _ := os.ReadFile(m.Path + "/key"); err != nil || string(got) != placeholders["KEY"]+"\n" {
			t.Fatalf("the copy holds %q, %v", got, err)
		}
		if i == 0 {
			first = placeholders["KEY"]
		}
		if oldest := (*published)[0].Values[0]; oldest.Placeholder != first || oldest.Current != value {
			t.Fatalf("after %s the first placeholder has %+v", value, oldest)
		}
	}
	if entries, _ := os.ReadDir(m.Path); len(entries) != 2 {
		t.Errorf("the copy has %v", entries)
	} else if info, _ := entries[0].Info(); info.Mode() != 0o640 {
		t.Errorf("the copy has the mode %s", info.Mode())
	}
	if other, err := os.ReadFile(m.Path + "/other"); err != nil || len(other) > 0 {
		t.Errorf("the copy of the other file holds %q, %v", other, err)
	}
	write(source+"/large", strings.Repeat("x", maxVolumeBytes))
	if _, err := m.Read(v, false); err == nil || !strings.Contains(err.Error(), "mount the secret by itself") {
		t.Errorf("got the error %v", err)
	}
}
