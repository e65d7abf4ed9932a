package exportfs

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/runtime/share/sharetest"
)

func TestOnlySingleNamesAreTaken(t *testing.T) {
	g := newGuest(t)
	file := g.walk(g.rw, "file")
	for _, name := range []string{"", ".", "..", "../secret", "up/secret", g.path("secret")} {
		g.expect(unix.EINVAL, opLookup, g.rw, text(name))
		g.expect(unix.EINVAL, opUnlink, g.rw, text(name))
		g.expect(unix.EINVAL, opMkdir, g.rw, u32(0o755, 0), text(name))
		g.expect(unix.EINVAL, opCreate, g.rw, u32(unix.O_WRONLY, 0o644, 0, 0), text(name))
		g.expect(unix.EINVAL, opLink, g.rw, u64(file), text(name))
		g.expect(unix.EINVAL, opRename, g.rw, u64(g.rw), text("file"), text(name))
		g.expect(unix.EINVAL, opRename, g.rw, u64(g.rw), text(name), text("new"))
	}
}

func TestLinksAreNeverFollowed(t *testing.T) {
	g := newGuest(t)
	before := g.outside()
	out, up := g.walk(g.rw, "out"), g.walk(g.rw, "up")
	g.expect(unix.EPERM, opOpen, out, u32(unix.O_RDWR, 0))
	g.expect(unix.ENOTDIR, opLookup, up, text("secret"))
	g.expect(unix.ENOTDIR, opOpendir, up, u32(0, 0))
	g.expect(unix.ESTALE, opCreate, g.rw, u32(unix.O_WRONLY|unix.O_TRUNC, 0o644, 0, 0), text("out"))
	g.expect(unix.EOPNOTSUPP, opSetattr, out, setattr(fuse.FATTR_MODE, 0o777))
	g.expect(unix.EPERM, opSetattr, out, setattr(fuse.FATTR_SIZE, 0))
	g.expect(unix.EPERM, opSetxattr, out, u32(1, 0), text("user.a"), []byte("v"))
	g.expect(0, opSetattr, out, setattr(fuse.FATTR_MTIME, 0))
	g.expect(0, opLink, g.rw, u64(out), text("second"))
	if after := g.outside(); after != before {
		t.Errorf("what is outside changed from\n%s\nto\n%s", before, after)
	}
}

func TestReadOnlyExport(t *testing.T) {
	g := newGuest(t)
	file := g.walk(g.ro, "file")
	g.expect(unix.EROFS, opOpen, file, u32(unix.O_WRONLY, 0))
	g.expect(unix.EBADF, opWrite, file, transfer(g.open(file, unix.O_RDONLY|unix.O_TRUNC), 0, 1), []byte("x"))
	g.expect(unix.EROFS, opSetattr, file, setattr(fuse.FATTR_MODE, 0))
	g.expect(unix.EROFS, opUnlink, g.ro, text("file"))
	g.expect(unix.EXDEV, opLink, g.rw, u64(file), text("stolen"))
	g.expect(unix.EXDEV, opRename, g.rw, u64(g.ro), text("file"), text("file"))
	if got := g.read(file); got != "contents" {
		t.Errorf("the file holds %q", got)
	}
}

func TestNothingThatActsOnTheHost(t *testing.T) {
	g := newGuest(t)
	file := g.walk(g.rw, "file")
	g.expect(unix.EPERM, opMknod, g.rw, u32(unix.S_IFCHR|0o666, 0, 0, 0), text("whiteout"))
	fifo := le.Uint64(g.expect(0, opMknod, g.rw, u32(unix.S_IFIFO|0o666, 0, 0, 0), text("fifo")))
	g.expect(unix.EPERM, opOpen, fifo, u32(unix.O_RDONLY, 0))
	g.expect(unix.EPERM, opSetxattr, file, u32(1, 0), text("security.capability"), []byte("v"))
	for _, name := range []string{"trusted.overlay.redirect", "user.overlay.opaque", "security.selinux", "system.posix_acl_access"} {
		g.expect(unix.ENOTSUP, opSetxattr, file, u32(1, 0), text(name), []byte("v"))
	}
	g.expect(0, opSetattr, file, setattr(fuse.FATTR_MODE, 0o6755))
	g.expect(0, opCreate, g.rw, u32(unix.O_WRONLY, 0o6755, 0, 0), text("created"))
	g.expect(0, opMknod, g.rw, u32(unix.S_IFREG|0o6755, 0, 0, 0), text("made"))
	for _, name := range []string{"file", "created", "made"} {
		if info, err := os.Stat(g.path("rw/" + name)); err != nil || info.Mode()&(fs.ModeSetuid|fs.ModeSetgid) != 0 {
			t.Errorf("%s: %v, %v; want no set-ID bits", name, info.Mode(), err)
		}
	}
}

