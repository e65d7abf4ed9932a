// Package home gathers, on the host, the files that a sandbox's home is given.
package home

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/launcher/inside"
	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/policy/layers"
	"github.com/agentvm/agentvm/runtime/paths"
)

// Bounds on all the files together.
const (
	maxFiles = 4096
	maxBytes = 32 * policy.MiB
)

// Files grow by each method. A later one replaces an earlier one at its path.
type Files struct {
	// Exposed reports whether a sandbox can have written in a directory.
	Exposed func(dir string) bool

	List []inside.File
	// Notes say what was left out.
	Notes []string
	bytes policy.Size
}

// Copy adds the host's file, or all in its directory, as it is. Links below a directory are left out.
func (f *Files) Copy(name, source string) error {
	return f.walk(name, source, func(_ string, data []byte) ([]byte, error) { return data, nil })
}

// CopySettings adds those of some paths that the user's home has, without what may be a credential.
func (f *Files) CopySettings(names []string) error {
	for _, name := range names {
		source := f.resolve(filepath.Join(os.Getenv("HOME"), name))
		if source == "" {
			continue
		}
		if err := f.walk(name, source, withoutCredentials); err != nil {
			return fmt.Errorf("%w; --copy-settings=false leaves your settings out", err)
		}
	}
	return nil
}

// resolve returns nothing for a path that is missing, or that a sandbox could steer.
func (f *Files) resolve(path string) string {
	resolved, err := filepath.EvalSymlinks(path)
	if err != nil {
		return ""
	}
	if link := layers.PlantedLink(path, f.Exposed); link != "" {
		f.Notes = append(f.Notes, fmt.Sprintf("%s is not copied: %s is a link, where a sandbox can have made it", path, link))
		return ""
	}
	return resolved
}

// openResolved fails if a link has come into the path.
func openResolved(dir string) (*os.Root, error) {
	fd, err := unix.Openat2(unix.AT_FDCWD, dir, &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS})
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: dir, Err: err}
	}
	defer unix.Close(fd)
	return os.OpenRoot(paths.OfFD(fd))
}

func (f *Files) walk(name, source string, filter func(name string, data []byte) ([]byte, error)) error {
	// A sandbox can have written the source, and so no link is to lead out of it.
	top, start := source, "."
	if info, err := os.Lstat(source); err != nil || !info.IsDir() {
		top, start = filepath.Split(source)
	}
	root, err := openResolved(top)
	if err != nil {
		return err
	}
	defer root.Close()
	return fs.WalkDir(root.FS(), start, func(file string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		if f.bytes += policy.Size(info.Size()); f.bytes > maxBytes || len(f.List) == maxFiles {
			return fmt.Errorf("with %s, the home would be given more than %d files or %s; mount what is large", source, maxFiles, maxBytes)
		}
		data, err := root.ReadFile(file)
		if err != nil {
			return err
		}
		target := name
		if start == "." {
			target = path.Join(name, file)
		}
		if data, err = filter(target, data); err != nil {
			f.Notes = append(f.Notes, fmt.Sprintf("%s is not copied: %v", filepath.Join(top, file), err))
			return nil
		}
		f.add(inside.File{Path: target, Mode: info.Mode().Perm(), Data: data})
		return nil
	})
}

func (f *Files) add(file inside.File) {
	for i := range f.List {
		if f.List[i].Path == file.Path {
			f.List[i] = file
			return
		}
	}
	f.List = append(f.List, file)
}

// Snippets adds the files in a directory, if it exists, at their paths in it.
func (f *Files) Snippets(dir string) error {
	if dir = f.resolve(dir); dir == "" {
		return nil
	}
	return f.Copy("", dir)
}
