package exportfs

import (
	"slices"
	"testing"

	"golang.org/x/sys/unix"
)

// mounted has a mount on a directory and on a file, below web. It returns the nodes of those three.
func (g *guest) mounted(withRules bool) (top uint64, nodes []uint64) {
	g.put("app/web/deps/old", "")
	g.put("app/web/file", "")
	if withRules {
		top = g.exportApp("git")
	} else {
		top = g.volume(Options{})
	}
	g.server.AddMountPoints("app", []string{"/web/deps", "/web/file"})
	return top, g.mountNodes(top)
}

func (g *guest) mountNodes(top uint64) []uint64 {
	g.t.Helper()
	return []uint64{g.walk(top, "web"), g.walk(top, "web/deps"), g.walk(top, "web/file")}
}

func TestMountPointsKeepTheirNodes(t *testing.T) {
	for _, script := range []string{
		"rm -r web/deps web/file", "rm -r web", "mv web old", "mv web ..", "mv web/deps web/old; mv web/file web/old",
		"rm -r web/*; touch web/deps; mkdir web/file", "rm -r web; ln -s elsewhere web",
	} {
		for _, withRules := range []bool{false, true} {
			g := newGuest(t)
			descriptors := openDescriptors(t)
			top, want := g.mounted(withRules)
			for _, step := range []string{script, "rm -rf web; mkdir -p web/deps; echo new > web/file; echo new > web/new"} {
				g.inApp(step)
				// The guest comes across the host's directory at its new name, and has the server run short of descriptors.
				if entry, errno := g.send(opLookup, top, text("old")); errno == 0 && le.Uint64(entry) == want[0] {
					t.Errorf("%s: the mounts move with the host's directory", step)
				}
				g.server.fs.nodes.mu.Lock()
				g.server.fs.nodes.evictIdle(func(*node) bool { return true })
				g.server.fs.nodes.mu.Unlock()
				if got := g.mountNodes(top); !slices.Equal(got, want) {
					t.Errorf("%s: the nodes %d became %d", step, want, got)
				}
				if names := g.list(want[0], nil); !slices.Contains(names, "deps") || len(slices.Compact(slices.Clone(names))) != len(names) {
					t.Errorf("%s: the directory lists %q", step, names)
				}
				if !g.server.IsMountPoint(Entry{top, "web"}) || g.server.IsMountPoint(Entry{want[0], "new"}) {
					t.Errorf("%s: the wrong events are kept from the guest", step)
				}
			}
			if got := g.read(g.walk(top, "web/new")); got != "new\n" {
				t.Errorf("%s: the host's new file holds %q", script, got)
			}
			if g.server.Withdraw("app"); openDescriptors(t) > descriptors {
				t.Errorf("%s: descriptors outlast the export", script)
			}
		}
	}
}

func TestADirectoryAboveAMountIsRemadeForTheGuestsFiles(t *testing.T) {
	for _, script := range []string{"rm -r web", "mv web old"} {
		g := newGuest(t)
		top, nodes := g.mounted(true)
		g.inApp(script)
		g.mountNodes(top)
		g.expect(unix.ENOTEMPTY, opRmdir, top, text("web"))
		file, handle := g.create(nodes[0], "made")
		g.write(file, handle, "text")
		g.expectOnHost("app/web/made", "text")
		if got := g.mountNodes(top); !slices.Equal(got, nodes) {
			t.Errorf("%s: the nodes %d became %d", script, nodes, got)
		}
	}
}

// Another container of the pod has no mount there.
func TestTheGuestCanRemoveAndMoveMountPoints(t *testing.T) {
	g := newGuest(t)
	top, nodes := g.mounted(false)
	g.inApp("rm -r web/deps")
	g.expect(0, opRmdir, nodes[0], text("deps"))
	g.expect(0, opUnlink, nodes[0], text("file"))
	g.expect(0, opRename, top, u64(top), text("web"), text("moved"))
	g.expect(unix.ENOENT, opLookup, top, text("web"))
	if dir := g.walk(top, "moved"); dir != nodes[0] || len(g.list(dir, nil)) > 0 {
		t.Errorf("node %d has moved as %d, with %q", nodes[0], dir, g.list(dir, nil))
	}
}
