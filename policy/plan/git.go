package plan

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/policy/configfile"
	"github.com/agentvm/agentvm/policy/layers"
)

// addGitDirs mounts the git directory of each mount that is a worktree or a submodule. It takes
// that directory's word for it, since the .git file that leads there may be an agent's.
func (p *Plan) addGitDirs() {
	if p.remote {
		return
	}
	for _, m := range slices.Clone(p.Mounts) {
		common := commonGitDir(m.Source)
		shown := func(other Mount) bool {
			return other.Source == other.Destination && policy.Within(other.Source, common)
		}
		if common == "" || m.Source != m.Destination || slices.ContainsFunc(p.Mounts, shown) {
			continue
		}
		// Under a ceiling, nothing is mounted that was not asked for.
		if m.Source, m.Destination = common, common; p.ceiling == nil && !layers.HoldsHome(common) {
			p.Mounts = append(p.Mounts, m)
		} else {
			p.note(m.setting.Source.Notef("git will not work in %s, whose repository is %s; grant that too", m.setting, common))
		}
	}
	slices.SortFunc(p.Mounts, func(a, b Mount) int { return strings.Compare(a.Destination, b.Destination) })
}

// commonGitDir returns the repository that a directory's .git file leads to, if that leads back.
func commonGitDir(top string) string {
	read := func(dir, name string) string {
		data, _ := configfile.ReadWithin(dir, filepath.Join(dir, name)) // what is unreadable leads nowhere
		return strings.TrimSpace(string(data))
	}
	from := func(dir, path string) string {
		if !filepath.IsAbs(path) {
			path = filepath.Join(dir, path)
		}
		return layers.Resolve(path)
	}
	target, ok := strings.CutPrefix(read(top, ".git"), "gitdir: ")
	gitDir := from(top, target)
	if !ok || policy.Within(top, gitDir) {
		return ""
	}
	if back := read(gitDir, "gitdir"); back != "" && from(gitDir, back) == filepath.Join(top, ".git") && filepath.Base(filepath.Dir(gitDir)) == "worktrees" {
		// Another sandbox's project can be in a directory that is called worktrees.
		if common := filepath.Dir(filepath.Dir(gitDir)); layers.GitDirOf(common) == common {
			return common
		}
		return ""
	}
	for line := range strings.Lines(read(gitDir, "config")) {
		if back, ok := strings.CutPrefix(strings.TrimSpace(line), "worktree = "); ok && from(gitDir, back) == top {
			return gitDir
		}
	}
	return ""
}

// holdUsersHooks holds the directory that the user's own git config takes hooks from, in
// every repository. The file server sees only a repository's own config.
func (p *Plan) holdUsersHooks() policy.Settings {
	writes := slices.ContainsFunc(p.Mounts, func(m Mount) bool { return m.Writable })
	if p.remote || !writes || !slices.Contains(p.Settings.Policy().Filesystem.Protections(), policy.GitProtection) {
		return nil
	}
	hooks := filepath.Clean(p.stack.HooksPath())
	setting := policy.Setting{Key: policy.KeyHold, Source: policy.Source{Layer: policy.UserLayer, Place: "your git config"}}
	if !filepath.IsAbs(hooks) && filepath.IsLocal(hooks) && hooks != "." {
		inPackages := setting
		setting.Value, inPackages.Value = "**/"+policy.QuotePattern(hooks), "**/node_modules/**/"+policy.QuotePattern(hooks)
		return policy.Settings{setting, inPackages}
	}
	if m, ok := p.mountAt(layers.Resolve(hooks), source); ok && filepath.IsAbs(hooks) {
		setting.Value = policy.QuotePattern(move(layers.Resolve(hooks), m.Source, m.Destination))
		return policy.Settings{setting}
	}
	return nil
}
