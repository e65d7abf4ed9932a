package writeback

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/agentvm/agentvm/runtime/share/gitstore"
)

// The modes of git's entries.
const modeTree, modeFile, modeProgram, modeLink, modeSubmodule = 0o040000, 0o100644, 0o100755, 0o120000, 0o160000

// version is what a tree or an index has at a path. The zero value is nothing.
type version struct {
	mode uint32
	id   gitstore.ID
}

// leaf returns nothing for a tree.
func (v version) leaf() version {
	if v.mode == modeTree {
		return version{}
	}
	return v
}

// tree returns "" for anything else.
func (v version) tree() gitstore.ID {
	if v.mode == modeTree {
		return v.id
	}
	return ""
}

// change is a path's new version. Its path starts with /.
type change struct {
	source, path string
	old, new     version
}

// comparison visits the files in which a tree differs from each of some others.
type comparison struct {
	*judge
	source string
	visit  func(change)
	// additionsOnly leaves out the files that the first base has.
	additionsOnly bool
}

func (j *judge) compare(c *comparison, tree gitstore.ID, bases []gitstore.ID) {
	if len(bases) == 0 {
		bases = []gitstore.ID{""}
	}
	c.trees("", tree, bases)
}

func (c *comparison) trees(dir string, tree gitstore.ID, bases []gitstore.ID) {
	if slices.Contains(bases, tree) || c.isDone() {
		return
	}
	// Each name has the tree's version, and then those of the bases.
	names := map[string][]version{}
	for i, id := range append([]gitstore.ID{tree}, bases...) {
		for _, e := range c.entriesOf(dir, id) {
			if names[e.Name] == nil {
				names[e.Name], c.entries = make([]version, 1+len(bases)), c.entries+len(bases)
			}
			names[e.Name][i] = version{e.Mode, e.ID}
		}
	}
	maps.DeleteFunc(names, func(_ string, versions []version) bool { return slices.Contains(versions[1:], versions[0]) })
	for _, name := range slices.Sorted(maps.Keys(names)) {
		versions, subtrees := names[name], make([]gitstore.ID, len(bases))
		for i, old := range versions[1:] {
			subtrees[i] = old.tree()
		}
		if isWanted := !c.additionsOnly || versions[1].leaf() == (version{}); isWanted && !c.isDone() && !slices.ContainsFunc(versions[1:], func(old version) bool { return old.leaf() == versions[0].leaf() }) {
			c.visit(change{c.source, dir + "/" + name, versions[1].leaf(), versions[0].leaf()})
		}
		c.trees(dir+"/"+name, versions[0].tree(), subtrees)
	}
}

// maxPath is that of Linux.
const maxPath = 4096

func (j *judge) entriesOf(dir string, tree gitstore.ID) []gitstore.Entry {
	if tree == "" || j.isDone() {
		return nil
	}
	entries, err := j.objects.Tree(tree)
	switch j.entries += 1 + len(entries); {
	case err != nil:
		j.giveUp(fmt.Sprintf("tree %s: %v", tree, err))
	case j.entries > maxEntries || len(dir) > maxPath:
		j.giveUp("its trees are too large or too deep to check")
	default:
		return entries
	}
	return nil
}

// versionIn returns what a tree has at a path. ok is false if the tree cannot be read.
func (j *judge) versionIn(tree gitstore.ID, file string) (v version, ok bool) {
	v = version{modeTree, tree}
	for name := range strings.SplitSeq(file[1:], "/") {
		if v.tree() == "" {
			return version{}, true
		}
		entries, err := j.objects.Tree(v.id)
		if j.entries += len(entries); err != nil {
			return version{}, false
		}
		v = version{}
		if i := slices.IndexFunc(entries, func(e gitstore.Entry) bool { return e.Name == name }); i >= 0 {
			v = version{entries[i].Mode, entries[i].ID}
		}
	}
	return v.leaf(), true
}

// treeOf returns "" unless a ref leads to a commit.
func (j *judge) treeOf(refs *gitstore.Refs, name string) gitstore.ID {
	id, err := refs.Resolve(name)
	if err != nil || id.IsZero() {
		return ""
	}
	commit, _ := j.objects.Commit(id)
	return commit.Tree
}

// reviewedTrees returns the tree of the host's HEAD, and for an index those of the commits that are being merged into it.
func (j *judge) reviewedTrees() (trees []gitstore.ID) {
	names := []string{"HEAD"}
	if j.name == "index" {
		names = append(names, "MERGE_HEAD", "CHERRY_PICK_HEAD", "REBASE_HEAD")
	}
	for _, name := range names {
		if tree := j.treeOf(j.refs, name); tree != "" && !j.isHypothetical {
			trees = append(trees, tree)
		}
	}
	return trees
}
