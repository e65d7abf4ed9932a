package tree

import (
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"testing"
	"testing/fstest"
)

func TestCopy(t *testing.T) {
	from := t.TempDir()
	if err := os.CopyFS(from, fstest.MapFS{"a.txt": {}, "b.txt": {}, "src/c.go": {}, "src/deep/d.log": {}, "src/deep/keep.log": {}}); err != nil {
		t.Fatal(err)
	}
	if err := os.Symlink("/etc", from+"/out"); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct{ pattern, to, want string }{
		{"a.txt", "/renamed", "renamed"},
		{"a.txt", "/dir/", "dir/a.txt"},
		{"*.txt", "/", "a.txt b.txt"},
		{"./src/", "/app", "app/c.go app/deep/keep.log"},
		{".", "/", "a.txt b.txt out src/c.go src/deep/keep.log"},
		{"../../a.txt", "/", "a.txt"},
		{"none*", "/", ""},
		{"missing", "/", "error"},
		{"out/passwd", "/", "error"},
	} {
		var (
			archive bytes.Buffer
			files   []string
		)
		to := t.TempDir()
		if (Selection{Root: from, Patterns: []string{c.pattern}, Ignore: []string{"**/*.log", "!**/keep.log"}}).Pack(&archive) != nil {
			files = []string{"error"}
		} else if err := (Target{Path: to + c.to, Owner: fmt.Sprintf("%d:%d", os.Getuid(), os.Getgid())}).Unpack(&archive); err != nil {
			t.Fatal(err)
		}
		_ = fs.WalkDir(os.DirFS(to), ".", func(path string, entry fs.DirEntry, err error) error {
			if !entry.IsDir() {
				files = append(files, path)
			}
			return err
		})
		if got := strings.Join(files, " "); got != c.want {
			t.Errorf("COPY %s %s: got %q, want %q", c.pattern, c.to, got, c.want)
		}
	}
}
