package secrets

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/runtime/secrets/scrub"
)

// File says that a volume holds a secret's value.
type File struct {
	Secret string
	// Path is within the volume, and "." if that is a single file.
	Path string
	// Origin is the same for every mount of one file of the host.
	Origin string
	// adopted files were not named by the policy, and set no variable.
	adopted bool
}

// Mirror is a copy of a volume with placeholders in it, which the guest gets in the
// volume's place. Its methods must not run concurrently.
type Mirror struct {
	// Path is the copy's, and Destination where the container has it.
	Path, Destination string
	Files             []File
	// Open returns the volume as it is now.
	Open func() (*os.File, error)

	// Origin starts that of each file which is found to hold a value.
	Origin string

	source, written files
}

// Read learns the values that the volume holds now, and returns their placeholders by
// name. With pin, those stay valid however often the files change.
func (m *Mirror) Read(v *Vault, pin bool) (map[string]string, error) {
	source, err := m.Open()
	if err != nil {
		return nil, err
	}
	defer source.Close()
	now, err := takeSnapshot(source)
	if err != nil {
		return nil, err
	}
	if m.source == nil {
		m.adopt(v, now)
	} else if !now.atomic {
		// Any other file could hold the next value before the secret's own does.
		updated := maps.Clone(m.source)
		for _, f := range m.Files {
			if current, ok := now.files[f.Path]; ok || !f.adopted {
				updated[f.Path] = current
			}
		}
		now.files = updated
	}
	placeholders := map[string]string{}
	for _, f := range m.Files {
		found := now.files[f.Path]
		value, err := policy.SecretValue(found.data)
		if found == (file{}) || found.mode.IsDir() {
			err = errors.New("is not a file there")
		}
		if err != nil && f.adopted {
			continue // it has become something else
		}
		placeholder := ""
		if err == nil {
			placeholder, err = v.add(f.Secret, f.Origin, value, pin)
		}
		if !f.adopted {
			placeholders[f.Secret] = placeholder
		}
		if err != nil {
			return nil, fmt.Errorf("the secret %s %w", f.Secret, err)
		}
	}
	m.source = now.files
	return placeholders, nil
}

// adopt takes each file that is just a known value for that secret's, so that its updates are hidden too.
func (m *Mirror) adopt(v *Vault, now snapshot) {
	for path, f := range now.files {
		value, _ := policy.SecretValue(f.data) // most are no secret
		if name := v.nameOf(value); name != "" && !slices.ContainsFunc(m.Files, func(f File) bool { return f.Path == path }) {
			m.Files = append(m.Files, File{Secret: name, Path: path, Origin: filepath.Join(m.Origin, path), adopted: true})
		}
	}
}

// Write brings the copy up to what was last read. The guest cannot write there, so
// no name in it is a link.
func (m *Mirror) Write(scrubber *scrub.Scrubber) error {
	if m.written == nil {
		m.written = files{}
	}
	for name, old := range m.written {
		if now, ok := m.source[name]; !ok || now.mode.IsDir() != old.mode.IsDir() {
			if err := os.RemoveAll(filepath.Join(m.Path, name)); err != nil {
				return err
			}
			delete(m.written, name)
		}
	}
	names := slices.DeleteFunc(slices.Sorted(maps.Keys(m.source)), func(name string) bool { return name == "." })
	for _, name := range append([]string{"."}, names...) {
		f := m.source[name]
		f.data = scrubber.String(f.data)
		if old, ok := m.written[name]; ok && old == f {
			continue
		}
		if err := m.put(name, f); err != nil {
			return err
		}
		m.written[name] = f
	}
	return nil
}

// put replaces a file at once, unless it is the mount itself.
func (m *Mirror) put(name string, f file) error {
	path := filepath.Join(m.Path, name)
	own := func(path string) error {
		if err := os.Chown(path, f.uid, f.gid); err != nil {
			return err
		}
		return os.Chmod(path, f.mode)
	}
	if f.mode.IsDir() {
		if err := os.MkdirAll(path, 0o700); err != nil {
			return err
		}
		return own(path)
	}
	draft := path
	if name != "." {
		draft = m.Path + ".new"
	}
	out, err := os.OpenFile(draft, os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer out.Close()
	if _, err := out.WriteString(f.data); err != nil {
		return err
	}
	if err := errors.Join(out.Truncate(int64(len(f.data))), out.Close()); err != nil {
		return err
	}
	if err := own(draft); err != nil {
		return err
	}
	return os.Rename(draft, path)
}
