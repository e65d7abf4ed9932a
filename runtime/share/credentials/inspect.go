package credentials

import (
	"io"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/policy"
)

// Mounted is the host for a process that is not jailed. It holds the directories that a sandbox has.
type Mounted []string

// Open implements [Host].
func (m Mounted) Open(path string) (*os.File, error) {
	if !slices.ContainsFunc(m, func(dir string) bool { return policy.Within(dir, path) }) {
		return nil, os.ErrNotExist
	}
	if info, err := os.Lstat(path); err != nil || !info.Mode().IsRegular() {
		return nil, os.ErrNotExist
	}
	// A sandbox can put something else there meanwhile.
	return os.OpenFile(path, os.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK, 0)
}

// Inspect returns what a guest would get of a file now. One that is absent hides nothing.
func (v *Volume) Inspect(file string) (View, error) {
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
	text, err := io.ReadAll(io.LimitReader(opened, rule.MaxSize+1))
	return v.View(file, rule, string(text), func() Marks {
		marks := make(Marks, MaxMarksBytes)
		n, _ := unix.Fgetxattr(int(opened.Fd()), MarksAttribute, marks) // most files have none
		return marks[:max(n, 0)]
	}), err
}