func TestSocketIsOneNodeInEveryExport(t *testing.T) {
	g := newGuest(t)
	part, err := os.Open(g.path("rw/dir"))
	must(t, err)
	must(t, errors.Join(g.server.Export("part", part, nil, Options{ReadOnly: true}), part.Close()))
	defer g.server.Withdraw("part")
	made := le.Uint64(g.expect(0, opMknod, g.walk(g.rw, "dir"), u32(unix.S_IFSOCK|0o666, 0, 0, 0), text("socket")))
	if found := g.walk(fuse.FUSE_ROOT_ID, "part/socket"); found != made {
		t.Errorf("the socket is node %d, and node %d in the other export", made, found)
	}
	g.server.Withdraw("rw")
	g.expect(unix.EROFS, opSetattr, g.walk(fuse.FUSE_ROOT_ID, "part/socket"), setattr(fuse.FATTR_MODE, 0))
}

func openDescriptors(t *testing.T) int {
	entries, err := os.ReadDir("/proc/self/fd")
	must(t, err)
	return len(entries)
}

// Nodes keep their identity through renames, long after they have lost their descriptors.
func TestEvictedNodesFollowRenames(t *testing.T) {
	g, r := newGuest(t), rand.New(rand.NewPCG(1, 1))
	type entry struct {
		node, parent uint64
		name         string
	}
	dirs, files := []*entry{{node: g.rw}}, map[string]*entry{}
	baseline := openDescriptors(t)
	for i := range 600 {
		name, parent := fmt.Sprint("n", i), dirs[r.IntN(len(dirs))].node
		switch r.IntN(4) {
		case 0:
			dirs = append(dirs, &entry{le.Uint64(g.expect(0, opMkdir, parent, u32(0o755, 0), text(name))), parent, name})
		case 1:
			reply := g.expect(0, opCreate, parent, u32(unix.O_WRONLY, 0o644, 0, 0), text(name))
			node, handle := le.Uint64(reply), le.Uint64(reply[len(reply)-16:])
			g.expect(0, opWrite, node, transfer(handle, 0, len(name)), []byte(name))
			g.expect(0, opRelease, node, u64(handle, 0, 0))
			files[name] = &entry{node, parent, name}
		default:
			movable := slices.Clone(dirs[1:])
			for _, name := range slices.Sorted(maps.Keys(files)) {
				movable = append(movable, files[name])
			}
			if len(movable) == 0 {
				continue
			}
			e := movable[r.IntN(len(movable))]
			if _, errno := g.send(opRename, e.parent, u64(parent), text(e.name), text(name)); errno == 0 {
				e.parent, e.name = parent, name
			} else if errno != unix.EINVAL { // a directory into itself
				t.Fatalf("rename: %v", errno)
			}
		}
	}
	for contents, e := range files {
		if got := g.read(e.node); got != contents {
			t.Errorf("node %d holds %q, want %q", e.node, got, contents)
		}
	}
	if got := openDescriptors(t) - baseline; got > fewDescriptors/8 {
		t.Errorf("%d descriptors are open for %d nodes", got, len(dirs)+len(files))
	}
}

func TestEvictedNodeIsNeverAnotherFile(t *testing.T) {
	g := newGuest(t)
	file, held := g.walk(g.rw, "file"), g.walk(g.ro, "file")
	handle := g.open(held, unix.O_RDONLY)
	for i := range fewDescriptors {
		g.expect(0, opMkdir, g.rw, u32(0o755, 0), text(fmt.Sprint(i)))
	}
	must(t, os.Rename(g.path("rw/out"), g.path("rw/file")))
	must(t, os.Remove(g.path("ro/file")))
	g.expect(unix.ESTALE, opOpen, file, u32(unix.O_RDONLY, 0))
	// An open file outlives its name.
	g.expect(0, opGetattr, held, u64(0, 0))
	if got := g.expect(0, opRead, held, transfer(handle, 0, 100)); string(got) != "contents" {
		t.Errorf("read %q", got)
	}
}

