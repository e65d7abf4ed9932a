package exportfs

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/internal/journal"
	"github.com/agentvm/agentvm/internal/journal/restore"
	"github.com/agentvm/agentvm/policy"
)

// journaledGuest has one volume, whose changes are kept. Its requests go by path, and return the guest's error.
type journaledGuest struct {
	*guest
	dir   string
	store journal.Store
	lease *journal.Lease
	top   uint64
}

const roomyLimit = 1 << 30

func newJournaledGuest(t testing.TB, dir string, store journal.Store, limit int64, options Options) *journaledGuest {
	g := &journaledGuest{guest: newGuest(t), dir: dir, store: store}
	root, err := os.Open(dir)
	must(t, err)
	defer root.Close()
	info, err := root.Stat()
	must(t, err)
	g.lease, err = store.Create(journal.Header{Sandbox: "box", Tier: policy.Owner, Mounts: []journal.Mount{{Path: dir, IsFile: !info.IsDir()}}})
	must(t, err)
	segments, marks, err := g.lease.Files()
	must(t, err)
	g.server.KeepJournal(segments, marks, limit)
	var heldDir *os.File
	if options.Undo, options.Destination = (&Undo{HostPath: dir}), "/src"; info.IsDir() {
		options.HostPath = dir
	}
	if len(options.Protections) > 0 || options.HideCredentials {
		heldDir, err = os.Open(t.TempDir())
		must(t, err)
		defer heldDir.Close()
	}
	must(t, g.server.Export("volume", root, heldDir, options))
	t.Cleanup(g.stop)
	g.top = g.walk(fuse.FUSE_ROOT_ID, "volume")
	return g
}

func (g *journaledGuest) stop() {
	if g.lease != nil {
		g.server.Withdraw("volume")
		g.server.fs.recorder.Close()
		g.lease.Release()
		g.lease = nil
	}
}

// run does something as one run.
func (g *journaledGuest) run(f func()) *journal.Run {
	g.t.Helper()
	running, err := g.store.Begin("box", []string{"test"})
	must(g.t, err)
	f()
	run, err := running.End()
	must(g.t, err)
	return run
}

func (g *journaledGuest) find(file string) (node uint64, errno unix.Errno) {
	node = g.top
	for name := range strings.SplitSeq(file, "/") {
		if name == "." {
			continue
		}
		var reply []byte
		if reply, errno = g.send(opLookup, node, text(name)); errno != 0 {
			return 0, errno
		}
		node = le.Uint64(reply)
	}
	return node, 0
}

// at sends a request to the node at a path.
func (g *journaledGuest) at(file string, opcode uint32, body ...[]byte) unix.Errno {
	node, errno := g.find(file)
	if errno == 0 {
		_, errno = g.send(opcode, node, body...)
	}
	return errno
}

// in sends a request for a name to its directory.
func (g *journaledGuest) in(file string, opcode uint32, head ...[]byte) unix.Errno {
	return g.at(path.Dir(file), opcode, append(head, text(path.Base(file)))...)
}

// opened calls f with a file that is open for reading and writing, and makes the file if it has to.
func (g *journaledGuest) opened(file string, f func(node, handle uint64) unix.Errno) (errno unix.Errno) {
	var node uint64
	var reply []byte
	for range 2 {
		if node, errno = g.find(file); errno == 0 {
			reply, errno = g.send(opOpen, node, u32(unix.O_RDWR, 0))
		} else if node, errno = g.find(path.Dir(file)); errno == 0 {
			if reply, errno = g.send(opCreate, node, u32(unix.O_RDWR, 0o644, 0, 0), text(path.Base(file))); errno == 0 {
				node, reply = le.Uint64(reply), reply[len(reply)-16:]
			}
		}
		if errno != unix.ESTALE {
			break
		}
	}
	if errno != 0 {
		return errno
	}
	handle := le.Uint64(reply)
	defer g.send(opRelease, node, u64(handle, 0, 0))
	return f(node, handle)
}

