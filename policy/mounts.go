package policy

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// Mount is a host path that the launcher mounts at the same path in the container.
type Mount struct {
	Path     string
	Writable bool
}

// Mounts returns f's file grants as absolute paths that exist, parents first.
// Grants add up, so a path at or below one that is granted for writing is writable.
func (f File) Mounts() ([]Mount, error) {
	writable := map[string]bool{}
	for _, grant := range []struct {
		key      string
		paths    []string
		writable bool
	}{
		{"filesystem.read", f.Filesystem.Read, false},
		{"filesystem.write", f.Filesystem.Write, true},
	} {
		for _, written := range grant.paths {
			path, err := f.hostPath(written)
			if err != nil {
				return nil, fmt.Errorf("%s: %s: %q: %w", f.Path, grant.key, written, err)
			}
			writable[path] = grant.writable
		}
	}
	var mounts []Mount
	for _, path := range slices.Sorted(maps.Keys(writable)) {
		// The wider grant already shows the path. Mounting it again would follow
		// any link that a guest has left in its place.
		if !belowWritable(path, writable) {
			mounts = append(mounts, Mount{Path: path, Writable: writable[path]})
		}
	}
	return mounts, nil
}

func belowWritable(path string, writable map[string]bool) bool {
	for path != "/" {
		if path = filepath.Dir(path); writable[path] {
			return true
		}
	}
	return false
}

var variable = regexp.MustCompile(`\$\{[^}]*\}`)

// hostPath expands ~ and ${VAR}, and starts a relative path at f's directory.
func (f File) hostPath(written string) (string, error) {
	if written == "~" || strings.HasPrefix(written, "~/") {
		written = "${HOME}" + written[1:]
	}
	var unset error
	path := variable.ReplaceAllStringFunc(written, func(reference string) string {
		value, err := lookUpVariable(reference[2 : len(reference)-1])
		unset = errors.Join(unset, err)
		return value
	})
	if unset != nil {
		return "", unset
	}
	if !filepath.IsAbs(path) {
		path = filepath.Join(filepath.Dir(f.Path), path)
	}
	path, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	if path == "/" {
		return "", errors.New("the root directory cannot be mounted over the container's")
	}
	if strings.Contains(written, "${PWD}") && path == filepath.Clean(os.Getenv("HOME")) {
		return "", errors.New(`that is your whole home directory; write "~" if you mean it`)
	}
	_, err = os.Stat(path)
	return path, err
}

func lookUpVariable(name string) (string, error) {
	if name == "PWD" {
		return os.Getwd()
	}
	if value := os.Getenv(name); value != "" {
		return value, nil
	}
	return "", fmt.Errorf("the variable %q is not set", name)
}
