package commands

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/agentvm/agentvm/launcher/inside"
	"github.com/agentvm/agentvm/launcher/inside/tree"
)

// furnishedFile holds the checksum of each file as it was last given, by path.
const furnishedFile = inside.Home + "/.agentvm-furnished-v1.json"

func furnish([]string) (problems error) {
	var f inside.Furnishings
	if err := json.NewDecoder(os.Stdin).Decode(&f); err != nil {
		return err
	}
	for _, name := range f.Seeded {
		problems = errors.Join(problems, seed(name))
	}
	given := map[string]string{}
	if data, err := os.ReadFile(furnishedFile); err == nil {
		_ = json.Unmarshal(data, &given) // without it, all are written
	}
	problems = errors.Join(problems, swapTemporary(inside.Home, f.Files, given))
	for _, file := range f.Files {
		path, sum := filepath.Join(inside.Home, file.Path), fmt.Sprintf("%o %x", file.Mode, sha256.Sum256(file.Data))
		if _, err := os.Lstat(path); err == nil && given[file.Path] == sum {
			continue
		}
		_ = os.Remove(path) // writing says what is in the way
		err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, file.Data, file.Mode.Perm()|0o600))
		if problems = errors.Join(problems, err); err == nil {
			given[file.Path] = sum
		}
	}
	data, err := json.Marshal(given)
	return errors.Join(problems, err, os.WriteFile(furnishedFile, data, 0o600))
}

func seed(name string) error {
	_, missing := os.Lstat(filepath.Join(inside.Seed, name))
	if _, err := os.Lstat(filepath.Join(inside.Home, name)); err == nil || missing != nil {
		return nil
	}
	r, w := io.Pipe()
	defer r.Close()
	go func() { w.CloseWithError(tree.Selection{Root: inside.Seed, Patterns: []string{name}}.Pack(w)) }()
	return tree.Target{Path: filepath.Join(inside.Home, name)}.Unpack(r)
}
