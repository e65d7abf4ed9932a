package writeback

import (
	"io"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"

	"github.com/agentvm/agentvm/policy"
)

// ProtectedBySetup returns the paths in a working tree that are protected only because of how the user has set that
// tree up: what core.hooksPath, an include, or a link with a protected name leads to. Each path stands for all below it too.
// The guard of a clone cannot know them, and a commit from there would change them.
func ProtectedBySetup(top string, protections []string) (paths []string) {
	g := New(localHost{}, top, top, protections, nil)
	for _, p := range append(g.pinsWithSubmodules(top), g.pinsBehindLinks()...) {
		if p.path != top && policy.Within(top, p.path) && !strings.Contains(strings.TrimPrefix(p.path, top)+"/", "/.git/") {
			paths = append(paths, p.path)
		}
	}
	slices.Sort(paths)
	return slices.Compact(paths)
}

// pinsWithSubmodules also finds those of a submodule that has its git directory in its own tree.
func (g *Guard) pinsWithSubmodules(top string) []pin {
	pins := g.pinsOfDir(top)
	entries, _ := parseConfig(g.host.Read(top + "/.gitmodules")) // git stops at a mistake too
	seen := map[string]bool{top: true}
	for _, e := range entries {
		dir := Resolve(g.host, from(top, e.value))
		if strings.HasSuffix(e.key, ".path") && !seen[dir] && path.Clean(from(top, e.value)) == dir && policy.Within(top, dir) && g.exists(dir+"/.git") {
			seen[dir], pins = true, append(pins, g.pinsWithSubmodules(dir)...)
		}
	}
	return pins
}

// pinsBehindLinks follows the links among the protected names at the top. Git need not track such a link.
func (g *Guard) pinsBehindLinks() (pins []pin) {
	names := []string{""}
	for steps := 0; len(names) > 0 && steps < maxReachSteps; steps++ {
		name := names[0]
		file := Resolve(g.host, g.top+name)
		if names = names[1:]; name != "" && (policy.Within(file, g.top) || !policy.Within(g.top, file)) {
			continue
		}
		if by, covered := g.names.Covering(name); covered && file != g.top+name {
			pins = append(pins, pin{path: file, by: by})
			continue
		}
		for _, entry := range g.host.List(file) {
			if _, leads := g.names.Leading(name + "/" + entry); leads && !policy.InDependencies(name+"/") {
				names = append(names, name+"/"+entry)
			}
		}
	}
	return pins
}

// localHost is this process's own view of the files, with no sandbox at work in them.
type localHost struct{}

func (localHost) Kind(path string) Kind {
	info, err := os.Lstat(path)
	switch {
	case err != nil:
		return Absent
	case info.IsDir():
		return Dir
	case info.Mode().Type() == os.ModeSymlink:
		return Link
	}
	return File
}

func (h localHost) Read(path string) (text string) {
	if target, err := os.Readlink(path); err == nil {
		return target
	}
	withOpened(h.Open, path, func(contents *io.SectionReader) (ok bool) {
		text, ok = textOf(contents)
		return ok
	})
	return text
}

func (localHost) Open(path string) (*os.File, error) {
	if info, err := os.Lstat(path); err != nil || !info.Mode().IsRegular() {
		return nil, os.ErrNotExist
	}
	return os.OpenFile(path, os.O_RDONLY|syscall.O_NOFOLLOW|syscall.O_NONBLOCK, 0)
}

func (localHost) List(dir string) []string {
	file, err := os.OpenFile(dir, os.O_RDONLY|syscall.O_DIRECTORY|syscall.O_NOFOLLOW, 0)
	if err != nil {
		return nil
	}
	defer file.Close()
	names, _ := file.Readdirnames(0) // what cannot be read is missing
	return names
}

func (localHost) Unlisted() string                  { return "" }
func (localHost) IsStable(string) bool              { return true }
func (localHost) IsHeld(string) bool                { return false }
func (localHost) OpenHeld(string) (*os.File, error) { return nil, os.ErrNotExist }
func (localHost) Mirrors(string) bool               { return true }
func (localHost) Classify(string, Kind) Class       { return Class{} }
func (localHost) Tops() []string                    { return nil }
