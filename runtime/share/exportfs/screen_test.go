package exportfs

import (
	"bytes"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/runtime/share/credentials"
	"github.com/agentvm/agentvm/runtime/share/sharetest"
)

const (
	opGetxattr      = 22
	opRename2       = 45
	opCopyFileRange = 47

	// hiddenValue is in every credential.
	hiddenValue = "HIDDEN0123456789"
	hiddenKey   = "-----BEGIN " + "PRIVATE KEY-----\n" + hiddenValue + "\n-----END PRIVATE KEY-----\n"
	hiddenEnv   = "PORT=3000\nAPI_KEY=" + hiddenValue + "\n"
)

var (
	credentialFiles = map[string]string{
		".env": hiddenEnv, "a/.env": hiddenEnv, "a/key.pem": hiddenKey, ".aws/x": hiddenKey, "a/key.json": hiddenKey,
		".git/config": "[remote \"origin\"]\nurl = https://me:" + hiddenValue + "@git.test/a\n",
	}
	maskedEnv = "PORT=3000\nAPI_KEY=" + policy.Placeholder("API_KEY", "") + "\n"
)

func (g *guest) put(name, contents string) {
	g.t.Helper()
	must(g.t, os.MkdirAll(filepath.Dir(g.path(name)), 0o755))
	must(g.t, os.WriteFile(g.path(name), []byte(contents), 0o644))
}

var credentialTree = below("app", credentialFiles, map[string]string{"app/node_modules/x": "plain", "app-held/": ""})

// screened exports credentialFiles with no write-back protection, which would hold some changes by itself.
func (g *guest) screened() uint64 {
	sharetest.Write(g.t, g.host, credentialTree)
	return g.exportApp()
}

func (g *guest) exportApp(protections ...string) uint64 {
	must(g.t, os.MkdirAll(g.path("app-held"), 0o700))
	return g.export("app", "app-held", Options{Destination: "/src", HostPath: g.path("app"), HideCredentials: true, Protections: protections})
}

func (g *guest) expectOnHost(name, want string) {
	g.t.Helper()
	if got, err := os.ReadFile(g.path(name)); string(got) != want {
		g.t.Errorf("the host's %s holds %q (%v), want %q", name, got, err, want)
	}
}

// rewrite opens a file as a kernel does, which tries again after ESTALE, and replaces its contents. It returns the close.
func (g *guest) rewrite(dir uint64, name, contents string) func() {
	g.t.Helper()
	_, _ = g.send(opOpen, g.walk(dir, name), u32(unix.O_RDWR, 0))
	file := g.walk(dir, name)
	handle := g.open(file, unix.O_RDWR)
	g.expect(0, opSetattr, file, setattr(fuse.FATTR_SIZE, 0))
	g.expect(0, opWrite, file, transfer(handle, 0, len(contents)), []byte(contents))
	return func() { g.expect(0, opRelease, file, u64(handle, 0, 0)) }
}

func TestTheHostsFileChangesOnlyWhenNoValueIsLost(t *testing.T) {
	g := newGuest(t)
	top := g.screened()
	const sizeAt = 24
	if got := g.read(g.walk(top, ".env")); got != maskedEnv || le.Uint64(g.expect(0, opGetattr, g.walk(top, ".env"), u64(0, 0))[sizeAt:]) != uint64(len(got)) {
		t.Errorf("the guest reads %q, or is told another size", got)
	}
	finish := g.rewrite(top, ".env", "PORT=30")
	g.expectOnHost("app/.env", hiddenEnv)
	finish()
	g.expectOnHost("app/.env", hiddenEnv)

	// The user rotates the key while the guest's copy is held.
	g.put("app/.env", "API_KEY=rotated1\n")
	file := g.walk(top, ".env")
	handle := g.open(file, unix.O_RDWR)
	g.expect(0, opWrite, file, transfer(handle, 0, len(maskedEnv)), []byte(maskedEnv))
	g.expect(0, opRelease, file, u64(handle, 0, 0))
	g.expectOnHost("app/.env", "PORT=3000\nAPI_KEY=rotated1\n")
	g.rewrite(top, ".env", maskedEnv+"OWN_KEY=made1\n")()
	if got := g.read(g.walk(top, ".env")); got != maskedEnv+"OWN_KEY=made1\n" {
		t.Errorf("the guest reads %q", got)
	}
	g.expect(unix.ENOTSUP, opGetxattr, g.walk(top, ".env"), u32(100, 0), text(credentials.MarksAttribute))
}

