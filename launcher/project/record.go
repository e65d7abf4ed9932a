// Package project keeps what `agentvm run` knows of a user's sandboxes: a record of each, its
// home, and which sessions are in it.
package project

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/agentvm/agentvm/internal/atomicfile"
	"github.com/agentvm/agentvm/internal/statefile"
	"github.com/agentvm/agentvm/policy"
)

const version = 1

// Identity is what sets one sandbox apart from another. Runs that differ in trust share neither a VM nor a home.
type Identity struct {
	// Project is the top of its tree, with links resolved.
	Project     string             `json:"project"`
	Worktree    string             `json:"worktree,omitempty"`
	Tier        policy.Tier        `json:"tier"`
	Environment policy.Environment `json:"environment"`
}

var notInName = regexp.MustCompile(`[^a-z0-9]+`)

// Name can be a container's id, and part of a host name.
func (id Identity) Name() string { return id.nameFor(os.Getuid()) }

func (id Identity) nameFor(uid int) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%d %q %q %s %s", uid, id.Project, id.Worktree, id.Tier, id.Environment))
	return fmt.Sprintf("%s-%x", id.ShortName(), sum[:5])
}

// ShortName is the start of that, which others may have too.
func (id Identity) ShortName() string {
	words := []string{fmt.Sprintf("%.20s", filepath.Base(id.Project)), fmt.Sprintf("%.16s", id.Worktree)}
	if id.Tier != policy.Owner {
		words = append(words, id.Tier.String())
	} else if id.Environment != policy.InSandbox {
		words = append(words, string(id.Environment))
	}
	return cmp.Or(strings.Trim(notInName.ReplaceAllString(strings.ToLower(strings.Join(words, "-")), "-"), "-"), "project")
}

// Record is what lasts of a sandbox, besides its files.
type Record struct {
	Version int `json:"version"`
	Identity
	// Agent is the one that was last asked for.
	Agent string    `json:"agent,omitempty"`
	Used  time.Time `json:"used"`
}

// Store is a user's directories.
type Store struct {
	// State has the records, Data the homes and checkouts, and Runtime what ends with a boot.
	State, Data, Runtime string
}

func (s Store) recordPath(name string) string {
	return filepath.Join(s.State, "sandboxes", name+".json")
}

// Load returns a sandbox's record, which is new if it has none. It also returns a new one with [statefile.ErrDamaged].
func (s Store) Load(id Identity) (Record, error) {
	r, err := s.read(id.Name())
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return Record{Version: version, Identity: id}, nil
	case errors.Is(err, statefile.ErrDamaged):
		return Record{Version: version, Identity: id}, err
	case err == nil && r.Identity != id:
		err = fmt.Errorf("%s is the record of another sandbox, for %s; remove it, which loses no home", s.recordPath(id.Name()), r.Project)
	}
	return r, err
}

func (s Store) read(name string) (Record, error) {
	r, err := statefile.Read[Record](s.recordPath(name), version)
	if err == nil && (r.Project == "" || r.Tier == 0) {
		return Record{}, statefile.Damaged(s.recordPath(name))
	}
	return r, err
}

// Save notes a sandbox's use.
func (s Store) Save(r Record) error {
	r.Used = time.Now().UTC()
	return WriteJSON(s.recordPath(r.Name()), r)
}

// WriteJSON replaces a private file in one step.
func WriteJSON[T any](path string, value T) error {
	data, err := json.MarshalIndent(value, "", "  ")
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	return atomicfile.Write(path, data, 0o600)
}

// List returns the records that can be read, by name, and why each of the others cannot.
func (s Store) List() (records []Record, unread map[string]error) {
	entries, _ := os.ReadDir(filepath.Dir(s.recordPath(""))) // there may be none yet
	unread = map[string]error{}
	for _, entry := range entries {
		name, ok := strings.CutSuffix(entry.Name(), ".json")
		if !ok {
			continue
		}
		switch r, err := s.read(name); {
		case err == nil:
			records = append(records, r)
		case errors.Is(err, statefile.ErrDamaged):
			unread[name] = fmt.Errorf("%w; the next run in its project repairs it, and removing it loses no home", err)
		case !errors.Is(err, fs.ErrNotExist):
			unread[name] = err
		}
	}
	return records, unread
}

// Forget removes a record, unless it still leads to a home or a checkout.
func (s Store) Forget(id Identity) error {
	if s.HasFiles(id) {
		return nil
	}
	if err := os.Remove(s.recordPath(id.Name())); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// Named returns the record with a name, or the only one with that short name.
func Named(records []Record, name string) (Record, error) {
	var (
		found Record
		names []string
	)
	for _, r := range records {
		if r.Name() == name {
			return r, nil
		}
		if r.ShortName() == name {
			found, names = r, append(names, r.Name())
		}
	}
	switch len(names) {
	case 0:
		return Record{}, fmt.Errorf("no sandbox is named %q; `agentvm ls` lists them", name)
	case 1:
		return found, nil
	}
	return Record{}, fmt.Errorf("%q could be %s", name, strings.Join(names, " or "))
}