func (g *journaledGuest) writeAt(file string, offset int64, flags uint32, data string) unix.Errno {
	return g.opened(file, func(node, handle uint64) unix.Errno {
		_, errno := g.send(opWrite, node, slices.Concat(u64(handle, uint64(offset)), u32(uint32(len(data)), 0), u64(0), u32(flags, 0)), []byte(data))
		return errno
	})
}

// save replaces a file's contents in place.
func (g *journaledGuest) save(file, data string) unix.Errno {
	return g.opened(file, func(node, handle uint64) unix.Errno {
		_, errno := g.send(opSetattr, node, setattr(fuse.FATTR_SIZE, 0))
		if errno == 0 {
			_, errno = g.send(opWrite, node, transfer(handle, 0, len(data)), []byte(data))
		}
		return errno
	})
}

func (g *journaledGuest) mkdir(dir string) unix.Errno { return g.in(dir, opMkdir, u32(0o755, 0)) }

func (g *journaledGuest) symlink(target, file string) unix.Errno {
	return g.at(path.Dir(file), opSymlink, slices.Concat(text(path.Base(file)), text(target)))
}

func (g *journaledGuest) hardLink(from, to string) unix.Errno {
	node, errno := g.find(from)
	if errno != 0 {
		return errno
	}
	return g.in(to, opLink, u64(node))
}

func (g *journaledGuest) move(from, to string, flags uint32) unix.Errno {
	dir, errno := g.find(path.Dir(to))
	if errno != 0 {
		return errno
	}
	return g.at(path.Dir(from), opRename2, slices.Concat(u64(dir), u32(flags, 0)), slices.Concat(text(path.Base(from)), text(path.Base(to))))
}

// removeAll goes on after an error, as rm -rf does, and returns the last.
func (g *journaledGuest) removeAll(file string) unix.Errno {
	if info, err := os.Lstat(filepath.Join(g.dir, file)); err != nil || !info.IsDir() {
		return g.in(file, opUnlink)
	}
	entries, _ := os.ReadDir(filepath.Join(g.dir, file)) // removing the directory then fails
	for _, entry := range entries {
		g.removeAll(file + "/" + entry.Name())
	}
	return g.in(file, opRmdir)
}

func (g *journaledGuest) ok(results ...unix.Errno) {
	g.t.Helper()
	for i, errno := range results {
		if errno != 0 {
			g.t.Fatalf("request %d: %v", i, errno)
		}
	}
}

// snapshot describes each path below a directory: its mode, owner, contents, attributes and the first name of its inode.
type snapshot map[string]string

func takeSnapshot(t testing.TB, dir string) snapshot {
	t.Helper()
	all, firstNames := snapshot{}, map[uint64]string{}
	must(t, filepath.WalkDir(dir, func(file string, _ fs.DirEntry, err error) error {
		var st unix.Stat_t
		if err != nil {
			return err
		}
		must(t, unix.Lstat(file, &st))
		name := strings.TrimPrefix(file, dir)
		if _, ok := firstNames[st.Ino]; !ok {
			firstNames[st.Ino] = name
		}
		target, _ := os.Readlink(file) // most are no links
		all[name] = fmt.Sprintf("%o %d:%d = %s -> %s", st.Mode, st.Uid, st.Gid, firstNames[st.Ino], target)
		if st.Mode&unix.S_IFMT == unix.S_IFREG {
			all[name] += " " + digestOf(t, file)
		}
		value := make([]byte, 64)
		if n, err := unix.Lgetxattr(file, "user.tag", value); err == nil {
			all[name] += " tag " + string(value[:n])
		}
		return nil
	}))
	return all
}

func digestOf(t testing.TB, file string) string {
	t.Helper()
	data, err := os.ReadFile(file)
	must(t, err)
	return fmt.Sprintf("%d bytes %.6x", len(data), sha256.Sum256(data))
}

