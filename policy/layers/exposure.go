package layers

import (
	"os"
	"path/filepath"
	"slices"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/policy/approval"
)

// exposure knows which directories an agent, or whoever sent the code, can have
// written. A whole home directory never counts. Its paths have their links resolved.
type exposure struct {
	store approval.Store
	// granted caches whether a sandbox has had a directory.
	granted map[string]bool
}

// wasGranted takes a record that cannot be read for a yes.
func (e exposure) wasGranted(path string) bool {
	for dir := range Upward(path) {
		granted, known := e.granted[dir]
		if !known {
			r, err := e.store.Load(dir)
			granted = (err != nil || r.Writable) && !HoldsHome(dir)
			e.granted[dir] = granted
		}
		if granted {
			return true
		}
	}
	return false
}

// project returns the outermost directory at or above dir that shows any sign of
// being a project, or "". An agent can make signs further in, and remove those that
// are not on record.
func (e exposure) project(dir string) (outermost string) {
	for dir := range Upward(dir) {
		r, err := e.store.Load(dir)
		files, _ := projectFiles.find(dir) // reading them reports that
		known := err != nil || r.Writable || r.Origin != nil && *r.Origin != "" || len(r.Grants)+len(r.Restrictions) > 0
		if (known || len(files) > 0 || GitDirOf(dir) != "") && !HoldsHome(dir) {
			outermost = dir
		}
	}
	return outermost
}

// Exposed reports whether a resolved path is in the project, or in a directory that a sandbox has had.
func (c Checkout) Exposed(path string) bool {
	return c.outer != "" && policy.Within(c.outer, path) || c.exposure.wasGranted(path)
}

// Steers reports whether an agent can have decided what an absolute path holds, by
// writing it or a link on the way.
func (c Checkout) Steers(path string) bool {
	return c.Exposed(Resolve(path)) || PlantedLink(path, c.Exposed) != ""
}

// maxLinks is how many Linux follows in one path.
const maxLinks = 40

// PlantedLink returns the first link on the way to an absolute path that lies in an
// exposed directory, or "".
func PlantedLink(path string, exposed func(dir string) bool) string {
	for range maxLinks {
		steps := downward(path)
		i := slices.IndexFunc(steps, func(step string) bool {
			info, err := os.Lstat(step)
			return err == nil && info.Mode()&os.ModeSymlink != 0
		})
		if i < 0 {
			return ""
		}
		link := steps[i]
		target, err := os.Readlink(link)
		if err != nil || exposed(filepath.Dir(link)) {
			return link
		}
		if !filepath.IsAbs(target) {
			target = filepath.Join(filepath.Dir(link), target)
		}
		path = filepath.Join(target, path[len(link):])
	}
	return ""
}
