package yamldoc

import (
	"fmt"
	"slices"

	"go.yaml.in/yaml/v3"
)

// Get returns the value that the keys lead to. If there is none it returns an empty
// node, which has no value and no content.
func Get(node *yaml.Node, keys ...string) *yaml.Node {
	for _, key := range keys {
		i := index(node, key)
		if i < 0 {
			return &yaml.Node{}
		}
		node = node.Content[i+1]
	}
	return node
}

func index(mapping *yaml.Node, key string) int {
	for i := 0; mapping.Kind == yaml.MappingNode && i < len(mapping.Content); i += 2 {
		if mapping.Content[i].Value == key {
			return i
		}
	}
	return -1
}

// Texts returns the entries of a mapping of strings.
func Texts(mapping *yaml.Node) map[string]string {
	texts := map[string]string{}
	for i := 0; mapping.Kind == yaml.MappingNode && i < len(mapping.Content); i += 2 {
		texts[mapping.Content[i].Value] = mapping.Content[i+1].Value
	}
	return texts
}

// Set gives a key of a mapping its value.
func Set(mapping *yaml.Node, key string, value *yaml.Node) {
	if i := index(mapping, key); i >= 0 {
		mapping.Content[i+1] = value
		return
	}
	mapping.Content = append(mapping.Content, From(key), value)
}

// Add appends entries to a mapping that has none of their keys.
func Add[T any](mapping *yaml.Node, entries map[string]T) {
	mapping.Content = append(mapping.Content, From(entries).Content...)
}

// DeleteKeys removes the entries of a mapping whose keys match.
func DeleteKeys(mapping *yaml.Node, match func(key string) bool) {
	pairs := slices.Collect(slices.Chunk(mapping.Content, 2))
	mapping.Content = slices.Concat(slices.DeleteFunc(pairs, func(pair []*yaml.Node) bool { return match(pair[0].Value) })...)
}

// Ensure returns the mapping or sequence at a key, which it makes if there is none.
func Ensure(mapping *yaml.Node, key string, kind yaml.Kind) (*yaml.Node, error) {
	node := Get(mapping, key)
	if node.IsZero() || isNull(node) {
		node = &yaml.Node{Kind: kind}
		Set(mapping, key, node)
	}
	if node.Kind != kind {
		return nil, fmt.Errorf("line %d: %s has the wrong form", node.Line, key)
	}
	return node, nil
}

// Replace removes the items that are old from the sequence at a key, and puts values first.
func Replace[T any](mapping *yaml.Node, key string, old func(item *yaml.Node) bool, values []T) error {
	if len(values) == 0 && Get(mapping, key).IsZero() {
		return nil
	}
	sequence, err := Ensure(mapping, key, yaml.SequenceNode)
	if err == nil {
		sequence.Content = slices.Concat(From(values).Content, slices.DeleteFunc(sequence.Content, old))
	}
	return err
}
