package exportfs

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/internal/journal"
	"github.com/agentvm/agentvm/runtime/paths"
)

// link gives one of the host's files more names.
func (g *guest) link(from string, names ...string) {
	g.t.Helper()
	for _, name := range names {
		must(g.t, os.MkdirAll(filepath.Dir(g.path(name)), 0o755))
		must(g.t, os.Link(g.path(from), g.path(name)))
	}
}

// volume exports "app" with no rules but the given ones, and holds nothing.
func (g *guest) volume(options Options) uint64 {
	g.t.Helper()
	must(g.t, os.MkdirAll(g.path("app"), 0o755))
	options.Destination, options.HostPath = "/src", g.path("app")
	return g.export("app", "", options)
}

// openAt opens a path as a kernel does, which looks it up once more after ESTALE.
func (g *guest) openAt(dir uint64, path string, flags uint32) (node, handle uint64) {
	g.t.Helper()
	node = g.walk(dir, path)
	if reply, errno := g.send(opOpen, node, u32(flags, 0)); errno == 0 {
		return node, le.Uint64(reply)
	}
	node = g.walk(dir, path)
	return node, g.open(node, flags)
}

func (g *guest) write(node, handle uint64, text string) {
	g.t.Helper()
	g.expect(0, opWrite, node, transfer(handle, 0, len(text)), []byte(text))
}

func (g *guest) stat(name string) (st unix.Stat_t) {
	g.t.Helper()
	must(g.t, unix.Lstat(g.path(name), &st))
	return st
}

// describe returns all that a change could alter in a file, but for its count of links.
func (g *guest) describe(name string) string {
	g.t.Helper()
	st, xattrs := g.stat(name), make([]byte, 256)
	data, _ := os.ReadFile(g.path(name))
	n, _ := unix.Llistxattr(g.path(name), xattrs)
	return fmt.Sprintf("%q mode %o, owner %d, %v, %q", data, st.Mode, st.Uid, st.Mtim, xattrs[:max(n, 0)])
}

var fileChanges = map[string]func(g *guest, top uint64, path string){
	"write": func(g *guest, top uint64, path string) {
		node, handle := g.openAt(top, path, unix.O_WRONLY)
		g.write(node, handle, "X")
	},
	"fallocate": func(g *guest, top uint64, path string) {
		node, handle := g.openAt(top, path, unix.O_RDWR)
		g.expect(0, opFallocate, node, u64(handle, 0, 100), u32(0, 0))
	},
	"truncate": func(g *guest, top uint64, path string) {
		g.expect(0, opSetattr, g.walk(top, path), setattr(fuse.FATTR_SIZE, 1))
	},
	"chmod": func(g *guest, top uint64, path string) {
		g.expect(0, opSetattr, g.walk(top, path), setattr(fuse.FATTR_MODE, 0o755))
	},
	"utimes": func(g *guest, top uint64, path string) {
		g.expect(0, opSetattr, g.walk(top, path), setattr(fuse.FATTR_MTIME, 0))
	},
	"setxattr": func(g *guest, top uint64, path string) {
		g.expect(0, opSetxattr, g.walk(top, path), u32(1, 0), text("user.new"), []byte("v"))
	},
	"removexattr": func(g *guest, top uint64, path string) {
		g.expect(0, opRemovexattr, g.walk(top, path), text("user.old"))
	},
}

