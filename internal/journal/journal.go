// Package journal keeps the earlier state of the host's files that a sandbox changes, so that a run can be undone.
//
// A store has a directory for each journal, which belongs to one VM or to one undo:
//
//	journal.json     the format's version, and the host paths of the volumes
//	marks            a line for each start and end of a run
//	segments/N.log   what changed while marks had N bytes
//	segments/N.data  the earlier contents
//	kept/            the earlier versions that an undo did not put in place
//
// The file server gets only segments, and marks to read. So a server that a guest has taken over cannot name a path
// outside its volumes. Each record is written before the change that it protects, so a kill at any moment loses nothing.
package journal

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/internal/atomicfile"
	"github.com/agentvm/agentvm/internal/statefile"
	"github.com/agentvm/agentvm/policy"
)

// formatVersion covers every file of a journal.
const formatVersion = 1

const headerFile, marksFile, segmentsDir, keptDir = "journal.json", "marks", "segments", "kept"

// Store is the directory that holds the journals.
type Store string

// Header describes a journal.
type Header struct {
	Version int         `json:"version"`
	Sandbox string      `json:"sandbox"`
	Tier    policy.Tier `json:"tier"`
	Started time.Time   `json:"started"`
	Mounts  []Mount     `json:"mounts"`
	// MapsOwners is set if the owners on record are those of a user namespace.
	MapsOwners bool `json:"maps_owners,omitempty"`
	// Undo is set in the journal of an undo.
	Undo *Undo `json:"undo,omitempty"`
}

// Mount is a volume's place on the host, with no link in its path.
type Mount struct {
	Path string `json:"path"`
	// IsFile is set for a file that is mounted by itself.
	IsFile bool `json:"is_file,omitempty"`
}

// Undo says what an undo was asked to do.
type Undo struct {
	Run string `json:"run"`
	// Paths is empty for the whole run.
	Paths    []string `json:"paths,omitempty"`
	Finished bool     `json:"finished"`
}

// Journal is one in a store.
type Journal struct {
	Header
	Dir string
}

// Lease is a writer's hold on a journal, which is live until that ends.
type Lease struct {
	*Journal
	lock *os.File
}

// Create starts a journal.
func (s Store) Create(h Header) (*Lease, error) {
	h.Version, h.Started = formatVersion, time.Now().UTC()
	dir := filepath.Join(string(s), h.Started.Format("20060102T150405-")+strings.ToLower(rand.Text()[:10]))
	if err := os.MkdirAll(filepath.Dir(string(s)), 0o755); err != nil {
		return nil, err
	}
	// It holds the user's files, credentials too.
	if err := os.MkdirAll(filepath.Join(dir, segmentsDir), 0o700); err != nil {
		return nil, err
	}
	l := &Lease{Journal: &Journal{h, dir}}
	if err := l.start(); err != nil {
		l.Release()
		return nil, err
	}
	return l, nil
}

func (l *Lease) start() (err error) {
	if l.lock, err = os.Open(l.Dir); err != nil {
		return err
	}
	if err := unix.Flock(int(l.lock.Fd()), unix.LOCK_EX); err != nil {
		return err
	}
	if err := os.WriteFile(filepath.Join(l.Dir, marksFile), nil, 0o600); err != nil {
		return err
	}
	return l.Save()
}

// Save writes the header.
func (l *Lease) Save() error {
	data, err := json.Marshal(l.Header)
	if err != nil {
		return err
	}
	return atomicfile.Write(filepath.Join(l.Dir, headerFile), append(data, '\n'), 0o600)
}

// Add returns a volume's index, and adds it to the header if that lacks it.
func (l *Lease) Add(m Mount) (int, error) {
	if i := slices.Index(l.Mounts, m); i >= 0 {
		return i, nil
	}
	l.Mounts = append(l.Mounts, m)
	if err := l.Save(); err != nil {
		l.Mounts = l.Mounts[:len(l.Mounts)-1]
		return 0, err
	}
	return len(l.Mounts) - 1, nil
}

// Files returns what [NewRecorder] takes.
func (l *Lease) Files() (segments, marks *os.File, err error) {
	if segments, err = os.Open(filepath.Join(l.Dir, segmentsDir)); err != nil {
		return nil, nil, err
	}
	if marks, err = os.Open(filepath.Join(l.Dir, marksFile)); err != nil {
		segments.Close()
		return nil, nil, err
	}
	return segments, marks, nil
}

// KeptDir returns where an undo puts the earlier versions of the files that it leaves alone.
func (l *Lease) KeptDir() string { return filepath.Join(l.Dir, keptDir) }

// Release removes a journal that has nothing in it. A nil lease has no effect.
func (l *Lease) Release() {
	if l == nil {
		return
	}
	defer l.lock.Close()
	if _, err := os.Lstat(l.KeptDir()); err != nil && (l.Undo == nil || !l.Undo.Finished) && os.Remove(filepath.Join(l.Dir, segmentsDir)) == nil {
		_ = os.RemoveAll(l.Dir) // or else pruning does
	}
}

// IsLive reports whether a journal can still be written.
func (j *Journal) IsLive() bool {
	dir, err := os.Open(j.Dir)
	if err != nil {
		return false
	}
	defer dir.Close()
	return errors.Is(unix.Flock(int(dir.Fd()), unix.LOCK_SH|unix.LOCK_NB), unix.EWOULDBLOCK)
}

// Touches reports whether any of a journal's volumes is at, above or below a path.
func (j *Journal) Touches(path string) bool {
	return slices.ContainsFunc(j.Mounts, func(m Mount) bool { return policy.Within(m.Path, path) || policy.Within(path, m.Path) })
}

// Overlaps reports whether two journals can have the same files.
func (j *Journal) Overlaps(other *Journal) bool {
	return slices.ContainsFunc(other.Mounts, func(m Mount) bool { return j.Touches(m.Path) })
}

func readJournal(dir string) (*Journal, error) {
	file := filepath.Join(dir, headerFile)
	header, err := statefile.Read[Header](file, formatVersion)
	if err != nil {
		return nil, err
	}
	if slices.ContainsFunc(header.Mounts, func(m Mount) bool { return !filepath.IsAbs(m.Path) || filepath.Clean(m.Path) != m.Path }) {
		return nil, statefile.Damaged(file)
	}
	return &Journal{header, dir}, nil
}

// Journals returns those that can be read, and an error for each of the others. It fails if the store cannot be listed.
func (s Store) Journals() (journals []*Journal, unreadable []error, err error) {
	entries, err := os.ReadDir(string(s))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, nil, err
	}
	for _, entry := range entries {
		if j, err := readJournal(filepath.Join(string(s), entry.Name())); err == nil {
			journals = append(journals, j)
		} else if entry.IsDir() && !errors.Is(err, fs.ErrNotExist) {
			unreadable = append(unreadable, err)
		}
	}
	return journals, unreadable, nil
}
