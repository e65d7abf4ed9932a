package restore

import (
	"fmt"
	"io"
	"path"
	"slices"
	"strings"

	"github.com/agentvm/agentvm/internal/journal"
	"github.com/agentvm/agentvm/policy"
)

// A repository must stay consistent. So its objects come back and are never removed, and its refs, their logs and the
// state of a merge or rebase go back together or not at all.

// usedSince is the reason for every step in a repository that stays as it is.
const usedSince = "the repository has been used outside the sandbox since the run began"

// movedAndUsed is the reason for the steps of one that stays where the run has moved it.
const movedAndUsed = "the run moved the repository, and it has been used in its new place"

// looseGitFiles depend on no other file of a repository. One that ends in / stands for a directory's.
var looseGitFiles = []string{"config", "config.worktree", "description", "hooks/", "info/", "FETCH_HEAD", "ORIG_HEAD", "COMMIT_EDITMSG", "gc.log"}

type repository struct {
	*Plan
	dir string
	// all has the steps in the directory. objects, state and indexes divide those of files, but for the loose ones.
	all, objects, state, indexes []*Step
}

func (p *Plan) planRepositories() {
	byDir := map[string]*repository{}
	for _, s := range p.steps {
		if s.GitDir == "" {
			continue
		}
		if byDir[s.GitDir] == nil {
			byDir[s.GitDir] = &repository{Plan: p, dir: s.GitDir}
		}
		byDir[s.GitDir].add(s)
	}
	for _, r := range byDir {
		r.acceptRefreshedIndexes()
		if top := p.byPath[r.dir]; top != nil && !isDir(top.target) {
			r.planRemoval()
		} else {
			r.planRollback()
		}
	}
	for _, r := range byDir {
		r.planMove()
	}
}

// KeepsRepositoryOf reports whether a path is in a repository whose refs the plan leaves as they are.
func (p *Plan) KeepsRepositoryOf(file string) bool {
	return slices.ContainsFunc(p.keptRepositories, func(dir string) bool { return policy.Within(dir, file) })
}

// KeptRepositories returns the git directories in which the run's changes to the refs stay.
func (p *Plan) KeptRepositories() (dirs []string) {
	for _, s := range p.steps {
		if s.GitDir != "" && (s.Reason == usedSince || s.Reason == movedAndUsed && s.change.Result != nil) && !slices.Contains(dirs, s.GitDir) {
			dirs = append(dirs, s.GitDir)
		}
	}
	return dirs
}

// lacksObjects reports whether any cannot come back.
func (r *repository) lacksObjects() bool {
	return slices.ContainsFunc(r.objects, func(s *Step) bool { return s.Action == Keep && s.Reason == ErrIncomplete.Error() })
}

// planMove is for a repository that the run has moved from here or to here. It stays whole in its new place if it has
// been used there. Nothing is put in the old place unless all objects can be.
func (r *repository) planMove() {
	c := r.ByPath[r.dir]
	if c == nil || c.Original == c.Result {
		return
	}
	if isDir(c.Result) && !c.Result.IsNew() && slices.Contains(r.keptRepositories, r.dir) {
		r.keepBelow(r.withMovedTree(r.dir))
	}
	if !isDir(c.Original) || !r.lacksObjects() {
		return
	}
	for _, moved := range r.names[c.Original] {
		if now, _ := r.Stat(moved); !now.IsDir() { // then what is left of it comes back
			continue
		}
		from, to := r.dir, r.withMovedTree(moved)
		if parent := r.ByPath[path.Dir(from)]; to != moved && parent != nil && parent.Original == r.ByPath[to].Result {
			from = parent.Path
		}
		r.keepBelow(from)
		r.keepBelow(to)
	}
}

// withMovedTree returns a git directory's working tree if the run has moved that to where it is, and otherwise the directory.
func (p *Plan) withMovedTree(gitDir string) string {
	if c := p.ByPath[path.Dir(gitDir)]; c != nil && path.Base(gitDir) == ".git" && isDir(c.Result) && c.Result != c.Original && !c.Result.IsNew() {
		return c.Path
	}
	return gitDir
}

