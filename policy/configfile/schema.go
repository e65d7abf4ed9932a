package configfile

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// maxMistakes is how many are reported of one file.
const maxMistakes = 20

// Key is a key that a file may hold.
type Key struct {
	// Path is dotted, with _ for - and _ alike. One part may be *, for any name.
	Path string
	// List keys take any number of items, and others one.
	List bool
	// Take is called for each item, with the name that * stood for.
	Take func(name string, item *Value) error
}

// Schema is what a file may hold.
type Schema struct {
	Keys []Key
	// Elsewhere says, of names that no table here takes, where they belong.
	Elsewhere map[string]string
}

// Decode hands each setting in data, the contents of the file called name, to the
// schema, in the file's order. Its error joins an [Error] for each mistake.
func Decode(name string, data []byte, schema Schema) error {
	root, err := parse(name, data)
	if err != nil {
		return err
	}
	d := decoder{file: name, Schema: schema}
	d.table(place{}, root)
	return errors.Join(d.mistakes...)
}

type decoder struct {
	Schema
	file     string
	mistakes []error
}

// place is a key as the schema has it, and the name that its * stands for.
type place struct{ path, name string }

func (p place) String() string { return strings.Replace(p.path, "*", p.name, 1) }

func (p place) prefix() string { return strings.TrimPrefix(p.path+".", ".") }

func (d *decoder) fail(v *Value, format string, args ...any) {
	if len(d.mistakes) < maxMistakes {
		d.mistakes = append(d.mistakes, &Error{File: d.file, Line: v.Line, Err: fmt.Errorf(format, args...)})
	}
}

func (d *decoder) table(at place, v *Value) {
	switch {
	case v.kind == null || v.kind == table:
	case at.path == "":
		d.fail(v, "the file must hold keys and their values")
		return
	default:
		d.fail(v, "%s must be a table, such as [%[1]s] in TOML", at)
		return
	}
	known, seen := d.keysBelow(at), map[place]bool{}
	for _, entry := range v.items {
		next := place{at.prefix() + underscored(entry.key), at.name}
		if slices.Contains(known, "*") {
			next = place{at.prefix() + "*", entry.key}
		} else if !slices.Contains(known, underscored(entry.key)) {
			d.fail(entry, "%s", d.unknown(at, entry.key, known))
			continue
		}
		if seen[next] {
			d.fail(entry, "%s is given twice", next)
		}
		seen[next] = true
		if i := slices.IndexFunc(d.Keys, func(k Key) bool { return k.Path == next.path }); i >= 0 {
			d.take(d.Keys[i], next, entry)
		} else {
			d.table(next, entry)
		}
	}
}

func (d *decoder) take(key Key, at place, v *Value) {
	items := []*Value{v}
	if v.kind == list || v.kind == null && key.List {
		items = v.items
	}
	if !key.List && len(items) != 1 {
		d.fail(v, "%s: takes one value, not %d", at, len(items))
		return
	}
	for _, item := range items {
		if err := key.Take(at.name, item); err != nil {
			d.fail(item, "%s: %w", at, err)
		}
	}
}

// keysBelow returns the keys that a table may hold.
func (d *decoder) keysBelow(at place) []string {
	var keys []string
	for _, k := range d.Keys {
		if rest, ok := strings.CutPrefix(k.Path, at.prefix()); ok {
			key, _, _ := strings.Cut(rest, ".")
			keys = append(keys, key)
		}
	}
	return keys
}

// unknown helps with a key that is misspelt, or in the wrong table or file.
func (d *decoder) unknown(at place, written string, known []string) string {
	key := underscored(written)
	if where, ok := d.Elsewhere[key]; ok {
		return fmt.Sprintf("%q %s", written, where)
	}
	message := fmt.Sprintf("unknown key %.100q", written)
	if at.path != "" {
		message += " in [" + at.String() + "]"
	}
	for _, k := range d.Keys {
		if k.Path == key {
			return message + "; it belongs above the first table"
		}
	}
	// Of deny in [network], egress_deny is the better guess than [filesystem].
	if i := slices.IndexFunc(known, func(k string) bool { return strings.HasSuffix(k, "_"+key) }); i >= 0 && at.path != "" {
		return message + Suggest(known[i], known)
	}
	for _, k := range d.Keys {
		if table, ok := strings.CutSuffix(k.Path, "."+key); ok {
			return message + "; it belongs in [" + strings.Replace(table, "*", "NAME", 1) + "]"
		}
	}
	return message + Suggest(key, known)
}
