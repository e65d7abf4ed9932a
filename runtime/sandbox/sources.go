package sandbox

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// writableTrees are the host directories that a sandbox's guest can write, or
// could at an earlier start. It may have left links anywhere below them.
type writableTrees map[string]bool

// add notes a directory, both as the launcher wrote it and as it resolves.
func (w writableTrees) add(path string) {
	w[filepath.Clean(path)] = true
	if _, _, below := w.split(path); !below {
		if resolved, err := filepath.EvalSymlinks(path); err == nil {
			w[resolved] = true
		}
	}
}

// split returns the outermost tree that path passes through, and the rest of path.
func (w writableTrees) split(path string) (tree, rest string, below bool) {
	path = filepath.Clean(path)
	for dir := path; dir != "/"; {
		dir = filepath.Dir(dir)
		resolved, _ := filepath.EvalSymlinks(dir)
		if w[dir] || w[resolved] {
			tree, below = dir, true
		}
	}
	if below {
		rest, _ = filepath.Rel(tree, path) // both are absolute
	}
	return tree, rest, below
}

// open returns an O_PATH descriptor for a mount's source. Links that a guest could
// have made are followed only as far as they stay in the tree that it has anyway.
func (w writableTrees) open(path string) (*os.File, error) {
	tree, rest, below := w.split(path)
	if !below {
		return os.OpenFile(path, unix.O_PATH, 0)
	}
	top, err := os.OpenFile(tree, unix.O_PATH, 0)
	if err != nil {
		return nil, err
	}
	defer top.Close()
	fd, err := unix.Openat2(int(top.Fd()), rest, &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_BENEATH})
	if errors.Is(err, unix.EXDEV) {
		return nil, fmt.Errorf("%q is a link out of %q, which the container can write; mount what it points to by its own path", path, tree)
	}
	if err != nil {
		return nil, &os.PathError{Op: "open", Path: path, Err: err}
	}
	return os.NewFile(uintptr(fd), path), nil
}
