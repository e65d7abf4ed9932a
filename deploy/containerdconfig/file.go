package containerdconfig

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/containerd/continuity"
)

// Replace writes the config, or with nil removes it. It keeps the file's mode,
// since it may hold registry passwords.
func Replace(path string, text []byte) error {
	if text == nil {
		return os.RemoveAll(path)
	}
	mode := fs.FileMode(0o644)
	if info, err := os.Stat(path); err == nil {
		mode = info.Mode().Perm()
	}
	return errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), continuity.AtomicWriteFile(path, text, mode))
}
