package worktree

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/agentvm/agentvm/launcher/gitconfig"
	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/policy/layers"
)

// cloneSubmodules clones those that the main tree has checked out, from there. It follows no URL, since a commit can name any.
func (d *draft) cloneSubmodules(ctx context.Context, parent repository, entries []entry) error {
	entries = slices.DeleteFunc(slices.Clone(entries), func(e entry) bool { return e.mode != submoduleMode })
	if len(entries) == 0 {
		return nil
	}
	clone := repo{tools: d.Tools, dir: filepath.Join(d.dir, parent.Path)}
	listed, _ := clone.git(ctx, "config", "--no-includes", "--null", "--list", "--blob", parent.Base+":.gitmodules") // an embedded repository needs none
	modules := gitconfig.Parse(listed)
	for _, e := range entries {
		r := repository{Path: filepath.Join(parent.Path, e.path), Base: e.id}
		name := nameOfSubmodule(modules, e.path)
		if r.GitDir = filepath.Join(parent.GitDir, "modules", name); name == "" {
			r.GitDir = filepath.Join(r.Path, ".git")
		}
		if reason := d.whyNotCloned(ctx, r); reason != "" {
			d.notes = append(d.notes, fmt.Sprintf("the submodule %q is empty in the worktree: %s", r.Path, reason))
			continue
		}
		if err := d.clone(ctx, r); err != nil {
			return fmt.Errorf("the submodule %q: %w", r.Path, err)
		}
		if name == "" {
			continue
		}
		origin, err := clone.in(filepath.Join(d.dir, r.Path)).git(ctx, "config", "remote.origin.url")
		if err != nil {
			return err
		}
		if err := clone.each(ctx, []string{"config", "--", "submodule." + name + ".url", origin}, []string{"config", "submodule." + name + ".active", "true"}); err != nil {
			return err
		}
	}
	return nil
}

// nameOfSubmodule returns "" if .gitmodules has no name for a path that is safe as a directory's.
func nameOfSubmodule(modules gitconfig.Config, path string) string {
	for _, name := range modules.Subsections("submodule") {
		if modules.Get("submodule."+name+".path") == path && filepath.IsLocal(name) && filepath.Clean(name) == name && name != "." {
			return name
		}
	}
	return ""
}

func (d *draft) whyNotCloned(ctx context.Context, r repository) string {
	if !d.hasRepository(r.Path) {
		return "the main tree has not checked it out; run `git submodule update --init` there"
	}
	if d.inProject(r.Path).commit(ctx, r.Base) == "" {
		return fmt.Sprintf("the main tree's copy lacks the commit %.12s; run `git fetch` there", r.Base)
	}
	// A forged commit can have both a link and a submodule below that.
	if hasLink(d.dir, r.Path) {
		return "its path leads through a link"
	}
	// With one git directory inside another's, a commit could supply that one's hooks.
	for _, other := range d.record.Repositories {
		if policy.Within("/"+r.GitDir, "/"+other.GitDir) || strings.HasPrefix(r.GitDir, other.GitDir+"/") && !strings.HasPrefix(r.Path+"/", prefixOf(other.Path)) {
			return "its name overlaps that of " + other.Path
		}
	}
	return ""
}

// prefixOf returns what the paths below a relative directory start with.
func prefixOf(dir string) string { return strings.TrimPrefix(dir+"/", "./") }

// hasRepository reports whether the project has a repository at a path, with a git directory that is the project's too.
func (w Worktree) hasRepository(path string) bool {
	top := filepath.Join(w.ID.Project, path)
	if _, err := os.Lstat(filepath.Join(top, ".git")); err != nil && path != "." {
		return false // a submodule is never bare
	}
	gitDir := layers.GitDirOf(top)
	return gitDir != "" && !hasLink(w.ID.Project, path) &&
		(path == "." || policy.Within(w.ID.Project, gitDir) || policy.Within(layers.GitDirOf(w.ID.Project), gitDir))
}

// moveGitDir puts a submodule's .git where git keeps those. The paths are relative, since the sandbox sees the checkout at another.
func moveGitDir(ctx context.Context, clone repo, gitDir string) error {
	dotGit := filepath.Join(clone.dir, ".git")
	if gitDir == dotGit {
		return nil
	}
	there, _ := filepath.Rel(clone.dir, gitDir) // both are absolute
	back, _ := filepath.Rel(gitDir, clone.dir)
	if err := os.MkdirAll(filepath.Dir(gitDir), 0o777); err != nil {
		return err
	}
	if err := os.Rename(dotGit, gitDir); err != nil {
		return err
	}
	if err := os.WriteFile(dotGit, []byte("gitdir: "+there+"\n"), 0o666); err != nil {
		return err
	}
	_, err := clone.git(ctx, "config", "core.worktree", back)
	return err
}
