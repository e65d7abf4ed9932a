package listedit

import (
	"bytes"
	"regexp"
	"slices"
)

// span is a range of a text's bytes.
type span struct{ start, end int }

// value is a list's place in a TOML or JSON text. It may be one item without brackets.
type value struct {
	span
	// removed are the items to remove, in order, and kept is how many others there are.
	removed []span
	kept    int
}

var (
	// comma follows an item that is not the last.
	comma = regexp.MustCompile(`^[ \t]*,[ \t]*`)
	// lastComma comes before the last.
	lastComma = regexp.MustCompile(`,(\s*)$`)
	// ownLine follows the bracket of a list that has an item on each line.
	ownLine = regexp.MustCompile(`^[ \t]*(?:(?:#|//).*)?\n([ \t]*)`)
)

func replace(text []byte, at span, with string) []byte {
	return slices.Concat(text[:at.start], []byte(with), text[at.end:])
}

// splice edits a list. New items go first, where no comment of another's can be in the way.
func (e Edit) splice(text []byte, v value) []byte {
	if text[v.start] != '[' {
		items := e.quoted(", ")
		if len(e.Add)+len(v.removed) == 0 {
			return text
		} else if v.kept > 0 {
			items += ", " + string(text[v.start:v.end])
		}
		return replace(text, v.span, "["+items+"]")
	}
	for _, item := range slices.Backward(v.removed) {
		text = removeItem(text, item)
	}
	if len(e.Add) == 0 {
		return text
	}
	at, sep := v.start+1, ", "
	if line := ownLine.FindSubmatch(text[at:]); line != nil && v.kept > 0 {
		at, sep = at+len(line[0]), ",\n"+string(line[1])
	}
	items := e.quoted(sep)
	if v.kept > 0 {
		items += sep
	}
	return replace(text, span{at, at}, items)
}

// removeItem also removes one comma, and the line if nothing else is on it.
func removeItem(text []byte, item span) []byte {
	after := comma.Find(text[item.end:])
	text = replace(text, span{item.start, item.end + len(after)}, "")
	at := item.start
	if before := lastComma.FindIndex(text[:at]); after == nil && before != nil {
		gap := span{before[0], before[0] + 1}
		if !bytes.Contains(text[before[0]:at], []byte("\n")) {
			gap.end = at
		}
		text, at = replace(text, gap, ""), at-(gap.end-gap.start)
	}
	if line := bytes.LastIndexByte(text[:at], '\n'); line >= 0 && len(bytes.TrimSpace(text[line:at])) == 0 && text[at] == '\n' {
		return replace(text, span{line, at}, "")
	}
	return text
}
