package policy

import (
	"encoding/json"
	"slices"
	"strings"
)

// schema is the part of JSON Schema that describes a policy.
type schema struct {
	Dialect     string             `json:"$schema,omitempty"`
	Title       string             `json:"title,omitempty"`
	Description string             `json:"description,omitempty"`
	Type        []string           `json:"type,omitempty"`
	Pattern     string             `json:"pattern,omitempty"`
	AnyOf       []*schema          `json:"anyOf,omitempty"`
	Items       *schema            `json:"items,omitempty"`
	Required    []string           `json:"required,omitempty"`
	Properties  map[string]*schema `json:"properties,omitempty"`
	// Additional is for the keys that Properties lacks.
	Additional *schema `json:"additionalProperties,omitempty"`
	// never is the schema that nothing meets.
	never bool
}

func (s *schema) MarshalJSON() ([]byte, error) {
	if s.never {
		return []byte("false"), nil
	}
	type plain schema
	return json.Marshal((*plain)(s))
}

func ofType(types ...string) *schema { return &schema{Type: types} }

func table(properties map[string]*schema, required ...string) *schema {
	return &schema{Type: []string{"object"}, Properties: properties, Required: required, Additional: &schema{never: true}}
}

// JSONSchema describes a policy file in any of the formats, for editors.
// It leaves the finer points of a value to `agentvm check`.
func JSONSchema() ([]byte, error) {
	root := table(map[string]*schema{"$schema": ofType("string")})
	root.Dialect, root.Title = "https://json-schema.org/draft/2020-12/schema", "agentvm policy"
	for _, key := range Keys {
		value := key.Type.schema()
		if key.List {
			value = &schema{AnyOf: []*schema{{Type: []string{"array", "null"}, Items: value}, value}}
		}
		value.Description = key.Help
		root.put(strings.Split(key.Path, "."), value)
	}
	text, err := json.MarshalIndent(root, "", "  ")
	return append(text, '\n'), err
}

// put sets the schema at a path of keys, in both their spellings.
func (s *schema) put(path []string, value *schema) {
	child := value
	if len(path) > 1 {
		if child = s.Properties[path[0]]; path[0] == "*" && !s.Additional.never {
			child = s.Additional
		} else if child == nil {
			child = table(map[string]*schema{})
			child.Type = append(child.Type, "null")
		}
		child.put(path[1:], value)
	}
	if path[0] == "*" {
		s.Additional = child
		return
	}
	s.Properties[path[0]], s.Properties[strings.ReplaceAll(path[0], "_", "-")] = child, child
}

func (t *Type) schema() *schema {
	// A number's pattern lets a variable stand for it.
	text := func(pattern string, others ...string) *schema {
		return &schema{Type: append([]string{"string"}, others...), Pattern: `^\s*(` + pattern + `)\s*$|\$\{`}
	}
	switch {
	case t == switchType:
		return text("true|false|True|False|TRUE|FALSE", "boolean")
	case t == cpusType:
		return text("[0-9]+", "integer")
	case t == sizeType, t == spaceType:
		return text(`[0-9.]+ *[KMGTkmgt][Ii]?[Bb]?`)
	case t == undoType:
		return text(`[0-9.]+ *[KMGTkmgt][Ii]?[Bb]?|off|Off|OFF|false|False|FALSE`, "boolean")
	case t == durationType:
		return text(`([0-9.]+ *([DHMSdhms]|ms) *)+`)
	case t == ruleType:
		return &schema{AnyOf: []*schema{ofType("string"), table(map[string]*schema{"host": ofType("string"), "port": ofType("string", "integer")}, "host")}}
	case t == sourceType:
		readOnly := switchType.schema()
		return &schema{AnyOf: []*schema{ofType("string"), table(map[string]*schema{"source": ofType("string"), "read_only": readOnly, "read-only": readOnly}, "source")}}
	case t == textType:
		return ofType("string", "number", "boolean")
	case slices.Contains([]*Type{portType, portRangeType}, t):
		return ofType("string", "integer")
	}
	return ofType("string")
}
