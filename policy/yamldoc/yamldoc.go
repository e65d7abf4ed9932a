// Package yamldoc reads YAML into trees that hold no aliases, and edits them. A
// tree keeps its comments, its order and the spelling of its values.
package yamldoc

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode"

	"go.yaml.in/yaml/v3"
)

// Bounds on what aliases expand to.
const (
	maxNodes = 500_000
	maxBytes = 16 << 20
	maxDepth = 100
)

// Parse returns the documents that are not empty, each with one node as its content.
func Parse(text []byte) ([]*yaml.Node, error) {
	var (
		documents []*yaml.Node
		e         expander
	)
	for decoder := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return documents, nil
		} else if err != nil {
			return nil, err
		}
		expanded, err := e.copy(&document, 0)
		if err != nil {
			return nil, err
		}
		if len(expanded.Content) == 1 && !isNull(expanded.Content[0]) {
			documents = append(documents, expanded)
		}
	}
}

func isNull(node *yaml.Node) bool { return node.ShortTag() == "!!null" }

type expander struct{ nodes, bytes int }

// copy returns node with a copy in place of each alias, and merge keys carried out.
func (e *expander) copy(node *yaml.Node, depth int) (*yaml.Node, error) {
	if node.Kind == yaml.AliasNode {
		node = node.Alias
	}
	if e.nodes, e.bytes = e.nodes+1, e.bytes+len(node.Value); e.nodes > maxNodes || e.bytes > maxBytes {
		return nil, fmt.Errorf("line %d: more than %d values or %d bytes, with aliases expanded", node.Line, maxNodes, maxBytes)
	}
	if depth > maxDepth {
		return nil, fmt.Errorf("line %d: nested more than %d deep", node.Line, maxDepth)
	}
	copied := *node
	copied.Anchor, copied.Content = "", nil
	for _, child := range node.Content {
		child, err := e.copy(child, depth+1)
		if err != nil {
			return nil, err
		}
		copied.Content = append(copied.Content, child)
	}
	if copied.Kind == yaml.MappingNode {
		return &copied, merge(&copied)
	}
	return &copied, nil
}

// merge replaces a mapping's << key with the entries that it stands for.
func merge(mapping *yaml.Node) error {
	var own, sources []*yaml.Node
	has := map[string]bool{}
	for pair := range slices.Chunk(mapping.Content, 2) {
		switch key, value := pair[0], pair[1]; {
		case key.ShortTag() == "!!merge" && value.Kind == yaml.SequenceNode:
			sources = append(sources, value.Content...)
		case key.ShortTag() == "!!merge":
			sources = append(sources, value)
		case has[key.Value]:
			return fmt.Errorf("line %d: %.100q is given twice", key.Line, key.Value)
		default:
			own, has[key.Value] = append(own, pair...), true
		}
	}
	for _, source := range sources {
		if source.Kind != yaml.MappingNode {
			return fmt.Errorf("line %d: only mappings can be merged", source.Line)
		}
		for pair := range slices.Chunk(source.Content, 2) {
			if !has[pair[0].Value] {
				own, has[pair[0].Value] = append(own, pair...), true
			}
		}
	}
	mapping.Content = own
	return nil
}

// Print writes documents as one YAML stream.
func Print(documents []*yaml.Node) (string, error) {
	var text bytes.Buffer
	encoder := yaml.NewEncoder(&text)
	encoder.SetIndent(2)
	for _, document := range documents {
		// kubectl takes whatever starts with a brace for JSON.
		document.Content[0].Style = 0
		restyle(document)
		if err := encoder.Encode(document); err != nil {
			return "", err
		}
	}
	err := encoder.Close()
	return text.String(), err
}

// restyle quotes the block texts that the library would change.
func restyle(node *yaml.Node) {
	if text := node.Value; node.Style&yaml.FoldedStyle != 0 && strings.Contains(strings.TrimSuffix(text, "\n"), "\n") ||
		node.Style&(yaml.FoldedStyle|yaml.LiteralStyle) != 0 && (text != strings.TrimLeftFunc(text, unicode.IsSpace) || strings.HasSuffix(text, "\n\n")) {
		node.Style = node.Style&yaml.TaggedStyle | yaml.DoubleQuotedStyle
	}
	for _, child := range node.Content {
		restyle(child)
	}
}
