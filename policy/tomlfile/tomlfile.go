// Package tomlfile reads a TOML file as a flat list of settings, and reports
// mistakes by file, line and key. Policies and the node config both use it.
package tomlfile

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// MaxBytes bounds a file.
const MaxBytes = 1 << 20

// Schema maps each dotted key that a file may hold to what takes its value.
type Schema map[string]func(Value) error

// Read returns the contents of a file, or enough of them for [Decode] to
// refuse it as too large.
func Read(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return io.ReadAll(io.LimitReader(f, MaxBytes+1))
}

// Decode hands each setting in data to the schema. Errors start with name.
func Decode(name string, data []byte, schema Schema) error {
	if len(data) > MaxBytes {
		return fmt.Errorf("%s: larger than the limit of %d bytes", name, MaxBytes)
	}
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	d := decoder{name: name, schema: schema}
	if d.lines, err = keyLines(text); err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	var root map[string]any
	if err := toml.Unmarshal(text, &root); err != nil {
		if syntax, ok := errors.AsType[*toml.DecodeError](err); ok {
			line, _ := syntax.Position()
			name = fmt.Sprintf("%s:%d", name, line)
		}
		return fmt.Errorf("%s: %s", name, strings.TrimPrefix(err.Error(), "toml: "))
	}
	return d.table("", root)
}

type decoder struct {
	name   string
	schema Schema
	lines  map[string]int
}

// table decodes the table whose keys start with prefix, in the file's order.
func (d decoder) table(prefix string, table map[string]any) error {
	byLine := func(a, b string) int { return d.lines[prefix+a] - d.lines[prefix+b] }
	for _, key := range slices.SortedStableFunc(slices.Values(slices.Sorted(maps.Keys(table))), byLine) {
		if err := d.entry(prefix, key, table[key]); err != nil {
			return err
		}
	}
	return nil
}

func (d decoder) entry(prefix, key string, value any) error {
	path, siblings := prefix+key, d.keysBelow(prefix)
	if !slices.Contains(siblings, key) {
		return d.errorAt(path, fmt.Errorf("unknown key %.100q%s%s", key, inTable(prefix), d.advice(key, siblings)))
	}
	if take, ok := d.schema[path]; ok {
		if err := take(Value{value}); err != nil {
			return d.errorAt(path, fmt.Errorf("%s: %w", path, err))
		}
		return nil
	}
	table, ok := value.(map[string]any)
	if !ok {
		return d.errorAt(path, fmt.Errorf("%s must be a table, written [%[1]s]", path))
	}
	return d.table(path+".", table)
}

// keysBelow returns the keys that the table at prefix may hold.
func (d decoder) keysBelow(prefix string) []string {
	var keys []string
	for _, path := range slices.Sorted(maps.Keys(d.schema)) {
		if rest, ok := strings.CutPrefix(path, prefix); ok {
			key, _, _ := strings.Cut(rest, ".")
			keys = append(keys, key)
		}
	}
	return keys
}

// advice helps with a key that is misspelt, or in the wrong table.
func (d decoder) advice(key string, siblings []string) string {
	for _, path := range slices.Sorted(maps.Keys(d.schema)) {
		if path == key {
			return "; it belongs above the first table"
		}
		if table, ok := strings.CutSuffix(path, "."+key); ok {
			return "; it belongs in [" + table + "]"
		}
	}
	return Suggest(key, siblings)
}

func inTable(prefix string) string {
	if prefix == "" {
		return ""
	}
	return " in [" + strings.TrimSuffix(prefix, ".") + "]"
}

// errorAt places err at the key's line. A key inside an inline table takes the
// line of the table.
func (d decoder) errorAt(path string, err error) error {
	for d.lines[path] == 0 && strings.Contains(path, ".") {
		path = path[:strings.LastIndex(path, ".")]
	}
	return fmt.Errorf("%s:%d: %w", d.name, d.lines[path], err)
}