func TestAnOpenHandleGetsNoCredentialThatComesLater(t *testing.T) {
	g := newGuest(t)
	top := g.screened()
	g.put("app/b.env", "")
	g.put("app/b.pem", "")
	g.put("app/.git/logs/HEAD", "")
	handles := map[string]uint64{}
	for _, name := range []string{"b.env", "b.pem", ".git/logs/HEAD"} {
		handles[name] = g.open(g.walk(top, name), unix.O_RDONLY)
	}
	_, handles["c.env"] = g.create(top, "c.env")
	_, handles["secret.json"] = g.create(top, "secret.json")
	plain, out := g.create(top, "plain")
	g.expect(unix.EXDEV, opRename, top, u64(top), text("plain"), text("d.env"))
	g.expect(unix.EXDEV, opLink, top, u64(plain), text("d.env"))
	dir := le.Uint64(g.expect(0, opMkdir, g.walk(top, "node_modules"), u32(0o755, 0), text("dir")))
	g.create(dir, ".env")
	g.expect(unix.EXDEV, opRename, g.walk(top, "node_modules"), u64(top), text("dir"), text("dir"))

	for name, handle := range handles {
		g.put("app/"+name, "URL=https://me:"+hiddenValue+"@git.test/\n"+map[bool]string{true: hiddenKey}[name != ".git/logs/HEAD"])
		reply, _ := g.send(opRead, top, transfer(handle, 0, 4096))
		_, _ = g.send(opCopyFileRange, top, u64(handle, 0, plain, out, 0, 4096, 0))
		if copied, _ := os.ReadFile(g.path("app/plain")); strings.Contains(string(reply)+string(copied), hiddenValue) {
			t.Errorf("%s was read", name)
		}
	}
	g.expect(unix.EACCES, opWrite, top, transfer(handles["secret.json"], 0, 1), []byte("x"))
}

func TestTheGuestCanUseAKeyThatItMade(t *testing.T) {
	g := newGuest(t)
	top := g.screened()
	ownKey := strings.ReplaceAll(hiddenKey, "HIDDEN", "MADEUP")
	for _, names := range [][2]string{{"own.pem", "own.pem"}, {"tmp", "moved.pem"}, {"own-key.json", "own-key.json"}, {"tmp", "moved-key.json"}} {
		file, handle := g.create(top, names[0])
		g.expect(0, opWrite, file, transfer(handle, 0, len(ownKey)), []byte(ownKey))
		g.expect(0, opRelease, file, u64(handle, 0, 0))
		g.expect(0, opRename, top, u64(top), text(names[0]), text(names[1]))
		g.expectOnHost("app/"+names[1], ownKey)
		if got := g.read(g.walk(top, names[1])); got != ownKey {
			t.Errorf("%s reads %q", names[1], got)
		}
		g.put("app/"+names[1], ownKey+ownKey)
		_, _ = g.send(opOpen, g.walk(top, names[1]), u32(0, 0)) // the new size can take a second try
		g.expect(unix.EACCES, opOpen, g.walk(top, names[1]), u32(0, 0))
	}
}

func TestNoCopyWithRealValuesIsShown(t *testing.T) {
	g := newGuest(t)
	g.put("app-held/f.env", hiddenEnv+"MORE=1\n")
	g.put("app/.agentvm-draft-A", hiddenEnv)
	g.put("app/.git/config.lock", credentialFiles[".git/config"])
	top := g.screened()
	if got := g.read(g.walk(top, ".env")) + g.read(g.walk(top, ".git/config.lock")); strings.Contains(got, hiddenValue) || !strings.Contains(got, maskedEnv+"MORE=1") {
		t.Errorf("the guest reads %q", got)
	}
	g.expect(unix.EACCES, opOpen, g.walk(top, ".agentvm-draft-A"), u32(0, 0))
}

func TestALinkCannotLeadTheUsersValuesToAPlainFile(t *testing.T) {
	g := newGuest(t)
	top := g.screened()
	for name, target := range map[string]string{"good.env": "a/.env", "bad.env": "notes.txt", "worse.env": "node_modules/.env"} {
		g.expect(0, opSymlink, top, text(name), text(target))
		if _, err := os.Readlink(g.path("app/" + name)); (err == nil) != (name == "good.env") {
			t.Errorf("the host's %s: %v", name, err)
		}
	}
}

