package writeback

import (
	"io"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/policy/lazy"
	"github.com/agentvm/agentvm/runtime/share/gitstore"
)

// This file finds the commits that a change to one of git's files would name. githistory.go judges them.

const tableList = "reftable/tables.list"

// state returns the class of a file whose changes a check judges.
func (r repository) state(name string, private bool, check func(j *judge, before, after *io.SectionReader)) Class {
	run := func(before, after *io.SectionReader, explains bool) Report {
		j := r.newJudge(name, explains)
		defer j.close()
		check(j, before, after)
		return *j.report
	}
	return Class{
		By:       policy.GitProtection,
		Harmless: func(before, after *io.SectionReader) bool { return run(before, after, false).IsClean() },
		State: &State{
			Name: r.nameInCommon(name), Private: private,
			Explain: func(before, after *io.SectionReader) Report { return run(before, after, true) },
		},
	}
}

func (r repository) classifyRefs(name string) Class {
	switch {
	case name == "packed-refs":
		return r.state(name, false, (*judge).packedRefs)
	case name == "shallow":
		return r.state(name, false, (*judge).shallowList)
	case name == tableList:
		return r.state(name, false, (*judge).tables)
	case strings.HasPrefix(name, "reftable/"):
		return r.classifyTable(strings.TrimPrefix(name, "reftable/"))
	}
	return r.state(name, strings.HasPrefix(name, "refs/remotes/") || strings.HasPrefix(name, "refs/prefetch/"), (*judge).looseRef)
}

// classifyTable lets the guest write a table freely until a list names it. It then stays as it was judged.
func (r repository) classifyTable(name string) Class {
	list := r.gitDir + "/" + tableList
	if !slices.Contains(strings.Fields(strings.ToLower(r.host.Read(list)+"\n"+r.readHeld(list))), strings.ToLower(name)) {
		return Class{}
	}
	class := Class{By: policy.GitProtection, Write: Refuse, Removal: Pass, Reason: "a reftable that is in use cannot change"}
	if r.host.IsHeld(list) {
		class.Removal = Discard
	}
	return class
}

// stubRefs is what a repository with reftables has in refs/heads, to stop older versions of git.
const stubRefs = "this repository uses the reftable format\n"

func (j *judge) looseRef(before, after *io.SectionReader) {
	oldText, _ := textOf(before) // a damaged ref names nothing
	old, _ := gitstore.ParseRef(oldText)
	text, ok := textOf(after)
	ref, parsed := gitstore.ParseRef(text)
	switch {
	case j.name == "refs/heads" && text == stubRefs:
	case text == "" && j.name != "HEAD" && j.host.IsHeld(j.common+"/packed-refs"):
		j.giveUp(Waiting) // `git pack-refs` has moved the branch there
	case text == "":
		// The packed value comes to count.
		j.withFile(j.common+"/packed-refs", func(file *io.SectionReader) bool {
			packed, _ := gitstore.ParsePackedRefs(file) // it was judged when it was written
			j.checkout(j.name, packed[j.name].ID)
			return true
		})
		j.remember(old.ID)
	case !ok || !parsed:
		j.giveUp(j.name + " is not a ref")
	case j.name == "HEAD" && before.Size() == 0 && isDotGit(j.gitDir) && j.newTopExposes(path.Dir(j.gitDir)):
		j.giveUp("in the new repository, git would not ignore the files with hidden credentials")
	default:
		j.ref(j.name, old, ref)
	}
}

// ref judges one ref's new value.
func (j *judge) ref(name string, old, ref gitstore.Ref) {
	switch {
	case ref == old:
		return
	case strings.HasPrefix(strings.ToLower(name), "refs/replace/") && ref != gitstore.Ref{}:
		j.giveUp(name + " would replace one object with another")
	case name == "HEAD" && j.isForeign():
		j.giveUp("HEAD is that of a worktree that the sandbox does not have")
	case ref.Target == "":
		j.tip(name, ref.ID)
		j.object(ref.ID)
		j.object(ref.Peeled)
		j.checkout(name, ref.ID)
		j.awaitIndex(name, ref.ID)
	case name == "HEAD" && strings.HasPrefix(ref.Target, "refs/heads/"):
		j.switchTo(ref.Target)
	case !strings.HasPrefix(name, "refs/remotes/") || !strings.HasPrefix(ref.Target, "refs/remotes/"):
		j.giveUp(name + " would lead to " + ref.Target)
	}
	j.remember(old.ID)
}

