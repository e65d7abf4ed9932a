package listedit

import (
	"bytes"
	"fmt"

	"github.com/tailscale/hujson"
)

func (e Edit) inJSON(text []byte) ([]byte, error) {
	if len(bytes.TrimSpace(text)) == 0 {
		text = []byte("{}\n")
	}
	// To the library, a comment on a last line that has no end is cut short.
	node, err := hujson.Parse(append(bytes.Clone(text), '\n'))
	if err != nil {
		return nil, err
	}
	list := fmt.Sprintf("%q: [%s]", e.Key, e.quoted(", "))
	for _, step := range [][2]string{{e.Table, fmt.Sprintf("%q: {%s}", e.Table, list)}, {e.Key, list}} {
		member, found := memberOf(node, step[0])
		if !found {
			return e.addMember(text, node, step[1]), nil
		}
		node = member
	}
	v, items := value{span: span{node.StartOffset, node.EndOffset}}, []hujson.Value{node}
	if array, ok := node.Value.(*hujson.Array); ok {
		items = array.Elements
	}
	for _, item := range items {
		if literal, ok := item.Value.(hujson.Literal); ok && literal.Kind() == '"' && e.Remove(literal.String()) {
			v.removed = append(v.removed, span{item.StartOffset, item.EndOffset})
		} else if item.Value.Kind() != 'n' {
			v.kept++
		}
	}
	return e.splice(text, v), nil
}

func memberOf(node hujson.Value, key string) (hujson.Value, bool) {
	if object, ok := node.Value.(*hujson.Object); ok {
		for _, member := range object.Members {
			if name, ok := member.Name.Value.(hujson.Literal); ok && isKey(name.String(), key) {
				return member.Value, true
			}
		}
	}
	return node, false
}

// addMember puts one first in an object, or makes an object of null.
func (e Edit) addMember(text []byte, node hujson.Value, member string) []byte {
	object, ok := node.Value.(*hujson.Object)
	switch at := node.StartOffset + 1; {
	case len(e.Add) == 0:
		return text
	case !ok:
		return replace(text, span{node.StartOffset, node.EndOffset}, "{"+member+"}")
	case len(object.Members) == 0:
		return replace(text, span{at, at}, member)
	case ownLine.Match(text[at:]):
		line := ownLine.FindSubmatch(text[at:])
		return replace(text, span{at + len(line[0]), at + len(line[0])}, member+",\n"+string(line[1]))
	default:
		return replace(text, span{at, at}, member+", ")
	}
}