func (p *Plan) keepBelow(dir string) {
	p.keptRepositories = append(p.keptRepositories, dir)
	first, _ := slices.BinarySearchFunc(p.steps, dir, func(s *Step, file string) int { return comparePaths(s.Path, file) })
	for _, s := range p.steps[first:] {
		if !policy.Within(dir, s.Path) {
			break
		}
		if s.Action != done {
			s.Action, s.Reason = Keep, movedAndUsed
		}
	}
}

func (r *repository) add(s *Step) {
	r.all = append(r.all, s)
	rest := strings.TrimPrefix(s.Path, r.dir)
	isLoose := slices.ContainsFunc(looseGitFiles, func(name string) bool {
		return rest == "/"+name || strings.HasSuffix(name, "/") && strings.HasPrefix(rest, "/"+name)
	})
	switch {
	case journal.IsGitObject(rest):
		r.objects = append(r.objects, s)
	case s.IsDir, isLoose, strings.HasSuffix(rest, ".lock"):
	case path.Base(rest) == "index" && !strings.Contains(rest, "/refs/"):
		r.indexes = append(r.indexes, s)
	case strings.HasPrefix(path.Base(rest), "sharedindex."):
		r.objects = append(r.objects, s) // an index that stays can need it
	default:
		r.state = append(r.state, s)
	}
}

// acceptRefreshedIndexes is for `git status` and editors, which rewrite the index with the same entries.
// Any other command stores an object, moves HEAD, or changes the index's size.
func (r *repository) acceptRefreshedIndexes() {
	onlyIndexes := !slices.ContainsFunc(slices.Concat(r.state, r.objects), func(s *Step) bool { return s.Action != done && !s.quiet })
	for _, s := range r.indexes {
		c := s.change
		if s.Reason == "" && !c.Interleaved || c.Result == nil {
			continue
		}
		now, err := r.Stat(s.Path)
		switch {
		case onlyIndexes && c.Earlier != nil && c.Earlier.Size == c.Result.Left.Size:
			s.Action, s.Reason = done, "" // the sandbox has done no more than that itself
		case err == nil && now.IsRegular() && now.Size == c.Result.Left.Size && !c.Resized && !r.hasMovedHead(path.Dir(s.Path)) && !r.hasNewObjects():
			c.Earlier, c.Interleaved = c.Original, false
			s.target, s.accepted = c.Original, now
			r.planStep(s)
		}
	}
}

// hasMovedHead reports whether anyone else has since the run began. [repository.isUsedSince] covers the files that the run changed too.
func (r *repository) hasMovedHead(gitDir string) bool {
	return slices.ContainsFunc([]string{"/HEAD", "/logs/HEAD", "/reftable/tables.list"}, func(name string) bool {
		now, _ := r.Stat(gitDir + name) // one that cannot be seen has no time
		return r.isOthers(gitDir+name, now)
	})
}

// isOthers reports whether someone else has written a file since the run began.
func (r *repository) isOthers(file string, now journal.State) bool {
	return r.ByPath[file] == nil && now.Modified > r.Run.Started.UnixNano()
}

// hasNewObjects reports whether anyone else has stored a loose object since the run began.
func (r *repository) hasNewObjects() (found bool) {
	for i := 0; i < 256 && !found; i++ {
		dir := fmt.Sprintf("%s/objects/%02x", r.dir, i)
		if !r.modifiedAfter(dir, r.Run.Started) {
			continue
		}
		r.walk(dir, func(file string, s journal.State) bool {
			found = found || r.isOthers(file, s)
			return false
		})
	}
	return found
}

// planRemoval is for a repository that the run made. It goes only if nobody else has used it.
func (r *repository) planRemoval() {
	used := slices.ContainsFunc(r.all, func(s *Step) bool {
		return s.Action == Keep && !s.IsDir || s.change.Interleaved && s.target != nil && !slices.Contains(r.indexes, s)
	})
	r.walk(r.dir, func(file string, _ journal.State) bool {
		used = used || r.ByPath[file] == nil
		return !used
	})
	if used {
		r.keep(r.all)
	}
}

func (r *repository) keep(steps []*Step) {
	r.keptRepositories = append(r.keptRepositories, r.dir)
	for _, s := range steps {
		if s.Action != done {
			s.Action, s.Reason = Keep, usedSince
		}
	}
}

