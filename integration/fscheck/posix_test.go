package fscheck

import (
	"flag"
	"maps"
	"os"
	"slices"
	"testing"

	"github.com/hanwen/go-fuse/v2/posixtest"
	"golang.org/x/sys/unix"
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
		// It expects a process's record locks to exclude each other, and fails on ext4 too.
		if name == "FcntlFlockLocksFile" {
			continue
		}
		t.Run(name, func(t *testing.T) {
			dir := newDir(t)
			if name == "OpenSymlinkRace" && device(t, dir) == device(t, "/etc/passwd") {
				t.Skip("it tells /etc/passwd from its own files by their devices, which are the same")
			}
			posixtest.All[name](t, dir)
		})
	}
}

func device(t *testing.T, path string) uint64 {
	var st unix.Stat_t
	must(t, unix.Stat(path, &st))
	return st.Dev
}
