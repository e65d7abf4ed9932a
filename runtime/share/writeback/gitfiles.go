package writeback

import (
	"path"
	"strings"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/policy/lazy"
)

// This file is the allow-list of a git directory. A file that it does not know is held. See gitrepository-layout(5).
// It matches names in their exact case, so another spelling is unknown.

var (
	// inert are the files that can be written freely. They are messages, temporary files, and lists that only narrow what git does.
	inert = lazy.Regexp(`^(?:` + strings.Join([]string{
		`(?:COMMIT|TAG|NOTES)_EDITMSG|(?:MERGE|SQUASH)_MSG|MERGE_MODE|EDIT_DESCRIPTION|AUTO_MERGE|ADD_EDIT\.patch|addp-hunk-edit\.diff`,
		`BISECT_(?:LOG|NAMES|TERMS|ANCESTORS_OK|EXPECTED_REV|FIRST_PARENT|RUN)`,
		`gc\.pid|gc\.log|packed-refs\.new|index\.stash\.\d+|(?:sharedindex_|shallow_)[A-Za-z0-9]{6}`,
		`info/(?:refs|refs_\w{6}|sparse-checkout)|hooks/[^/]+\.sample|rr-cache/[0-9a-f]+/thisimage`,
		`logs/refs/(?:(?:heads|remotes|tags|notes|bisect|worktree|rewritten|prefetch)/.+|\.tmp-renamed-log)`,
		`lfs/(?:tmp|incomplete|cache|logs|bad)/.+`,
		`rebase-merge/(?:done|end|msgnum|message|message-squash|message-fixup|current-fixups|patch|author-script|head-name|stopped-sha|amend` +
			`|interactive|quiet|verbose|signoff|rewritten-list|rewritten-pending|refs-to-delete|git-rebase-todo\.backup|allow_rerere_autoupdate` +
			`|(?:drop|keep)_redundant_commits|(?:no-)?reschedule-failed-exec|cdate_is_adate|ignore_date|dropped)`,
		`sequencer/abort-safety`,
	}, "|") + `)$`)
	// namesCommits are the files whose object ids git may check out or merge. It takes any file at the top for a ref.
	namesCommits = lazy.Regexp(`^(?:(?:MERGE|CHERRY_PICK|REVERT|BISECT)_HEAD|MERGE_AUTOSTASH|BISECT_START|description|opencode|locked|t[A-Za-z0-9]{6}|logs/refs/stash` +
		`|rebase-merge/(?:onto|orig-head|autostash|squash-onto|update-refs)|sequencer/head)$`)
	// remembersCommits are the same, but the user's git does not miss them.
	remembersCommits = lazy.Regexp(`^(?:(?:ORIG|FETCH|REBASE)_HEAD|logs/HEAD)$`)
	// gitsOwn are paths that no one would give a branch.
	gitsOwn = lazy.Regexp(`/(?:objects|refs|logs|reftable|lfs)/|[_/]HEAD$|/shallow$|\.lock$`)
	// A strategy is the name of a program, and the options of git apply can lead out of the tree.
	strategy = lazy.Regexp(`(?i)strategy|unsafe|directory`)
)

// classify takes a file's path in the git directory.
func (r repository) classify(name string) Class {
	first, rest, _ := strings.Cut(name, "/")
	switch {
	case first == "modules" && rest != "", first == "worktrees" && rest != "":
		return r.classifyNested(name)
	case strings.HasSuffix(name, ".lock") && r.classifySettings(name).IsPlain():
		return Class{}
	case first == "objects":
		return r.classifyObject(rest)
	}
	class := r.classifyKnown(name)
	if (r.gitDir != r.common || name == "HEAD" || name == "index") && r.isForeign() {
		return foreign(name, class)
	}
	return class
}

// classifyNested covers the places of submodules and worktrees. Each of those is judged as a git directory of its own,
// but git also takes the file modules/a for the branch modules/a.
func (r repository) classifyNested(name string) Class {
	if gitsOwn().MatchString(name) {
		return Class{}
	}
	for _, dir := range above(r.gitDir + "/" + name) {
		if len(dir) > len(r.gitDir) && r.isGitDir(dir) && r.isInUse(dir) {
			return Class{}
		}
	}
	return harmlessIf(func(text string) bool { return !startsAsRef(text) })
}

