package exportfs

import (
	"fmt"
	"io"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/runtime/audit"
)

// heapGrowth returns how many more bytes are reachable after f than before it.
func heapGrowth(f func()) int {
	live := func() int {
		var stats runtime.MemStats
		runtime.GC()
		runtime.GC() // the second empties the pools
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc)
	}
	before := live()
	f()
	return live() - before
}

// newRoomyGuest has a server without exports, which allows 384 handles.
func newRoomyGuest(t *testing.T) *guest {
	g := &guest{t: t, server: NewServer(1024, audit.NewReporter(io.Discard)), host: t.TempDir()}
	g.expect(0, opInit, 0, u32(7, 31, 0, 0))
	return g
}

// list reads a directory to its end, and calls between after each reply.
func (g *guest) list(dir uint64, between func(names []string)) (all []string) {
	g.t.Helper()
	handle := le.Uint64(g.expect(0, opOpendir, dir, u32(0, 0)))
	defer g.expect(0, opReleasedir, dir, u64(handle, 0, 0))
	for offset := uint64(0); ; {
		entries, err := fuse.ParseDirEntries(g.expect(0, opReaddir, dir, transfer(handle, offset, 4096)))
		if must(g.t, err); len(entries) == 0 {
			return slices.Sorted(slices.Values(all))
		}
		start := len(all)
		for _, e := range entries {
			if offset = e.Off; e.Name != "." && e.Name != ".." {
				all = append(all, e.Name)
			}
		}
		if between != nil {
			between(all[start:])
		}
	}
}

// manyNames gives one new file many names, which is quicker than making as many files.
func (g *guest) manyNames(dir string, count int) {
	g.put(dir+"/0", "")
	for i := 1; i < count; i++ {
		must(g.t, os.Link(g.path(dir+"/0"), g.path(fmt.Sprint(dir, "/", i))))
	}
}

func TestDirectoryHandlesKeepNoListing(t *testing.T) {
	const handles, bytesEach = 200, 1024
	g := newRoomyGuest(t)
	g.manyNames("app", 20_000)
	top := g.exportApp("direnv")
	file, handle := g.create(top, ".envrc")
	g.expect(0, opRelease, file, u64(handle, 0, 0))
	if got := g.list(top, nil); len(got) != 20_001 || got[0] != ".envrc" {
		t.Fatalf("listed %d names, from %q on", len(got), got[0])
	}
	grown := heapGrowth(func() {
		for range handles {
			g.expect(0, opReaddir, top, transfer(le.Uint64(g.expect(0, opOpendir, top, u32(0, 0))), 0, 4096))
		}
	})
	if t.Logf("%d handles take %d bytes", handles, grown); grown > handles*bytesEach {
		t.Fail()
	}
}

// As rm -r does, the guest removes what it has been told of before it asks for more.
func TestHeldFilesAreListedOnceWhileTheyAreRemoved(t *testing.T) {
	g := newRoomyGuest(t)
	g.manyNames("app/.idea", 200)
	dir := g.walk(g.exportApp("idea"), ".idea")
	var want []string
	for i := range 400 {
		if want = append(want, fmt.Sprint(i)); i >= 200 {
			g.expect(0, opSymlink, dir, text(want[i]), text("target"))
		}
	}
	got := g.list(dir, func(names []string) {
		for _, name := range names {
			g.expect(0, opUnlink, dir, text(name))
		}
	})
	if slices.Sort(want); !slices.Equal(got, want) {
		t.Errorf("listed %d names, want %d", len(got), len(want))
	}
	if left := g.list(dir, nil); len(left) > 0 {
		t.Errorf("%q are still listed", left)
	}
}

func TestNodesAreBounded(t *testing.T) {
	const limit, bytesEach = 2000, 800
	name := func(i int) []byte { return text(fmt.Sprintf("%0255d", i)) }
	for pattern, next := range map[string]func(g *guest, top, last uint64, i int) ([]byte, unix.Errno){
		"never forgotten": func(g *guest, top, _ uint64, i int) ([]byte, unix.Errno) {
			return g.send(opMkdir, top, u32(0o755, 0), name(i))
		},
		"each below a forgotten one": func(g *guest, top, last uint64, i int) ([]byte, unix.Errno) {
			entry, errno := g.send(opMkdir, last, u32(0o755, 0), name(i))
			if errno == 0 && last != top {
				g.expect(0, opForget, last, u64(1))
			}
			return entry, errno
		},
	} {
		g := newGuest(t)
		g.server.fs.nodes.maxSize = limit
		var errno unix.Errno
		grown := heapGrowth(func() {
			for i, last := 0, g.rw; errno == 0 && i <= limit; i++ {
				var entry []byte
				if entry, errno = next(g, g.rw, last, i); errno == 0 && g.server.fs.nodes.size > limit {
					t.Fatalf("%s: there are %d nodes", pattern, g.server.fs.nodes.size)
				} else if errno == 0 {
					last = le.Uint64(entry)
				}
			}
		})
		if t.Logf("%s: %d nodes take %d bytes", pattern, limit, grown); errno != unix.ENOMEM || grown > limit*bytesEach {
			t.Errorf("%s: the last request got %v", pattern, errno)
		}
		if g.expect(0, opDestroy, 0); g.server.fs.nodes.size != 0 {
			t.Errorf("%s: %d nodes outlast the session", pattern, g.server.fs.nodes.size)
		}
	}
}

