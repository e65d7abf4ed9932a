// Package approval remembers, outside every project, what the user has let a
// project's files do, and says what has changed since.
package approval

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"syscall"
	"time"

	"al.essio.dev/pkg/shellescape"

	"github.com/agentvm/agentvm/internal/atomicfile"
	"github.com/agentvm/agentvm/internal/statefile"
	"github.com/agentvm/agentvm/policy"
)

// version is that of the records' format.
const version = 1

// Record is what is known of one directory, or of a file that --policy named.
type Record struct {
	Version int    `json:"version"`
	Path    string `json:"path"`
	// Grants were approved at ApprovedAt.
	Grants     []Item    `json:"grants,omitempty"`
	ApprovedAt time.Time `json:"approved_at,omitzero"`
	// Restrictions are those last seen in force. They need no approval, but their removal does.
	Restrictions []Item `json:"restrictions,omitempty"`
	// Origin is set for a checkout, to the repository whose settings it gets.
	Origin *string `json:"origin,omitempty"`
	// OriginEndpoint is the origin's SCHEME:PORT, unless that is HTTPS or SSH on the usual port.
	OriginEndpoint string `json:"origin_endpoint,omitempty"`
	// Writable is set once a sandbox has been granted the directory.
	Writable bool `json:"writable,omitempty"`
	// Layout says whether the directory is a project's top.
	Layout Layout `json:"layout,omitzero"`
}

// Store is a directory with a file for each record.
type Store string

func (s Store) file(path string) string {
	return filepath.Join(string(s), fmt.Sprintf("%x.json", sha256.Sum256([]byte(path))))
}

// Load returns the record of a path, which is empty if there is none.
func (s Store) Load(path string) (Record, error) {
	r, err := read(s.file(path))
	if errors.Is(err, fs.ErrNotExist) {
		return Record{Version: version, Path: path}, nil
	}
	if errors.Is(err, statefile.ErrDamaged) {
		err = fmt.Errorf("%w, and held what was approved for %s; run `agentvm untrust %s`, and approve again", err, path, shellescape.Quote(path))
	}
	return r, err
}

func read(file string) (Record, error) {
	r, err := statefile.Read[Record](file, version)
	if err == nil && r.Path == "" {
		err = statefile.Damaged(file)
	}
	return r, err
}

func (s Store) write(r Record) error {
	data, err := json.MarshalIndent(r, "", "  ")
	if err != nil {
		return err
	}
	if err := atomicfile.Write(s.file(r.Path), append(data, '\n'), 0o600); err != nil {
		return err
	}
	return handOver(s.file(r.Path))
}

// Update changes a path's record. It writes nothing if that leaves it as it is.
func (s Store) Update(path string, change func(*Record)) error {
	if r, err := s.changed(path, change); r == nil {
		return err
	}
	if err := s.locked(func() error {
		r, err := s.changed(path, change)
		if r == nil {
			return err
		}
		r.Path = path // JSON cannot hold every name
		return s.write(*r)
	}); err != nil {
		return fmt.Errorf("store approvals (XDG_STATE_HOME says where): %w", err)
	}
	return nil
}

// changed returns nil if change does nothing to the record.
func (s Store) changed(path string, change func(*Record)) (*Record, error) {
	before, err := s.Load(path)
	if err != nil {
		return nil, err
	}
	after := before
	if change(&after); reflect.DeepEqual(before, after) {
		return nil, nil
	}
	return &after, nil
}

func makeDir(dir string) error {
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := makeDir(filepath.Dir(dir)); err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	return handOver(dir)
}

// handOver gives what root has made to the owner of its directory, who under sudo would be locked out.
func handOver(path string) error {
	dir, err := os.Stat(filepath.Dir(path))
	if err != nil || os.Geteuid() != 0 {
		return err
	}
	owner := dir.Sys().(*syscall.Stat_t)
	return os.Lchown(path, int(owner.Uid), int(owner.Gid))
}

func (s Store) locked(f func() error) error {
	if err := makeDir(string(s)); err != nil {
		return err
	}
	dir, err := os.Open(string(s))
	if err != nil {
		return err
	}
	defer dir.Close()
	if err := syscall.Flock(int(dir.Fd()), syscall.LOCK_EX); err != nil {
		return err
	}
	return f()
}

// Approved returns the records that hold an approval, by path, and an error for each that cannot be read.
func (s Store) Approved() (records []Record, unread []error, err error) {
	entries, err := os.ReadDir(string(s))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, nil, err
	}
	records = []Record{}
	for _, entry := range entries {
		if filepath.Ext(entry.Name()) != ".json" {
			continue
		}
		switch r, err := read(filepath.Join(string(s), entry.Name())); {
		case errors.Is(err, statefile.ErrDamaged):
			unread = append(unread, fmt.Errorf("%w, and approves nothing; `agentvm untrust` in its project repairs it", err))
		case err != nil:
			unread = append(unread, err)
		case len(r.Grants) > 0:
			records = append(records, r)
		}
	}
	slices.SortFunc(records, func(a, b Record) int { return strings.Compare(a.Path, b.Path) })
	return records, unread, nil
}

// RevokeAround withdraws the approvals at a path, above it and below it, and returns their paths, and what
// [Store.Approved] could not read. Restrictions stay on record, or an agent could now remove them unseen.
func (s Store) RevokeAround(path string) (revoked []string, unread []error, err error) {
	if revoked, err = s.repairUpward(path); err != nil {
		return nil, nil, err
	}
	records, unread, err := s.Approved()
	for _, r := range records {
		if policy.Within(r.Path, path) || policy.Within(path, r.Path) {
			err = errors.Join(err, s.Update(r.Path, func(r *Record) { r.Grants, r.ApprovedAt = nil, time.Time{} }))
			revoked = append(revoked, r.Path)
		}
	}
	return revoked, unread, err
}

// repairUpward replaces the damaged records at a path and above it with ones that assume the
// worst: a sandbox has had the directory, and nothing is approved. It keeps a copy of each.
func (s Store) repairUpward(path string) (repaired []string, err error) {
	for repaired = []string{}; ; path = filepath.Dir(path) {
		if _, err = s.Load(path); errors.Is(err, statefile.ErrDamaged) {
			repaired, err = append(repaired, path), s.locked(func() error { return s.repair(path) })
		}
		if err != nil || path == filepath.Dir(path) {
			return repaired, err
		}
	}
}

func (s Store) repair(path string) error {
	damaged, err := os.ReadFile(s.file(path))
	if err != nil {
		return err
	}
	if err := atomicfile.Write(s.file(path)+".damaged", damaged, 0o600); err != nil {
		return err
	}
	return s.write(Record{Version: version, Path: path, Writable: true})
}
