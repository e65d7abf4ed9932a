package gitstore

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"
)

// ErrMissing is the error for an object that the repository does not have.
var ErrMissing = errors.New("the object is missing")

// Objects reads a repository's objects. It is for one task, since the work that it does in all is bounded,
// and it is not safe for concurrent use.
type Objects struct {
	files    Files
	hashSize int
	// dirs are the repository's object directory and, once hasAlternates is set, those that it borrows from.
	dirs          []string
	hasAlternates bool
	// packs has the one that was used last first. knownPacks has their paths, without an extension.
	packs      []*pack
	knownPacks map[string]bool
	opened     []file
	cache      *objectCache
	work       budget
}

// OpenObjects opens no file until an object is read. Packs then stay open until Close.
func OpenObjects(files Files, commonDir string, hashSize int) *Objects {
	return &Objects{
		files: files, hashSize: hashSize, dirs: []string{path.Join(commonDir, "objects")},
		knownPacks: map[string]bool{}, cache: newObjectCache(), work: readingWork,
	}
}

// Close closes the packs.
func (o *Objects) Close() {
	for _, f := range o.opened {
		f.close()
	}
	o.packs, o.opened, o.knownPacks, o.cache = nil, nil, map[string]bool{}, newObjectCache()
}

// Peel follows tags, and returns the first object of another type.
func (o *Objects) Peel(id ID) (ID, Type, error) {
	var stated Type
	for range maxTagDepth {
		found, err := o.read(id, stated, maxParsed)
		if err != nil {
			return "", 0, err
		} else if found.kind != TagType {
			return id, found.kind, nil
		}
		if id, stated, err = parseTag(found.data, o.hashSize); err != nil {
			return "", 0, err
		}
	}
	return "", 0, tooMany("tags of tags", maxTagDepth)
}

// Commit reads a commit. It does not follow tags.
func (o *Objects) Commit(id ID) (Commit, error) {
	found, err := o.read(id, CommitType, maxParsed)
	if err != nil {
		return Commit{}, err
	}
	return parseCommit(found.data, o.hashSize)
}

// Tree returns a tree's entries, in git's order.
func (o *Objects) Tree(id ID) ([]Entry, error) {
	found, err := o.read(id, TreeType, maxParsed)
	if err != nil {
		return nil, err
	}
	return parseTree(found.data, o.hashSize)
}

// Blob returns a blob's contents, or ErrLimit if it has more than limit bytes.
func (o *Objects) Blob(id ID, limit int64) ([]byte, error) {
	found, err := o.read(id, BlobType, max(limit, 0))
	return bytes.Clone(found.data), err
}

// read returns an object of the wanted type, or of any if that is 0.
func (o *Objects) read(id ID, wanted Type, limit int64) (object, error) {
	if len(id) != o.hashSize || checkHashSize(o.hashSize) != nil {
		return object{}, fmt.Errorf("%q is not an object id of this repository", id.String())
	}
	found, err := o.search(id, limit)
	if emptyTree := (object{kind: TreeType}); errors.Is(err, ErrMissing) && emptyTree.check(id) == nil {
		found, err = emptyTree, nil // git has it built in
	}
	if err != nil {
		return object{}, err
	}
	if err := o.work.spend(stepCost + int64(len(found.data))); err != nil {
		return object{}, err
	}
	if err := found.check(id); err != nil {
		return object{}, err
	}
	if wanted != 0 && found.kind != wanted {
		return object{}, fmt.Errorf("object %s is a %s, and not a %s", id, found.kind, wanted)
	}
	return found, nil
}

// search looks for new packs last, so it also finds an object that git repacks meanwhile.
func (o *Objects) search(id ID, limit int64) (object, error) {
	if found, err := o.searchPacks(id, limit); !errors.Is(err, ErrMissing) {
		return found, err
	}
	var unreadable error
	for i := 0; i < len(o.dirs); i++ {
		if found, err := o.readLoose(o.dirs[i], id, limit); !errors.Is(err, fs.ErrNotExist) {
			return found, err
		}
		known := len(o.packs)
		if err := o.openPacks(o.dirs[i]); err != nil {
			unreadable = err
		}
		if len(o.packs) > known {
			if found, err := o.searchPacks(id, limit); !errors.Is(err, ErrMissing) {
				return found, err
			}
		}
		if !o.hasAlternates {
			o.hasAlternates = true
			o.addAlternates(o.dirs[0], 0)
		}
	}
	if unreadable != nil {
		return object{}, unreadable
	}
	return object{}, ErrMissing
}

func (o *Objects) readLoose(dir string, id ID, limit int64) (object, error) {
	name := id.String()
	f, err := open(o.files, dir+"/"+name[:2]+"/"+name[2:])
	if err != nil {
		return object{}, err
	}
	defer f.close()
	return readLoose(f.SectionReader, limit, &o.work)
}

func (o *Objects) searchPacks(id ID, limit int64) (object, error) {
	for i, p := range o.packs {
		if err := o.work.spend(stepCost); err != nil {
			return object{}, err
		}
		offset, err := p.index.find(id)
		if errors.Is(err, ErrMissing) {
			continue
		} else if err != nil {
			return object{}, err
		}
		copy(o.packs[1:], o.packs[:i])
		o.packs[0] = p
		return p.read(offset, limit)
	}
	return object{}, ErrMissing
}

// openPacks opens a directory's new packs. One that fails does not stop the others.
func (o *Objects) openPacks(dir string) (failure error) {
	for _, name := range o.files.List(dir + "/pack") {
		if err := o.work.spend(stepCost); err != nil {
			return err
		}
		stem, isIndex := strings.CutSuffix(dir+"/pack/"+name, ".idx")
		if !isIndex || o.knownPacks[stem] {
			continue
		} else if len(o.packs) == maxPacks {
			return tooMany("packs", maxPacks)
		}
		if err := o.openPack(stem); err != nil && !errors.Is(err, fs.ErrNotExist) {
			failure = fmt.Errorf("%q: %w", name, err)
		}
	}
	return failure
}

func (o *Objects) openPack(stem string) error {
	packFile, err := open(o.files, stem+".pack")
	if err != nil {
		return err
	}
	idx, err := open(o.files, stem+".idx")
	if err != nil {
		packFile.close()
		return err
	}
	index, err := openIndex(idx.SectionReader, o.hashSize)
	if err != nil {
		packFile.close()
		idx.close()
		return err
	}
	o.opened, o.knownPacks[stem] = append(o.opened, packFile, idx), true
	o.packs = append(o.packs, &pack{packFile.SectionReader, index, o.cache, &o.work})
	return nil
}

// addAlternates leaves out the directories that cannot be reached, so their objects are missing.
func (o *Objects) addAlternates(dir string, depth int) {
	text, _ := readText(o.files, dir+"/info/alternates")
	for line := range strings.SplitSeq(text, "\n") {
		if line == "" || line[0] == '#' || depth > maxAlternateDepth || len(o.dirs) > maxAlternates {
			continue
		}
		if unquoted, err := strconv.Unquote(line); line[0] == '"' && err == nil {
			line = unquoted
		}
		if !path.IsAbs(line) {
			line = dir + "/" + line
		}
		if line = path.Clean(line); !slices.Contains(o.dirs, line) && len(o.files.List(line)) > 0 {
			o.dirs = append(o.dirs, line)
			o.addAlternates(line, depth+1)
		}
	}
}
