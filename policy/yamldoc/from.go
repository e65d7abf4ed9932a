package yamldoc

import (
	"bytes"
	"encoding/json"
	"fmt"
	"regexp"

	"go.yaml.in/yaml/v3"
)

// From returns the node for a value that JSON can hold. The library's own way goes
// through YAML's block styles, which fail on some texts.
func From[T any](value T) *yaml.Node {
	text, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return fromTokens(json.NewDecoder(bytes.NewReader(text)))
}

// Texts that are written without quotes. YAML 1.1, which Kubernetes reads, has more booleans.
var (
	plainText  = regexp.MustCompile(`^[A-Za-z/][A-Za-z0-9/.,=_-]*$`)
	oldBoolean = regexp.MustCompile(`^(?i)(y|n|yes|no|on|off)$`)
)

func fromTokens(decoder *json.Decoder) *yaml.Node {
	token, _ := decoder.Token() // the text is Marshal's
	node := &yaml.Node{Kind: yaml.ScalarNode}
	switch token := token.(type) {
	case json.Delim:
		if node.Kind = yaml.SequenceNode; token == '{' {
			node.Kind = yaml.MappingNode
		}
		for decoder.More() {
			node.Content = append(node.Content, fromTokens(decoder))
		}
		_, _ = decoder.Token() // the closing one
	case string:
		if node.Tag, node.Value = "!!str", token; !plainText.MatchString(token) || oldBoolean.MatchString(token) {
			node.Style = yaml.DoubleQuotedStyle
		}
	case nil:
		node.Value = "null"
	default:
		node.Value = fmt.Sprint(token)
	}
	return node
}
