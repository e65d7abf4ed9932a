package home

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/agentvm/agentvm/launcher/gitconfig"
	"github.com/agentvm/agentvm/launcher/inside"
	"github.com/agentvm/agentvm/policy/layers"
)

// GitSetup says how a sandbox's git is set up.
type GitSetup struct {
	// Config is what the user's git has in the project.
	Config gitconfig.Config
	// Identity gives it the user's name and address.
	Identity bool
	// Unfiltered is set for a worktree's checkout, which has its files as git stores them, but for those of Git LFS.
	Unfiltered bool
	Rewrites   []layers.Rewrite
}

// gitDir is where a sandbox's git finds these files. That leaves ~/.gitconfig to the user, and its settings win.
const gitDir = ".config/git/"

// Git adds git's settings for a sandbox.
func (f *Files) Git(setup GitSetup) {
	var config gitconfig.Config
	config.Add("credential.helper", inside.Program+" "+inside.Credential)
	config.Add("core.sshCommand", inside.Program+" "+inside.GitSSH)
	config.Add("ssh.variant", "ssh")
	users := setup.Config.Scope(false)
	for _, key := range []string{"user.name", "user.email"} {
		if value := users.Get(key); setup.Identity && value != "" {
			config.Add(key, value)
		}
	}
	for _, r := range setup.Rewrites {
		config.Add("url."+r.Base+".insteadOf", r.InsteadOf)
	}
	config = append(config, setup.Config.Outside().ForContents()...)
	config = append(config, setup.filters()...)
	if setup.Config.HasFilter(gitconfig.LFS, "clean") {
		config.Add("include.path", "lfs")
		f.add(inside.File{Path: gitDir + "lfs", Mode: 0o644, Data: []byte(lfsConfig), Temporary: true, ForProgram: "git-lfs"})
	}
	f.add(inside.File{Path: gitDir + "config", Mode: 0o644, Data: []byte(config.String())})
}

// lfsConfig is what `git lfs install` writes, and expects to find. It is faster than a stand-in.
const lfsConfig = `[filter "lfs"]
	clean = git-lfs clean -- %f
	smudge = git-lfs smudge -- %f
	process = git-lfs filter-process
`

// filters returns a stand-in for each of the user's, without which git would store and check out files unfiltered.
// The user's commands are not copied: they name the host's paths, and can hold a key.
func (s GitSetup) filters() (config gitconfig.Config) {
	for _, name := range s.Config.Subsections("filter") {
		if !s.Config.HasFilter(name, "clean") && !s.Config.HasFilter(name, "smudge") {
			continue
		}
		for _, direction := range []string{"clean", "smudge"} {
			command := "cat"
			if s.Config.HasFilter(name, direction) && (direction == "clean" || !s.Unfiltered || name == gitconfig.LFS) {
				quoted := strings.NewReplacer("'", `'\''`, "%", "%%").Replace(name)
				command = fmt.Sprintf("%s %s %s '%s' %%f %s", inside.Program, inside.GitFilter, direction, quoted, s.knownCommand(name, direction))
			}
			config.Add("filter."+name+"."+direction, strings.TrimSpace(command))
		}
		config.Add("filter."+name+".required", "true")
		if keys := s.Config.Get("filter." + name + ".extrakeys"); keys != "" {
			config.Add("filter."+name+".extrakeys", keys) // nbstripout's
		}
	}
	// Git runs the repository's own commands in place of the stand-ins. The sandbox sees other owners than the
	// index has, for which git would filter every file again, and so fail for those that have not changed too.
	local := s.Config.Scope(true)
	if !s.Unfiltered && slices.ContainsFunc(local.Subsections("filter"), func(name string) bool { return local.HasFilter(name, "clean") }) {
		config.Add("core.checkStat", "minimal")
	}
	return config
}

// knownCommand returns what does the work of a well-known filter, if the sandbox has that program.
func (s GitSetup) knownCommand(name, direction string) string {
	switch command := strings.TrimRight(s.Config.Get("filter."+name+"."+direction), `"' `); {
	case name == gitconfig.LFS:
		return "git-lfs " + direction + " -- %f"
	case strings.HasSuffix(command, "nbstripout"):
		return "nbstripout"
	}
	return ""
}

// GitPatterns adds the user's global ignore rules and attributes, so that `git add -A` and `git clean` take the same files as the host's.
func (f *Files) GitPatterns(config gitconfig.Config, repository string) error {
	home := os.Getenv("HOME")
	for _, file := range []struct{ key, name string }{{"core.excludesfile", "ignore"}, {"core.attributesfile", "attributes"}} {
		source := cmp.Or(config.Scope(false).Get(file.key), filepath.Join(cmp.Or(os.Getenv("XDG_CONFIG_HOME"), home+"/.config"), "git", file.name))
		if rest, ok := strings.CutPrefix(source, "~/"); ok {
			source = filepath.Join(home, rest)
		} else if !filepath.IsAbs(source) {
			source = filepath.Join(repository, source)
		}
		source = f.resolve(source)
		if info, err := os.Stat(source); err != nil || !info.Mode().IsRegular() {
			continue // git passes over it too
		}
		if err := f.Copy(gitDir+file.name, source); err != nil {
			return fmt.Errorf("your git's %s: %w", file.key, err)
		}
		// The copy must go when the user's file does.
		f.List[slices.IndexFunc(f.List, func(added inside.File) bool { return added.Path == gitDir+file.name })].Temporary = true
	}
	return nil
}
