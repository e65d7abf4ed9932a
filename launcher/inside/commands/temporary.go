package commands

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/agentvm/agentvm/launcher/inside"
)

// savedSuffix ends the name under which a home's own file waits while a temporary one has its place.
const savedSuffix = ".agentvm-saved"

// swapTemporary moves aside the files that temporary ones are about to replace, and puts back those whose place is free again.
// given holds what the home has been given, by path. It gets an entry for each saved path, also where there was no file to save.
func swapTemporary(home string, files []inside.File, given map[string]string) (problems error) {
	for saved := range given {
		name, ok := strings.CutSuffix(saved, savedSuffix)
		if !ok || slices.ContainsFunc(files, func(f inside.File) bool { return f.Temporary && f.Path == name }) {
			continue
		}
		err := os.Rename(filepath.Join(home, saved), filepath.Join(home, name))
		if errors.Is(err, fs.ErrNotExist) {
			err = os.RemoveAll(filepath.Join(home, name))
		}
		if problems = errors.Join(problems, err); err == nil {
			delete(given, saved)
			delete(given, name)
		}
	}
	for _, file := range files {
		if _, done := given[file.Path+savedSuffix]; !file.Temporary || done {
			continue
		}
		path := filepath.Join(home, file.Path)
		_, err := os.Lstat(path + savedSuffix) // a run can have saved it, and ended before it wrote that down
		if err != nil {
			err = os.Rename(path, path+savedSuffix)
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			problems = errors.Join(problems, err)
			continue
		}
		given[file.Path+savedSuffix] = ""
	}
	return problems
}