func TestAChangeReachesOnlyTheVolumesNames(t *testing.T) {
	for name, change := range fileChanges {
		g := newGuest(t)
		for _, file := range []string{"store", "app/plain"} {
			g.put(file, "contents")
			must(t, unix.Setxattr(g.path(file), "user.old", []byte("v"), 0))
			must(t, unix.UtimesNano(g.path(file), []unix.Timespec{{Sec: 1}, {Sec: 1}}))
		}
		g.link("store", "app/a/file", "app/b/twin")
		before, top := g.describe("store"), g.volume(Options{})
		change(g, top, "a/file")
		change(g, top, "plain")
		if got := g.describe("store"); got != before || g.stat("store").Nlink != 1 {
			t.Errorf("%s: the file outside was %s, and is %s", name, before, got)
		}
		if g.stat("app/plain").Mtim.Sec > 1 {
			must(t, unix.UtimesNano(g.path("app/plain"), []unix.Timespec{{}, g.stat("app/a/file").Mtim}))
		}
		if got, want := g.describe("app/a/file"), g.describe("app/plain"); got != want || got == before {
			t.Errorf("%s: the volume's file is %s, want %s", name, got, want)
		}
		if g.stat("app/a/file").Ino != g.stat("app/b/twin").Ino {
			t.Errorf("%s: the two names in the volume have parted", name)
		}
	}
}

func TestLinksWithinAVolumeAreChangedInPlace(t *testing.T) {
	g := newGuest(t)
	g.put("app/users", "one")
	g.link("app/users", "app/deep/users")
	top := g.volume(Options{})
	made, _ := g.create(top, "made")
	dir := le.Uint64(g.expect(0, opMkdir, top, u32(0o755, 0), text("dir")))
	g.expect(0, opLink, dir, u64(made), text("made"))
	g.expect(0, opRename, top, u64(top), text("dir"), text("deep2"))
	for name, twin := range map[string]string{"users": "app/deep/users", "made": "app/deep2/made"} {
		before := g.stat(twin).Ino
		fileChanges["write"](g, top, name)
		if data, _ := os.ReadFile(g.path(twin)); len(data) == 0 || data[0] != 'X' || g.stat(twin).Ino != before {
			t.Errorf("%s holds %q, or is another file", twin, data)
		}
	}
}

func TestHandlesAndLocksFollowAnUnsharedFile(t *testing.T) {
	g := newGuest(t)
	g.put("store", "contents")
	g.link("store", "app/file")
	top := g.volume(Options{})
	file, reader := g.openAt(top, "file", unix.O_RDONLY)
	g.expect(0, opSetlk, file, lock(reader, unix.F_WRLCK))
	again, writer := g.openAt(top, "file", unix.O_RDWR)
	g.write(file, writer, "new")
	if got := string(g.expect(0, opRead, file, transfer(reader, 0, 100))); again != file || got != "newtents" {
		t.Errorf("node %d is now %d, and its earlier handle reads %q", file, again, got)
	}
	g.expect(unix.EAGAIN, opSetlk, file, lock(writer, unix.F_WRLCK))
	const inodeAt = 16
	if got, want := le.Uint64(g.expect(0, opGetattr, file, u64(0, 0))[inodeAt:]), g.stat("app/file").Ino; got != want {
		t.Errorf("the guest is told of inode %d, want %d", got, want)
	}

	// The host links a file that is open, and the guest removes its own name too.
	g.link("app/file", "backup")
	g.write(file, writer, "1")
	g.link("app/file", "backup2")
	g.expect(0, opUnlink, top, text("file"))
	g.write(file, writer, "22")
	g.expect(0, opSetattr, file, setattr(fuse.FATTR_SIZE, 4))
	if got := string(g.expect(0, opRead, file, transfer(reader, 0, 100))); got != "22wt" {
		t.Errorf("the file without a name holds %q", got)
	}
	g.expectOnHost("store", "contents")
	g.expectOnHost("backup", "newtents")
	g.expectOnHost("backup2", "1ewtents")
	if names := g.list(top, nil); len(names) > 0 {
		t.Errorf("the volume has %q", names)
	}
}

