package writeback

import (
	"cmp"
	"path"
	"strings"

	"github.com/agentvm/agentvm/policy"
)

// reach is the files that protected ones lead to, through links and calls. Its paths are the host's, in lower case.
// It is not changed once it has been found. Most directories have none, which is nil.
type reach struct {
	targets map[string][]target
	// ahead has a protection for each directory above a target.
	ahead map[string]string
	// hasDotGit is set for the reach of a directory that may be a worktree.
	hasDotGit bool
}

// target returns the protection of a path below it. That is empty for the target itself, and otherwise starts with a slash.
type target func(below string, kind Kind) (by string, ok bool)

func whole(by string) target { return func(string, Kind) (string, bool) { return by, true } }

func (r *reach) size() int {
	if r == nil {
		return 0
	}
	return len(r.targets) + len(r.ahead)
}

func (r *reach) covering(file string, kind Kind) (by string, ok bool) {
	if r == nil {
		return "", false
	}
	for at := file; at != ""; at = at[:strings.LastIndex(at, "/")] {
		for _, covers := range r.targets[at] {
			if by, ok := covers(file[len(at):], kind); ok {
				return by, true
			}
		}
	}
	by, ok = r.ahead[file]
	return by, ok && kind == Link
}

// touches reports whether anything in a directory can be covered.
func (r *reach) touches(dir string) bool {
	if r == nil {
		return false
	}
	_, covered := r.covering(dir, Link)
	return covered || r.targets[dir] != nil
}

// maxReachSteps bounds the entries that are looked at for one reach.
const maxReachSteps = 50_000

// reachFinder follows the protected names of one directory, or a list of links.
type reachFinder struct {
	*Guard
	found reach
	// site is the directory on the host in which configs run their commands. Without one, no config is read.
	site  string
	steps int
	seen  map[visit]bool
}

// visit is a file on the host, and how it has been followed.
type visit struct{ file, as string }

func (g *Guard) reachOfLinks(links []string) *reach {
	f := reachFinder{Guard: g}
	for _, link := range links {
		if f.steps = 0; g.host.Kind(g.top+link) == Link {
			f.follow(link, g.top+link)
		}
	}
	return f.result()
}

// reachOfDir covers all of a directory whose protected files are too many to follow. A guest could otherwise hide a link among directories.
func (g *Guard) reachOfDir(dir string) *reach {
	f := reachFinder{Guard: g, site: g.top + dir}
	for _, name := range g.host.List(f.site) {
		f.found.hasDotGit = f.found.hasDotGit || isDotGit(name)
		// A name counts by itself here. What is in a protected directory is followed from the one above that.
		if name = "/" + name; !g.isProtectedLink(name) {
			continue
		}
		if f.follow(dir+name, f.site+name); f.steps > maxReachSteps {
			by, _ := g.names.Leading(name)
			by = cmp.Or(by, g.protections[0])
			f.add(f.site, by, whole(by))
			f.found.hasDotGit = true // the rest is not seen
			break
		}
	}
	return f.result()
}

func (f *reachFinder) result() *reach {
	if f.found.targets == nil && !f.found.hasDotGit {
		return nil
	}
	return new(f.found)
}

func (f *reachFinder) isNew(file, as string) bool {
	if f.steps++; f.steps > maxReachSteps || f.seen[visit{file, as}] {
		return false
	}
	if f.seen == nil {
		f.seen = map[visit]bool{}
	}
	f.seen[visit{file, as}] = true
	return true
}

func (f *reachFinder) add(file, by string, covers target) {
	if f.found.targets == nil {
		f.found.targets, f.found.ahead = map[string][]target{}, map[string]string{}
	}
	file = strings.ToLower(file)
	f.found.targets[file] = append(f.found.targets[file], covers)
	for _, dir := range above(file) {
		f.found.ahead[dir] = by
	}
}

// resolveAndPin covers each link on the way to a file.
func (f *reachFinder) resolveAndPin(file, by string) string {
	resolved, links := ResolveSteps(f.host, file)
	for _, link := range links {
		if f.isNew(link, "link") {
			f.add(link, by, whole(by))
		}
	}
	return resolved
}

// follow takes a file on the host that programs find under a protected name, or one that leads to such names.
func (f *reachFinder) follow(name, file string) {
	by, leads := f.names.Leading(name)
	_, covered := f.names.Covering(name)
	if f.isManifest(name) && !leads {
		f.followManifest(file)
		return
	} else if !leads {
		return
	}
	kind := f.host.Kind(file)
	if kind == Link {
		link := file
		file = f.resolveAndPin(link, by)
		// A link to a directory above itself names the project, and no code in particular.
		if kind = f.host.Kind(file); covered && policy.Within(file, link) {
			return
		}
		f.add(file, by, f.knownAs(name))
	}
	as := by
	if !covered {
		as = path.Base(name)
	}
	switch {
	case !f.isNew(file, as):
	case kind == Dir && !policy.InDependencies(name+"/"):
		for _, entry := range f.host.List(file) {
			if f.steps++; f.steps <= maxReachSteps {
				f.follow(name+"/"+entry, file+"/"+entry)
			}
		}
	case kind == File && covered && f.site != "":
		f.readConfig(name, file, by)
	}
}

// knownAs covers a link's target as if it had the link's name.
func (g *Guard) knownAs(name string) target {
	protected := g.names.ProtectedNames
	return func(below string, kind Kind) (string, bool) {
		if kind == Link {
			return protected.Leading(name + below)
		}
		return protected.Covering(name + below)
	}
}
