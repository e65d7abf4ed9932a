package fscheck

import (
	"flag"
	"maps"
	"os"
	"slices"
	"testing"

	"github.com/hanwen/go-fuse/v2/posixtest"
)

var top = flag.String("dir", "", "where to make files, and leave them")

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newDir(t *testing.T) string {
	t.Helper()
	if *top == "" {
		return t.TempDir()
	}
	dir, err := os.MkdirTemp(*top, "check") //nolint:usetesting // the host looks at it afterwards
	must(t, err)
	return dir
}

func TestPOSIX(t *testing.T) {
	for _, name := range slices.Sorted(maps.Keys(posixtest.All)) {
		t.Run(name, func(t *testing.T) { posixtest.All[name](t, newDir(t)) })
	}
}
