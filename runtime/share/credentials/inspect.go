package credentials

import (
	"io"
	"os"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/runtime/share/writeback"
)

// Mounted is the host for a process that is not jailed. It holds the directories that a sandbox has.
type Mounted []string

func (m Mounted) has(path string) bool {
	return slices.ContainsFunc(m, func(dir string) bool { return policy.Within(dir, path) })
}

// Kind implements [Host].
func (m Mounted) Kind(path string) writeback.Kind {
	switch info, err := os.Lstat(path); {
	case err != nil || !m.has(path):
		return writeback.Absent
	case info.IsDir() || slices.Contains(m, path): // the sandbox has what a link there leads to
		return writeback.Dir
	case info.Mode().Type() == os.ModeSymlink:
		return writeback.Link
	}
	return writeback.File
}

// Read implements [Host] for links.
func (m Mounted) Read(path string) string {
	target, _ := os.Readlink(path) // it is then empty
	return target
}

// OpenDir implements [Host].
func (m Mounted) OpenDir(dir string) (*os.File, error) {
	if !m.has(dir) {
		return nil, os.ErrNotExist
	}
	return os.OpenFile(dir, os.O_RDONLY|unix.O_DIRECTORY, 0)
}

// Open implements [Host].
func (m Mounted) Open(path string) (*os.File, error) {
	if info, err := os.Lstat(path); err != nil || !m.has(path) || !info.Mode().IsRegular() {
		return nil, os.ErrNotExist
	}
	// A sandbox can put something else there meanwhile.
	return os.OpenFile(path, os.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
}

// Inspect returns what a guest would get of a file now. One that is absent hides nothing.
func (v *Volume) Inspect(file string) (View, error) {
	if resolved := writeback.Resolve(v.indexes.host, v.top+file); resolved != v.top+file {
		v.NoteLink(file)
		if !policy.Within(v.top, resolved) {
			return v.links.NewVolume(v.indexes.host, path.Dir(resolved), "", v.revealedNames).inspect("/" + path.Base(resolved))
		}
		file = resolved[len(v.top):]
	}
	return v.inspect(file)
}

func (v *Volume) inspect(file string) (View, error) {
	rule := v.Rule(file)
	if rule.IsZero() {
		return View{}, nil
	}
	opened, err := v.indexes.host.Open(v.top + file)
	if os.IsNotExist(err) {
		return View{}, nil
	} else if err != nil {
		return View{}, err
	}
	defer opened.Close()
	return v.viewOf(opened, file, rule)
}

func (v *Volume) viewOf(opened *os.File, file string, rule Rule) (View, error) {
	text, err := io.ReadAll(io.LimitReader(opened, rule.MaxSize+1))
	return v.View(file, rule, string(text), func() Marks {
		marks := make(Marks, MaxMarksBytes)
		n, _ := unix.Fgetxattr(int(opened.Fd()), MarksAttribute, marks) // most files have none
		return marks[:max(n, 0)]
	}), err
}
