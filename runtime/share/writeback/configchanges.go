package writeback

import (
	"io"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/agentvm/agentvm/policy/lazy"
)

// This file is the allow-list of a git config. In a key, a * is any subsection.

// harmlessKeys name no program, no file and no place to send to, whatever their values.
var harmlessKeys = strings.Fields(`
	user.name user.email author.name author.email committer.name committer.email init.defaultbranch
	core.repositoryformatversion core.filemode core.bare core.logallrefupdates core.ignorecase core.precomposeunicode core.symlinks
	core.autocrlf core.eol core.safecrlf core.quotepath core.abbrev core.whitespace core.compression core.longpaths
	core.sparsecheckoutcone index.sparse extensions.worktreeconfig
	lfs.repositoryformatversion lfs.*.access lfs.*.locksverify
	remote.*.tagopt remote.*.prune remote.*.gh-resolved
	branch.*.rebase branch.*.description branch.*.vscode-merge-base branch.*.gh-merge-base branch.autosetupmerge branch.autosetuprebase
	submodule.active submodule.*.active submodule.*.branch
	pull.rebase pull.ff push.autosetupremote push.followtags fetch.prune merge.ff merge.conflictstyle
	rebase.autostash rebase.autosquash rerere.enabled gc.auto color.ui`)

// checkedKeys are harmless to remove, and to add with the values that [configChange.allows].
var checkedKeys = strings.Fields(`branch.*.remote branch.*.pushremote remote.pushdefault branch.*.merge remote.*.fetch push.default
	submodule.*.url core.sparsecheckout`)

// split returns the key with a * for its subsection, and that subsection.
func (e entry) split() (key, subsection string) {
	first, last := strings.Index(e.key, "."), strings.LastIndex(e.key, ".")
	if first == last {
		return e.key, ""
	}
	return e.key[:first] + ".*" + e.key[last:], e.key[first+1 : last]
}

// config is a file's entries, sorted by how they are judged.
type config struct {
	// remotes has the addresses of each remote, as one text.
	remotes map[string]string
	// format says how objects and refs are stored. Any change to the others needs a review.
	checked, format, others []entry
}

// configChange is one to the file at a path on the host.
type configChange struct {
	*Guard
	file          string
	before, after config
}

// configClass is that of a config, or of a file that one includes.
func (g *Guard) configClass(file, by string) Class {
	return Class{By: by, Harmless: func(before, after *io.SectionReader) bool {
		c := configChange{Guard: g, file: file}
		var beforeOK, afterOK bool
		c.before, beforeOK = c.read(before)
		c.after, afterOK = c.read(after)
		// A repository that is being removed loses its format and its remotes too.
		return beforeOK && afterOK && (after.Size() == 0 && len(c.before.others) == 0 || c.isHarmless())
	}}
}

func (c configChange) read(file *io.SectionReader) (sorted config, ok bool) {
	text, ok := textOf(file)
	entries, err := parseConfig(text)
	sorted.remotes = map[string]string{}
	for _, e := range entries {
		key, name := e.split()
		switch {
		case slices.Contains(harmlessKeys, key), name == "" && strings.HasPrefix(key, "advice."):
		case key == "remote.*.url" && c.inDependencies(path.Dir(c.file)) && isServer(e.value):
			// Package managers clone there. The remote counts as having no address.
			sorted.remotes[name] += ""
		case key == "remote.*.url", key == "remote.*.pushurl":
			sorted.remotes[name] += key + "=" + e.value + "\x00"
		case key == "extensions.objectformat" || key == "extensions.refstorage":
			sorted.format = append(sorted.format, e)
		case slices.Contains(checkedKeys, key):
			sorted.checked = append(sorted.checked, e)
		default:
			sorted.others = append(sorted.others, e)
		}
	}
	return sorted, ok && err == nil
}

var (
	serverURL = lazy.Regexp(`^(?:(?:https?|ssh|git)://|[\w.-]+@[\w.-]+:[^:])`)
	option    = lazy.Regexp(`(^|[@:\[]|://)-|[\x00-\x1f]`)
)

// isServer is false for a local path, for an address that picks a remote helper, and for one that passes for an option.
func isServer(url string) bool { return serverURL().MatchString(url) && !option().MatchString(url) }

func (c configChange) isHarmless() bool {
	if !slices.Equal(c.before.others, c.after.others) || !c.keepsAddresses() {
		return false
	}
	// With another format, git would take files for objects and refs that were not judged as such.
	if !slices.Equal(c.before.format, c.after.format) && !c.repositoryAt(path.Dir(c.file)).isNew() {
		return false
	}
	had := map[entry]bool{}
	for _, e := range c.before.checked {
		had[e] = true
	}
	return !slices.ContainsFunc(c.after.checked, func(e entry) bool { return !had[e] && !c.allows(e) })
}

// keepsAddresses reports whether each remote's name leads where it did. Where there is only one place, it can have any name.
func (c configChange) keepsAddresses() bool {
	places := func(remotes map[string]string) []string {
		return slices.DeleteFunc(slices.Compact(slices.Sorted(maps.Values(remotes))), func(addresses string) bool { return addresses == "" })
	}
	for name, addresses := range c.before.remotes {
		if _, stays := c.after.remotes[name]; !stays && addresses != "" && !isUsualRemote(name) {
			return false // git would take the name for a path
		}
	}
	before, after := places(c.before.remotes), places(c.after.remotes)
	return len(after) == 0 || len(before) == 1 && slices.Equal(before, after) || maps.Equal(c.before.remotes, c.after.remotes)
}

// allows reports whether an entry with one of the checkedKeys may be added.
func (c configChange) allows(e entry) bool {
	switch key, name := e.split(); key {
	case "branch.*.remote", "branch.*.pushremote", "remote.pushdefault": // git also takes an address there
		_, isRemote := c.after.remotes[e.value]
		return isRemote || e.value == "."
	case "branch.*.merge": // anyone can make a ref for a pull request
		return strings.HasPrefix(e.value, "refs/heads/")
	case "remote.*.fetch":
		source, target, _ := strings.Cut(strings.TrimPrefix(e.value, "+"), ":")
		branch, isBranch := strings.CutPrefix(source, "refs/heads/")
		return isBranch && target == "refs/remotes/"+name+"/"+branch || strings.HasPrefix(source, "refs/tags/") && target == source
	case "push.default":
		return slices.Contains([]string{"simple", "current", "upstream", "nothing"}, e.value)
	case "core.sparsecheckout": // git then clears the skip-worktree bit of each file that exists
		return !c.repositoryAt(path.Dir(c.file)).ignoresHiddenChanges()
	case "submodule.*.url":
		return c.isInGitmodules(e)
	}
	return false
}

// isInGitmodules reports whether the user has an entry already, in the file that `git submodule init` copies it from.
func (c configChange) isInGitmodules(e entry) bool {
	return slices.ContainsFunc(c.worktreesOf(path.Dir(c.file)), func(top string) bool {
		entries, _ := parseConfig(c.host.Read(top + "/.gitmodules")) // git stops at a mistake
		return isServer(e.value) && slices.Contains(entries, e) && !c.host.Classify(top+"/.gitmodules", File).IsPlain()
	})
}
