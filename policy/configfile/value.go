package configfile

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

type kind uint8

const (
	null kind = iota
	scalar
	list
	table
)

// Value is a value in any of the formats.
type Value struct {
	Line int
	// key is set in a table's entries.
	key   string
	kind  kind
	text  string
	items []*Value
}

// Text returns a string, number or boolean as it was written.
func (v *Value) Text() (string, error) {
	if v.kind != scalar {
		return "", errors.New("expected a string, a number or a boolean")
	}
	return v.text, nil
}

// IsTable reports whether v has [Value.Fields].
func (v *Value) IsTable() bool { return v.kind == table }

// Fields returns the texts in a table, which may hold only the known keys.
func (v *Value) Fields(known ...string) (map[string]string, error) {
	fields := map[string]string{}
	for _, entry := range v.items {
		key := underscored(entry.key)
		if !slices.Contains(known, key) {
			return nil, fmt.Errorf("unknown key %.100q, where %s belong", entry.key, strings.Join(known, " and "))
		}
		text, err := entry.Text()
		if _, twice := fields[key]; twice {
			err = errors.New("given twice")
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", key, err)
		}
		fields[key] = strings.TrimSpace(text)
	}
	return fields, nil
}

func underscored(key string) string { return strings.ReplaceAll(key, "-", "_") }

// checkShape refuses a value at the given depth that is past the bounds.
func (v *Value) checkShape(depth int) *Error {
	switch {
	case depth > maxDepth:
		return &Error{Line: v.Line, Err: fmt.Errorf("nested more than %d deep", maxDepth)}
	case v.kind == table && len(v.items) > maxKeys:
		return &Error{Line: v.Line, Err: fmt.Errorf("a table has more than %d keys", maxKeys)}
	}
	return nil
}

// lineEnds holds the offset of each line's end.
type lineEnds []int

func findLines(text []byte) lineEnds {
	var ends lineEnds
	for offset, b := range text {
		if b == '\n' {
			ends = append(ends, offset)
		}
	}
	return ends
}

func (ends lineEnds) at(offset int) int {
	before, _ := slices.BinarySearch(ends, offset)
	return before + 1
}

var syntaxError = regexp.MustCompile(`(?s)^(?:\w+: )?(?:line (\d+)(?:, column \d+)?: )?(.*)$`)

// fromLibrary takes the line out of a YAML or JSON parser's message.
func fromLibrary(err error) *Error {
	parts := syntaxError.FindStringSubmatch(err.Error())
	line, _ := strconv.Atoi(parts[1]) // some have none
	return &Error{Line: line, Err: errors.New(parts[2])}
}
