package writeback

import (
	"path"
	"slices"
	"strings"

	"github.com/agentvm/agentvm/policy"
)

func isDotGit(file string) bool { return strings.EqualFold(path.Base(file), ".git") }

func (g *Guard) exists(file string) bool { return g.host.Kind(file) != Absent }

// isGitDir reports whether git could take settings from a directory. That need not be called
// .git: git looks at the working directory itself, and a commondir file can name any.
func (g *Guard) isGitDir(dir string) bool {
	return g.isCommonDir(dir) || g.isWorktreeDir(dir)
}

func (g *Guard) isCommonDir(dir string) bool {
	return isDotGit(dir) || g.exists(dir+"/objects") && g.exists(dir+"/refs")
}

func (g *Guard) isWorktreeDir(dir string) bool {
	common, ok := commonOf(dir)
	return ok && g.isCommonDir(common)
}

// isInUse reports whether git would work in a git directory as it is. One that is not may be source code, as in GitPython.
func (g *Guard) isInUse(gitDir string) bool {
	return isDotGit(gitDir) || strings.Contains(strings.ToLower(gitDir), "/.git/modules/") || g.exists(gitDir+"/HEAD") || g.exists(gitDir+"/worktrees") || g.isWorktreeDir(gitDir)
}

// commonOf returns the repository of a directory that is where git keeps a worktree's state.
func commonOf(dir string) (string, bool) {
	return path.Dir(path.Dir(dir)), strings.EqualFold(path.Base(path.Dir(dir)), "worktrees")
}

// repository is a git directory, and the one that it shares objects and branches with. Both are paths on the host.
type repository struct {
	*Guard
	gitDir, common string
}

func (g *Guard) repositoryAt(gitDir string) repository {
	if common, _ := commonOf(gitDir); g.isWorktreeDir(gitDir) {
		return repository{g, gitDir, common}
	}
	return repository{g, gitDir, gitDir}
}

// gitDirOf returns where the .git of a working tree leads, or "" if that is no git directory.
func (g *Guard) gitDirOf(worktree string) string {
	gitDir := Resolve(g.host, worktree+"/.git")
	if target, ok := strings.CutPrefix(g.host.Read(gitDir), "gitdir:"); ok {
		gitDir = Resolve(g.host, from(worktree, strings.TrimSpace(target)))
	}
	if g.host.Kind(gitDir) != Dir || !g.isGitDir(gitDir) {
		return ""
	}
	return gitDir
}

// format returns the length of an object id, and whether refs are kept in reftables. Git takes both from the main config alone.
func (r repository) format() (hashSize int, reftable bool) {
	hashSize = 20
	entries, _ := parseConfig(r.readResolved(r.common + "/config")) // git refuses a config with a mistake
	for _, e := range entries {
		switch e.key {
		case "extensions.objectformat":
			hashSize = map[bool]int{false: 20, true: 32}[e.value == "sha256"]
		case "extensions.refstorage":
			reftable = e.value == "reftable"
		}
	}
	return hashSize, reftable
}

// gitDirs returns the common directory, and that of each linked worktree.
func (r repository) gitDirs() []string {
	dirs := []string{r.common}
	for _, name := range r.host.List(r.common + "/worktrees") {
		dirs = append(dirs, r.common+"/worktrees/"+name)
	}
	return dirs
}

// worktreesOf returns the directories that git could take for the working tree of a git directory.
func (g *Guard) worktreesOf(gitDir string) (dirs []string) {
	if isDotGit(gitDir) {
		dirs = append(dirs, path.Dir(gitDir))
	}
	if dir := g.readSettings(gitDir).worktree; dir != "" {
		dirs = append(dirs, Resolve(g.host, from(gitDir, dir)))
	}
	if dir := g.recordedWorktree(gitDir, g.host.Read(gitDir+"/gitdir")); dir != "" {
		dirs = append(dirs, dir)
	}
	// A new submodule's core.worktree is held, and its name is its path.
	candidates := g.host.Tops()
	if super, name, ok := strings.Cut(gitDir, "/.git/modules/"); ok {
		candidates = append(candidates, super+"/"+strings.ReplaceAll(name, "/modules/", "/"))
	}
	for _, top := range candidates {
		if g.host.Kind(top+"/.git") != Dir && strings.EqualFold(g.gitDirOf(top), gitDir) {
			dirs = append(dirs, top)
		}
	}
	slices.Sort(dirs)
	return slices.Compact(dirs)
}

// recordedWorktree returns the working tree that the text of a linked worktree's gitdir file names.
func (g *Guard) recordedWorktree(gitDir, record string) string {
	if record = strings.TrimSpace(record); record == "" {
		return ""
	}
	return path.Dir(Resolve(g.host, from(gitDir, record)))
}

// worktrees returns the working trees in which the repository's commits can be checked out, as far as the sandbox has them.
func (r repository) worktrees() (dirs []string) {
	for _, gitDir := range r.gitDirs() {
		dirs = append(dirs, r.worktreesOf(gitDir)...)
	}
	// The guest can record a worktree in a dependency directory, where no name is protected, and use it elsewhere.
	return slices.DeleteFunc(dirs, func(dir string) bool {
		return r.host.Kind(dir) != Dir && !policy.Within(r.top, dir) || r.inDependencies(dir)
	})
}

func (g *Guard) inDependencies(onHost string) bool {
	return policy.Within(g.top, onHost) && policy.InDependencies(strings.TrimPrefix(onHost, g.top)+"/file")
}

// isForeign reports whether the git directory is that of a working tree that the sandbox's git cannot find.
func (r repository) isForeign() bool {
	if r.gitDir != r.common {
		dir := r.recordedWorktree(r.gitDir, r.host.Read(r.gitDir+"/gitdir"))
		return dir != "" && !r.host.Mirrors(dir)
	}
	return isDotGit(r.common) && !r.exists(path.Dir(r.common)) && r.exists(r.common+"/worktrees") && len(r.worktrees()) > 0
}

// isNew reports whether the repository has no objects and no index, so that its format may still be chosen.
func (r repository) isNew() bool {
	return !r.exists(r.common+"/index") && len(r.host.List(r.common+"/objects/pack")) == 0 &&
		!slices.ContainsFunc(r.host.List(r.common+"/objects"), func(name string) bool { return name != "info" && name != "pack" })
}

// hasHeldRefs reports whether the guest's git sees other branches or another index than the host's.
func (r repository) hasHeldRefs() bool {
	for _, gitDir := range r.gitDirs() {
		for _, name := range []string{"HEAD", "index", "packed-refs", "refs/heads", "refs/tags", "refs/remotes", "refs/stash", tableList, SetAsideName} {
			if r.host.IsHeld(gitDir + "/" + name) {
				return true
			}
		}
	}
	return false
}
