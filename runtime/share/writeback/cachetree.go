package writeback

import (
	"bytes"
	"fmt"
	"strconv"
	"strings"

	"github.com/agentvm/agentvm/runtime/share/gitstore"
)

// An index caches the id of each directory's tree, and `git commit` takes those ids without a look at the entries.

// intentToAdd is the flag of `git add -N`.
const intentToAdd = 0x2000 << 16

// hasSoundCaches reports whether git would get nothing from the index but these entries, and trees that are made of them.
func (x *indexFile) hasSoundCaches(entries []indexEntry) bool {
	if x.hasOffsets || x.hasUnknown || x.isUnsorted && x.link == nil {
		return false
	}
	if len(x.cacheTree) == 0 {
		return true
	}
	trees := map[string]cachedTree{}
	if hashTree(entries, "", x.hashSize, trees); len(entries) == 0 {
		trees[""] = cachedTree{id: treeID(nil, x.hashSize)}
	}
	rest, ok := checkCacheTree(x.cacheTree, "", true, x.hashSize, trees)
	return ok && len(rest) == 0
}

type cachedTree struct {
	entries int
	id      gitstore.ID
}

func treeID(body []byte, hashSize int) gitstore.ID {
	id, _ := gitstore.Hash(gitstore.TreeType, hashSize, int64(len(body)), bytes.NewReader(body)) // memory can be read
	return id
}

// hashTree makes the tree of the first entries, which are those in dir, and returns how many they are. dir is empty or ends in /.
// A directory with an entry that cannot be committed gets no id.
func hashTree(entries []indexEntry, dir string, hashSize int, trees map[string]cachedTree) (tree cachedTree) {
	var body []byte
	sound := len(dir) <= maxPath
	for tree.entries < len(entries) && bytes.HasPrefix(entries[tree.entries].name, []byte(dir)) {
		e := entries[tree.entries]
		name, _, isDir := bytes.Cut(e.name[len(dir):], []byte("/"))
		v, count := e.version(), 1
		if end := len(dir) + len(name) + 1; isDir && end == len(e.name) {
			trees[string(e.name)] = cachedTree{1, v.id} // that of a sparse index
		} else if isDir && len(dir) <= maxPath {
			subtree := hashTree(entries[tree.entries:], string(e.name[:end]), hashSize, trees)
			v, count = version{modeTree, subtree.id}, subtree.entries
		}
		sound = sound && v.id != "" && e.flags&(stageMask|intentToAdd) == 0
		body = append(append(append(append(strconv.AppendUint(body, uint64(v.mode), 8), ' '), name...), 0), v.id...)
		tree.entries += count
	}
	if sound {
		tree.id = treeID(body, hashSize)
	}
	trees[dir] = tree
	return tree
}

// checkCacheTree reads one node with those below it, and returns what follows. See gitformat-index(5).
func checkCacheTree(data []byte, parent string, isRoot bool, hashSize int, trees map[string]cachedTree) (rest []byte, ok bool) {
	name, data, _ := bytes.Cut(data, []byte{0})
	counts, data, _ := bytes.Cut(data, []byte("\n"))
	entriesText, subtreesText, _ := strings.Cut(string(counts[:min(len(counts), 24)]), " ")
	entries, _ := strconv.Atoi(entriesText) // the comparison below catches a mistake
	subtrees, _ := strconv.Atoi(subtreesText)
	dir := parent + string(name) + "/"
	if isRoot {
		dir = ""
	}
	if string(counts) != fmt.Sprint(entries, " ", subtrees) || isRoot != (len(name) == 0) || bytes.Contains(name, []byte("/")) || len(dir) > maxPath || subtrees < 0 {
		return nil, false
	}
	if entries >= 0 {
		if len(data) < hashSize || trees[dir] != (cachedTree{entries, gitstore.ID(data[:hashSize])}) {
			return nil, false
		}
		data = data[hashSize:]
	}
	for range subtrees {
		if data, ok = checkCacheTree(data, dir, false, hashSize, trees); !ok {
			return nil, false
		}
	}
	return data, true
}
