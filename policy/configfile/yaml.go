package configfile

import (
	"errors"
	"fmt"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/agentvm/agentvm/policy/yamldoc"
)

func parseYAML(text []byte) (*Value, *Error) {
	documents, err := yamldoc.Parse(text)
	switch {
	case err != nil:
		mistake := fromLibrary(err)
		if message := err.Error(); strings.Contains(message, "alphabetic or numeric") || strings.Contains(message, "cannot start any token") {
			mistake.Err = fmt.Errorf("%w; a value that starts with * or @ needs quotes, and tabs cannot indent", mistake.Err)
		}
		return nil, mistake
	case len(documents) == 0:
		return &Value{}, nil
	case len(documents) > 1:
		return nil, &Error{Line: documents[1].Line, Err: errors.New("a second document, where only one is read")}
	}
	return fromYAML(documents[0].Content[0], 0)
}

func fromYAML(node *yaml.Node, depth int) (*Value, *Error) {
	v := &Value{Line: node.Line}
	step := 1
	switch {
	case node.Kind == yaml.MappingNode:
		v.kind, step = table, 2
	case node.Kind == yaml.SequenceNode:
		v.kind = list
	case !strings.HasPrefix(node.ShortTag(), "!!"):
		return nil, &Error{Line: node.Line, Err: fmt.Errorf("%.100q is a YAML tag; a value that starts with ! needs quotes", node.Tag)}
	case node.ShortTag() == "!!null" && node.Value == "~":
		return nil, &Error{Line: node.Line, Err: errors.New(`a bare ~ is ambiguous; write "~" for the home directory, or [] for nothing`)}
	case node.ShortTag() != "!!null":
		v.kind, v.text = scalar, node.Value
	}
	for i := 0; i < len(node.Content); i += step {
		item, mistake := fromYAML(node.Content[i+step-1], depth+1)
		if mistake != nil {
			return nil, mistake
		}
		if v.kind == table {
			item.key, item.Line = node.Content[i].Value, node.Content[i].Line
		}
		v.items = append(v.items, item)
	}
	return v, v.checkShape(depth)
}
