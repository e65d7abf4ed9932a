package writeback

import (
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/policy/lazy"
	"github.com/agentvm/agentvm/runtime/share/gitstore"
)

// This file judges refs that are kept in reftables. A table counts once the list names it.

const tableList = "reftable/tables.list"

// classifyTable lets the guest write a table freely until a list names it. It then stays as it was judged.
func (r repository) classifyTable(name string) Class {
	list := r.gitDir + "/" + tableList
	isIn := func(text string) bool {
		return slices.Contains(strings.Fields(strings.ToLower(text)), strings.ToLower(name))
	}
	// `cp -r` can bring the list first, which is then held until its tables are whole.
	if !isIn(r.host.Read(list)) && (!isIn(r.readHeld(list)) || !r.exists(r.gitDir+"/reftable/"+name)) {
		return Class{}
	}
	class := Class{By: policy.GitProtection, Write: Refuse, Removal: Pass, Reason: "a reftable that is in use cannot change"}
	if r.host.IsHeld(list) {
		class.Removal = Discard
	}
	return class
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
				switch log.Ref {
				case "refs/stash":
					logged = append(logged, log.Old.String(), log.New.String())
				case "HEAD":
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
