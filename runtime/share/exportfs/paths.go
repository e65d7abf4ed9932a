package exportfs

import (
	"io"
	"os"
	"strings"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/runtime/paths"
	"github.com/agentvm/agentvm/runtime/share/credentials"
	"github.com/agentvm/agentvm/runtime/share/held"
	"github.com/agentvm/agentvm/runtime/share/writeback"
)

// where is a node's path in its export, which starts with /, or is empty for the top.
type where struct {
	path string
	// unlinked is set if it only had that path.
	unlinked bool
}

func readlink(dir int, name string) (string, error) {
	// Most are short, and every request under a rule needs one.
	for size := 256; ; size = unix.PathMax {
		target := make([]byte, size)
		if n, err := unix.Readlinkat(dir, name, target); n < size || size == unix.PathMax {
			return string(target[:max(n, 0)]), err
		}
	}
}

// pathOf asks the kernel, which knows of every rename, the host's too. The path is only ever judged, and never opened.
func pathOf(fd int) (string, error) {
	file, err := readlink(unix.AT_FDCWD, paths.OfFD(fd))
	return strings.TrimSuffix(file, "/"), err
}

func (e *export) locate(n *node, fd int) (at where, err error) {
	if n == e.root {
		return at, nil
	}
	top, prefix := e.root.fd, e.rootPath
	if n.held {
		top, prefix = e.held.FD(), e.heldPath
	}
	if at.path, err = pathOf(fd); err != nil {
		return at, err
	}
	var ok bool
	if at.path, ok = strings.CutPrefix(at.path, prefix); !ok || !strings.HasPrefix(at.path, "/") {
		return at, unix.ESTALE // the host has moved it out
	}
	if before, marked := strings.CutSuffix(at.path, " (deleted)"); marked {
		// A file can also be called so.
		if st, err := statAt(top, "."+at.path); err != nil || identityOf(&st) != n.identity {
			at = where{before, true}
		}
	}
	if n.held {
		at.path = held.PathOf(at.path)
	}
	return at, nil
}

func statAt(dir int, name string) (st unix.Statx_t, err error) {
	err = unix.Statx(dir, name, unix.AT_SYMLINK_NOFOLLOW|unix.AT_NO_AUTOMOUNT, unix.STATX_BASIC_STATS|unix.STATX_MNT_ID, &st)
	return st, err
}

// openBeneath returns an O_PATH descriptor for a path in the export, with no link followed.
func (e *export) openBeneath(file string) (int, error) {
	return held.OpenBeneath(e.root.fd, "."+file, unix.O_PATH)
}

// visitor is given an entry's path below the walk's start, its directory and name, and its attributes.
type visitor func(file string, dir int, name string, st *unix.Statx_t) error

// maxWalkedPath bounds the depth of a walk, in which each level takes descriptors.
const maxWalkedPath = unix.PathMax / 4

// walk visits all that is below a directory.
func walk(dir int, prefix string, visit visitor) error {
	if len(prefix) > maxWalkedPath {
		return unix.ENAMETOOLONG
	}
	return eachEntry(dir, func(entry fuse.DirEntry) error {
		fd, st, err := openChild(dir, entry.Name)
		if isAbsent(err) {
			return nil
		} else if err != nil {
			return err
		}
		defer closeFD(fd)
		if err := visit(prefix+"/"+entry.Name, dir, entry.Name, &st); err != nil || st.Mode&unix.S_IFMT != unix.S_IFDIR {
			return err
		}
		return walk(fd, prefix+"/"+entry.Name, visit)
	})
}

// contents are those of a regular file. Any other has none.
type contents struct {
	*io.SectionReader
	file *os.File
}

func noContents() contents { return contentsOf("") }

func contentsOf(text string) contents {
	return contents{SectionReader: io.NewSectionReader(strings.NewReader(text), 0, int64(len(text)))}
}

// editedContents returns those of an edit, or without one those of the file.
func editedContents(dir int, name string, edit *credentials.Edit) (contents, error) {
	if edit != nil {
		return contentsOf(edit.Text), nil
	}
	return openContents(dir, name)
}

func openContents(dir int, name string) (contents, error) {
	c := noContents()
	fd, st, err := openChild(dir, name)
	if isAbsent(err) {
		return c, nil
	} else if err != nil {
		return c, err
	}
	defer closeFD(fd)
	if st.Mode&unix.S_IFMT == unix.S_IFREG {
		if c.file, err = os.Open(paths.OfFD(fd)); err == nil {
			c.SectionReader = io.NewSectionReader(c.file, 0, int64(st.Size))
		}
	}
	return c, err
}

func (c contents) close() { c.file.Close() }

func kindOf(mode uint16) writeback.Kind {
	switch mode & unix.S_IFMT {
	case unix.S_IFDIR:
		return writeback.Dir
	case unix.S_IFLNK:
		return writeback.Link
	}
	return writeback.File
}
