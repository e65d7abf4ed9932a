package exportfs

import (
	"errors"
	"os"
	"slices"
	"strings"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/runtime/paths"
	"github.com/agentvm/agentvm/runtime/share/held"
	"github.com/agentvm/agentvm/runtime/share/writeback"
)

// hostView shows a guard the exports by their paths on the host, since a worktree's settings are in another.
type hostView struct{ fs *fileSystem }

// maxSettings bounds a file that a guard reads.
const maxSettings = 4 << 20

func (v hostView) find(file string) (found *export, inside string) {
	for _, e := range *v.fs.onHost.Load() {
		if policy.Within(e.HostPath, file) && (found == nil || len(e.HostPath) > len(found.HostPath)) {
			found, inside = e, strings.TrimPrefix(file, e.HostPath)
		}
	}
	return found, inside
}

// with calls f with an O_PATH descriptor, if it gets one. It reports whether there may be such a file.
func (v hostView) with(file string, f func(fd int)) bool {
	e, inside := v.find(file)
	if e == nil {
		return false
	}
	fd, err := e.openBeneath(inside)
	if err == nil {
		defer closeFD(fd)
		f(fd)
	}
	return !isAbsent(err) && !errors.Is(err, unix.ENOTDIR) && !errors.Is(err, unix.ELOOP)
}

func (v hostView) Kind(file string) writeback.Kind {
	if e, inside := v.find(file); e == nil {
		return writeback.Absent
	} else if inside == "" {
		return writeback.Dir // every path that is resolved passes through it
	}
	var st unix.Statx_t
	if !v.with(file, func(fd int) { st, _ = statFD(fd) }) {
		return writeback.Absent
	}
	return kindOf(st.Mode)
}

func (v hostView) Read(file string) (text string) {
	v.with(file, func(fd int) {
		st, err := statFD(fd)
		switch {
		case err != nil:
		case st.Mode&unix.S_IFMT == unix.S_IFLNK:
			text, _ = readlink(fd, "")
		case st.Mode&unix.S_IFMT == unix.S_IFREG && st.Size <= maxSettings:
			data, _ := os.ReadFile(paths.OfFD(fd))
			text = string(data)
		}
	})
	return text
}

// maxListedBytes is room for some 3 million names, each with the header of its string.
const maxListedBytes, stringBytes = 128 << 20, 16

func (v hostView) List(dir string) (names []string) {
	left := v.fs.listedBytes
	v.with(dir, func(fd int) {
		_ = eachEntry(fd, func(entry fuse.DirEntry) error { // what cannot be read has no names
			if left -= len(entry.Name) + stringBytes; left < 0 {
				v.fs.unlisted.CompareAndSwap(nil, &dir)
				return unix.E2BIG
			}
			names = append(names, entry.Name)
			return nil
		})
	})
	return names
}

func (v hostView) Unlisted() string {
	if dir := v.fs.unlisted.Load(); dir != nil {
		return *dir
	}
	return ""
}

func (v hostView) IsStable(file string) (isStable bool) {
	v.with(file, func(fd int) {
		st, err := statFD(fd)
		isStable = err == nil && st.Nlink == 1 && !v.fs.nodes.hasWriters(&st)
	})
	return isStable
}

func (v hostView) IsHeld(file string) bool {
	e, inside := v.find(file)
	return e != nil && (e.held.State(inside) != held.Untouched || e.held.HasBelow(inside))
}

func (v hostView) OpenHeld(file string) (*os.File, error) {
	e, inside := v.find(file)
	if e == nil || e.held == nil {
		return nil, unix.ENOENT
	}
	c, err := openContents(e.held.FD(), held.Name(inside))
	if err == nil && c.file == nil {
		err = unix.ENOENT
	}
	return c.file, err
}

func (v hostView) Mirrors(dir string) bool {
	return slices.ContainsFunc(*v.fs.onHost.Load(), func(e *export) bool { return e.Destination == e.HostPath && policy.Within(e.HostPath, dir) })
}

func (v hostView) Classify(file string, kind writeback.Kind) writeback.Class {
	// A volume inside another may have no guard, as when it is read-only.
	var class writeback.Class
	for _, e := range *v.fs.onHost.Load() {
		if r := e.rules.Load(); r != nil && class.IsPlain() && strings.HasPrefix(file, e.HostPath+"/") {
			class = r.classifyVersion(strings.TrimPrefix(file, e.HostPath), kind)
		}
	}
	return class
}

// classifyVersion is for a file in a commit or an index. That is also a way to one that the guest may not change at all.
func (r *rules) classifyVersion(file string, kind writeback.Kind) writeback.Class {
	for _, set := range []*policy.PathSet{r.deny, r.protect} {
		if pattern, ok := r.find(set, file); ok {
			return writeback.Class{By: pattern}
		}
	}
	return r.guard.Classify(file, kind)
}

func (v hostView) Tops() (dirs []string) {
	for _, e := range *v.fs.onHost.Load() {
		dirs = append(dirs, e.HostPath)
	}
	return dirs
}
