package writeback

import (
	"io"
	"path"
	"regexp"
	"strings"

	"github.com/agentvm/agentvm/policy"
)

// maxText bounds the files that are read to be judged. A larger one is held.
const maxText = 4 << 20

// textOf reads a file from its start.
func textOf(file *io.SectionReader) (text string, ok bool) {
	data, err := io.ReadAll(io.NewSectionReader(file, 0, maxText))
	return string(data), err == nil && file.Size() <= maxText
}

// harmlessIf judges a change by its result alone. A removal is harmless.
func harmlessIf(isHarmless func(text string) bool) Class {
	return Class{policy.GitProtection, func(_, after *io.SectionReader) bool {
		text, ok := textOf(after)
		return ok && (text == "" || isHarmless(text))
	}}
}

func isDotGit(file string) bool { return strings.EqualFold(path.Base(file), ".git") }

// isGitDir reports whether git could take settings from a directory. That need not be called
// .git: git looks at the working directory itself, and a commondir file can name any.
func (g *Guard) isGitDir(dir string) bool {
	return g.isCommonDir(dir) || g.isWorktreeDir(dir)
}

func (g *Guard) isCommonDir(dir string) bool {
	return isDotGit(dir) || g.host.Kind(dir+"/objects") != Absent && g.host.Kind(dir+"/refs") != Absent
}

func (g *Guard) isWorktreeDir(dir string) bool {
	common, ok := commonOf(dir)
	return ok && g.isCommonDir(common)
}

// commonOf returns the repository of a directory that is where git keeps a worktree's state.
func commonOf(dir string) (string, bool) {
	return path.Dir(path.Dir(dir)), strings.EqualFold(path.Base(path.Dir(dir)), "worktrees")
}

func (g *Guard) classifyForGit(file string, kind Kind) (class Class) {
	always := Class{By: policy.GitProtection}
	switch name, dir := strings.ToLower(path.Base(file)), path.Dir(file); {
	case name == "commondir" && !g.isGitDir(dir) && g.host.Kind(dir+"/HEAD") == Absent: // a package on npm is called so
	case kind == Link && (name == ".git" || name == "commondir" || name == "config.worktree"):
		return always
	case name == ".git":
		class = harmlessIf(func(text string) bool { return g.pointsWithin(dir, text) })
	case name == "commondir":
		inPlace := g.isWorktreeDir(dir)
		class = harmlessIf(func(text string) bool { return inPlace && text == "../..\n" })
	case name == "config.worktree":
		class = Class{policy.GitProtection, configIsHarmless}
	}
	for _, dir := range above(file) {
		// The name is the cheaper to judge.
		inside := g.classifyInGitDir(dir, strings.ToLower(file[len(dir)+1:]))
		if inside.IsPlain() && kind != Link || !g.isGitDir(dir) {
			continue
		}
		// git writes through links, so one in the place of a log or a ref can append to any file.
		if kind == Link {
			return always
		}
		class = stricter(class, inside)
	}
	return class
}

var (
	execLine = regexp.MustCompile(`(?m)^\s*(x|exec)\b`)
	// A strategy is the name of a program, and the options of git apply can lead out of the tree.
	strategy = regexp.MustCompile(`(?i)strategy|unsafe|directory`)
)

func (g *Guard) classifyInGitDir(dir, name string) Class {
	first, _, _ := strings.Cut(name, "/")
	switch {
	case name == "config":
		return Class{policy.GitProtection, configIsHarmless}
	case first == "hooks" && !strings.HasSuffix(name, ".sample"), first == "remotes", first == "branches":
		return Class{By: policy.GitProtection}
	case name == "index", name == first && strings.HasPrefix(name, sharedPrefix):
		return Class{policy.GitProtection, func(before, after *io.SectionReader) bool {
			return indexIsHarmless(after, g.hashSize(dir)) && g.stagesNothingHidden(dir, name, before, after)
		}}
	case name == "rebase-merge/git-rebase-todo", name == "sequencer/todo":
		return harmlessIf(func(text string) bool { return !execLine.MatchString(text) })
	case name == "rebase-merge/strategy":
		return harmlessIf(func(text string) bool { return text == "ort\n" || text == "recursive\n" })
	case name == "sequencer/opts":
		return harmlessIf(func(text string) bool { return !strategy.MatchString(text) })
	case name == "rebase-apply/apply-opt":
		return harmlessIf(func(text string) bool { return strings.TrimSpace(text) == "" })
	}
	return Class{}
}

var (
	gitName = `[\w@+-][\w.@+-]*`
	// inGitDir is where git keeps those of submodules and worktrees. No link can be made on such a path.
	inGitDir = regexp.MustCompile(`^((?:\.\./)*)\.git/(?:modules|worktrees)(?:/` + gitName + `)+$`)
)

// pointsWithin reports whether a .git file in dir leads to a git directory that is guarded,
// and whose settings name no file of whichever working tree it is given.
func (g *Guard) pointsWithin(dir, text string) bool {
	target, ok := strings.CutPrefix(strings.TrimSuffix(text, "\n"), "gitdir: ")
	rest, absolute := strings.CutPrefix(target, g.top+"/.git/")
	if absolute {
		target, dir = ".git/"+rest, g.top
	}
	gitDir := path.Join(dir, target)
	if !ok || !inGitDir.MatchString(target) || !policy.Within(g.top, gitDir) {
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

func (g *Guard) hashSize(gitDir string) int {
	if g.readSettings(gitDir).sha256 {
		return 32
	}
	return 20
}