// switchTo judges a HEAD that comes to name a branch.
func (j *judge) switchTo(branch string) {
	if j.host.IsHeld(j.common + "/" + branch) {
		j.giveUp(Waiting)
	}
	id := j.pending[branch].ID
	if id == "" {
		id, _ = j.refs.Resolve(branch) // git cannot use a damaged ref either
	}
	j.checkout("HEAD", id)
	j.awaitIndex("HEAD", id)
}

// awaitIndex keeps the checked-out commit from moving while the index that belongs to it is held.
// With the old index, the user's next commit would revert the sandbox's.
func (j *judge) awaitIndex(name string, id gitstore.ID) {
	for _, gitDir := range j.gitDirsOn(name) {
		withOpened(j.host.OpenHeld, gitDir+"/index", func(index *io.SectionReader) bool {
			inner := j.repositoryAt(gitDir).newJudge("index", false)
			defer inner.close()
			commit, err := j.objects.Commit(id)
			trees := inner.reviewed()
			if err != nil || commit.Tree == j.treeOf(inner.refs, "HEAD") {
				return true
			}
			inner.reviewed, inner.takesCaches = func() []gitstore.ID { return append(trees, commit.Tree) }, true
			if !j.withFile(gitDir+"/index", func(old *io.SectionReader) bool { inner.index(old, index); return true }) {
				inner.index(sectionOf(""), index)
			}
			if !inner.report.IsClean() {
				j.giveUp(Waiting)
			}
			return true
		})
	}
}

// gitDirsOn returns those of the worktrees whose HEAD follows a ref.
func (j *judge) gitDirsOn(name string) []string {
	if name == "HEAD" {
		return []string{j.gitDir}
	}
	return slices.DeleteFunc(j.gitDirs(), func(gitDir string) bool {
		head, _ := gitstore.OpenRefs(j.host, gitDir, j.common, j.reftable).Lookup("HEAD") // git cannot use a damaged one
		return head.Target != name && !j.isHypothetical
	})
}

// refChanges judges the refs of a file that holds many.
func (j *judge) refChanges(old, refs map[string]gitstore.Ref) {
	j.pending = refs
	for _, name := range slices.Sorted(maps.Keys(refs)) {
		if j.isDone() {
			return
		}
		if j.name == "packed-refs" || name == "HEAD" || strings.HasPrefix(name, "refs/") {
			j.ref(name, old[name], refs[name])
		} else if !inert().MatchString(name) {
			j.object(refs[name].ID)
			if refs[name].Target != "" {
				j.giveUp(name + " would lead to " + refs[name].Target)
			}
		}
	}
	for name, ref := range old {
		if refs[name] == (gitstore.Ref{}) {
			j.remember(ref.ID)
		}
	}
}

func (j *judge) packedRefs(before, after *io.SectionReader) {
	old, _ := gitstore.ParsePackedRefs(before) // all is then judged
	refs, err := gitstore.ParsePackedRefs(after)
	if err != nil {
		j.giveUp("packed-refs: " + err.Error())
		return
	}
	j.refChanges(old, refs)
}

var tableName = lazy.Regexp(`^[\w-][\w.-]*$`)

// maxTables is far more than git leaves, since it merges tables as they come.
const maxTables = 1000

// readTables returns the refs of a list of tables, and the ids that its reflogs can give to an ordinary command.
func (j *judge) readTables(list *io.SectionReader, read func(string, func(*io.SectionReader) bool) bool) (refs map[string]gitstore.Ref, logged []string, ok bool) {
	text, ok := textOf(list)
	refs = map[string]gitstore.Ref{}
	if !ok || strings.Count(text, "\n") > maxTables {
		return refs, nil, false
	}
	for line := range strings.Lines(text) {
		name := strings.TrimSuffix(line, "\n")
		if !tableName().MatchString(name) || !read(j.gitDir+"/reftable/"+name, func(file *io.SectionReader) bool {
			table, err := gitstore.ReadTable(file)
			maps.Copy(refs, table.Refs)
			for _, log := range table.Logs {
				if log.Ref == "refs/stash" {
					logged = append(logged, log.Old.String(), log.New.String())
				} else if log.Ref == "HEAD" {
					logged = append(logged, idsToReturnTo(log.Message)...)
				}
			}
			return err == nil
		}) {
			return refs, nil, false
		}
	}
	return refs, logged, true
}

func (j *judge) tables(before, after *io.SectionReader) {
	old, oldLogged, _ := j.readTables(before, j.withFile) // what cannot be read is judged as new
	refs, logged, ok := j.readTables(after, j.withStable)
	if !ok {
		j.giveUp("a reftable is missing, damaged or still being written")
		return
	}
	j.refChanges(old, refs)
	j.addedIDs(oldLogged, logged)
}

var (
	hexRun     = lazy.Regexp(`[0-9A-Fa-f]{40,}`)
	movingFrom = lazy.Regexp(`checkout: moving from ([0-9A-Fa-f]{40,})`)
)

