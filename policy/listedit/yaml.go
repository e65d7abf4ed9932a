package listedit

import (
	"bytes"
	"cmp"
	"slices"

	"go.yaml.in/yaml/v3"

	"github.com/agentvm/agentvm/policy/yamldoc"
)

func (e Edit) inYAML(text []byte) ([]byte, error) {
	documents, err := yamldoc.Parse(text)
	if err != nil {
		return nil, err
	}
	var comments []byte
	if len(documents) == 0 {
		documents = []*yaml.Node{{Kind: yaml.DocumentNode, Content: []*yaml.Node{{Kind: yaml.MappingNode}}}}
		comments = bytes.TrimLeft(append(bytes.TrimSpace(text), '\n'), "\n")
	}
	table, err := yamldoc.Ensure(documents[0].Content[0], e.Table, yaml.MappingNode)
	if err != nil {
		return nil, err
	}
	key := ""
	for written := range yamldoc.Texts(table) {
		if isKey(written, e.Key) {
			key = written
		}
	}
	key = cmp.Or(key, e.Key)
	if one := yamldoc.Get(table, key); !one.IsZero() && one.Kind != yaml.SequenceNode && one.ShortTag() != "!!null" {
		yamldoc.Set(table, key, &yaml.Node{Kind: yaml.SequenceNode, Content: []*yaml.Node{one}})
	}
	removed := func(item *yaml.Node) bool { return item.Kind == yaml.ScalarNode && e.Remove(item.Value) }
	if len(e.Add) == 0 && !slices.ContainsFunc(yamldoc.Get(table, key).Content, removed) {
		return text, nil
	}
	if err := yamldoc.Replace(table, key, removed, e.Add); err != nil {
		return nil, err
	}
	printed, err := yamldoc.Print(documents)
	return append(comments, printed...), err
}
