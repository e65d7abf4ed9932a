package listedit

import (
	"bytes"
	"fmt"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2/unstable"
)

// tomlSearch finds a list, or else where it can be added.
type tomlSearch struct {
	Edit
	text []byte
	list *value
	// form takes the new list, and goes at the offset at.
	form string
	at   int
}

func (e Edit) inTOML(text []byte) ([]byte, error) {
	s := tomlSearch{Edit: e, text: text, at: len(text), form: "\n\n[" + e.Table + "]\n%s\n"}
	if len(text) == 0 || bytes.HasSuffix(text, []byte("\n")) {
		s.form = s.form[1:]
	}
	if len(text) == 0 {
		s.form = s.form[1:]
	}
	var (
		parser unstable.Parser
		table  []string
	)
	for parser.Reset(text); parser.NextExpression(); {
		if node := parser.Expression(); node.Kind == unstable.KeyValue {
			s.visit(table, node)
		} else if table, _ = keyOf(node); slices.Equal(table, []string{e.Table}) {
			_, end := keyOf(node)
			s.at, s.form = lineEnd(text, end), "\n%s"
		}
	}
	switch {
	case parser.Error() != nil:
		return nil, parser.Error()
	case s.list != nil:
		return e.splice(text, *s.list), nil
	case len(e.Add) == 0:
		return text, nil
	}
	return replace(text, span{s.at, s.at}, fmt.Sprintf(s.form, e.Key+" = ["+e.quoted(", ")+"]")), nil
}

// keyOf returns a node's dotted key, and the offset of its end.
func keyOf(node *unstable.Node) (parts []string, end int) {
	for key := node.Key(); key.Next(); {
		parts, end = append(parts, strings.ReplaceAll(string(key.Node().Data), "-", "_")), spanOf(key.Node()).end
	}
	return parts, end
}

func spanOf(node *unstable.Node) span {
	return span{int(node.Raw.Offset), int(node.Raw.Offset + node.Raw.Length)}
}

func lineEnd(text []byte, from int) int {
	line, _, _ := bytes.Cut(text[from:], []byte("\n"))
	return from + len(line)
}

func (s *tomlSearch) visit(table []string, entry *unstable.Node) {
	key, keyEnd := keyOf(entry)
	path, v := slices.Concat(table, key), entry.Value()
	whole := span{len(s.text) - len(bytes.TrimLeft(s.text[keyEnd:], " \t=")), spanOf(entry).end}
	switch {
	case path[0] != s.Table:
	case len(path) == 1 && v.Kind == unstable.InlineTable:
		s.at, s.form = whole.start+1, " %s "
		for entries := v.Children(); entries.Next(); s.form = " %s," {
			s.visit(path, entries.Node())
		}
	case len(path) == 2 && path[1] == s.Key:
		s.list = &value{span: whole}
		items := []*unstable.Node{v}
		if v.Kind == unstable.Array {
			items = nil
			for children := v.Children(); children.Next(); {
				items = append(items, children.Node())
			}
		}
		for _, item := range items {
			if item.Kind == unstable.String && s.Remove(string(item.Data)) {
				s.list.removed = append(s.list.removed, spanOf(item))
			} else {
				s.list.kept++
			}
		}
	case len(table) == 0:
		// A table that dotted keys have made cannot be given a header.
		s.at, s.form = lineEnd(s.text, whole.end), "\n"+s.Table+".%s"
	}
}
