package containerdconfig

import (
	"io/fs"
	"os"
	"path/filepath"

	"github.com/agentvm/agentvm/internal/atomicfile"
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
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return atomicfile.Write(path, text, mode)
}
