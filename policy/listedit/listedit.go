// Package listedit adds texts to, and removes them from, one list in a TOML, YAML or JSON
// file. Comments and order stay, and in TOML and JSON so does every other byte.
package listedit

import (
	"bytes"
	"encoding/json"
	"path/filepath"
	"strings"

	"github.com/agentvm/agentvm/policy/configfile"
)

// Edit is a change of the list at Key, in the table Table at a file's top. Keys take _ or -.
type Edit struct {
	Table, Key string
	Add        []string
	// Remove picks the items to remove. It may be nil.
	Remove func(item string) bool
}

const byteOrderMark = "\ufeff"

// Apply returns the contents of the file called name after the edit. They must be valid.
func (e Edit) Apply(name string, data []byte) ([]byte, error) {
	text, err := configfile.Text(name, data)
	if err != nil {
		return nil, err
	}
	if e.Remove == nil {
		e.Remove = func(string) bool { return false }
	}
	crlf := bytes.Contains(text, []byte("\r\n"))
	edit := e.inTOML
	switch strings.ToLower(filepath.Ext(name)) {
	case ".yaml", ".yml":
		edit = e.inYAML
	case ".json", ".jsonc":
		edit = e.inJSON
	}
	if text, err = edit(bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n"))); err != nil {
		return nil, &configfile.Error{File: name, Err: err}
	}
	if crlf {
		text = bytes.ReplaceAll(text, []byte("\n"), []byte("\r\n"))
	}
	if bytes.HasPrefix(data, []byte(byteOrderMark)) {
		text = append([]byte(byteOrderMark), text...)
	}
	return text, nil
}

func isKey(written, key string) bool { return strings.ReplaceAll(written, "-", "_") == key }

// quoted returns the added texts as strings of JSON, which are TOML's too, with sep between them.
func (e Edit) quoted(sep string) string {
	items := make([]string, len(e.Add))
	for i, text := range e.Add {
		item, _ := json.Marshal(text) // a string always encodes
		items[i] = string(item)
	}
	return strings.Join(items, sep)
}
