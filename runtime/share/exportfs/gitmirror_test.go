package exportfs

import (
	"bytes"
	"cmp"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/runtime/share/gitstore/gittest"
	"github.com/agentvm/agentvm/runtime/share/held"
)

// mirror is a guest with a real git. That works in a copy of the project, and what it changes there is sent to the server.
type mirror struct {
	*guest
	git  gittest.Git
	top  uint64
	copy string
	// sent has the copy's files as the server was last given them, and refused the paths whose changes it refused.
	sent    map[string]mirrored
	refused []string
}

type mirrored struct {
	mode fs.FileMode
	data string
}

// newMirror exports a repository that has a commit, an ignored .env with a key, and whatever a script then does.
func newMirror(t *testing.T, git gittest.Git, script string) *mirror {
	m := &mirror{guest: newGuest(t), git: git}
	m.put("app/.env", hiddenEnv)
	m.copy = m.path("copy")
	m.user(`git init -q -b main; echo .env > .gitignore; echo one > file; echo old > .envrc; git add -A; git commit -qm one; ` + script)
	root, err := os.Open(m.path("app"))
	must(t, err)
	defer root.Close()
	lease, err := held.Acquire(m.path("store"), m.path("app"), root, policy.Owner, true)
	must(t, err)
	t.Cleanup(lease.Release)
	must(t, m.server.Export("app", root, lease.Tree, Options{
		Destination: m.path("app"), HostPath: m.path("app"), HideCredentials: true, Protections: policy.ProtectionNames(),
	}))
	t.Cleanup(func() { m.server.Withdraw("app") })
	m.top = m.walk(fuse.FUSE_ROOT_ID, "app")
	m.shell(m.host, "cp -a app copy; echo API_KEY=masked > copy/.env")
	m.sent = m.snapshot()
	return m
}

func (m *mirror) shell(dir, script string) string {
	m.t.Helper()
	cmd := exec.CommandContext(m.t.Context(), "sh", "-ec", script)
	cmd.Dir, cmd.Env = dir, m.git.Env()
	out, err := cmd.CombinedOutput()
	if err != nil {
		m.t.Fatalf("%s: %v: %s", script, err, out)
	}
	return strings.Join(strings.Fields(string(out)), " ")
}

// user runs a script on the host, and returns the words that it prints.
func (m *mirror) user(script string) string {
	m.t.Helper()
	return m.shell(m.path("app"), script)
}

func (m *mirror) expectUser(script, want string) {
	m.t.Helper()
	if got := m.user(script); got != want {
		m.t.Errorf("on the host, %s prints %q, want %q\n%+v", script, got, want, m.changes())
	}
}

func (m *mirror) snapshot() map[string]mirrored {
	files := map[string]mirrored{}
	must(m.t, filepath.Walk(m.copy, func(file string, info fs.FileInfo, err error) error {
		if err == nil && info.Mode().IsRegular() {
			var data []byte
			data, err = os.ReadFile(file)
			files[strings.TrimPrefix(file, m.copy+"/")] = mirrored{info.Mode(), string(bytes.ReplaceAll(data, []byte(m.copy), []byte(m.path("app"))))}
		}
		return err
	}))
	return files
}

// rank is the order in which git writes its files.
func rank(file string) int {
	return slices.IndexFunc([]bool{
		strings.HasSuffix(file, "/HEAD"), strings.Contains(file, "/refs/") || strings.HasSuffix(file, "/tables.list"),
		strings.HasSuffix(file, "/index"), strings.HasSuffix(file, ".idx"), true,
	}, func(is bool) bool { return is })
}

// agent runs each script in the copy, and sends its changes.
func (m *mirror) agent(scripts ...string) {
	m.t.Helper()
	for _, script := range scripts {
		m.shell(m.copy, script)
		now := m.snapshot()
		for _, file := range slices.SortedFunc(maps.Keys(now), func(a, b string) int { return cmp.Or(rank(b)-rank(a), cmp.Compare(a, b)) }) {
			if now[file] != m.sent[file] {
				m.note(file, m.replace(file, now[file]))
			}
		}
		for file := range m.sent {
			if _, stays := now[file]; !stays {
				_, errno := m.send(opUnlink, m.directory(path.Dir(file)), text(path.Base(file)))
				m.note(file, errno)
			}
		}
		m.sent = now
	}
}

func (m *mirror) note(file string, errno unix.Errno) {
	if errno != 0 && errno != unix.ENOENT {
		m.refused = append(m.refused, file)
	}
}

func (m *mirror) directory(dir string) uint64 {
	if dir == "." {
		return m.top
	}
	parent := m.directory(path.Dir(dir))
	_, _ = m.send(opMkdir, parent, u32(0o755, 0), text(path.Base(dir))) // it may exist
	return m.walk(parent, path.Base(dir))
}

// replace writes a file under another name, and renames it.
func (m *mirror) replace(file string, contents mirrored) unix.Errno {
	const draft, handleAt = "mirror.lock", 128
	reply := m.expect(0, opCreate, m.top, u32(unix.O_WRONLY|unix.O_CREAT, uint32(contents.mode.Perm()), 0, 0), text(draft))
	node, handle := le.Uint64(reply), le.Uint64(reply[handleAt:])
	if contents.data != "" {
		m.expect(0, opWrite, node, transfer(handle, 0, len(contents.data)), []byte(contents.data))
	}
	m.expect(0, opRelease, node, u64(handle, 0, 0))
	_, errno := m.send(opRename, m.top, u64(m.directory(path.Dir(file))), text(draft), text(path.Base(file)))
	if errno != 0 {
		m.expect(0, opUnlink, m.top, text(draft))
	}
	return errno
}

// changes returns what a review would list.
func (m *mirror) changes() (changes []held.Change) {
	projects, err := held.Projects(m.path("store"))
	must(m.t, err)
	changes, err = projects[0].Changes()
	must(m.t, err)
	return held.RepositoriesLast(changes)
}

func (m *mirror) expectHeld(want ...string) []held.Change {
	m.t.Helper()
	var got []string
	changes := m.changes()
	for _, c := range changes {
		got = append(got, c.Path[1:])
	}
	if !slices.Equal(got, want) {
		for _, c := range changes {
			m.t.Logf("%s: %v %.300s", c.Path, c.Problem, fmt.Sprintf("%+v", c.Repository))
		}
		m.t.Fatalf("%q are held, want %q", got, want)
	}
	return changes
}
