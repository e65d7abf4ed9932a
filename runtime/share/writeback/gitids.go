package writeback

import (
	"io"
	"slices"
	"strings"

	"github.com/agentvm/agentvm/policy/lazy"
	"github.com/agentvm/agentvm/runtime/share/gitstore"
)

// This file judges the files other than refs that name commits: reflogs, the plan of a rebase, and the like.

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

// stashes returns the commits in the host's list of stashes.
func (j *judge) stashes() (ids []gitstore.ID) {
	var texts []string
	if j.reftable {
		common := *j
		common.gitDir = j.common
		_, texts, _ = common.readTables(sectionOf(j.host.Read(j.common+"/"+tableList)), j.withFile) // what cannot be read vouches for nothing
	}
	for line := range strings.Lines(j.host.Read(j.common + "/logs/refs/stash")) {
		texts = append(texts, strings.SplitN(line+"  ", " ", 3)[1])
	}
	for _, text := range texts {
		if id, ok := gitstore.ParseID(text); ok {
			ids = append(ids, id)
		}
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
		if _, known := slices.BinarySearch(old, text); known || text == "" {
			continue
		}
		if id, ok := gitstore.ParseID(strings.ToLower(text)); ok {
			if strings.Contains(strings.ToLower(j.name), "stash") || j.name == tableList {
				j.tip("refs/stash", id)
			}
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
	planJump      = lazy.Regexp(`^(?:t|reset|(?:m|merge)(?: -[cC] [0-9a-f]{40,64})?) ([\pL\pN-]+|\[new root\])(?: #.*)?$`)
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
