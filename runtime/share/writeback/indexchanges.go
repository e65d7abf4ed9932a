package writeback

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"io"
	"path"
	"slices"
	"strings"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/runtime/share/gitstore"
)

// This file finds the versions of files that a new index brings.

func (e indexEntry) version() version {
	return version{canonicalMode(uint32(e.head[26])<<8 | uint32(e.head[27])), gitstore.ID(e.id())}
}

func canonicalMode(mode uint32) uint32 {
	switch kind := mode & 0o170000; {
	case kind == modeTree, kind == modeLink, kind == modeSubmodule:
		return kind
	case mode&0o100 != 0:
		return modeProgram
	}
	return modeFile
}

func compareEntries(a, b indexEntry) int {
	return cmp.Or(bytes.Compare(a.name, b.name), cmp.Compare(a.flags&stageMask, b.flags&stageMask))
}

// load returns the entries in order.
func (x *indexFile) load(files Opener, gitDir string) (entries []indexEntry, err error) {
	var block []byte
	size := 0
	entries = make([]indexEntry, 0, min(x.count, maxRewritten/statBytes))
	err = x.each(files, gitDir, func(e indexEntry) {
		length := len(e.head) + len(e.name)
		if size += length; size > maxRewritten {
			return
		}
		if cap(block)-len(block) < length {
			block = make([]byte, 0, length+min(size, 1<<20))
		}
		block = append(append(block, e.head...), e.name...)
		stored := block[len(block)-length:]
		entries = append(entries, indexEntry{stored[:len(e.head)], stored[len(e.head):], e.flags})
	})
	if size > maxRewritten {
		return nil, errBadIndex
	}
	// Git would find other entries than these in a file that is out of order.
	x.isUnsorted = !slices.IsSortedFunc(entries, compareEntries)
	if x.isUnsorted {
		slices.SortStableFunc(entries, compareEntries)
	}
	return entries, err
}

func (r repository) loadIndex(file *io.SectionReader, hashSize int) (*indexFile, []indexEntry, error) {
	index, err := parseIndex(file, hashSize)
	if err != nil {
		return nil, nil, err
	}
	entries, err := index.load(r.host, r.gitDir)
	return index, entries, err
}

func (j *judge) index(before, after *io.SectionReader) {
	_, old, _ := j.loadIndex(before, j.hashSize) // all is then judged
	if after.Size() == 0 {
		if len(j.droppedFrom(old, nil)) > 0 {
			j.giveUp("without the index, git would store the hidden credentials that you have told it to ignore")
		}
		return
	}
	index, entries, err := j.loadIndex(after, j.hashSize)
	if err != nil {
		j.giveUp(err.Error())
		return
	}
	if !j.takesCaches && (!index.hasSoundCaches(entries) || !j.hasPlainResolutions(index) || len(j.withheldFrom(old, entries))+len(j.droppedFrom(old, entries)) > 0) {
		j.giveUp("the index must be written again") // CleanIndex does that
		return
	}
	if isDotGit(j.common) && j.inDependencies(j.common) && !slices.ContainsFunc(entries, func(e indexEntry) bool { return !isOrdinaryPath(e.name) }) {
		return
	}
	removed, added := j.difference(old, entries)
	for _, file := range sortedKeys(added, removed) {
		previous := append(removed[file], version{})[0]
		versions := slices.DeleteFunc(added[file], func(v version) bool { return slices.Contains(removed[file], v) })
		if len(added[file]) == 0 && !hasEntry(entries, file) {
			versions = []version{{}}
		}
		for _, v := range versions {
			if !j.isDone() {
				j.version(change{"the index", file, previous, v})
			}
		}
	}
}

func hasEntry(entries []indexEntry, file string) bool {
	_, found := slices.BinarySearchFunc(entries, []byte(file[1:]), func(e indexEntry, name []byte) int { return bytes.Compare(e.name, name) })
	return found
}

func sortedKeys(a, b map[string][]version) (keys []string) {
	for _, versions := range []map[string][]version{a, b} {
		for key := range versions {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	return slices.Compact(keys)
}

// difference returns the versions that only the old entries have, and those that only the new ones have, by their paths.
func (j *judge) difference(old, entries []indexEntry) (removed, added map[string][]version) {
	removed, added = map[string][]version{}, map[string][]version{}
	note := func(versions map[string][]version, e indexEntry) {
		file, v := "/"+string(e.name), e.version()
		if v.mode != modeTree || !strings.HasSuffix(file, "/") {
			versions[file] = append(versions[file], version{map[bool]uint32{false: v.mode, true: modeFile}[v.mode == modeTree], v.id})
			return
		}
		// A sparse index has one entry for a whole directory.
		expand := comparison{judge: j, visit: func(c change) { versions[c.path] = append(versions[c.path], c.new) }}
		expand.trees(strings.TrimSuffix(file, "/"), v.id, []gitstore.ID{""})
	}
	for len(old) > 0 || len(entries) > 0 {
		switch {
		case len(entries) == 0 || len(old) > 0 && compareEntries(old[0], entries[0]) < 0:
			note(removed, old[0])
			old = old[1:]
		case len(old) > 0 && compareEntries(old[0], entries[0]) == 0 && old[0].isSameVersion(entries[0]):
			old, entries = old[1:], entries[1:]
		default:
			note(added, entries[0])
			entries = entries[1:]
		}
	}
	return removed, added
}

func (e indexEntry) isSameVersion(other indexEntry) bool {
	return bytes.Equal(e.head[24:28], other.head[24:28]) && bytes.Equal(e.head[statBytes:], other.head[statBytes:])
}

// sharedIndexClass lets a shared index have only the contents that its name stands for. Its entries are judged with each index that names it.
func (r repository) sharedIndexClass(name string) Class {
	return Class{
		By: policy.GitProtection, Removal: Pass,
		Harmless: func(_, after *io.SectionReader) bool {
			hashSize, _ := r.format()
			shared, err := parseIndex(after, hashSize)
			return err == nil && !shared.hasOffsets && isNamedByContents(after, name, hashSize)
		},
		keepsIf: func() bool { return r.host.IsHeld(r.gitDir + "/index") },
	}
}

// Fingerprint returns a digest of a file of a repository's state, given its name. That of an index
// covers only what is staged, because `git status` rewrites the rest.
func Fingerprint(name string, file *io.SectionReader) string {
	for _, hashSize := range []int{20, 32} {
		index, err := parseIndex(file, hashSize)
		if path.Base(name) != "index" || err != nil || index.link != nil {
			continue
		}
		sum := sha256.New()
		if index.each(nil, "", func(e indexEntry) { sum.Write(slices.Concat(e.name, []byte{0}, e.head[24:28], e.head[statBytes:])) }) == nil {
			return hex.EncodeToString(sum.Sum(nil))
		}
	}
	digest, _ := digestOf(file) // that of a part matches nothing
	return digest
}
