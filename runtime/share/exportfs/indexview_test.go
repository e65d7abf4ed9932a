package exportfs

import (
	"os"
	"strings"
	"testing"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/policy"
)

// readAll reads a file as a kernel does, up to the size that it is told.
func (g *guest) readAll(dir uint64, path string) (data []byte) {
	g.t.Helper()
	const sizeAt, step = 24, 100
	node, handle := g.openAt(dir, path, unix.O_RDONLY)
	defer g.expect(0, opRelease, node, u64(handle, 0, 0))
	size := le.Uint64(g.expect(0, opGetattr, node, u64(0, 0))[sizeAt:])
	for offset := uint64(0); offset < size; offset += step {
		data = append(data, g.expect(0, opRead, node, transfer(handle, offset, int(min(step, size-offset))))...)
	}
	return data
}

// withGuestsIndex runs a script with a copy of the index as the guest reads it, and returns the output and what became of the copy.
func (g *guest) withGuestsIndex(top uint64, script string) (output, index string) {
	g.t.Helper()
	g.put("index", string(g.readAll(top, ".git/index")))
	output = g.inApp("export GIT_INDEX_FILE=../index; " + script)
	data, err := os.ReadFile(g.path("index"))
	must(g.t, err)
	return strings.Join(strings.Fields(output), " "), string(data)
}

func TestDeniedFilesAreMarkedOnlyInTheGuestsIndex(t *testing.T) {
	const flags = "git ls-files -v | xargs"
	write := map[string]func(g *guest, dir uint64, index string){
		"rename": func(g *guest, dir uint64, index string) {
			node, handle := g.create(dir, "index.lock")
			g.write(node, handle, index)
			g.expect(0, opRelease, node, u64(handle, 0, 0))
			g.expect(0, opRename, dir, u64(dir), text("index.lock"), text("index"))
		},
		"in place": func(g *guest, dir uint64, index string) {
			node, handle := g.openAt(dir, "index", unix.O_WRONLY)
			g.expect(0, opSetattr, node, setattr(fuse.FATTR_SIZE, 0))
			g.write(node, handle, index)
			g.expect(0, opRelease, node, u64(handle, 0, 0))
		},
	}
	for _, c := range []struct {
		init, setUp, how string
		isGuarded        bool
	}{
		{"", "true", "rename", true}, {"", "true", "rename", false}, {"", "true", "in place", true},
		{"--object-format=sha256", "git update-index --index-version 4", "rename", true}, {"", "git update-index --split-index", "rename", false},
	} {
		g := newGuest(t)
		g.put("app/file", "one")
		g.inApp(`git init -q ` + c.init + `; mkdir keys; touch keys/edited keys/removed keys/users; git add -A; git commit -qm one
			git update-index --assume-unchanged keys/users; ` + c.setUp + `; echo edit > keys/edited; rm keys/removed; echo two > file`)
		var top uint64
		if c.isGuarded {
			top = g.exportApp(policy.GitProtection)
		} else {
			top = g.volume(Options{})
		}
		g.server.SetRules("app", Rules{Deny: []string{"/src/keys"}})
		got, index := g.withGuestsIndex(top, "git -c core.splitIndex=false add -A; git status --short; "+flags)
		if want := "M file H file s keys/edited s keys/removed s keys/users"; got != want {
			t.Errorf("%v: the guest's git prints %q, want %q", c, got, want)
		}
		write[c.how](g, g.walk(top, ".git"), index)
		if got, want := g.inApp("git status --short; "+flags), "M  file\n M keys/edited\n D keys/removed\nH file H keys/edited H keys/removed h keys/users\n"; got != want {
			t.Errorf("%v: the user's git prints %q, want %q", c, got, want)
		}
	}
}

func TestATrackedFileIsMarkedWhileItHasANewKey(t *testing.T) {
	g := newGuest(t)
	g.put("app/test.pem", "a certificate")
	g.inApp("git init -q; git add -A; git commit -qm one; sleep 0.1")
	top := g.exportApp(policy.GitProtection)
	for _, c := range [][2]string{{"", "H"}, {hiddenKey, "s"}, {"another certificate", "H"}} {
		if c[0] != "" {
			g.put("app/test.pem", c[0])
		}
		got, index := g.withGuestsIndex(top, "git ls-files -v")
		if hosts, _ := os.ReadFile(g.path("app/.git/index")); got != c[1]+" test.pem" || c[1] == "H" && index != string(hosts) {
			t.Errorf("with %q, the guest's git prints %q, or has another index than the host's", c[0], got)
		}
	}
}

func TestASparseCheckoutKeepsItsFlags(t *testing.T) {
	g := newGuest(t)
	g.put("app/test.pem", "a certificate")
	g.inApp("git init -q; git add -A; git commit -qm one; rm test.pem")
	g.stage(g.exportApp(policy.GitProtection), ".git", "git update-index --skip-worktree test.pem")
	if got := g.inApp("git ls-files -v"); got != "S test.pem\n" {
		t.Errorf("the user's git prints %q", got)
	}
}
