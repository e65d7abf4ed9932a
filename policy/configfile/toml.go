package configfile

import (
	"errors"
	"fmt"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"github.com/pelletier/go-toml/v2/unstable"
)

// maxTOMLKeys bounds the keys of a whole file, which the library compares in pairs.
const maxTOMLKeys = 25_000

// parseTOML builds from the syntax tree, which has the lines. That accepts more
// than TOML does, so the library's decoder then judges the text.
func parseTOML(text []byte) (*Value, *Error) {
	var parser unstable.Parser
	parser.Reset(text)
	b := tomlBuilder{lines: findLines(text), entries: map[tomlEntry]*Value{}}
	root := &Value{kind: table, Line: 1}
	for current := root; b.mistake == nil && parser.NextExpression(); {
		switch expression := parser.Expression(); expression.Kind {
		case unstable.KeyValue:
			b.fill(b.descend(current, expression, 0), expression.Value(), 0)
		case unstable.ArrayTable:
			array := b.descend(root, expression, 0)
			current = &Value{kind: table, Line: b.line}
			array.kind, array.items = list, append(array.items, current)
		default:
			current = b.descend(root, expression, 0)
		}
	}
	if b.mistake != nil {
		return nil, b.mistake
	}
	if err := toml.Unmarshal(text, new(map[string]any)); err != nil {
		mistake := &Error{Err: errors.New(strings.TrimPrefix(err.Error(), "toml: "))}
		if syntax, ok := errors.AsType[*toml.DecodeError](err); ok {
			mistake.Line, _ = syntax.Position()
		}
		return nil, mistake
	}
	return root, nil
}

type tomlEntry struct {
	table *Value
	key   string
}

type tomlBuilder struct {
	lines lineEnds
	// line is that of the last key.
	line    int
	entries map[tomlEntry]*Value
	mistake *Error
}

// descend returns the value that a node's dotted key names, making what is missing.
func (b *tomlBuilder) descend(v *Value, node *unstable.Node, depth int) *Value {
	for parts := node.Key(); b.mistake == nil && parts.Next(); depth++ {
		if v.kind == list && len(v.items) > 0 {
			v = v.items[len(v.items)-1]
		}
		b.line = b.lines.at(int(parts.Node().Raw.Offset))
		entry := tomlEntry{v, string(parts.Node().Data)}
		if b.entries[entry] == nil {
			b.entries[entry] = &Value{kind: table, key: entry.key, Line: b.line}
			v.items = append(v.items, b.entries[entry])
		}
		if b.mistake = v.checkShape(depth); len(b.entries) > maxTOMLKeys {
			b.mistake = &Error{Line: b.line, Err: fmt.Errorf("more than %d keys", maxTOMLKeys)}
		}
		v = b.entries[entry]
	}
	return v
}

func (b *tomlBuilder) fill(v *Value, node *unstable.Node, depth int) {
	if b.mistake == nil {
		b.mistake = v.checkShape(depth)
	}
	switch children := node.Children(); node.Kind {
	case unstable.Array:
		for v.kind = list; b.mistake == nil && children.Next(); {
			item := &Value{Line: max(v.Line, b.lines.at(int(children.Node().Raw.Offset)))}
			v.items = append(v.items, item)
			b.fill(item, children.Node(), depth+1)
		}
	case unstable.InlineTable:
		for v.kind = table; b.mistake == nil && children.Next(); {
			b.fill(b.descend(v, children.Node(), depth), children.Node().Value(), depth+1)
		}
	default:
		v.kind, v.text = scalar, string(node.Data)
	}
}
