package writeback

import (
	"io"
	"path"
	"slices"
	"strings"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/policy/lazy"
)

// maxText bounds the files that are read to be judged. A larger one is held.
const maxText = 4 << 20

// textOf reads a file from its start.
func textOf(file *io.SectionReader) (text string, ok bool) {
	data, err := io.ReadAll(io.NewSectionReader(file, 0, maxText))
	return string(data), err == nil && file.Size() <= maxText
}

func sectionOf(text string) *io.SectionReader {
	return io.NewSectionReader(strings.NewReader(text), 0, int64(len(text)))
}

// harmlessIf judges a change by its result alone. A removal is harmless.
func harmlessIf(isHarmless func(text string) bool) Class {
	return Class{By: policy.GitProtection, Harmless: func(_, after *io.SectionReader) bool {
		text, ok := textOf(after)
		return ok && (text == "" || isHarmless(text))
	}}
}

// classifyForGit returns the class that a file has as part of any repository.
func (g *Guard) classifyForGit(file string, kind Kind) Class {
	class := g.classifyAnywhere(file, kind)
	for _, dir := range above(file) {
		name := file[len(dir)+1:]
		switch {
		case !g.isGitDir(dir):
		case kind == Link:
			// git writes through links, so one in the place of a log or a ref can append to any file.
			return Class{By: policy.GitProtection}
		case g.isInUse(dir) || strings.EqualFold(name, "HEAD"): // with that, it will be in use
			class = stricter(class, g.repositoryAt(dir).classify(name))
		default:
			class = stricter(class, g.repositoryAt(dir).classifySettings(name))
		}
	}
	return class
}

// classifyAnywhere covers the names that matter to git outside a git directory too.
func (g *Guard) classifyAnywhere(file string, kind Kind) Class {
	switch name, dir := strings.ToLower(path.Base(file)), path.Dir(file); {
	case name == "commondir" && !g.isGitDir(dir) && !g.exists(dir+"/HEAD"): // a package on npm is called so
	case name == ".gitignore" && (g.credentials == nil || g.inDependencies(dir)):
	case kind == Link && slices.Contains([]string{".git", "commondir", "config.worktree", ".gitignore"}, name):
		return Class{By: policy.GitProtection}
	case name == ".git":
		return harmlessIf(func(text string) bool {
			return g.pointsWithin(dir, text) && (g.exists(file) || !g.newTopExposes(dir)) && g.mayLink(dir, text)
		})
	case name == "commondir":
		inPlace := g.isWorktreeDir(dir)
		return harmlessIf(func(text string) bool { return inPlace && text == "../..\n" })
	case name == "config.worktree":
		return g.configClass(file, policy.GitProtection)
	case name == ".gitignore":
		return g.ignoreClass(file, []string{dir})
	case !slices.ContainsFunc(above(file), isDotGit) && !g.inDependencies(dir):
		return classifyAsRemote(name, kind)
	}
	return Class{}
}

const gitName = `[\w@+-][\w.@+-]*`

// inGitDir is where git keeps those of submodules and worktrees. No link can be made on such a path.
var inGitDir = lazy.Regexp(`^((?:\.\./)*)\.git/(?:modules|worktrees)(?:/` + gitName + `)+$`)

// pointsWithin reports whether a .git file in dir leads to a git directory that is guarded,
// and whose settings name no file of whichever working tree it is given.
func (g *Guard) pointsWithin(dir, text string) bool {
	target, ok := strings.CutPrefix(strings.TrimSuffix(text, "\n"), "gitdir: ")
	rest, absolute := strings.CutPrefix(target, g.top+"/.git/")
	if absolute {
		target, dir = ".git/"+rest, g.top
	}
	gitDir := path.Join(dir, target)
	if !ok || !inGitDir().MatchString(target) || !policy.Within(g.top, gitDir) {
		return false
	}
	resolved, _ := g.resolve(gitDir)
	hookDirs := g.readSettings(gitDir).hookDirs
	if common, isWorktree := commonOf(gitDir); isWorktree {
		// Its commondir may come later. A relative path would lead to another repository once its directory has moved.
		hookDirs, ok = append(hookDirs, g.readSettings(common).hookDirs...), absolute
	}
	for _, hooks := range hookDirs {
		ok = ok && (path.IsAbs(hooks) || strings.HasPrefix(hooks, "~"))
	}
	return ok && resolved == gitDir
}
