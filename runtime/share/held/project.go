package held

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/internal/atomicfile"
	"github.com/agentvm/agentvm/internal/statefile"
	"github.com/agentvm/agentvm/policy"
)

// version is that of a project's directory.
const version = 1

const recordFile, treeDir = "project.json", "tree"

// Project is a directory of the host, as the sandboxes of one tier have changed it.
type Project struct {
	Version int    `json:"version"`
	Path    string `json:"path"`
	// Inode and Born tell it from a later directory at that path.
	Inode uint64      `json:"inode"`
	Born  int64       `json:"born"`
	Tier  policy.Tier `json:"tier"`

	// Dir is where its changes are.
	Dir string `json:"-"`
}

func identify(top *os.File, p *Project) (st unix.Statx_t, err error) {
	err = unix.Statx(int(top.Fd()), "", unix.AT_EMPTY_PATH, unix.STATX_BASIC_STATS|unix.STATX_BTIME, &st)
	p.Inode, p.Born = st.Ino, st.Btime.Sec*1e9+int64(st.Btime.Nsec)
	return st, err
}

// dirName follows from all that the record says, so a damaged one can be written again with nothing lost.
func (p Project) dirName() string {
	return fmt.Sprintf("%.16x", sha256.Sum256(fmt.Appendf(nil, "%s\x00%d %d %s", p.Path, p.Inode, p.Born, p.Tier)))
}

// Lease is a sandbox's use of a project's tree.
type Lease struct {
	// Tree is the directory, which is locked.
	Tree *os.File
	dir  string
}

// Acquire returns the tree, in a store, of the project at path, which top is open on. Unless
// create is set it returns nil for one that has none.
func Acquire(store, path string, top *os.File, tier policy.Tier, create bool) (*Lease, error) {
	p := Project{Version: version, Path: path, Tier: tier}
	st, err := identify(top, &p)
	if err != nil {
		return nil, err
	}
	p.Dir = filepath.Join(store, p.dirName())
	if _, err := os.Lstat(p.Dir); err != nil && !create {
		return nil, nil
	}
	unlock, err := lock(store)
	if err != nil {
		return nil, err
	}
	defer unlock()
	if _, err = read(p.Dir); errors.Is(err, statefile.ErrDamaged) { // or missing
		err = p.create(int(st.Uid), int(st.Gid))
	}
	if err != nil {
		return nil, err
	}
	tree, err := os.OpenFile(filepath.Join(p.Dir, treeDir), os.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
	if err != nil {
		return nil, err
	}
	return &Lease{tree, p.Dir}, unix.Flock(int(tree.Fd()), unix.LOCK_SH)
}

// lock keeps one sandbox from removing a project's directory while another takes it.
func lock(store string) (unlock func(), err error) {
	if err := os.MkdirAll(store, 0o755); err != nil {
		return nil, err
	}
	// Only root may hold it up.
	file, err := os.OpenFile(filepath.Join(store, ".lock"), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	return func() { file.Close() }, unix.Flock(int(file.Fd()), unix.LOCK_EX)
}

// create gives the project's owner only the tree, and writes the record last.
func (p Project) create(uid, gid int) error {
	record, err := json.Marshal(p)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(p.Dir, 0o755); err != nil {
		return err
	}
	tree := filepath.Join(p.Dir, treeDir)
	if err := os.MkdirAll(tree, 0o700); err != nil {
		return err
	}
	if err := os.Lchown(tree, uid, gid); err != nil {
		return err
	}
	return atomicfile.Write(filepath.Join(p.Dir, recordFile), append(record, '\n'), 0o644)
}

// Release removes a project's directory that holds nothing, unless another sandbox has it.
func (l *Lease) Release() {
	if l == nil {
		return
	}
	defer l.Tree.Close()
	unlock, err := lock(filepath.Dir(l.dir))
	if err != nil {
		return
	}
	defer unlock()
	if unix.Flock(int(l.Tree.Fd()), unix.LOCK_EX|unix.LOCK_NB) == nil && os.Remove(filepath.Join(l.dir, treeDir)) == nil {
		_ = os.RemoveAll(l.dir)
	}
}

// ErrRecord is in the error for a project whose record cannot be used.
var ErrRecord = errors.New("the changes that are held there are kept, but not shown")

// read takes a missing record for a damaged one, since the tree can hold changes even so.
func read(dir string) (Project, error) {
	file := filepath.Join(dir, recordFile)
	p, err := statefile.Read[Project](file, version)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, statefile.ErrDamaged) || err == nil && p.dirName() != filepath.Base(dir) {
		return p, fmt.Errorf("%w; run `agentvm review` or a sandbox in its project, or remove %s", statefile.Damaged(file), dir)
	}
	p.Dir = dir
	return p, err
}

// recognize works out a damaged record from its directory's name, if it is that of a project at one of some paths.
func recognize(dir string, paths []string) (Project, bool) {
	for _, path := range paths {
		top, err := os.OpenFile(path, unix.O_PATH|unix.O_DIRECTORY, 0)
		if err != nil {
			continue
		}
		p := Project{Version: version, Path: path, Dir: dir}
		_, err = identify(top, &p)
		top.Close()
		for p.Tier = policy.Untrusted; err == nil && p.Tier <= policy.Owner; p.Tier++ {
			if p.dirName() == filepath.Base(dir) {
				return p, true
			}
		}
	}
	return Project{}, false
}

func holdsNothing(dir string) bool {
	entries, err := os.ReadDir(filepath.Join(dir, treeDir))
	return err == nil && len(entries) == 0 || errors.Is(err, fs.ErrNotExist)
}

// Projects returns those in a store. A project at one of the known paths is found even if its record is damaged.
// Any other record that cannot be used adds an [ErrRecord] to the error, and hides no other project.
func Projects(store string, known ...string) (projects []Project, problems error) {
	entries, err := os.ReadDir(store)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for _, entry := range entries {
		if !entry.IsDir() {
			continue
		}
		dir := filepath.Join(store, entry.Name())
		p, err := read(dir)
		if errors.Is(err, statefile.ErrDamaged) {
			if holdsNothing(dir) {
				continue
			} else if found, ok := recognize(dir, known); ok {
				p, err = found, nil
			}
		}
		if err != nil {
			problems = errors.Join(problems, fmt.Errorf("%w (%w)", err, ErrRecord))
			continue
		}
		projects = append(projects, p)
	}
	return projects, problems
}