func (want snapshot) expect(t testing.TB, dir, when string) {
	t.Helper()
	got, all := takeSnapshot(t, dir), maps.Clone(want)
	maps.Copy(all, got)
	for _, name := range slices.Sorted(maps.Keys(all)) {
		if got[name] != want[name] {
			t.Errorf("%s, %q is %q, want %q", when, name, got[name], want[name])
		}
	}
	if t.Failed() {
		t.FailNow()
	}
}

// tryUndo returns the steps as they turned out.
func tryUndo(t testing.TB, store journal.Store, run *journal.Run, paths ...string) ([]*restore.Step, *journal.Run, error) {
	t.Helper()
	runs, unreadable, err := store.Runs()
	if err != nil || len(unreadable) > 0 {
		t.Fatal(err, unreadable)
	}
	tree, err := restore.Open(run, runs)
	must(t, err)
	defer tree.Close()
	plan := tree.Plan(paths)
	result, err := plan.Apply(store)
	return plan.Steps(), result, err
}

// undoAll expects nothing to be kept.
func undoAll(t testing.TB, store journal.Store, run *journal.Run) *journal.Run {
	t.Helper()
	steps, result, err := tryUndo(t, store, run)
	must(t, err)
	for _, s := range steps {
		if s.Reason != "" {
			t.Errorf("%s %s: %s", s.Action, s.Path, s.Reason)
		}
	}
	return result
}

// vandal makes random changes to a small set of names, so that they often meet.
type vandal struct {
	*rand.Rand
	// large is the size of the file that is saved by ranges, if there is one.
	large int64
	log   []string
}

func newVandal(seed uint64, large int64) *vandal {
	return &vandal{Rand: rand.New(rand.NewPCG(seed, 1)), large: large}
}

func (v *vandal) name() string {
	parts := make([]string, 1+v.IntN(3))
	for i := range parts {
		parts[i] = []string{"a", "b", "c", "d e"}[v.IntN(4)]
	}
	return strings.Join(parts, "/")
}

// existing returns a path that is there, most of the time.
func (v *vandal) existing(dir string) string {
	file := v.name()
	for try := 0; try < 8; try++ {
		if _, err := os.Lstat(dir + "/" + file); err == nil {
			break
		}
		file = v.name()
	}
	return file
}

func (v *vandal) text() string {
	return strings.Repeat(fmt.Sprint(v.Uint32(), "\n"), v.IntN(4)*v.IntN(300))
}

func (v *vandal) offset() int64 { return v.Int64N(1 + []int64{10, 5000, v.large + 100}[v.IntN(3)]) }

// populate makes a project. Most of what it tries has no directory, or one in the way.
func (v *vandal) populate(t testing.TB, dir string) {
	must(t, os.MkdirAll(dir+"/a/b", 0o755))
	if v.large > 0 {
		file, err := os.Create(dir + "/" + []string{"c", "a/c"}[v.IntN(2)])
		must(t, err)
		for offset := int64(0); offset < v.large; offset += v.Int64N(v.large / 4) {
			_, err := file.WriteAt([]byte(v.text()), offset)
			must(t, err)
		}
		must(t, file.Truncate(v.large))
		must(t, file.Close())
	}
	for range 40 {
		file := dir + "/" + v.name()
		if _, err := os.Lstat(file); err == nil {
			continue
		}
		switch v.IntN(8) {
		case 0, 1, 2:
			_ = os.Mkdir(file, 0o750)
		case 3:
			_ = os.Symlink("nowhere"+v.name(), file)
		case 4:
			_ = os.Link(dir+"/"+v.existing(dir), file)
		default:
			if os.WriteFile(file, []byte(v.text()), 0o640) == nil && v.IntN(4) == 0 {
				_ = unix.Setxattr(file, "user.tag", []byte("first"), 0)
			}
		}
	}
}

