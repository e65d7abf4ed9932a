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
	p.Dir = filepath.Join(store, fmt.Sprintf("%.16x", sha256.Sum256(fmt.Appendf(nil, "%s\x00%d %d %s", path, p.Inode, p.Born, tier))))
	if _, err := os.Lstat(p.Dir); err != nil && !create {
		return nil, nil
	}
	unlock, err := lock(store)
	if err != nil {
		return nil, err
	}
	defer unlock()
	if _, err = read(p.Dir); errors.Is(err, fs.ErrNotExist) {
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
	tree, draft := filepath.Join(p.Dir, treeDir), filepath.Join(p.Dir, recordFile+".new")
	return errors.Join(err, os.MkdirAll(p.Dir, 0o755), os.MkdirAll(tree, 0o700), os.Lchown(tree, uid, gid),
		os.WriteFile(draft, append(record, '\n'), 0o644), os.Rename(draft, filepath.Join(p.Dir, recordFile)))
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

func read(dir string) (p Project, err error) {
	file := filepath.Join(dir, recordFile)
	data, err := os.ReadFile(file)
	if err != nil {
		return p, err
	}
	switch err = json.Unmarshal(data, &p); {
	case p.Version > version:
		return p, fmt.Errorf("%s has the format %d, of a newer agentvm; this one reads %d", file, p.Version, version)
	case err != nil || p.Version != version:
		return p, fmt.Errorf("%s is no record of a project", file)
	}
	p.Dir = dir
	return p, nil
}

// Projects returns those in a store.
func Projects(store string) (projects []Project, err error) {
	entries, err := os.ReadDir(store)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for _, entry := range entries {
		if p, err := read(filepath.Join(store, entry.Name())); err == nil {
			projects = append(projects, p)
		} else if entry.IsDir() && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	return projects, nil
}