func TestALinkIsNoWayToAProtectedFile(t *testing.T) {
	for _, name := range []string{".git/hooks/h", ".git/config", ".envrc", "a/.env", "a/b/kept"} {
		for _, change := range []string{"write", "truncate", "chmod"} {
			g := newGuest(t)
			top := g.project()
			// This link is newer than the last search for the other names of denied files.
			g.link("project/b/h", "project/early")
			g.read(g.walk(top, "early"))
			g.link("project/"+name, "project/twin")
			before := g.describe("project/" + name)
			fileChanges[change](g, top, "twin")
			if got := g.describe("project/" + name); got != before || g.describe("project/twin") == before {
				t.Errorf("%s through a link: %s was %s, and is %s", change, name, before, got)
			}
		}
	}
}

func TestALinkIsNoWayToACredential(t *testing.T) {
	g := newGuest(t)
	top := g.screened()
	g.link("app/.env", "app/notes")
	g.expect(unix.ESTALE, opSetattr, g.walk(top, "notes"), setattr(fuse.FATTR_SIZE, 1)) // the guest now has a masked copy
	fileChanges["truncate"](g, top, "notes")
	g.expectOnHost("app/.env", hiddenEnv)
}

func TestUnsharingKeepsHolesAndLinksAndQuotas(t *testing.T) {
	g := newGuest(t)
	g.put("sparse", "start")
	must(t, os.Truncate(g.path("sparse"), 1<<30))
	g.put("large", string(make([]byte, 2*quotaBytes)))
	must(t, os.Symlink("target", g.path("soft")))
	for _, name := range []string{"sparse", "large", "soft"} {
		g.link(name, "app/"+name)
	}
	soft, top := g.describe("soft"), g.volume(Options{Quota: Quota{Pool: "p", Bytes: quotaBytes}})
	fileChanges["chmod"](g, top, "sparse")
	if st := g.stat("app/sparse"); st.Size != 1<<30 || st.Blocks*512 > quotaBytes || st.Nlink != 1 {
		t.Errorf("the copy has %d bytes in %d blocks, and %d links", st.Size, st.Blocks, st.Nlink)
	}
	fileChanges["utimes"](g, top, "soft")
	if target, _ := os.Readlink(g.path("app/soft")); target != "target" || g.describe("soft") != soft || g.stat("app/soft").Mtim.Sec != 0 {
		t.Errorf("the volume's link leads to %q, and the one outside is %s", target, g.describe("soft"))
	}
	g.expect(unix.ENOSPC, opSetattr, g.walk(top, "large"), setattr(fuse.FATTR_MODE, 0o600))
	// What changes nothing needs no copy.
	g.expect(0, opSetattr, g.walk(top, "large"), setattr(fuse.FATTR_MODE, g.stat("large").Mode&0o777))
	g.expect(0, opSetattr, g.walk(top, "large"), setattr(fuse.FATTR_UID, uint32(os.Getuid())))
}

func TestManySharedFilesTakeOneSearch(t *testing.T) {
	g := newGuest(t)
	for i := range 20 {
		g.put(fmt.Sprint("store/", i), "")
		g.link(fmt.Sprint("store/", i), fmt.Sprint("app/", i))
	}
	top := g.volume(Options{})
	index := &g.server.fs.nodes.export("app").hardLinks
	fileChanges["chmod"](g, top, "0")
	index.searched = index.searched.Add(2 * settleTime) // as if the links were older
	searched := index.searched
	for i := range 20 {
		fileChanges["chmod"](g, top, fmt.Sprint(i))
	}
	if index.searched != searched {
		t.Error("the volume was searched again")
	}
}

