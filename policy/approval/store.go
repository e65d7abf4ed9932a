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

	"github.com/containerd/continuity"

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
	return r, err
}

func read(file string) (Record, error) {
	data, err := os.ReadFile(file)
	if err != nil {
		return Record{}, err
	}
	var r Record
	err = json.Unmarshal(data, &r)
	switch {
	case r.Version > version:
		return Record{}, fmt.Errorf("%s has the format %d, of a newer agentvm; this one reads %d", file, r.Version, version)
	case err != nil || r.Version != version:
		return Record{}, fmt.Errorf("%s is not a record of approvals; remove it, and approve again", file)
	}
	return r, nil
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
		data, err := json.MarshalIndent(r, "", "  ")
		if err != nil {
			return err
		}
		if err := continuity.AtomicWriteFile(s.file(path), append(data, '\n'), 0o600); err != nil {
			return err
		}
		return handOver(s.file(path))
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

// Approved returns the records that hold an approval, by path.
func (s Store) Approved() ([]Record, error) {
	entries, err := os.ReadDir(string(s))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	records := []Record{}
	for _, entry := range entries {
		if filepath.Ext(entry.Name()) != ".json" {
			continue
		}
		r, err := read(filepath.Join(string(s), entry.Name()))
		if err != nil {
			return nil, err
		}
		if len(r.Grants) > 0 {
			records = append(records, r)
		}
	}
	slices.SortFunc(records, func(a, b Record) int { return strings.Compare(a.Path, b.Path) })
	return records, nil
}

// RevokeAround withdraws the approvals at a path, above it and below it, and returns
// their paths. Restrictions stay on record, or an agent could now remove them unseen.
func (s Store) RevokeAround(path string) ([]string, error) {
	records, err := s.Approved()
	revoked := []string{}
	for _, r := range records {
		if policy.Within(r.Path, path) || policy.Within(path, r.Path) {
			err = errors.Join(err, s.Update(r.Path, func(r *Record) { r.Grants, r.ApprovedAt = nil, time.Time{} }))
			revoked = append(revoked, r.Path)
		}
	}
	return revoked, err
}
