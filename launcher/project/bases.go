package project

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"github.com/agentvm/agentvm/internal/statefile"
)

type bases struct {
	Version int      `json:"version"`
	Project string   `json:"project"`
	Images  []string `json:"images"`
}

func (s Store) basesPath(project string) string {
	return filepath.Join(s.State, "bases", fmt.Sprintf("%x.json", sha256.Sum256([]byte(project))))
}

// Bases returns the images that the user has let a project's Dockerfile name. With [statefile.ErrDamaged] there are none.
func (s Store) Bases(project string) ([]string, error) {
	b, err := statefile.Read[bases](s.basesPath(project), version)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return b.Images, err
}

// SaveBases replaces them.
func (s Store) SaveBases(project string, images []string) error {
	return WriteJSON(s.basesPath(project), bases{version, project, images})
}
