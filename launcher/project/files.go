package project

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

// Home returns the directory that is a sandbox's home. The runtime knows one by this path.
func (s Store) Home(id Identity) string { return filepath.Join(s.Data, "homes", "v1", id.Name()) }

// Checkout returns the directory of a worktree.
func (s Store) Checkout(id Identity) string { return filepath.Join(s.Data, checkoutsDir, id.Name()) }

const checkoutsDir = "worktrees"

// IsCheckout reports whether a directory is the checkout of the sandbox with a name, in any user's store.
func IsCheckout(dir, name string) bool {
	return IsName(name) && filepath.Base(dir) == name && filepath.Base(filepath.Dir(dir)) == checkoutsDir
}

// HasFiles reports whether a sandbox has a home or a checkout.
func (s Store) HasFiles(id Identity) bool {
	_, noHome := os.Lstat(s.Home(id))
	_, noCheckout := os.Lstat(s.Checkout(id))
	return noHome == nil || noCheckout == nil
}

// RemoveTree removes what a sandbox has written, which must have stopped. Go's module cache is one that it leaves read-only.
func RemoveTree(dir string) error {
	root, err := os.OpenRoot(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err == nil {
		_ = fs.WalkDir(root.FS(), ".", func(path string, entry fs.DirEntry, _ error) error {
			if entry != nil && entry.IsDir() {
				_ = root.Chmod(path, 0o700) // removing says what is in the way
			}
			return nil
		})
		root.Close()
	}
	return os.RemoveAll(dir)
}