func (r *repository) planRollback() {
	head, _ := r.Stat(r.dir + "/HEAD") // one that cannot be seen is of no use either
	interleaved := slices.ContainsFunc(slices.Concat(r.state, r.indexes), func(s *Step) bool { return s.change.Interleaved })
	for _, s := range r.objects {
		if rescued := s.change.Rescued; s.target == nil && rescued != nil && interleaved {
			s.target = rescued
			r.planStep(s)
		}
		if s.target == nil && s.Action != Fail {
			s.Action = done
		}
	}
	if !head.Exists() {
		return
	}
	if slices.ContainsFunc(r.state, r.isUsedSince) || slices.ContainsFunc(r.state, r.leavesRefAhead) || r.lacksObjects() || r.changesCheckedOutBranch() {
		r.keep(slices.Concat(r.state, r.indexes))
	}
}

// leavesRefAhead reports whether a step takes a log back to before its ref's last change.
// That is so after `agentvm review` has applied a held commit: the run wrote the log, and the host the ref.
func (r *repository) leavesRefAhead(log *Step) bool {
	dir, name, isLog := strings.Cut(log.Path[len(r.dir):], "/logs/")
	if !isLog || log.Action == done || log.quiet {
		return false
	}
	since := r.Run.Started.UnixNano()
	if log.target != nil {
		since = max(since, log.target.Modified) // git writes a ref's new value before the log
	}
	file := r.dir + dir + "/" + name
	if s := r.byPath[file]; s != nil && s.Action != done {
		return s.target != nil && s.target.Modified > since && name != "HEAD"
	}
	if name == "HEAD" && r.branchOf(r.dir+dir) != "" {
		return false // the branch has a log of its own
	}
	ref, _ := r.Stat(file) // one that cannot be seen may be packed
	if !ref.Exists() {
		file = r.dir + dir + "/packed-refs"
		ref, _ = r.Stat(file)
	}
	c := r.ByPath[file]
	return ref.Modified > since && (c == nil || c.Result == nil || !r.Same(ref, c.Result.Left))
}

// changesCheckedOutBranch reports whether a step would move or delete a branch that someone else has switched to, in any worktree.
func (r *repository) changesCheckedOutBranch() bool {
	changing, commonDirs := map[string]bool{}, map[string]bool{}
	for _, s := range r.state {
		if s.Action == done || s.quiet {
			continue
		}
		changing[s.Path] = true
		for _, store := range []string{"/refs/heads/", "/packed-refs", "/reftable/"} {
			if dir, _, found := strings.Cut(s.Path[len(r.dir):], store); found {
				commonDirs[r.dir+dir] = true
			}
		}
	}
	for common := range commonDirs {
		gitDirs := []string{common}
		r.walk(common+"/worktrees", func(dir string, _ journal.State) bool {
			gitDirs = append(gitDirs, dir)
			return false
		})
		for _, dir := range gitDirs {
			// If the run has the log of HEAD, that shows a switch.
			if r.ByPath[dir+"/logs/HEAD"] != nil || !r.hasMovedHead(dir) {
				continue
			}
			ref := r.branchOf(dir)
			loose, _ := r.Stat(common + "/" + ref) // one that cannot be seen may be packed
			// With reftable, HEAD does not say which branch it is.
			if ref != "" && (changing[common+"/"+ref] || !loose.Exists() && changing[common+"/packed-refs"] || changing[common+"/reftable/tables.list"]) {
				return true
			}
		}
	}
	return false
}

// branchOf returns the ref that a git directory's HEAD names, or nothing.
func (t *Tree) branchOf(gitDir string) string {
	now, _ := t.Stat(gitDir + "/HEAD") // it then cannot be opened either
	head, err := t.OpenFile(gitDir+"/HEAD", now)
	if err != nil {
		return ""
	}
	defer head.Close()
	text, _ := io.ReadAll(io.LimitReader(head, 4096)) // a part names no ref of the run's
	if ref, ok := strings.CutPrefix(string(text), "ref:"); ok {
		return strings.TrimSpace(ref)
	}
	return ""
}

// isUsedSince also takes a removal for a use, since `git gc` removes the refs that it packs.
func (r *repository) isUsedSince(s *Step) bool {
	if s.Action == Keep || s.Action == Fail || s.change.Interleaved {
		return true
	}
	now, err := r.Stat(s.Path)
	return s.Action == Restore && err == nil && !now.Exists() && s.change.Result != nil && !s.change.Unfinished && !r.IsResumed()
}