// The model is a directory with the same links inside it, and none outside.
func TestRandomChangesMatchAVolumeWithoutOuterLinks(t *testing.T) {
	names := []string{"a", "b", "c", "d", "e"}
	for seed := range uint64(20) {
		g, r := newRoomyGuest(t), rand.New(rand.NewPCG(seed, 0))
		for _, dir := range []string{"app/", "model/"} {
			g.put(dir+"a", "first")
			g.put(dir+"c", "second")
			g.link(dir+"a", dir+"b")
		}
		top, outside := g.volume(Options{}), map[string]string{}
		type open struct {
			node, handle uint64
			model        *os.File
		}
		var opened []open
		for step := range 60 {
			name, other := names[r.IntN(len(names))], names[r.IntN(len(names))]
			model, otherModel := g.path("model/"+name), g.path("model/"+other)
			if _, err := os.Stat(model); err != nil {
				continue
			}
			switch r.IntN(8) {
			case 0, 1:
				store := fmt.Sprint("store/", step)
				g.link("app/"+name, store)
				outside[store] = g.describe(store)
			case 2:
				if os.Link(model, otherModel) == nil {
					g.expect(0, opLink, top, u64(g.walk(top, name)), text(other))
				}
			case 3:
				must(t, unix.Rename(model, otherModel))
				g.expect(0, opRename, top, u64(top), text(name), text(other))
			case 4:
				file, err := os.OpenFile(model, os.O_RDWR, 0)
				must(t, err)
				defer file.Close()
				node, handle := g.openAt(top, name, unix.O_RDWR)
				opened = append(opened, open{node, handle, file})
			default:
				if len(opened) > 0 {
					o := opened[r.IntN(len(opened))]
					_, err := o.model.WriteAt(fmt.Append(nil, step), 0)
					must(t, err)
					g.write(o.node, o.handle, fmt.Sprint(step))
				}
			}
		}
		for _, o := range opened {
			want, _ := os.ReadFile(paths.OfFD(o.model.Fd()))
			if got := g.expect(0, opRead, o.node, transfer(o.handle, 0, 100)); !slices.Equal(got, want) {
				t.Errorf("seed %d: a handle reads %q, want %q", seed, got, want)
			}
		}
		for _, name := range names {
			want, _ := os.ReadFile(g.path("model/" + name))
			g.expectOnHost("app/"+name, string(want))
		}
		for store, want := range outside {
			if got := g.describe(store); got != want {
				t.Errorf("seed %d: %s was %s, and is %s", seed, store, want, got)
			}
		}
	}
}

func TestUndoRestoresUnsharedFilesAndLeavesTheStoreAlone(t *testing.T) {
	eachSeed(t, *undoSeeds/2, func(t *testing.T, v *vandal, _ uint64) {
		dir, outside, store := t.TempDir(), t.TempDir(), journal.Store(t.TempDir())
		v.populate(t, dir)
		for i := range 12 {
			_ = os.Link(dir+"/"+v.existing(dir), fmt.Sprint(outside, "/", i)) // some are directories
		}
		contentsOf := func() snapshot {
			all := snapshot{}
			for name := range takeSnapshot(t, outside) {
				all[name] = (&guest{t: t, host: outside}).describe(name)
			}
			return all
		}
		g := newJournaledGuest(t, dir, store, roomyLimit, Options{})
		original, linked := takeSnapshot(t, dir), contentsOf()
		run := g.run(func() { v.rampage(g, 40) })
		last := takeSnapshot(t, dir)
		undone := undoAll(t, store, run)
		original.expect(t, dir, "after the undo")
		undoAll(t, store, undone)
		last.expect(t, dir, "after the undo of the undo")
		if got := contentsOf(); !maps.Equal(got, linked) {
			t.Errorf("the files outside were %v, and are %v", linked, got)
		}
	})
}

func TestNamesThatCouldFoldToOneCountAsTwo(t *testing.T) {
	for _, names := range [][2]string{{"résumé", "履歴書"}, {"README", "readme"}} {
		for _, outside := range []bool{false, true} {
			g := newGuest(t)
			g.put("app/"+names[0], "old")
			if g.link("app/"+names[0], "app/"+names[1]); outside {
				g.link("app/"+names[0], "store")
			}
			node, handle := g.openAt(g.volume(Options{}), names[0], unix.O_WRONLY)
			g.write(node, handle, "new")
			if g.expectOnHost("app/"+names[1], "new"); outside {
				g.expectOnHost("store", "old")
			}
		}
	}
}
