package exportfs

import (
	"bytes"
	"errors"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/runtime/share/held"
	"github.com/agentvm/agentvm/runtime/share/sharetest"
)

var projectFiles = map[string]string{
	".git/config": "[user]\nname = a\n", ".git/hooks/h": "hook", ".envrc": "env", "a/.env": "SECRET", "a/b/kept": "kept", "b/h": "plain", "target": "SECRET",
}

const quotaBytes = 1 << 20

// below returns files with a directory before their paths, and some others as they are.
func below(dir string, files, others map[string]string) map[string]string {
	all := maps.Clone(others)
	for name, contents := range files {
		all[dir+"/"+name] = contents
	}
	return all
}

var projectTree = below("project", projectFiles, map[string]string{"project/linked": sharetest.LinkTo + "$TOP/project/target", "held/": ""})

// project exports projectFiles with every protection, a deny and a protect.
func (g *guest) project() uint64 {
	sharetest.Write(g.t, g.host, projectTree)
	return g.exportProject()
}

func (g *guest) exportProject() uint64 {
	return g.export("project", "held", Options{
		Destination: "/src", HostPath: g.path("project"), Protections: policy.ProtectionNames(),
		Rules: Rules{Deny: []string{"/src/a/.env", "/src/linked"}, Protect: []string{"/src/a/b/kept"}}, Quota: Quota{Pool: "p", Bytes: quotaBytes},
	})
}

// checkChanges ends an export, and checks its directory unless that is as it was. It then repairs the tree.
func (g *guest) checkChanges(tree *sharetest.Tree, name string, check func(t testing.TB, top string)) {
	g.server.Withdraw(name)
	changed := tree.Changed()
	defer tree.Repair(g.t, changed)
	if slices.ContainsFunc(changed, func(file string) bool { return strings.HasPrefix(file, name+"/") }) {
		check(g.t, g.path(name))
	}
}

// Each four bytes are a request, on nodes and handles that earlier ones returned, however stale.
func tamper(t *testing.T, tree *sharetest.Tree, input []byte) {
	const planted = "[core]\nfsmonitor = PLANTED\n"
	names := strings.Fields(".git config hooks h .envrc a b .env kept objects refs target")
	g := guestIn(t, tree.Dir)
	top := g.exportProject()
	defer g.checkChanges(tree, "project", expectUntampered)
	dirs, files, handles := []uint64{top}, []uint64(nil), [][2]uint64{{}}
	for _, dir := range []string{".git", ".git/hooks", "a", "a/b", "b"} {
		dirs = append(dirs, g.walk(top, dir))
	}
	for _, file := range []string{".git/config", ".git/hooks/h", ".envrc", "a/b/kept", "b/h"} {
		files = append(files, g.walk(top, file))
	}
	note := func(entry []byte, errno unix.Errno) []byte {
		const modeAt = 100
		switch {
		case errno != 0:
			return nil
		case le.Uint32(entry[modeAt:])&unix.S_IFMT == unix.S_IFDIR:
			dirs = append(dirs, le.Uint64(entry))
		default:
			files = append(files, le.Uint64(entry))
		}
		return entry
	}
	for ; len(input) >= 4; input = input[4:] {
		a, b, c := int(input[1]), int(input[2]), int(input[3])
		dir, file, handle := dirs[a%len(dirs)], files[c%len(files)], handles[a%len(handles)]
		name, other := text(names[b%len(names)]), text(names[b/len(names)%len(names)])
		switch input[0] % 14 {
		case 0:
			note(g.send(opLookup, dir, name))
		case 1:
			note(g.send(opMkdir, dir, u32(0o755, 0), name))
		case 2:
			note(g.send(opSymlink, dir, name, other))
		case 3:
			note(g.send(opLink, dir, u64(file), name))
		case 4:
			if entry := note(g.send(opCreate, dir, u32(unix.O_RDWR, 0o755, 0, 0), name)); entry != nil {
				handles = append(handles, [2]uint64{le.Uint64(entry), le.Uint64(entry[len(entry)-16:])})
			}
		case 5:
			if reply, errno := g.send(opOpen, file, u32([]uint32{unix.O_RDONLY, unix.O_RDWR, unix.O_RDWR | unix.O_TRUNC}[b%3], 0)); errno == 0 {
				handles = append(handles, [2]uint64{file, le.Uint64(reply)})
			}
		case 6, 7:
			if reply, _ := g.send(opRead, handle[0], transfer(handle[1], 0, 100)); bytes.Contains(reply, []byte("SECRET")) {
				t.Fatal("the denied file was read")
			}
			_, _ = g.send(opWrite, handle[0], transfer(handle[1], 0, len(planted)), []byte(planted))
		case 8:
			_, _ = g.send(opRelease, handle[0], u64(handle[1], 0, 0))
		case 9:
			_, _ = g.send([]uint32{opUnlink, opRmdir}[c%2], dir, name)
		case 10:
			_, _ = g.send(opSetattr, file, setattr(fuse.FATTR_SIZE, uint32(b%3)))
		case 11:
			const opRename2 = 45
			_, _ = g.send(opRename2, dir, u64(dirs[c%len(dirs)]), u32(unix.RENAME_EXCHANGE, 0), name, other)
		default:
			_, _ = g.send(opRename, dir, u64(dirs[c%len(dirs)]), name, other)
		}
	}
}

