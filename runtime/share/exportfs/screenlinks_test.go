package exportfs

import (
	"fmt"
	"os"
	"path"
	"strings"
	"testing"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

func (g *guest) symlinkOnHost(name, target string) {
	g.t.Helper()
	must(g.t, os.MkdirAll(path.Dir(g.path(name)), 0o755))
	must(g.t, os.Symlink(target, g.path(name)))
}

// tryRead returns what the guest gets of a file, as a kernel that tries again after ESTALE. It is empty for one that is denied.
func (g *guest) tryRead(dir uint64, name string) string {
	g.t.Helper()
	_, _ = g.send(opOpen, g.walk(dir, name), u32(0, 0))
	file := g.walk(dir, name)
	opened, errno := g.send(opOpen, file, u32(0, 0))
	if errno == unix.EACCES {
		return ""
	} else if errno != 0 {
		g.t.Fatalf("open %s: %v", name, errno)
	}
	return string(g.expect(0, opRead, file, transfer(le.Uint64(opened), 0, 4096)))
}

// bare exports a project in which there is no hidden file for another to be a copy of.
func (g *guest) bare() uint64 {
	g.put("app/README", "")
	return g.exportApp()
}

func TestANewLinkHidesItsTargetBeforeTheGuestComesAcrossIt(t *testing.T) {
	for _, c := range []struct{ link, target, file, text, want string }{
		{"a/b/.env", "../../config/local", "config/local", hiddenEnv, maskedEnv},
		{"deploy.pem", "blob", "blob", hiddenKey, ""},
		{"token.txt", "blob", "blob", hiddenKey, ""},
		{".netrc", "blob", "blob", "machine a.test login me password " + hiddenValue + "\n", ""},
		{"b.p12", "blob", "blob", "\x30\x82\x00" + hiddenValue, ""},
		{".ssh", "keys", "keys/work", hiddenKey, ""},
		{"in-guest.env", "/src/blob", "blob", hiddenEnv, maskedEnv},
		{"notes", "blob", "blob", "API_KEY=another1\n", "API_KEY=another1\n"},
	} {
		t.Run(c.link, func(t *testing.T) {
			g := newGuest(t)
			top := g.bare()
			g.put("app/"+c.file, c.text)
			g.symlinkOnHost("app/"+c.link, c.target)
			if got := g.tryRead(top, c.file); got != c.want {
				t.Errorf("the guest reads %q, want %q", got, c.want)
			}
			if dir := path.Dir(c.link); dir != "." {
				top = g.walk(top, dir)
			}
			if _, errno := g.send(opUnlink, top, text(path.Base(c.link))); (errno == 0) != (c.want == c.text) {
				t.Errorf("removing the link: %v", errno)
			}
		})
	}
}

func TestATargetCannotBeMovedAwayFromALinkThatIsNotKnownYet(t *testing.T) {
	for name, request := range map[string]func(g *guest, top, dir uint64){
		"rename":    func(g *guest, top, dir uint64) { _, _ = g.send(opRename, dir, u64(top), text("local"), text("out")) },
		"hard link": func(g *guest, top, dir uint64) { _, _ = g.send(opLink, top, u64(g.walk(dir, "local")), text("out")) },
		"its directory": func(g *guest, top, _ uint64) {
			g.expect(unix.EXDEV, opRename, top, u64(top), text("config"), text("out"))
		},
		"the link's": func(g *guest, top, _ uint64) { g.expect(unix.EXDEV, opRename, top, u64(top), text("web"), text("out")) },
		"remove":     func(g *guest, _, dir uint64) { _, _ = g.send(opUnlink, dir, text("local")) },
		"truncate": func(g *guest, _, dir uint64) {
			_, _ = g.send(opSetattr, g.walk(dir, "local"), setattr(fuse.FATTR_SIZE, 0))
		},
		"rename over it": func(g *guest, top, dir uint64) { _, _ = g.send(opRename, top, u64(dir), text("plain"), text("local")) },
	} {
		t.Run(name, func(t *testing.T) {
			g := newGuest(t)
			top := g.bare()
			g.put("app/plain", "plain")
			g.put("app/config/local", hiddenEnv)
			g.symlinkOnHost("app/web/.env", "../config/local")
			request(g, top, g.walk(top, "config"))
			g.expectOnHost("app/web/.env", hiddenEnv)
			if out, _ := os.ReadFile(g.path("app/out")); strings.Contains(string(out), hiddenValue) {
				t.Errorf("the guest has %q", out)
			}
		})
	}
}

func TestALinkBeyondTheSearchAtTheStartCounts(t *testing.T) {
	g := newGuest(t)
	for i := range 600 {
		must(t, os.MkdirAll(g.path(fmt.Sprint("app/pkg", i)), 0o755))
	}
	g.put("app/local", hiddenEnv)
	g.put("app/settings.py", hiddenEnv)
	g.symlinkOnHost("app/pkg7/a/b/.env", "../../../local")
	g.symlinkOnHost("app/pkg7/a/b/.envrc", "../../../settings.py")
	top := g.bare()
	for _, name := range []string{"local", "settings.py"} {
		if got := g.tryRead(top, name); got != maskedEnv {
			t.Errorf("%s reads %q", name, got)
		}
	}
}

func TestALinkLeadsIntoAnotherVolume(t *testing.T) {
	g := newGuest(t)
	g.put("shared/dev", hiddenEnv)
	g.symlinkOnHost("app/.env.local", "../shared/dev")
	g.bare()
	root, err := os.Open(g.path("shared"))
	must(t, err)
	defer root.Close()
	must(t, g.server.Export("shared", root, nil, Options{Destination: "/shared", HostPath: g.path("shared"), HideCredentials: true, ReadOnly: true}))
	defer g.server.Withdraw("shared")
	if got := g.tryRead(g.walk(fuse.FUSE_ROOT_ID, "shared"), "dev"); got != maskedEnv {
		t.Errorf("the guest reads %q", got)
	}
}

func TestACopyOfAHiddenFileIsHiddenUnderAnyName(t *testing.T) {
	g := newGuest(t)
	top := g.screened()
	const weak, script = "PASSWORD=hunter2\n", "API_KEY=" + hiddenValue + "\ncurl a.test\n"
	g.put("app/weak.env", weak)
	must(t, os.Link(g.path("app/weak.env"), g.path("app/linked.txt")))
	if got := g.tryRead(top, "linked.txt"); got == "" || strings.Contains(got, "hunter2") {
		t.Errorf("a hard link reads %q", got)
	}
	for name, c := range map[string][2]string{
		"notes.txt": {hiddenEnv, maskedEnv}, "older": {"A=1\n" + hiddenEnv, "A=1\n" + maskedEnv}, "server": {hiddenKey, ""},
		"guess.txt": {weak, weak}, "run.sh": {script, script},
	} {
		if g.put("app/"+name, c[0]); g.tryRead(top, name) != c[1] {
			t.Errorf("%s reads %q", name, g.tryRead(top, name))
		}
	}
}

func TestALargeBundleWithAKeyIsDenied(t *testing.T) {
	g := newGuest(t)
	top := g.screened()
	g.put("app/bundle.pem", strings.Repeat("-----BEGIN CERTIFICATE-----\n", 50_000)+hiddenKey)
	g.put("app/talk.key", "PK"+strings.Repeat("\x00", 2<<20))
	if g.tryRead(top, "bundle.pem") != "" || g.tryRead(top, "talk.key") == "" {
		t.Error("a large file is not judged by its start")
	}
}

func TestAnOpenFileIsHiddenOnceTheHostRenamesIt(t *testing.T) {
	g := newGuest(t)
	top := g.screened()
	file, handle := g.create(top, "notes")
	plain, out := g.create(top, "plain")
	must(t, os.Rename(g.path("app/notes"), g.path("app/new.env")))
	g.put("app/new.env", hiddenEnv)
	if got := g.expect(0, opRead, file, transfer(handle, 0, 4096)); string(got) != maskedEnv {
		t.Errorf("the guest reads %q", got)
	}
	g.expect(unix.ENOTSUP, opCopyFileRange, file, u64(handle, 0, plain, out, 0, 4096, 0))
	g.expect(unix.EACCES, opWrite, file, transfer(handle, 0, 1), []byte("x"))
}

// BenchmarkOpen opens and reads a file of 4 KiB: where nothing is hidden, one whose name spares it a look, and one that is sniffed.
func BenchmarkOpen(b *testing.B) {
	for _, file := range []string{"rw/values.yaml", "app/values.go", "app/values.yaml"} {
		b.Run(file, func(b *testing.B) {
			g := newGuest(b)
			top := map[string]uint64{"rw": g.rw, "app": g.screened()}[path.Dir(file)]
			g.put(file, strings.Repeat("  name: some-service\n  replicas: 3\n  image: a/b:1.2\n", 80))
			node := g.walk(top, path.Base(file))
			for b.Loop() {
				handle := g.open(node, unix.O_RDONLY)
				g.expect(0, opRead, node, transfer(handle, 0, 4096))
				g.expect(0, opRelease, node, u64(handle, 0, 0))
			}
		})
	}
}
