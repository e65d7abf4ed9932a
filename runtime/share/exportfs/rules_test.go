package exportfs

import (
	"bytes"
	"errors"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/policy"
)

var projectFiles = map[string]string{
	".git/config": "[user]\nname = a\n", ".git/hooks/h": "hook", ".envrc": "env", "a/.env": "SECRET", "a/b/kept": "kept", "b/h": "plain",
}

// project exports projectFiles with every protection, a deny and a protect.
func (g *guest) project() uint64 {
	for name, contents := range projectFiles {
		file := g.path("project/" + name)
		must(g.t, errors.Join(os.MkdirAll(filepath.Dir(file), 0o755), os.WriteFile(file, []byte(contents), 0o644)))
	}
	root, rootErr := os.Open(g.path("project"))
	heldDir, err := os.Open(g.t.TempDir())
	must(g.t, errors.Join(rootErr, err, g.server.Export("project", root, heldDir, Options{
		Destination: "/src", HostPath: g.path("project"), Protections: policy.ProtectionNames(),
		Rules: Rules{Deny: []string{"/src/a/.env"}, Protect: []string{"/src/a/b/kept"}},
	}), root.Close(), heldDir.Close()))
	g.t.Cleanup(func() { g.server.Withdraw("project") })
	return g.walk(fuse.FUSE_ROOT_ID, "project")
}

// Each four bytes are a request, on nodes and handles that earlier ones returned, however stale.
func tamper(t *testing.T, input []byte) {
	const planted = "[core]\nfsmonitor = PLANTED\n"
	names := strings.Fields(".git config hooks h .envrc a b .env kept objects refs")
	g := newGuest(t)
	top := g.project()
	dirs, files, handles := []uint64{top}, []uint64(nil), [][2]uint64{{}}
	for _, dir := range []string{".git", ".git/hooks", "a", "a/b", "b"} {
		dirs = append(dirs, g.walk(top, dir))
	}
	for _, file := range []string{".git/config", ".git/hooks/h", ".envrc", "a/b/kept", "b/h"} {
		files = append(files, g.walk(top, file))
	}
	note := func(entry []byte, errno unix.Errno) []byte {
		const modeAt = 100
		if errno != 0 {
			return nil
		} else if le.Uint32(entry[modeAt:])&unix.S_IFMT == unix.S_IFDIR {
			dirs = append(dirs, le.Uint64(entry))
		} else {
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
	g.server.Withdraw("project")
	expectUntampered(t, g.path("project"))
}

func expectUntampered(t *testing.T, top string) {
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
	random := rand.NewChaCha8([32]byte{1})
	for range 150 {
		input := make([]byte, 1600)
		_, _ = random.Read(input)
		if t.Run("", func(t *testing.T) { tamper(t, input) }); t.Failed() {
			return
		}
	}
}

func FuzzRules(f *testing.F) {
	f.Add([]byte{5, 0, 1, 4, 6, 1, 0, 0, 12, 5, 3 + 11*3, 2, 8, 1, 0, 0})
	f.Fuzz(tamper)
}