func TestOpenFilesAreBounded(t *testing.T) {
	g := newGuest(t)
	file := g.walk(g.rw, "file")
	for range fewDescriptors * 3 / 8 {
		g.open(file, unix.O_RDONLY)
	}
	g.expect(unix.ENFILE, opOpen, file, u32(unix.O_RDONLY, 0))
	g.expect(unix.ENFILE, opCreate, g.rw, u32(unix.O_WRONLY, 0o644, 0, 0), text("new"))
	g.expect(unix.ENOENT, opLookup, g.rw, text("new"))
}

func TestEndingLetsGoOfEverything(t *testing.T) {
	for name, end := range map[string]func(*guest){
		"withdraw":    func(g *guest) { g.server.Withdraw("rw") },
		"second INIT": func(g *guest) { g.expect(0, opInit, 0, u32(7, 31, 0, 0)) },
		"DESTROY":     func(g *guest) { g.expect(0, opDestroy, 0) },
	} {
		g := newGuest(t)
		baseline := openDescriptors(t)
		g.walk(g.rw, "dir")
		file := g.walk(g.rw, "file")
		handle := g.open(file, unix.O_RDWR)
		g.expect(0, opSyncFS, fuse.FUSE_ROOT_ID, u64(0))
		end(g)
		g.expect(unix.ESTALE, opGetattr, file, u64(0, 0))
		g.expect(unix.EBADF, opRead, file, transfer(handle, 0, 1))
		if got := openDescriptors(t); got > baseline {
			t.Errorf("after %s, %d more descriptors are open", name, got-baseline)
		}
	}
}

func TestLongDirectory(t *testing.T) {
	g := newGuest(t)
	var want []string
	for i := range 500 {
		want = append(want, fmt.Sprint(i)+strings.Repeat("x", i%250))
		must(t, os.WriteFile(g.path("rw/dir/"+want[len(want)-1]), nil, 0o644))
	}
	if got := g.list(g.walk(g.rw, "dir"), nil); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		t.Errorf("listed %d names, want %d", len(got), len(want))
	}
}

// outside describes all that the guest must not change.
func (g *guest) outside() string {
	var b strings.Builder
	must(g.t, filepath.WalkDir(g.host, func(path string, _ fs.DirEntry, err error) error {
		if path == g.path("rw") {
			return filepath.SkipDir
		}
		var st unix.Stat_t
		if err == nil {
			err = unix.Lstat(path, &st)
		}
		fmt.Fprintln(&b, path, st.Mode, st.Size, st.Nlink, st.Mtim, st.Ctim)
		return err
	}))
	return b.String()
}

// The input is a list of requests: an opcode, a node, a length, and that much body.
func FuzzRequests(f *testing.F) {
	request := func(opcode, node byte, body ...[]byte) []byte {
		return append([]byte{opcode, node, byte(len(slices.Concat(body...)))}, slices.Concat(body...)...)
	}
	f.Add(slices.Concat(
		request(opLookup, 2, text("out")), request(opOpen, 4, u32(unix.O_RDWR, 0)), request(opSetattr, 4, setattr(0xff, 0)),
		request(opLookup, 3, text("file")), request(opOpen, 5, u32(0, 0)), request(opRead, 5, transfer(1, 0, 100)),
		request(opLink, 2, u64(5), text("l")), request(opForget, 5, u64(9)),
	))
	f.Add(slices.Concat(
		request(opCreate, 2, u32(unix.O_RDWR, 0o644, 0, 0), text("n")), request(opWrite, 4, transfer(1, 0, 1), []byte("x")),
		request(opSymlink, 2, text("s"), text("../secret")), request(opRename, 2, u64(2), text("s"), text("n")),
		request(opOpendir, 2, u32(0, 0)), request(opReaddir, 2, transfer(2, 0, 4096)), request(opRmdir, 2, text("dir")),
	))
	tree := sharetest.NewTree(f, guestFiles)
	f.Fuzz(func(t *testing.T, input []byte) {
		g := guestIn(t, tree.Dir).withExports()
		for len(input) >= 3 {
			opcode, node, body := uint32(input[0]), uint64(input[1]), input[3:min(len(input), 3+int(input[2]))]
			input = input[3+len(body):]
			if opcode == opSyncFS || opcode == opFallocate {
				continue // these would flush or fill the machine's disk
			}
			if reply, _ := g.send(opcode, node, body); bytes.Contains(reply, []byte("SECRET")) {
				t.Fatalf("opcode %d read the file outside", opcode)
			}
		}
		changed := tree.Changed()
		if tree.Repair(t, changed); slices.ContainsFunc(changed, func(name string) bool { return !strings.HasPrefix(name, "rw/") }) {
			t.Errorf("%q have changed", changed)
		}
	})
}
