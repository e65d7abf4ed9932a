package worktree

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/agentvm/agentvm/launcher/gitconfig"
	"github.com/agentvm/agentvm/launcher/project"
	"github.com/agentvm/agentvm/policy/configfile"
	"github.com/agentvm/agentvm/policy/layers"
	"github.com/agentvm/agentvm/policy/lazy"
)

// Create makes the checkout, unless an earlier run has left it. It starts at the branch if the project has that, and otherwise at HEAD.
// The notes say what the checkout lacks of the main tree.
func (w Worktree) Create(ctx context.Context) (notes []string, err error) {
	if w.Exists() {
		// Without that, git would look for a repository further up.
		if _, err := os.Lstat(filepath.Join(w.Dir(), ".git/HEAD")); err != nil {
			return nil, fmt.Errorf("the checkout in %s has lost its repository; copy out what you need, and remove it with `agentvm rm --files %s`", w.Dir(), w.ID.Name())
		}
		return nil, w.changeRecord(func(r *record) { r.Done, r.Reused = false, true })
	}
	main := w.inProject(".")
	start := cmp.Or(main.commit(ctx, "refs/heads/"+w.Branch()), main.commit(ctx, "HEAD"))
	if start == "" {
		_, err := main.git(ctx, "rev-parse", "--verify", "HEAD")
		return nil, errors.Join(errors.New("a worktree needs a git repository with a commit"), err)
	}
	// Git may outlive a client that is killed, so no two drafts have the same name.
	scratch, err := w.Store.Scratch()
	if err != nil {
		return nil, err
	}
	defer scratch.Close()
	d := draft{Worktree: w, dir: filepath.Join(scratch.Dir, "checkout"), record: record{Version: recordVersion}}
	if err := d.clone(ctx, repository{Path: ".", GitDir: ".git", Base: start}); err != nil {
		return nil, fmt.Errorf("make the worktree: %w", err)
	}
	if err := project.WriteJSON(recordPath(w.Dir()), d.record); err != nil {
		return nil, err
	}
	return append(d.notes, w.describeUncommitted(ctx, d.record.Repositories)...), os.Rename(d.dir, w.Dir())
}

// draft is a checkout that no sandbox has had yet, so the host's git can run in it.
type draft struct {
	Worktree
	dir    string
	record record
	notes  []string
}

// clone makes one repository's clone, with those of its submodules.
func (d *draft) clone(ctx context.Context, r repository) error {
	source := d.inProject(r.Path)
	sourceGitDir := layers.GitDirOf(source.dir)
	// A sandbox can have written that file, and would get the commits of the repository that it names.
	if _, err := os.Lstat(filepath.Join(sourceGitDir, "objects/info/alternates")); err == nil {
		return fmt.Errorf("%s borrows objects through objects/info/alternates, and a worktree needs a repository that has its own", source.dir)
	}
	config, err := gitconfig.Read(ctx, d.Tools, source.dir)
	if err != nil {
		return err
	}
	clone, gitDir := repo{tools: d.Tools, dir: filepath.Join(d.dir, r.Path)}, filepath.Join(d.dir, r.GitDir)
	// Through a hard link, the sandbox could change the project's own objects.
	if _, err := source.git(ctx, "clone", "--quiet", "--no-hardlinks", "--no-checkout", "--template=", "--origin", "origin", source.dir, clone.dir); err != nil {
		return err
	}
	checkout := []string{"checkout", "--quiet", "-B", d.Branch(), r.Base}
	if r.Path != "." {
		checkout = []string{"checkout", "--quiet", "--detach", r.Base}
		if err := moveGitDir(ctx, clone, gitDir); err != nil {
			return err
		}
	}
	for _, s := range settingsOfClone(config) {
		if _, err := clone.git(ctx, "config", "--", s.Key, s.Value); err != nil {
			return err
		}
	}
	if err := copyPatterns(sourceGitDir, gitDir); err != nil {
		return err
	}
	if _, err := clone.git(ctx, checkout...); err != nil {
		return err
	}
	d.record.Repositories = append(d.record.Repositories, r)
	entries, err := clone.entries(ctx, r.Base)
	if err != nil {
		return err
	}
	if err := d.fillLargeFiles(ctx, clone, gitDir, lfsStoreOf(sourceGitDir, config), entries); err != nil {
		return err
	}
	return d.cloneSubmodules(ctx, r, entries)
}

// settingsOfClone returns those of a repository's settings that its clone needs too.
func settingsOfClone(config gitconfig.Config) gitconfig.Config {
	local := config.Scope(true)
	// Git has found these out for the clone's own file system.
	settings := slices.DeleteFunc(config.ForContents(), func(s gitconfig.Setting) bool {
		return s.Key == "core.filemode" || s.Key == "core.symlinks" || s.Key == "core.ignorecase"
	})
	for _, key := range []string{"user.name", "user.email", "remote.origin.url"} {
		if value := local.Get(key); value != "" {
			settings.Add(key, withoutPassword(value))
		}
	}
	// The clone has neither such a filter's command nor its key. Git must fail, and not store a file unfiltered.
	for _, name := range local.Subsections("filter") {
		if name != gitconfig.LFS && local.HasFilter(name, "clean") {
			settings.Add("filter."+name+".required", "true")
			settings.Add("filter."+name+".smudge", "cat")
		}
	}
	return settings
}

// userInfo also matches the passwords that git accepts and package url does not, such as one with a bare %.
var userInfo = lazy.Regexp(`(?i)^(https?://)[^/]*@`)

func withoutPassword(address string) string { return userInfo().ReplaceAllString(address, "$1") }

// copyPatterns gives a clone the ignore rules and attributes that are not committed.
func copyPatterns(from, to string) error {
	if err := os.MkdirAll(filepath.Join(to, "info"), 0o777); err != nil {
		return err
	}
	for _, name := range []string{"info/exclude", "info/attributes"} {
		data, err := configfile.ReadWithin(from, filepath.Join(from, name))
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return err
		}
		if err := os.WriteFile(filepath.Join(to, name), data, 0o666); err != nil {
			return err
		}
	}
	return nil
}
