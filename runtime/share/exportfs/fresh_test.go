package exportfs

import (
	"os"
	"testing"

	"golang.org/x/sys/unix"
)

// The guest's kernel answers ESTALE by looking the name up again, once.
func TestOpenOfACachedNameSeesTheHostsChange(t *testing.T) {
	for name, change := range map[string]func(file string) error{
		"grown":  func(file string) error { return os.WriteFile(file, []byte("longer contents"), 0o644) },
		"shrunk": func(file string) error { return os.Truncate(file, 1) },
		"renamed over": func(file string) error {
			if err := os.WriteFile(file+".new", []byte("CONTENTS"), 0o644); err != nil {
				return err
			}
			return os.Rename(file+".new", file)
		},
		"moved away": func(file string) error {
			if err := os.Rename(file, file+"~"); err != nil {
				return err
			}
			return os.WriteFile(file, []byte("CONTENTS"), 0o644)
		},
	} {
		t.Run(name, func(t *testing.T) {
			g := newGuest(t)
			file := g.walk(g.rw, "file")
			g.read(file)
			must(t, change(g.path("rw/file")))
			g.expect(unix.ESTALE, opOpen, file, u32(unix.O_RDONLY, 0))
			file = g.walk(g.rw, "file")
			// A file that never stands still must open too.
			must(t, os.Truncate(g.path("rw/file"), 3))
			if want, _ := os.ReadFile(g.path("rw/file")); g.read(file) != string(want) {
				t.Errorf("did not read %q", want)
			}
		})
	}
}

func TestOwnWriteIsNoCauseToLookAgain(t *testing.T) {
	g := newGuest(t)
	file := g.walk(g.rw, "file")
	g.expect(0, opWrite, file, transfer(g.open(file, unix.O_WRONLY), 8, 1), []byte("!"))
	if got := g.read(file); got != "contents!" {
		t.Errorf("read %q", got)
	}
	must(t, os.Truncate(g.path("rw/file"), 100))
	g.expect(unix.ESTALE, opOpen, file, u32(unix.O_RDONLY, 0))
}

func TestOnlyARetryGoesUnchecked(t *testing.T) {
	g := newGuest(t)
	file := g.walk(g.rw, "file")
	must(t, os.Truncate(g.path("rw/file"), 1))
	// What the server looks up for itself, the guest has not heard.
	g.server.Lookup(Entry{g.rw, "file"})
	g.expect(unix.ESTALE, opOpen, file, u32(unix.O_RDONLY, 0))
	g.expect(unix.ENOENT, opLookup, g.rw, text("gone"))
	g.expect(unix.ESTALE, opOpen, file, u32(unix.O_RDONLY, 0))
}

func TestWhatAnotherThreadWasToldMayNotHaveArrived(t *testing.T) {
	g := newGuest(t)
	file := g.walk(g.rw, "file")
	must(t, os.Truncate(g.path("rw/file"), 1))
	g.walk(g.rw, "file")
	g.thread++
	g.expect(unix.ESTALE, opOpen, file, u32(unix.O_RDONLY, 0))
	g.read(g.walk(g.rw, "file"))
	// Nor may a thread's own first answer, which an older one can have put out of date.
	g.thread++
	g.expect(unix.ESTALE, opOpen, g.walk(g.rw, "file"), u32(unix.O_RDONLY, 0))
	g.read(g.walk(g.rw, "file"))
	g.thread++
	g.read(file)
}

func TestOnlyAWalkerGetsAttributesWithAListing(t *testing.T) {
	const opReaddirPlus, entryBytes = 44, 128
	g := newGuest(t)
	nodes := func() (found []uint64) {
		listing := g.expect(0, opReaddirPlus, g.rw, transfer(le.Uint64(g.expect(0, opOpendir, g.rw, u32(0, 0))), 0, 4096))
		for len(listing) > 0 {
			if node := le.Uint64(listing); node != 0 {
				found = append(found, node)
			}
			listing = listing[(entryBytes+24+int(le.Uint32(listing[entryBytes+16:]))+7)&^7:]
		}
		return found
	}
	if got := nodes(); len(got) > 0 {
		t.Errorf("the first listing has the nodes %d", got)
	}
	file := g.walk(g.rw, "file")
	if got := nodes(); len(got) != 1 || got[0] != file {
		t.Errorf("the second listing has the nodes %d, want %d", got, file)
	}
}
