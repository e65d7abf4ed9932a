// Package jsonfile reads and edits an agent's JSON files in a home directory. A sandbox can have
// written that directory, so no link leads out of it, and no file can block or exhaust the reader.
package jsonfile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/tidwall/gjson"
	"github.com/tidwall/pretty"
	"github.com/tidwall/sjson"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/agentvm/agentvm/internal/atomicfile"
)

// maxBytes is far above Claude Code's state file, which can reach some megabytes.
const maxBytes = 64 << 20

// File is one below a directory.
type File struct {
	Dir, Name string
	// Cipher is nil for a file that is plain JSON.
	Cipher Cipher
}

// Cipher is the way in which an agent encrypts a file.
type Cipher interface {
	Decrypt(stored []byte) ([]byte, error)
	Encrypt(text []byte) ([]byte, error)
}

// At returns the file that a path of the user's own leads to, through any links.
func At(path string) File {
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		path = resolved
	}
	return File{Dir: filepath.Dir(path), Name: filepath.Base(path)}
}

func (f File) String() string { return filepath.Join(f.Dir, f.Name) }

// Read returns the file's object, which is empty if there is no file. Comments are dropped. No error quotes the file.
func (f File) Read() (*Object, error) {
	data, err := f.contents()
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("read %s: %w", f, err)
	}
	return f.Parse(data)
}

// Parse is [File.Read] for contents that the caller has read.
func (f File) Parse(data []byte) (o *Object, err error) {
	if len(bytes.TrimSpace(data)) == 0 {
		return &Object{text: []byte("{}")}, nil
	}
	if f.Cipher != nil {
		data, err = f.Cipher.Decrypt(data)
	}
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", f, err)
	}
	data, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if data = bytes.TrimSpace(pretty.Spec(data)); err != nil || !json.Valid(data) || data[0] != '{' {
		return nil, fmt.Errorf("%s is not a JSON object", f)
	}
	return &Object{text: data}, nil
}

func (f File) contents() ([]byte, error) {
	root, err := os.OpenRoot(f.Dir)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	file, err := root.OpenFile(f.Name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() || info.Size() > maxBytes {
		return nil, fmt.Errorf("it is no regular file of up to %d MiB", maxBytes>>20)
	}
	return io.ReadAll(io.LimitReader(file, maxBytes))
}

// Edit replaces the file in one step, if change changes its object.
func (f File) Edit(change func(*Object)) error {
	o, err := f.Read()
	if err != nil {
		return err
	}
	before := pretty.Ugly(o.text)
	if change(o); o.err == nil && bytes.Equal(before, pretty.Ugly(o.text)) {
		return nil
	}
	return f.Write(o)
}

// Write replaces the file in one step, with one that only its owner can read. It removes the file for an empty object.
func (f File) Write(o *Object) error {
	data, err := o.Bytes()
	if err == nil && f.Cipher != nil {
		data, err = f.Cipher.Encrypt(data)
	}
	if err == nil {
		err = f.replace(data, o.IsEmpty())
	}
	if err != nil {
		return fmt.Errorf("write %s: %w", f, err)
	}
	return nil
}

func (f File) replace(data []byte, remove bool) error {
	root, err := os.OpenRoot(f.Dir)
	if err != nil {
		return err
	}
	defer root.Close()
	if remove {
		return root.RemoveAll(f.Name)
	}
	if err := root.MkdirAll(path.Dir(f.Name), 0o700); err != nil {
		return err
	}
	draft, err := atomicfile.CreateIn(root, f.Name, 0o600)
	if err != nil {
		return err
	}
	defer draft.Close()
	if err := keepOwner(root, f.Name, draft.File); err != nil {
		return err
	}
	return draft.CommitData(data)
}

// keepOwner gives a draft the owner of the file that it will replace. Under sudo, that file can be the user's own.
func keepOwner(root *os.Root, name string, draft *os.File) error {
	if info, err := root.Lstat(name); err == nil && os.Geteuid() == 0 {
		if stat, ok := info.Sys().(*syscall.Stat_t); ok && stat.Uid != 0 {
			return draft.Chown(int(stat.Uid), int(stat.Gid))
		}
	}
	return nil
}

// Object is a JSON object that keeps all that is not changed. Its paths are gjson's: keys joined by dots.
type Object struct {
	text []byte
	// err is the first failure of a change, which [File.Write] reports.
	err error
}

// Bytes returns the text of a file with the object. The layout stays as it is, since indenting would multiply a file's size by its depth.
func (o *Object) Bytes() ([]byte, error) { return append(slices.Clip(o.text), '\n'), o.err }

// IsEmpty reports whether the object has no members.
func (o *Object) IsEmpty() bool { return string(pretty.Ugly(o.text)) == "{}" }

// Key escapes a key for use in a path.
func Key(name string) string { return gjson.Escape(name) }

// Get returns the value at a path, which need not exist.
func (o *Object) Get(path string) gjson.Result { return gjson.GetBytes(o.text, path) }

// maxStrings is far above the length of any list that agentvm reads.
const maxStrings = 4096

// Strings returns the strings in the array at a path, up to [maxStrings].
func (o *Object) Strings(path string) []string {
	list := []string{}
	if array := o.Get(path); array.IsArray() {
		array.ForEach(func(_, item gjson.Result) bool {
			list = append(list, item.Str)
			return len(list) < maxStrings
		})
	}
	return list
}

// Value is what [Set] can store.
type Value interface {
	string | bool | int64 | []string
}

// Set stores a value, and makes the objects on the way to it.
func Set[T Value](o *Object, path string, value T) {
	if o.err == nil {
		o.text, o.err = sjson.SetBytes(o.text, path, value)
	}
}

// SetDefault is [Set], unless the path has a value.
func SetDefault[T Value](o *Object, path string, value T) {
	if !o.Get(path).Exists() {
		Set(o, path, value)
	}
}

// Delete removes the values at some paths, where there are any.
func (o *Object) Delete(paths ...string) {
	for _, path := range paths {
		if o.err == nil {
			o.text, o.err = sjson.DeleteBytes(o.text, path)
		}
	}
}
