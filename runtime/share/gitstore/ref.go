package gitstore

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
)

// Ref is a ref's value: an object, or for a symbolic ref another ref's name. The zero value is none.
type Ref struct {
	// Peeled is what a file claims that the tag ID leads to. Git believes it.
	ID, Peeled ID
	Target     string
}

// IsRefName reports whether git takes a name for a ref's, as `git check-ref-format --allow-onelevel` does.
func IsRefName(name string) bool {
	if name == "@" || len(name) > maxRefName || strings.HasSuffix(name, ".") || strings.Contains(name, "..") || strings.Contains(name, "@{") ||
		strings.ContainsFunc(name, func(r rune) bool { return r <= ' ' || r == 0x7f }) || strings.ContainsAny(name, `~^:?*[\`) {
		return false
	}
	for element := range strings.SplitSeq(name, "/") {
		if element == "" || element[0] == '.' || strings.HasSuffix(element, ".lock") {
			return false
		}
	}
	return true
}

// spaces are those of git's isspace.
const spaces = " \t\r\n"

// ParseRef reads the file of a loose ref. Like git, it ignores what follows an id and a space, as in FETCH_HEAD.
func ParseRef(text string) (Ref, bool) {
	if target, ok := strings.CutPrefix(text, "ref:"); ok {
		if target = strings.Trim(target, spaces); !IsRefName(target) {
			return Ref{}, false
		}
		return Ref{Target: target}, true
	}
	if end := strings.IndexAny(text, spaces); end >= 0 {
		text = text[:end]
	}
	id, ok := ParseID(text)
	return Ref{ID: id}, ok
}

// packedLines returns a packed-refs file without its header, and whether that says it is sorted.
func packedLines(text string) (lines string, isSorted bool, err error) {
	if text != "" && !strings.HasSuffix(text, "\n") {
		return "", false, errors.New("the last line has no end")
	}
	rest, hasHeader := strings.CutPrefix(text, "# pack-refs with:")
	if !hasHeader {
		return text, false, nil
	}
	traits, lines, _ := strings.Cut(rest, "\n")
	// Git's reading of the traits ends at a NUL, and its versions differ on the first space.
	if !strings.HasPrefix(traits, " ") || strings.Contains(traits, "\x00") {
		return "", false, errors.New("the header is malformed")
	}
	return lines, slices.Contains(strings.Split(traits, " "), "sorted"), nil
}

// ParsePackedRefs reads a packed-refs file. It refuses any in which git's binary search could find something else.
// A nil reader is an empty file.
func ParsePackedRefs(file *io.SectionReader) (map[string]Ref, error) {
	data, err := readAll(file, maxRefsFile)
	if err != nil {
		return nil, err
	}
	text, isSorted, err := packedLines(string(data))
	if err != nil {
		return nil, err
	}
	refs, last := map[string]Ref{}, ""
	for line := range strings.Lines(text) {
		line = strings.TrimSuffix(line, "\n")
		previous := refs[last]
		if peeled, ok := strings.CutPrefix(line, "^"); ok {
			id, ok := ParseID(peeled)
			if !ok || len(id) != len(previous.ID) || previous.Peeled != "" {
				return nil, fmt.Errorf("the line %.100q is malformed", line)
			}
			refs[last] = Ref{ID: previous.ID, Peeled: id}
			continue
		}
		digits, name, _ := strings.Cut(line, " ")
		switch id, ok := ParseID(digits); {
		case !ok || last != "" && len(id) != len(previous.ID) || !strings.HasPrefix(name, "refs/") || !IsRefName(name):
			return nil, fmt.Errorf("the line %.100q is malformed", line)
		case refs[name] != Ref{} || isSorted && name < last:
			return nil, fmt.Errorf("%.100q is listed twice, or out of order", name)
		case len(refs) == maxRefs:
			return nil, tooMany("refs", maxRefs)
		default:
			refs[name], last = Ref{ID: id}, name
		}
	}
	return refs, nil
}
