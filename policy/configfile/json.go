package configfile

import (
	"bytes"
	"fmt"

	"github.com/tailscale/hujson"
)

// maxBrackets bounds the library's recursion.
const maxBrackets = 50_000

// parseJSON allows comments and trailing commas.
func parseJSON(text []byte) (*Value, *Error) {
	if len(bytes.TrimSpace(text)) == 0 {
		return &Value{}, nil
	}
	if bytes.Count(text, []byte("["))+bytes.Count(text, []byte("{")) > maxBrackets {
		return nil, &Error{Err: fmt.Errorf("more than %d opening brackets", maxBrackets)}
	}
	// To the library, a comment on a last line that has no end is cut short.
	root, err := hujson.Parse(append(bytes.Clone(text), '\n'))
	if err != nil {
		return nil, fromLibrary(err)
	}
	return fromJSON(root, findLines(text), 0)
}

func fromJSON(node hujson.Value, lines lineEnds, depth int) (*Value, *Error) {
	v := &Value{Line: lines.at(node.StartOffset)}
	var members []hujson.ObjectMember
	switch node := node.Value.(type) {
	case *hujson.Object:
		v.kind, members = table, node.Members
	case *hujson.Array:
		v.kind = list
		for _, element := range node.Elements {
			members = append(members, hujson.ObjectMember{Value: element})
		}
	case hujson.Literal:
		if node.Kind() != 'n' {
			v.kind, v.text = scalar, node.String()
		}
	}
	for _, member := range members {
		item, mistake := fromJSON(member.Value, lines, depth+1)
		if mistake != nil {
			return nil, mistake
		}
		if name, ok := member.Name.Value.(hujson.Literal); ok {
			item.key, item.Line = name.String(), lines.at(member.Name.StartOffset)
		}
		v.items = append(v.items, item)
	}
	return v, v.checkShape(depth)
}