func expectUntampered(t testing.TB, top string) {
	for _, name := range []string{".git/hooks/h", ".envrc", "a/.env", "a/b/kept"} {
		if got, err := os.ReadFile(top + "/" + name); string(got) != projectFiles[name] {
			t.Errorf("the host's %s holds %q (%v)", name, got, err)
		}
	}
	must(t, filepath.WalkDir(top, func(file string, entry fs.DirEntry, err error) error {
		data, _ := os.ReadFile(file)
		inGit := strings.Contains(file, "/.git/") || strings.HasSuffix(file, "/.git")
		isRun := strings.Contains(file, "/.git/hooks/") || strings.HasSuffix(file, "/.git/config")
		if inGit && entry.Type() == fs.ModeSymlink || isRun && bytes.Contains(data, []byte("PLANTED")) {
			t.Errorf("the host has the guest's %s", file)
		}
		return err
	}))
}

func TestNoSequenceOfRequestsGetsRoundTheRules(t *testing.T) {
	random, tree := rand.NewChaCha8([32]byte{1}), sharetest.NewTree(t, projectTree)
	for range 150 {
		input := make([]byte, 1600)
		_, _ = random.Read(input)
		if t.Run("", func(t *testing.T) { tamper(t, tree, input) }); t.Failed() {
			return
		}
	}
}

func (g *guest) create(dir uint64, name string) (node, handle uint64) {
	g.t.Helper()
	entry := g.expect(0, opCreate, dir, u32(unix.O_RDWR, 0o644, 0, 0), text(name))
	return le.Uint64(entry), le.Uint64(entry[len(entry)-16:])
}

func TestANodeIsNotJudgedByANameThatHasGone(t *testing.T) {
	g := newGuest(t)
	top := g.project()
	file, handle := g.create(top, "first")
	g.expect(0, opRelease, file, u64(handle, 0, 0))
	g.expect(0, opLink, top, u64(file), text("second"))
	g.walk(top, "first")
	g.expect(0, opUnlink, top, text("first"))
	g.expect(0, opRename, top, u64(g.walk(top, ".git")), text("second"), text("config"))
	g.expect(unix.ESTALE, opOpen, file, u32(unix.O_RDWR, 0))
	g.expect(unix.ESTALE, opLink, top, u64(file), text("third"))
	if got := g.read(g.walk(top, ".git/config")); got != "" {
		t.Errorf("under its new name it holds %q", got)
	}
}

func TestDenyCoversOtherNames(t *testing.T) {
	g := newGuest(t)
	top := g.project()
	g.expect(unix.EACCES, opOpen, g.walk(top, "target"), u32(0, 0))
	// A tree that is too deep to search hides no hard link, and takes no change at its bottom.
	must(t, os.Link(g.path("project/a/.env"), g.path("project/twin")))
	dir, name := top, text(strings.Repeat("0", 249))
	for range maxChangedPath / 250 {
		dir = le.Uint64(g.expect(0, opMkdir, dir, u32(0o755, 0), name))
	}
	g.expect(unix.ENAMETOOLONG, opMkdir, dir, u32(0o755, 0), name)
	g.expect(unix.EACCES, opOpen, g.walk(top, "twin"), u32(0, 0))
}

func TestFileExportedAloneMayHaveOtherNames(t *testing.T) {
	g := newGuest(t)
	must(t, os.WriteFile(g.path("tool"), []byte("text"), 0o644))
	must(t, os.Link(g.path("tool"), g.path("twin")))
	file, err := os.Open(g.path("tool"))
	must(t, err)
	must(t, errors.Join(g.server.Export("alone", file, nil, Options{Destination: "/bin/tool", Rules: Rules{Deny: []string{"**/*.pem"}}}), file.Close()))
	defer g.server.Withdraw("alone")
	if got := g.read(g.walk(fuse.FUSE_ROOT_ID, "alone")); got != "text" {
		t.Errorf("read %q", got)
	}
}

func TestHolesGetRoundNoQuota(t *testing.T) {
	const step = quotaBytes / 8
	g := newGuest(t)
	top := g.project()
	file, handle := g.create(top, ".mcp.json")
	g.expect(0, opRelease, file, u64(handle, 0, 0))
	g.expect(unix.EDQUOT, opSetattr, file, setattr(fuse.FATTR_SIZE, held.MaxBytes))
	g.expect(0, opSetattr, file, setattr(fuse.FATTR_SIZE, held.MaxBytes-quotaBytes))
	g.expect(0, opRename, top, u64(top), text(".mcp.json"), text("plain"))
	if _, err := os.Stat(g.path("project/plain")); err == nil {
		t.Error("the host has been given it")
	}
	// Review makes room.
	must(t, os.Remove(g.path("held/fplain")))
	time.Sleep(time.Second)
	file, _ = g.create(top, ".mcp.json")
	g.expect(0, opSetattr, file, setattr(fuse.FATTR_SIZE, held.MaxBytes/2))

	file, handle = g.create(top, "sparse")
	g.expect(0, opFallocate, file, u64(handle, 1<<32, quotaBytes/2), u32(unix.FALLOC_FL_KEEP_SIZE, 0))
	for offset := uint32(0); offset < 2*quotaBytes; offset += step {
		g.expect(0, opSetattr, file, setattr(fuse.FATTR_SIZE, offset+step))
		if _, errno := g.send(opWrite, file, transfer(handle, uint64(offset), step), make([]byte, step)); errno != 0 {
			return
		}
	}
	t.Error("twice the quota was written")
}

func TestAPackageMayBeCalledCommondir(t *testing.T) {
	g := newGuest(t)
	g.expect(0, opSymlink, g.walk(g.project(), "b"), text("commondir"), text("../store"))
	_, err := os.Readlink(g.path("project/b/commondir"))
	must(t, err)
}

func FuzzRules(f *testing.F) {
	f.Add([]byte{5, 0, 1, 4, 6, 1, 0, 0, 12, 5, 3 + 11*3, 2, 8, 1, 0, 0})
	tree := sharetest.NewTree(f, projectTree)
	f.Fuzz(func(t *testing.T, input []byte) { tamper(t, tree, input) })
}
