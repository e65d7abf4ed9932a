// Package sharetest gives the file server's fuzz targets a tree of files that is made once, and repaired after each input.
// Making and removing a tree on disk takes many times as long as an input's requests do.
package sharetest

import (
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	"github.com/sirupsen/logrus"
	"golang.org/x/sys/unix"
)

// LinkTo starts the contents of a symbolic link, and is followed by its target. In that, $TOP is the tree's directory.
const LinkTo = "-> "

// Tree is in memory if the machine has /dev/shm.
type Tree struct {
	Dir string
	// contents and states go by the paths below Dir. A directory's ends in /, and Dir's own is "./".
	contents map[string]string
	states   map[string]state
	// paths has each directory before what is in it.
	paths []string
	top   int
}

// state changes with anything that is done to an entry, since its modification time is set to long ago.
type state struct {
	inode, links uint64
	mode, uid    uint32
	size         int64
	mtime, ctime unix.Timespec
}

// NewTree takes the contents of files by their paths. A path that ends in / is an empty directory.
// It also silences the log, in which a refusal takes longer than its request, and has the small heap collected less often.
func NewTree(tb testing.TB, contents map[string]string) *Tree {
	tb.Helper()
	log := logrus.StandardLogger()
	level := log.GetLevel()
	log.SetLevel(logrus.PanicLevel)
	gcPercent := debug.SetGCPercent(1000)
	tb.Cleanup(func() {
		log.SetLevel(level)
		debug.SetGCPercent(gcPercent)
	})
	dir, err := os.MkdirTemp("/dev/shm", "sharetest") //nolint:usetesting // that would be on disk
	if err != nil {
		dir = tb.TempDir()
	}
	t := &Tree{Dir: dir, contents: maps.Clone(contents), states: map[string]state{}}
	for name := range contents {
		for name = path.Dir(strings.TrimSuffix(name, "/")); name != "."; name = path.Dir(name) {
			t.contents[name+"/"] = ""
		}
	}
	t.paths = append([]string{"./"}, slices.Sorted(maps.Keys(t.contents))...)
	if t.top, err = unix.Open(dir, unix.O_PATH|unix.O_CLOEXEC, 0); err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() {
		unix.Close(t.top)
		if err := removeAll(dir); err != nil {
			tb.Error(err)
		}
	})
	t.Repair(tb, t.paths)
	return t
}

func (t *Tree) stateOf(name string) state {
	var st unix.Stat_t
	if unix.Fstatat(t.top, strings.TrimSuffix(name, "/"), &st, unix.AT_SYMLINK_NOFOLLOW) != nil {
		return state{}
	}
	return state{st.Ino, uint64(st.Nlink), st.Mode, st.Uid, st.Size, st.Mtim, st.Ctim} //nolint:unconvert // it differs by architecture
}

// Changed returns the paths that have changed since the last repair. A new entry is a change to its directory.
func (t *Tree) Changed() (paths []string) {
	for _, name := range t.paths {
		if t.stateOf(name) != t.states[name] {
			paths = append(paths, name)
		}
	}
	return paths
}

// Repair takes what Changed has returned, and puts the tree back as it was.
func (t *Tree) Repair(tb testing.TB, changed []string) {
	tb.Helper()
	for len(changed) > 0 {
		for _, name := range changed {
			if err := t.remake(name); err != nil {
				tb.Fatalf("repair %s: %v", name, err)
			}
		}
		// That has changed their directories too, and emptied any that had to be made again.
		var missing []string
		for _, name := range t.Changed() {
			if unix.UtimesNanoAt(t.top, name, []unix.Timespec{{Sec: 1e9}, {Sec: 1e9, Nsec: 123456789}}, unix.AT_SYMLINK_NOFOLLOW) != nil {
				missing = append(missing, name)
			}
			t.states[name] = t.stateOf(name)
		}
		if slices.Equal(missing, changed) {
			tb.Fatalf("%q cannot be repaired", missing)
		}
		changed = missing
	}
}

func (t *Tree) remake(name string) error {
	now, before := t.stateOf(name), t.states[name]
	if name == "./" || strings.HasSuffix(name, "/") && now != (state{}) && now.inode == before.inode && now.mode == before.mode && now.uid == before.uid {
		return t.removeStrays(name)
	}
	if err := removeAll(path.Join(t.Dir, name)); err != nil {
		return err
	}
	return create(t.Dir, name, t.contents[name])
}

func create(top, name, contents string) error {
	file := path.Join(top, name)
	if target, ok := strings.CutPrefix(contents, LinkTo); ok {
		return os.Symlink(strings.ReplaceAll(target, "$TOP", top), file)
	} else if strings.HasSuffix(name, "/") {
		return os.MkdirAll(file, 0o755)
	}
	return os.WriteFile(file, []byte(contents), 0o644)
}

// Write makes the files of a tree in a directory, for a test that needs them once.
func Write(tb testing.TB, top string, contents map[string]string) {
	tb.Helper()
	for name, text := range contents {
		if err := os.MkdirAll(path.Dir(path.Join(top, name)), 0o755); err != nil {
			tb.Fatal(err)
		}
		if err := create(top, name, text); err != nil {
			tb.Fatal(err)
		}
	}
}

func (t *Tree) removeStrays(dir string) error {
	entries, err := os.ReadDir(path.Join(t.Dir, dir))
	for i := 0; err == nil && i < len(entries); i++ {
		name := path.Join(dir, entries[i].Name())
		if entries[i].IsDir() {
			name += "/"
		}
		if _, isKnown := t.contents[name]; !isKnown {
			err = removeAll(path.Join(t.Dir, name))
		}
	}
	return err
}

// removeAll also removes directories whose modes keep their owner out.
func removeAll(file string) error {
	if os.RemoveAll(file) == nil {
		return nil
	}
	_ = filepath.WalkDir(file, func(name string, entry fs.DirEntry, _ error) error { // the removal reports what is left
		if entry != nil && entry.IsDir() {
			_ = os.Chmod(name, 0o700)
		}
		return nil
	})
	return os.RemoveAll(file)
}
