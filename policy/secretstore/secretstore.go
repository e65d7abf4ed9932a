// Package secretstore keeps a user's secrets, each in a file that a launcher can
// mount. Nothing here reads a value back.
package secretstore

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/agentvm/agentvm/internal/atomicfile"
	"github.com/agentvm/agentvm/policy"
)

// format names the directory of this version of the format, in which a file holds a bare value.
const format = "v1"

// Store is a directory that only its user can enter.
type Store string

// Entry is a secret without its value.
type Entry struct {
	Name  string    `json:"name"`
	SetAt time.Time `json:"set_at"`
}

// Path returns the file of a secret whose name has been checked.
func (s Store) Path(name string) string { return filepath.Join(string(s), format, name) }

// Has reports whether a secret is stored.
func (s Store) Has(name string) bool {
	_, nameErr := policy.ParseSecretName(name)
	info, err := os.Stat(s.Path(name))
	return nameErr == nil && err == nil && info.Mode().IsRegular()
}

// Set stores text, without the white space around it.
func (s Store) Set(name, text string) error {
	if _, err := policy.ParseSecretName(name); err != nil {
		return err
	}
	value, err := policy.SecretValue(text)
	if err != nil {
		return fmt.Errorf("the value %w", err)
	}
	if err := os.MkdirAll(s.Path(""), 0o700); err != nil {
		return err
	}
	if err := os.Chmod(string(s), 0o700); err != nil {
		return err
	}
	return atomicfile.Write(s.Path(name), []byte(value), 0o600)
}

// Remove fails if there is no such secret.
func (s Store) Remove(name string) error {
	if !s.Has(name) {
		return fmt.Errorf("no secret %.100q is stored; `agentvm secret ls` lists them", name)
	}
	return os.Remove(s.Path(name))
}

// List returns the secrets by name.
func (s Store) List() ([]Entry, error) {
	files, err := os.ReadDir(s.Path(""))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	entries := []Entry{}
	for _, file := range files {
		if info, err := file.Info(); err == nil && s.Has(file.Name()) {
			entries = append(entries, Entry{file.Name(), info.ModTime().UTC().Truncate(time.Second)})
		}
	}
	return entries, nil
}