// pry takes four bytes for each request, as tamper does. No reply may have a value, and the host must keep them all.
func pry(t *testing.T, tree *sharetest.Tree, input []byte) {
	names := strings.Fields(".env a key.pem key.json .aws x node_modules .git config config.lock .ENV")
	g := guestIn(t, tree.Dir)
	top := g.exportApp()
	defer g.checkChanges(tree, "app", expectAllKeptAndHidden)
	dirs, files, handles := []uint64{top}, []uint64(nil), [][2]uint64{{}}
	for _, dir := range []string{".git", "a", ".aws", "node_modules"} {
		dirs = append(dirs, g.walk(top, dir))
	}
	for _, file := range []string{".env", "a/.env", "a/key.pem", "a/key.json", ".aws/x", ".git/config", "node_modules/x"} {
		files = append(files, g.walk(top, file))
	}
	for ; len(input) >= 4; input = input[4:] {
		a, b, c := int(input[1]), int(input[2]), int(input[3])
		dir, file, handle := dirs[a%len(dirs)], files[c%len(files)], handles[a%len(handles)]
		name, other := text(names[b%len(names)]), text(names[b/len(names)%len(names)])
		switch input[0] % 12 {
		case 0, 1:
			if entry, errno := g.send(opLookup, dir, name); errno == 0 {
				files = append(files, le.Uint64(entry))
			}
		case 2:
			_, _ = g.send(opLink, dir, u64(file), name)
		case 3:
			if entry, errno := g.send(opCreate, dir, u32(unix.O_RDWR, 0o644, 0, 0), name); errno == 0 {
				handles = append(handles, [2]uint64{le.Uint64(entry), le.Uint64(entry[len(entry)-16:])})
			}
		case 4:
			if reply, errno := g.send(opOpen, file, u32([]uint32{unix.O_RDONLY, unix.O_RDWR}[b%2], 0)); errno == 0 {
				handles = append(handles, [2]uint64{file, le.Uint64(reply)})
			}
		case 5:
			_, _ = g.send(opWrite, handle[0], transfer(handle[1], uint64(b%64), 1), []byte{"X\n\"#"[c%4]})
		case 6:
			_, _ = g.send(opCopyFileRange, handle[0], u64(handle[1], uint64(b%20), 0, handles[c%len(handles)][1], 0, 4096, 0))
		case 7:
			_, _ = g.send(opRelease, handle[0], u64(handle[1], 0, 0))
		case 8:
			_, _ = g.send([]uint32{opUnlink, opRmdir}[c%2], dir, name)
		case 9:
			_, _ = g.send(opSetattr, file, setattr(fuse.FATTR_SIZE, uint32(b%80)))
		default:
			_, _ = g.send(opRename2, dir, u64(dirs[c%len(dirs)]), u32([]uint32{0, 0, unix.RENAME_EXCHANGE}[a%3], 0), name, other)
		}
		last := handles[len(handles)-1]
		if reply, _ := g.send(opRead, last[0], transfer(last[1], 0, 4096)); bytes.Contains(reply, []byte(hiddenValue)) {
			t.Fatalf("the guest read %q", reply)
		}
	}
}

func expectAllKeptAndHidden(t testing.TB, top string) {
	kept, volume := 0, credentials.NewVolume(credentials.Mounted{top}, top, "/src", nil)
	must(t, filepath.WalkDir(top, func(file string, _ fs.DirEntry, err error) error {
		if data, _ := os.ReadFile(file); bytes.Contains(data, []byte(hiddenValue)) {
			kept++
			if view, _ := volume.Inspect(file[len(top):]); !view.Hides() || strings.Contains(view.Text, hiddenValue) {
				t.Errorf("the next sandbox can read %s", file)
			}
		}
		return err
	}))
	if kept != len(credentialFiles) {
		t.Errorf("the host has %d of its %d credentials", kept, len(credentialFiles))
	}
}

func TestNoSequenceOfRequestsShowsOrLosesACredential(t *testing.T) {
	random, tree := rand.NewChaCha8([32]byte{2}), sharetest.NewTree(t, credentialTree)
	for range 60 {
		input := make([]byte, 1600)
		_, _ = random.Read(input)
		if t.Run("", func(t *testing.T) { pry(t, tree, input) }); t.Failed() {
			return
		}
	}
}

func FuzzCredentials(f *testing.F) {
	f.Add([]byte{4, 0, 1, 0, 0, 0, 0, 0, 4, 0, 1, 7, 5, 1, 12, 0, 7, 1, 0, 0})
	tree := sharetest.NewTree(f, credentialTree)
	f.Fuzz(func(t *testing.T, input []byte) { pry(t, tree, input) })
}
