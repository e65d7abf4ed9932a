// Package configfile reads TOML, YAML and JSON files as flat lists of settings,
// and reports mistakes by file, line and key. Policies and the node config use it.
package configfile

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Bounds on a file, far above what any schema has room for.
const (
	MaxBytes = 1 << 20
	maxDepth = 16
	// maxKeys is for one table.
	maxKeys = 4096
)

// Extensions are those of the formats. A file with any other is TOML.
var Extensions = []string{".toml", ".yaml", ".yml", ".json", ".jsonc"}

// Error is a mistake in a file. Line is 0 if it is the whole file's.
type Error struct {
	File string
	Line int
	Err  error
}

func (e *Error) Error() string {
	if e.Line == 0 {
		return fmt.Sprintf("%s: %v", e.File, e.Err)
	}
	return fmt.Sprintf("%s:%d: %v", e.File, e.Line, e.Err)
}

func (e *Error) Unwrap() error { return e.Err }

// Read returns the contents of a file, or enough of them for [Text] to refuse it
// as too large.
func Read(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return io.ReadAll(io.LimitReader(f, MaxBytes+1))
}

// ReadWithin is [Read] for a file in a directory that a sandbox may have written.
// It refuses a link that leads out of dir, and whatever is not a regular file.
func ReadWithin(dir, path string) ([]byte, error) {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	name, err := filepath.Rel(dir, path)
	if err != nil {
		return nil, err
	}
	f, err := root.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, &Error{File: path, Err: fmt.Errorf("cannot be opened within %s: %w", dir, errors.Unwrap(err))}
	}
	defer f.Close()
	if info, err := f.Stat(); err != nil || !info.Mode().IsRegular() {
		return nil, &Error{File: path, Err: errors.New("not a regular file")}
	}
	return io.ReadAll(io.LimitReader(f, MaxBytes+1))
}

// Text returns the contents of the file called name as UTF-8.
func Text(name string, data []byte) ([]byte, error) {
	if len(data) > MaxBytes {
		return nil, &Error{File: name, Err: fmt.Errorf("larger than the limit of %d bytes", MaxBytes)}
	}
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return nil, &Error{File: name, Err: err}
	}
	return text, nil
}

// parse picks the format by the name's extension.
func parse(name string, data []byte) (*Value, error) {
	text, err := Text(name, data)
	if err != nil {
		return nil, err
	}
	format := parseTOML
	switch strings.ToLower(filepath.Ext(name)) {
	case ".yaml", ".yml":
		format = parseYAML
	case ".json", ".jsonc":
		format = parseJSON
	}
	root, mistake := format(text)
	if mistake != nil {
		mistake.File = name
		return nil, mistake
	}
	return root, nil
}
