package project

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
)

type bases struct {
	Version int      `json:"version"`
	Project string   `json:"project"`
	Images  []string `json:"images"`
}

func (s Store) basesPath(project string) string {
	return filepath.Join(s.State, "bases", fmt.Sprintf("%x.json", sha256.Sum256([]byte(project))))
}

// Bases returns the images that the user has let a project's Dockerfile name.
func (s Store) Bases(project string) ([]string, error) {
	var b bases
	if err := readJSON(s.basesPath(project), &b, &b.Version); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	return b.Images, nil
}

// SaveBases replaces them.
func (s Store) SaveBases(project string, images []string) error {
	return WriteJSON(s.basesPath(project), bases{version, project, images})
}