// strike sends one change, which may well fail.
func (v *vandal) strike(g *journaledGuest) unix.Errno {
	old, other, fresh := v.existing(g.dir), v.existing(g.dir), v.name()
	changes := []struct {
		name string
		do   func() unix.Errno
	}{
		{"create", func() unix.Errno { return g.save(fresh, v.text()) }},
		{"save", func() unix.Errno { return g.save(old, v.text()) }},
		{"patch", func() unix.Errno { return g.writeAt(old, v.offset(), 0, v.text()) }},
		{"write at the position", func() unix.Errno { return g.writeAt(old, -1, 0, v.text()) }},
		{"append", func() unix.Errno { return g.writeAt(old, 0, unix.O_APPEND, v.text()) }},
		{"truncate", func() unix.Errno { return g.at(old, opSetattr, setattr(fuse.FATTR_SIZE, uint32(v.offset()))) }},
		{"fallocate", func() unix.Errno {
			mode := []uint32{0, unix.FALLOC_FL_PUNCH_HOLE | unix.FALLOC_FL_KEEP_SIZE, unix.FALLOC_FL_ZERO_RANGE, unix.FALLOC_FL_COLLAPSE_RANGE}[v.IntN(4)]
			return g.opened(old, func(node, handle uint64) unix.Errno {
				_, errno := g.send(opFallocate, node, slices.Concat(u64(handle, uint64(v.offset()&^4095), 8192), u32(mode, 0)))
				return errno
			})
		}},
		{"copy", func() unix.Errno {
			return g.opened(other, func(from, source uint64) unix.Errno {
				return g.opened(old, func(to, target uint64) unix.Errno {
					_, errno := g.send(opCopyFileRange, from, u64(source, 0, to, target, uint64(v.offset()), 3000, 0))
					return errno
				})
			})
		}},
		{"mkdir", func() unix.Errno { return g.mkdir(fresh) }},
		{"mkfifo", func() unix.Errno { return g.in(fresh, opMknod, u32(unix.S_IFIFO|0o644, 0, 0, 0)) }},
		{"symlink", func() unix.Errno { return g.symlink("nowhere"+other, fresh) }},
		{"link", func() unix.Errno { return g.hardLink(old, fresh) }},
		{"unlink", func() unix.Errno { return g.in(old, opUnlink) }},
		{"remove all", func() unix.Errno { return g.removeAll(old) }},
		{"rename", func() unix.Errno { return g.move(old, fresh, 0) }},
		{"rename over", func() unix.Errno { return g.move(old, other, 0) }},
		{"exchange", func() unix.Errno { return g.move(old, other, unix.RENAME_EXCHANGE) }},
		{"chmod", func() unix.Errno { return g.at(old, opSetattr, setattr(fuse.FATTR_MODE, 0o700|v.Uint32N(0o100))) }},
		{"chown", func() unix.Errno {
			return g.at(old, opSetattr, setattr(fuse.FATTR_UID|fuse.FATTR_GID, 1000+v.Uint32N(3)))
		}},
		{"touch", func() unix.Errno { return g.at(old, opSetattr, setattr(fuse.FATTR_MTIME|fuse.FATTR_MTIME_NOW, 0)) }},
		{"set an attribute", func() unix.Errno {
			return g.at(old, opSetxattr, u32(1, 0), slices.Concat(text("user.tag"), []byte{'a' + byte(v.IntN(26))}))
		}},
		{"remove an attribute", func() unix.Errno { return g.at(old, opRemovexattr, text("user.tag")) }},
	}
	change := changes[v.IntN(len(changes))]
	errno := change.do()
	v.log = append(v.log, fmt.Sprintf("%s (old %q, other %q, fresh %q): %d", change.name, old, other, fresh, errno))
	return errno
}

func (v *vandal) rampage(g *journaledGuest, count int) {
	for range count {
		v.strike(g)
	}
	v.log = append(v.log, "")
}

func (v *vandal) explainFailure(t testing.TB) {
	if t.Failed() {
		t.Log("\n" + strings.Join(v.log, "\n"))
	}
}
