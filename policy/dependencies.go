package policy

import (
	"path"
	"slices"
	"strings"
)

// DependencyDirs are the directories that package managers fill with published packages, as patterns of path.Match.
// Their files are other projects' own, and a tool can fetch them again.
var DependencyDirs = []string{
	"node_modules", "bower_components", ".pnpm-store", "site-packages", "dist-packages", "vendor/bundle", ".cargo/registry",
	// Go's module cache. A project can have a pkg/mod of its own, but its packages have no dot in their names.
	"pkg/mod/cache", "pkg/mod/*.*",
	// What go mod vendor copies. The rest of vendor can be a project's own.
	"vendor/*.com", "vendor/*.org", "vendor/gopkg.in", "vendor/k8s.io", "vendor/*.*.io",
	// The clones that Cargo, Terraform and Swift make.
	".cargo/git", ".terraform/modules", ".build/checkouts",
}

// InDependencies reports whether a path lies below one of [DependencyDirs]. To ask about what a directory holds, end its path with a slash.
// Give the path from the top of the project or volume, which may itself lie in such a directory.
// Nothing in a git directory counts, since a branch can have any name.
//
// A guest can make a directory of such a name, so a rename for which the answer changes moves files into or out of
// the caller's care. So can the rename of a directory whose name [LeadsToDependencies].
func InDependencies(file string) bool {
	_, _, found := CutDependencies(file)
	return found
}

// CutDependencies returns the pattern of the outermost directory for which [InDependencies] is true, and the path below that.
func CutDependencies(file string) (pattern, below string, found bool) {
	for rest := file; ; {
		name, next, ok := strings.Cut(rest, "/")
		if !ok || strings.EqualFold(name, ".git") {
			return "", "", false
		}
		for _, pattern := range DependencyDirs {
			if name == "" || name[0] != pattern[0] {
				continue
			}
			if below, found := cutDirs(rest, pattern); found {
				return pattern, below, true
			}
		}
		rest = next
	}
}

// cutDirs returns the rest of a relative path whose first directories match a pattern.
func cutDirs(file, pattern string) (rest string, found bool) {
	for want := range strings.SplitSeq(pattern, "/") {
		name, below, isDir := strings.Cut(file, "/")
		if matches, _ := path.Match(want, name); !isDir || !matches {
			return "", false
		}
		file = below
	}
	return file, true
}

// LeadsToDependencies reports whether a directory of this name can make one below it a dependency directory, as vendor does for bundle.
func LeadsToDependencies(name string) bool {
	return slices.ContainsFunc(DependencyDirs, func(pattern string) bool { return strings.Contains("/"+pattern, "/"+name+"/") })
}
