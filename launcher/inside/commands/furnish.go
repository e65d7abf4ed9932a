package commands

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/agentvm/agentvm/internal/atomicfile"
	"github.com/agentvm/agentvm/launcher/inside"
	"github.com/agentvm/agentvm/launcher/inside/tree"
)

// furnishedFile holds the checksum of each file as it was last given, by path.
const furnishedFile = ".agentvm-furnished-v1.json"

func furnish([]string) (problems error) {
	var f inside.Furnishings
	if err := json.NewDecoder(os.Stdin).Decode(&f); err != nil {
		return err
	}
	f.Files = slices.DeleteFunc(f.Files, func(file inside.File) bool {
		_, err := exec.LookPath(file.ForProgram)
		return file.ForProgram != "" && err != nil
	})
	for _, name := range f.Seeded {
		problems = errors.Join(problems, seed(name))
	}
	return errors.Join(problems, putFiles(inside.Home, f.Files)) // independent: the home gets all that it can
}

func putFiles(home string, files []inside.File) error {
	record, given := filepath.Join(home, furnishedFile), map[string]string{}
	if data, err := os.ReadFile(record); err == nil {
		var stored map[string]string
		_ = json.Unmarshal(data, &stored) // without it, all are written
		maps.Copy(given, stored)
	}
	problems := swapTemporary(home, files, given)
	for _, file := range files {
		if _, saved := given[file.Path+savedSuffix]; file.Temporary && !saved {
			continue // the home's own file is still there
		}
		path, sum := filepath.Join(home, file.Path), fmt.Sprintf("%o %x", file.Mode, sha256.Sum256(file.Data))
		if _, err := os.Lstat(path); err == nil && given[file.Path] == sum {
			continue
		}
		_ = syscall.Rmdir(path) // an empty directory gives way too
		err := os.MkdirAll(filepath.Dir(path), 0o755)
		if err == nil {
			err = atomicfile.Write(path, file.Data, file.Mode.Perm()|0o600)
		}
		if problems = errors.Join(problems, err); err == nil {
			given[file.Path] = sum
		}
	}
	data, err := json.Marshal(given)
	if err == nil {
		err = atomicfile.Write(record, data, 0o600)
	}
	return errors.Join(problems, err)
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
