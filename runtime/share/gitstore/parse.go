package gitstore

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// Commit is what a commit says of its place in history.
type Commit struct {
	Tree    ID
	Parents []ID
	// Time is the committer's, in seconds since 1970, or 0 if that is malformed.
	Time int64
	// Subject is the start of the message's first line. It can have any bytes.
	Subject string
}

const maxSubject = 200

// cutID takes a header line that has a key and an object id.
func cutID(data []byte, key string, hashSize int) (id ID, rest []byte, ok bool) {
	line, rest, isWhole := bytes.Cut(data, []byte("\n"))
	text, hasKey := bytes.CutPrefix(line, []byte(key))
	if !isWhole || !hasKey || len(text) != 2*hashSize {
		return "", data, false
	}
	id, ok = ParseID(string(text))
	if !ok {
		return "", data, false
	}
	return id, rest, true
}

// hasHeader reports whether one of an object's remaining headers has one of the keys.
// Git takes those only from their fixed places, and other programs from anywhere.
func hasHeader(headers []byte, keys ...string) bool {
	for line := range bytes.Lines(headers) {
		if line[0] == '\n' {
			break
		}
		if slices.ContainsFunc(keys, func(key string) bool { return bytes.HasPrefix(line, []byte(key)) }) {
			return true
		}
	}
	return false
}

func parseCommit(data []byte, hashSize int) (Commit, error) {
	var commit Commit
	tree, rest, ok := cutID(data, "tree ", hashSize)
	for isParent := ok; isParent; {
		var parent ID
		if parent, rest, isParent = cutID(rest, "parent ", hashSize); isParent {
			commit.Parents = append(commit.Parents, parent)
		}
	}
	if !ok || len(rest) == 0 || hasHeader(rest, "tree ", "parent ") {
		return Commit{}, errors.New("a commit has malformed headers")
	}
	commit.Tree, commit.Time = tree, commitTime(rest)
	_, message, _ := bytes.Cut(data, []byte("\n\n"))
	subject, _, _ := bytes.Cut(bytes.TrimLeft(message, "\n"), []byte("\n"))
	commit.Subject = string(subject[:min(len(subject), maxSubject)])
	return commit, nil
}

// commitTime takes the headers after the parents.
func commitTime(headers []byte) int64 {
	author, rest, _ := bytes.Cut(headers, []byte("\n"))
	committer, _, _ := bytes.Cut(rest, []byte("\n"))
	if !bytes.HasPrefix(author, []byte("author")) || !bytes.HasPrefix(committer, []byte("committer")) {
		return 0
	}
	digits, _, _ := bytes.Cut(bytes.TrimLeft(committer[bytes.LastIndexByte(committer, '>')+1:], " \t"), []byte(" "))
	seconds, err := strconv.ParseUint(string(digits), 10, 63)
	if err != nil {
		return 0
	}
	return int64(seconds)
}

// parseTag returns a tag's object, and the type that it states for that.
func parseTag(data []byte, hashSize int) (ID, Type, error) {
	id, rest, hasObject := cutID(data, "object ", hashSize)
	line, rest, _ := bytes.Cut(rest, []byte("\n"))
	name, hasType := bytes.CutPrefix(line, []byte("type "))
	kind, isKnown := parseType(string(name))
	if !hasObject || !hasType || !isKnown || !bytes.HasPrefix(rest, []byte("tag ")) || !bytes.Contains(rest, []byte("\n")) ||
		hasHeader(rest, "object ", "type ") {
		return "", 0, errors.New("a tag has malformed headers")
	}
	return id, kind, nil
}

// The modes of a tree's entries.
const (
	ModeTree      = 0o040000
	ModeFile      = 0o100644
	ModeProgram   = 0o100755
	ModeLink      = 0o120000
	ModeSubmodule = 0o160000
)

// Entry is a name in a tree.
type Entry struct {
	// Name is one element of a path, and neither . nor .. It can be .git.
	Name string
	// Mode is one of the five above.
	Mode uint32
	ID   ID
}

// parseMode returns the mode that git takes a stored one for. Old trees have such modes as 100664 and 040000.
func parseMode(text string) (uint32, bool) {
	const typeBits, regular = 0o170000, 0o100000
	mode, err := strconv.ParseUint(text, 8, 16)
	switch kind := uint32(mode & typeBits); {
	case err != nil:
	case kind == regular && mode&0o100 != 0:
		return ModeProgram, true
	case kind == regular:
		return ModeFile, true
	case kind == ModeTree || kind == ModeLink || kind == ModeSubmodule:
		return kind, true
	}
	return 0, false
}

// compareEntries sorts a tree as if its name ended with a slash.
func compareEntries(a, b Entry) int {
	shared := min(len(a.Name), len(b.Name))
	next := func(e Entry) byte {
		if len(e.Name) > shared {
			return e.Name[shared]
		} else if e.Mode == ModeTree {
			return '/'
		}
		return 0
	}
	return cmp.Or(strings.Compare(a.Name[:shared], b.Name[:shared]), cmp.Compare(next(a), next(b)))
}

func parseTree(data []byte, hashSize int) ([]Entry, error) {
	entries := make([]Entry, 0, len(data)/(hashSize+20))
	for text := string(data); text != ""; {
		head, rest, _ := strings.Cut(text, "\x00")
		modeText, name, _ := strings.Cut(head, " ")
		mode, ok := parseMode(modeText)
		if !ok || len(rest) < hashSize {
			return nil, errors.New("a tree is malformed")
		}
		entry := Entry{name, mode, ID(rest[:hashSize])}
		if name == "" || name == "." || name == ".." || strings.Contains(name, "/") {
			return nil, fmt.Errorf("a tree has the name %.100q", name)
		}
		// A file and a tree of one name need not be neighbours.
		hasTwin := false
		if mode == ModeTree {
			_, hasTwin = slices.BinarySearchFunc(entries, Entry{Name: name}, compareEntries)
		}
		if hasTwin || len(entries) > 0 && compareEntries(entries[len(entries)-1], entry) >= 0 {
			return nil, fmt.Errorf("a tree has %.100q twice, or out of order", name)
		}
		entries, text = append(entries, entry), rest[hashSize:]
	}
	return entries, nil
}
