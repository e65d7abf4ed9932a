package tomlfile

import (
	"errors"
	"fmt"
	"strings"
)

// Value is the value of one key.
type Value struct{ decoded any }

// Text returns a string, number or boolean as text, without stray spaces.
func (v Value) Text() (string, error) {
	switch v.decoded.(type) {
	case string, int64, float64, bool:
		return strings.TrimSpace(fmt.Sprint(v.decoded)), nil
	}
	return "", errors.New("expected a string, a number or a boolean")
}

// Items returns the elements of an array. Any other value is a list of one.
func (v Value) Items() []Value {
	array, ok := v.decoded.([]any)
	if !ok {
		return []Value{v}
	}
	items := make([]Value, len(array))
	for i, item := range array {
		items[i] = Value{item}
	}
	return items
}

// Table returns the fields of v, if it is a table.
func (v Value) Table() (map[string]Value, bool) {
	table, ok := v.decoded.(map[string]any)
	fields := make(map[string]Value, len(table))
	for key, field := range table {
		fields[key] = Value{field}
	}
	return fields, ok
}