func TestAFullTableIsNotCached(t *testing.T) {
	g := newGuest(t)
	timeout := func(name string) uint64 {
		entry := g.expect(0, opLookup, g.rw, text(name))
		return le.Uint64(entry[16:]) + uint64(le.Uint32(entry[32:]))
	}
	for _, c := range []struct {
		size      int
		file, dir bool
	}{{10, true, true}, {maxCached, false, true}, {maxCachedDirs, false, false}} {
		if g.server.fs.nodes.size = c.size; timeout("file") > 0 != c.file || timeout("dir") > 0 != c.dir {
			t.Errorf("with %d nodes, the timeouts are %d for a file and %d for a directory", c.size, timeout("file"), timeout("dir"))
		}
	}
}

func TestHandlesAreBoundedByTheirMemory(t *testing.T) {
	const bytesEach = 600
	for _, dir := range []string{"a", strings.Repeat(strings.Repeat("a", 250)+"/", 11) + "a"} {
		g := newRoomyGuest(t)
		g.put("app/"+dir+"/.env", hiddenEnv)
		file := g.walk(g.exportApp(), dir+"/.env")
		g.read(file)
		grown := heapGrowth(func() {
			for errno := unix.Errno(0); errno != unix.ENFILE; {
				if _, errno = g.send(opOpen, file, u32(0, 0)); errno != 0 && errno != unix.ENFILE {
					t.Fatal(errno)
				}
			}
		})
		if t.Logf("the handles on a path of %d bytes take %d", len(dir), grown); grown > g.server.fs.handles.limit*bytesEach {
			t.Fail()
		}
	}
	if limit := newHandleTable(1 << 20).limit; limit != maxHandles {
		t.Errorf("a high limit on descriptors allows %d handles", limit)
	}
}

func TestScreenedCopiesAreBounded(t *testing.T) {
	const size = hugeFile + 1
	g := newRoomyGuest(t)
	for i := range maxLargeFiles {
		g.put(fmt.Sprint("app/.git/logs/refs/", i), strings.Repeat("\n", size))
	}
	top := g.exportApp()
	time.Sleep(settleTime) // a newer file is not kept
	grown := heapGrowth(func() {
		for i := range maxLargeFiles {
			g.open(g.walk(top, fmt.Sprint(".git/logs/refs/", i)), unix.O_RDONLY)
		}
	})
	if t.Logf("%d files of %d bytes take %d", maxLargeFiles, size, grown); grown < size/2 || grown > 5*size/2 {
		t.Fail()
	}
}

// Requests that leave the guest with nothing leave the server with nothing.
func TestFinishedRequestsKeepNoMemory(t *testing.T) {
	const rounds, slack = 1000, 64 << 10
	g := newRoomyGuest(t)
	top := g.screened()
	churn := func(from, to int) {
		for i := from; i < to; i++ {
			name := fmt.Sprintf("%0200d", i)
			dir := le.Uint64(g.expect(0, opMkdir, top, u32(0o755, 0), text(name)))
			file, handle := g.create(dir, name)
			g.expect(0, opSetxattr, file, u32(1000, 0), text("user."+name), make([]byte, 1000))
			g.expect(0, opSetlk, file, lock(handle, unix.F_WRLCK))
			g.expect(0, opRelease, file, u64(handle, 0, 0))
			g.expect(0, opRename, dir, u64(top), text(name), text("last"))
			g.list(dir, nil)
			g.expect(0, opRmdir, top, text(name))
			g.expect(0, opForget, dir, u64(1))
			g.expect(0, opForget, file, u64(1))
			g.server.fs.nodes.export("app").rules.Load().guard.Forget() // its cache has a limit of its own
		}
	}
	churn(0, 10)
	if grown := heapGrowth(func() { churn(10, rounds) }); grown > slack {
		t.Errorf("%d rounds leave %d bytes", rounds, grown)
	}
}

func lock(handle uint64, kind uint32) []byte {
	return slices.Concat(u64(handle, 0, 0, 0), u32(kind, 0, fuse.LK_FLOCK, 0))
}

// A guest could otherwise hide a hook's link from the guard among directories of its own.
func TestADirectoryThatIsTooLargeToListStopsChanges(t *testing.T) {
	g := newGuest(t)
	top := g.project()
	g.server.fs.listedBytes = 1000
	hooks := g.walk(top, ".git/hooks")
	g.openAt(top, "b/h", unix.O_WRONLY)
	for i := range 5 {
		must(t, os.Mkdir(g.path(fmt.Sprintf("project/.git/hooks/%0200d", i)), 0o755))
	}
	g.server.fs.nodes.export("project").rules.Load().guard.Forget()
	g.expect(unix.EPERM, opOpen, g.walk(top, "b/h"), u32(unix.O_WRONLY, 0))
	if got := g.read(g.walk(hooks, "h")); got != "hook" {
		t.Errorf("read %q", got)
	}
}