// foreign keeps the guest from changing a working tree of the user's that it cannot see, as `git worktree prune` would.
func foreign(name string, class Class) Class {
	const reason = "it belongs to a worktree that the sandbox does not have"
	switch first, _, _ := strings.Cut(name, "/"); {
	case first == "reftable" && class.IsPlain():
		return class
	case first == "logs" || first == "reftable": // git gc rewrites the reflogs of all worktrees
		class.By, class.Removal, class.Reason = policy.GitProtection, Refuse, reason
		return class
	}
	return Class{By: policy.GitProtection, Write: Refuse, Removal: Refuse, Reason: reason}
}

func (r repository) classifyKnown(name string) Class {
	first, rest, _ := strings.Cut(name, "/")
	switch {
	case inert().MatchString(name), name == "commondir", name == "config.worktree": // the last two are judged wherever they are
		return Class{}
	case name == "HEAD", first == "refs" && rest != "", name == "packed-refs", name == "shallow", first == "reftable":
		return r.classifyRefs(name)
	case namesCommits().MatchString(name):
		return r.state(name, false, (*judge).newIDs)
	case remembersCommits().MatchString(name):
		return r.state(name, true, (*judge).newIDs)
	case name == SetAsideName && r.gitDir == r.common:
		return r.setAsideClass()
	case name == first && strings.HasPrefix(name, sharedPrefix):
		return r.sharedIndexClass(name)
	case name == "MERGE_RR", first == "rr-cache":
		// With these git copies any file that they name, and resolves the user's conflicts with the guest's text.
		return discarded
	case first == "lfs" && strings.HasPrefix(rest, "objects/"):
		return lfsObjectClass(path.Base(name))
	}
	return r.classifyByName(name)
}

// classifyByName covers the files that have one fixed name, and the unknown ones.
func (r repository) classifyByName(name string) Class {
	switch name {
	case "index":
		return r.state(name, false, (*judge).index)
	case "rebase-merge/git-rebase-todo":
		return r.state(name, false, (*judge).plan)
	case "sequencer/todo": // git abbreviates the ids in it
		return r.state(name, true, (*judge).plan)
	case "rebase-merge/strategy":
		return harmlessIf(func(text string) bool { return text == "ort\n" || text == "recursive\n" })
	case "sequencer/opts":
		return harmlessIf(func(text string) bool { return !strategy().MatchString(text) })
	case "gitdir":
		if r.gitDir != r.common {
			return r.worktreeRecordClass()
		}
	case "info/exclude":
		if r.credentials == nil {
			return Class{}
		}
		return r.ignoreClass(r.gitDir+"/"+name, r.worktrees())
	}
	if class := r.classifySettings(name); !class.IsPlain() {
		return class
	}
	if !strings.HasPrefix(strings.ToLower(name), "info/") && !r.exists(r.gitDir+"/"+name) {
		return r.guestOnly(name) // such as the state of `git am`, or a tool's own file
	}
	return Class{By: policy.GitProtection, Removal: unlessSetting(name)}
}

// unlessSetting lets the guest remove the unknown files that steer nothing by their absence.
func unlessSetting(name string) Treatment {
	if lower := strings.ToLower(name); strings.HasPrefix(lower, "info/") || !strings.Contains(name, "/") && name != lower {
		return Hold
	}
	return Pass
}

// classifySettings covers what git runs or obeys in any directory that it may come to use.
func (r repository) classifySettings(name string) Class {
	name = strings.ToLower(name)
	switch first, _, _ := strings.Cut(name, "/"); {
	case name == "config":
		return r.configClass(r.gitDir+"/config", policy.GitProtection)
	case first == "hooks" && !strings.HasSuffix(name, ".sample"), first == "remotes", first == "branches":
		return Class{By: policy.GitProtection}
	}
	return Class{}
}

// worktreeRecordClass keeps from the host the record of a worktree that only the sandbox has, such as one in its /tmp.
// On the host, that path is another directory or none.
func (r repository) worktreeRecordClass() Class {
	class := harmlessIf(func(text string) bool { return r.host.Mirrors(r.recordedWorktree(r.gitDir, text)) })
	class.State = &State{Name: r.nameInCommon("gitdir"), Private: true}
	return class
}

func (r repository) nameInCommon(name string) string {
	return strings.TrimPrefix(r.gitDir+"/"+name, r.common+"/")
}
