package writeback

import (
	"bytes"
	"container/heap"
	"slices"

	"github.com/agentvm/agentvm/runtime/share/gitstore"
)

// This file covers the ways in which a merge changes a protected file although no commit has a new version of it.

const dangerRenamed = "git can take that file for this one under an earlier name, and merge changes to it into this one"

// merge judges what a merge commit has in common with only some of its parents. A root commit has none.
func (j *judge) merge(source string, n *commitNode, parents []*commitNode) {
	for i, parent := range parents {
		other := parents[(i+1)%len(parents)]
		var base *gitstore.ID
		var gained []change
		j.compare(&comparison{judge: j, source: source, visit: func(c change) {
			if !j.isProtected(c) {
				return
			}
			if c.old == (version{}) {
				gained = append(gained, c)
			}
			if base == nil {
				base = new(j.history.mergeBase(parent, other))
			}
			// Git's own merge never goes back to the common ancestor's version.
			if v, _ := j.versionIn(*base, c.path); v == c.new {
				j.version(c)
			}
		}}, n.Tree, []gitstore.ID{parent.Tree})
		if len(gained) > 0 {
			files := j.contentsOf(gained)
			j.compare(&comparison{judge: j, source: source, visit: func(c change) { j.lookalike(c, c.new, files) }}, parent.Tree, []gitstore.ID{other.Tree})
		}
	}
}

// renames judges a commit that lacks protected files which HEAD has. When the user merges it, git looks for their earlier names.
func (j *judge) renames(source string, n, parent *commitNode) {
	var lacking []change
	for _, head := range j.reviewed() {
		j.compare(&comparison{judge: j, additionsOnly: true, visit: func(c change) {
			if j.isProtected(c) {
				lacking = append(lacking, c)
			}
		}}, head, []gitstore.ID{parent.Tree})
	}
	if len(lacking) > 0 {
		files := j.contentsOf(lacking)
		j.compare(&comparison{judge: j, source: source, visit: func(c change) {
			if c.new != (version{}) {
				j.lookalike(c, c.old, files)
			}
		}}, n.Tree, []gitstore.ID{parent.Tree})
	}
}

func (j *judge) isProtected(c change) bool {
	return slices.ContainsFunc(j.placesOrTop(), func(top string) bool { return !j.classOf(top, c).IsPlain() })
}

// protectedFile is one that git could take for another's new name.
type protectedFile struct {
	path string
	data []byte
}

// maxCompared bounds the bytes of the protected files that one commit's are compared with.
// Comparing bytesPerEntry bytes counts as reading one entry of a tree.
const maxCompared, bytesPerEntry = 16 << 20, 256

const tooManyProtected = "it has too many protected files to check for renames"

func (j *judge) contentsOf(changes []change) (files []protectedFile) {
	size := 0
	for _, c := range changes {
		data, err := j.objects.Blob(c.new.id, maxReported)
		if size += len(data); size > maxCompared {
			j.giveUp(tooManyProtected)
			return nil
		} else if err == nil {
			files = append(files, protectedFile{c.path, data})
		}
	}
	slices.SortStableFunc(files, func(a, b protectedFile) int { return len(b.data) - len(a.data) })
	return files
}

// lookalike finds an ordinary file whose version is similar to that of a protected one. The largest of those comes first.
func (j *judge) lookalike(c change, v version, protected []protectedFile) {
	if len(protected) == 0 || v.mode != modeFile && v.mode != modeProgram {
		return
	}
	data, err := j.objects.Blob(v.id, 3*int64(len(protected[0].data)))
	if err != nil {
		return // it is too large to be similar, or git cannot read it either
	}
	for _, p := range protected {
		if j.entries++; len(data) > 3*len(p.data) || len(p.data) > 3*len(data) {
			continue
		}
		if j.entries += len(data) / bytesPerEntry; j.entries > maxEntries {
			j.giveUp(tooManyProtected)
			return
		}
		if isSimilar(data, p.data) {
			if !j.isProtected(c) {
				c.source += ", which changes " + c.path[1:]
				c.path = p.path
				j.findVersion(j.placesOrTop()[0], c, dangerRenamed)
			}
			return
		}
	}
}

// isSimilar compares lines and pieces of 64 bytes, as git does. Git asks for half in common, and this for less.
func isSimilar(a, b []byte) bool {
	counts, common := map[string]int{}, 0
	for i, text := range [][]byte{a, b} {
		for line := range bytes.Lines(bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n"))) {
			for piece := range slices.Chunk(line, 64) {
				if i == 0 {
					counts[string(piece)]++
				} else if counts[string(piece)]--; counts[string(piece)] >= 0 {
					common += len(piece)
				}
			}
		}
	}
	return common > 0 && 5*common >= 2*max(len(a), len(b))
}

// mergeBase returns the tree of a recent common ancestor, or "" if there is none.
func (h *history) mergeBase(a, b *commitNode) gitstore.ID {
	const both = 3
	sides := map[*commitNode]int{a: 1}
	sides[b] |= 2
	queue := commitQueue{a, b}
	for heap.Init(&queue); len(queue) > 0 && !h.isDone(); {
		n := heap.Pop(&queue).(*commitNode)
		if sides[n] == both {
			return n.Tree
		}
		for _, id := range h.parents(n) {
			parent, err := h.node(id)
			if h.entries++; err != nil || h.entries > maxEntries {
				h.giveUp("the history of a merge is missing, or too long to check")
			} else if sides[parent]|sides[n] != sides[parent] {
				sides[parent] |= sides[n]
				heap.Push(&queue, parent)
			}
		}
	}
	return ""
}
