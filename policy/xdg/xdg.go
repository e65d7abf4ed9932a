// Package xdg finds agentvm's part of a user's XDG directories.
package xdg

import (
	"fmt"
	"os"
	"path/filepath"
)

// Dir is one of those directories.
type Dir struct{ variable, inHome string }

// The directories. Each follows its variable, where that is absolute.
var (
	Config = Dir{"XDG_CONFIG_HOME", ".config"}
	Data   = Dir{"XDG_DATA_HOME", ".local/share"}
	State  = Dir{"XDG_STATE_HOME", ".local/state"}
	Cache  = Dir{"XDG_CACHE_HOME", ".cache"}
)

// Path returns that of a name in agentvm's part of the directory, or for no name that of the part.
func (d Dir) Path(name string) (string, error) {
	base := os.Getenv(d.variable)
	if !filepath.IsAbs(base) {
		base = filepath.Join(os.Getenv("HOME"), d.inHome)
	}
	if !filepath.IsAbs(base) {
		return "", fmt.Errorf("neither %s nor HOME is set to an absolute path", d.variable)
	}
	return filepath.Join(base, "agentvm", name), nil
}

// Has reports whether there is a file at that path.
func (d Dir) Has(name string) bool {
	path, err := d.Path(name)
	if err == nil {
		_, err = os.Lstat(path)
	}
	return err == nil
}
