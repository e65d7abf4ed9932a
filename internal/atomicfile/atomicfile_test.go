package atomicfile

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/internal/disktest"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// onBoth runs a test in an empty directory below parent, with O_TMPFILE and without.
func onBoth(t *testing.T, parent string, test func(t *testing.T, dir string)) {
	run := func(name string) {
		t.Run(name, func(t *testing.T) {
			must(t, os.Mkdir(filepath.Join(parent, name), 0o700))
			test(t, filepath.Join(parent, name))
		})
	}
	run("unnamed")
	saved := openUnnamed
	defer func() { openUnnamed = saved }()
	openUnnamed = func(int, uint32) (int, error) { return -1, unix.EOPNOTSUPP }
	run("named")
}

func wantNames(t *testing.T, dir string, want ...string) {
	t.Helper()
	got, err := fs.Glob(os.DirFS(dir), "*")
	if err != nil || !slices.Equal(got, want) {
		t.Fatalf("the directory has %q, %v; want %q", got, err, want)
	}
}

func wantText(t *testing.T, path, want string) {
	t.Helper()
	if got, err := os.ReadFile(path); err != nil || string(got) != want {
		t.Fatalf("%s has %q, %v; want %q", path, got, err, want)
	}
}

func descriptor(t *testing.T, dir string) int {
	f, err := os.Open(dir)
	must(t, err)
	t.Cleanup(func() { f.Close() })
	return int(f.Fd())
}

func TestWriteReplacesWithTheExactMode(t *testing.T) {
	defer unix.Umask(unix.Umask(0o077))
	onBoth(t, t.TempDir(), func(t *testing.T, dir string) {
		path := filepath.Join(dir, "f")
		for _, text := range []string{"first", "second"} {
			must(t, Write(path, []byte(text), 0o644))
			wantText(t, path, text)
		}
		if info, err := os.Stat(path); err != nil || info.Mode() != 0o644 {
			t.Error(info, err)
		}
		wantNames(t, dir, "f")
	})
}

func TestAFullDiskKeepsTheOldFile(t *testing.T) {
	disktest.Run(t, func(disk disktest.Disk) {
		onBoth(t, disk.Dir, func(t *testing.T, dir string) {
			must(t, Write(dir+"/old", []byte("old"), 0o600))
			defer disk.Fill()()
			for _, name := range []string{"old", "new"} {
				if err := Write(dir+"/"+name, []byte("new"), 0o600); !errors.Is(err, unix.ENOSPC) || err.Error() != "write "+dir+"/"+name+": no space left on device" {
					t.Error(err)
				}
			}
			wantText(t, dir+"/old", "old")
			wantNames(t, dir, "old")
		})
	})
}

func TestCloseDiscardsAndCommitNewKeeps(t *testing.T) {
	onBoth(t, t.TempDir(), func(t *testing.T, dir string) {
		start := func(text string) *File {
			f, err := CreateAt(descriptor(t, dir), "f", 0o600)
			must(t, err)
			_, err = f.WriteString(text)
			must(t, err)
			return f
		}
		must(t, start("discarded").Close())
		wantNames(t, dir)
		must(t, start("first").CommitNew())
		if err := start("second").CommitNew(); !errors.Is(err, fs.ErrExist) {
			t.Error(err)
		}
		wantText(t, dir+"/f", "first")
		wantNames(t, dir, "f")
	})
}

func TestAbandonedDraftsAreRemoved(t *testing.T) {
	onBoth(t, t.TempDir(), func(t *testing.T, dir string) {
		abandon := func() { must(t, os.WriteFile(filepath.Join(dir, nthDraft(0, "f", 0).name), []byte("half"), 0o400)) }
		for range 2 { // the target is new, and then it is not
			abandon()
			must(t, Write(dir+"/f", []byte("whole"), 0o600))
			wantNames(t, dir, "f")
		}
		abandon()
		must(t, os.Symlink("f", filepath.Join(dir, nthDraft(0, "f", 1).name)))
		SweepAt(descriptor(t, dir), "f")
		wantNames(t, dir, "f")
		wantText(t, dir+"/f", "whole")
	})
}

func TestConcurrentWritersNeverMix(t *testing.T) {
	onBoth(t, t.TempDir(), func(t *testing.T, dir string) {
		var group sync.WaitGroup
		top := descriptor(t, dir)
		for writer := range byte(8) {
			group.Go(func() {
				for range 20 {
					if err := Write(dir+"/f", bytes.Repeat([]byte{writer}, 5000), 0o600); err != nil {
						t.Error(err)
					}
					SweepAt(top, "f")
					if got, err := os.ReadFile(dir + "/f"); err != nil || len(got) != 5000 || bytes.Count(got, got[:1]) != 5000 {
						t.Error("a mixed file of", len(got), "bytes:", err)
					}
				}
			})
		}
		group.Wait()
		wantNames(t, dir, "f")
	})
}

func TestNoLinkLeadsOut(t *testing.T) {
	dir, outside := t.TempDir(), t.TempDir()
	must(t, os.Symlink(outside, dir+"/out"))
	must(t, os.Symlink(outside+"/f", dir+"/f"))
	root, err := os.OpenRoot(dir)
	must(t, err)
	defer root.Close()
	for _, name := range []string{"out/f", "../f"} {
		_, err := CreateAt(descriptor(t, dir), name, 0o600)
		if err == nil || WriteIn(root, name, nil, 0o600) == nil || SymlinkAt("x", descriptor(t, dir), name, nil) == nil {
			t.Error(name, "was written")
		}
	}
	must(t, WriteIn(root, "f", []byte("inside"), 0o600))
	wantNames(t, outside)
	must(t, SymlinkAt("f", descriptor(t, dir), "out", nil))
	wantText(t, dir+"/out", "inside")
	wantNames(t, dir, "f", "out")
}

func TestStagingOnAnyMount(t *testing.T) {
	disktest.Run(t, func(disk disktest.Disk) {
		dir := t.TempDir()
		must(t, Write(dir+"/f", nil, 0o600))
		for _, staging := range []string{t.TempDir(), disk.Dir} {
			f, err := Create(dir+"/f", 0o600)
			must(t, err)
			f.StageIn(descriptor(t, staging))
			_, err = f.WriteString(staging)
			must(t, err)
			wantNames(t, dir, "f")
			must(t, f.Commit())
			wantText(t, dir+"/f", staging)
			wantNames(t, staging)
		}
	})
}

func TestCreateWithUmask(t *testing.T) {
	defer unix.Umask(unix.Umask(0o027))
	onBoth(t, t.TempDir(), func(t *testing.T, dir string) {
		f, err := CreateWithUmask(descriptor(t, dir), "f", 0o777)
		must(t, err)
		must(t, f.CommitData(nil))
		if info, err := os.Stat(dir + "/f"); err != nil || info.Mode() != 0o750 {
			t.Error(info, err)
		}
	})
}

func TestAGuestsDraftHasAnotherName(t *testing.T) {
	d, err := claim(0, "f", func(d draft) error {
		if IsDraft(d.name) {
			return unix.EPERM
		}
		return nil
	})
	if err != nil || !strings.HasPrefix(d.name, guestPrefix) {
		t.Error(d, err)
	}
}