// idsToReturnTo returns the commits that `git checkout -` could take from the reflog of HEAD.
func idsToReturnTo(log string) (ids []string) {
	for _, match := range movingFrom().FindAllStringSubmatch(log, -1) {
		ids = append(ids, match[1])
	}
	return ids
}

// maxLog bounds a file that is searched for object ids.
const maxLog = 64 << 20

// newIDs judges the object ids that a text gains.
func (j *judge) newIDs(before, after *io.SectionReader) {
	if after.Size() > maxLog {
		j.giveUp(j.name + " is too large")
		return
	}
	var ids [2][]string
	for i, file := range []*io.SectionReader{before, after} {
		data, err := io.ReadAll(io.NewSectionReader(file, 0, maxLog))
		text := string(data)
		if err != nil || i == 1 && strings.HasPrefix(text, "ref:") {
			j.giveUp(j.name + " cannot be read, or leads to another ref")
		}
		if j.name == "logs/HEAD" {
			ids[i] = idsToReturnTo(text)
			continue
		}
		for line := range strings.Lines(text) {
			// After a tab comes a description.
			line, _, _ = strings.Cut(strings.TrimSpace(line), "\t")
			ids[i] = append(ids[i], hexRun().FindAllString(line, -1)...)
		}
	}
	j.addedIDs(ids[0], ids[1])
}

func (j *judge) addedIDs(old, ids []string) {
	slices.Sort(old)
	for _, text := range ids {
		if _, known := slices.BinarySearch(old, text); known || j.isDone() || text == "" {
			continue
		}
		if id, ok := gitstore.ParseID(strings.ToLower(text)); ok {
			j.object(id)
		} else {
			j.giveUp(j.name + " has a malformed object id")
		}
	}
}

var (
	// planStep is a step that names no program, and a commit only by its whole id.
	planStep = lazy.Regexp(`^(?:$|#|(?:noop|b|break)$|(?:d|drop|l|label|u|update-ref) ` +
		`|(?:p|pick|revert|r|reword|e|edit|s|squash|(?:f|fixup)(?: -[cC])?) [0-9a-f]{40,64}(?: |$))`)
	// planJump goes to a label. Without such a label git takes the word for any revision.
	planJump      = lazy.Regexp(`^(?:t|reset|(?:m|merge)(?: -[cC] [0-9a-f]{40,64})?) ([\w.][\w./-]*|\[new root\])(?: #.*)?$`)
	abbreviatedID = lazy.Regexp(`(?i)(?:^|-g)[0-9a-f]{4,39}$|^[0-9a-f]{41,63}$`)
)

// plan judges the steps of a rebase or cherry-pick.
func (j *judge) plan(before, after *io.SectionReader) {
	text, ok := textOf(after)
	for line := range strings.Lines(text) {
		line = strings.TrimSpace(line)
		jump := planJump().FindStringSubmatch(line)
		ok = ok && (planStep().MatchString(line) || jump != nil && !abbreviatedID().MatchString(jump[1]))
	}
	if !ok {
		old, _ := textOf(before) // it is only shown
		j.find(Finding{Path: j.gitDir + "/" + j.name, Source: "the plan", Old: Blob{Mode: modeFile, Data: []byte(old)}, New: Blob{Mode: modeFile, Data: []byte(text)}})
	}
	j.newIDs(sectionOf(strings.ReplaceAll(textOrNothing(before), "\t", " ")), sectionOf(strings.ReplaceAll(text, "\t", " ")))
}

func textOrNothing(file *io.SectionReader) string {
	text, _ := textOf(file)
	return text
}

// shallowList judges the history that a shallow clone gains.
func (j *judge) shallowList(before, after *io.SectionReader) {
	text, ok := textOf(after)
	if !ok {
		j.giveUp("the list of shallow commits is too large")
	}
	old := parseShallow(textOrNothing(before))
	j.shallow, j.hostShallow = parseShallow(text), old
	for id := range old {
		if j.shallow[id] {
			continue
		}
		// Git drops a commit from the list when it prunes that. A guest could also remove one, and bring it back later.
		commit, err := j.objects.Commit(id)
		if err != nil && j.history.isNeeded(id) {
			j.giveUp("a shallow commit is missing")
		}
		for _, parent := range commit.Parents {
			j.object(parent)
		}
	}
}

func parseShallow(text string) map[gitstore.ID]bool {
	ids := map[gitstore.ID]bool{}
	for line := range strings.Lines(text) {
		if id, ok := gitstore.ParseID(strings.TrimSuffix(line, "\n")); ok {
			ids[id] = true
		}
	}
	return ids
}
