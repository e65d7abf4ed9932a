package providers

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/pelletier/go-toml/v2"
	"github.com/tailscale/hujson"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/policy/configfile"
)

// Table is a part of an agent's settings file. Those have no schema that agentvm could know in full.
type Table = map[string]any

// Patch is a change to a settings file in the guest's home. It holds no credential.
type Patch struct {
	// Path is relative to the home, and Source is the user's own copy of the file.
	Path, Source string
	// Settings are merged into the file with [Merge].
	Settings Table
}

// Merge lays the settings of patch over those of base. A nil value removes a setting.
func Merge(base, patch Table) Table {
	if base == nil {
		base = Table{}
	}
	for name, setting := range patch {
		switch setting := setting.(type) {
		case nil:
			delete(base, name)
		case Table:
			base[name] = Merge(table(base, name), setting)
		default:
			base[name] = setting
		}
	}
	return base
}

// table returns the table at a path, or nil.
func table(t Table, path ...string) Table {
	for _, name := range path {
		t, _ = t[name].(Table)
	}
	return t
}

// text returns a setting that is a string, a number or a switch, and otherwise "".
func text(t Table, name string) string {
	switch setting := t[name].(type) {
	case string, bool, int64, json.Number:
		return fmt.Sprint(setting)
	}
	return ""
}

// ParseSettings parses a settings file as TOML if its name says so, and otherwise as JSON with comments.
// Its errors never quote the file.
func ParseSettings(name string, data []byte) (settings Table, err error) {
	if data, err = configfile.Text(name, data); err != nil {
		return nil, err
	}
	if filepath.Ext(name) == ".toml" {
		if toml.Unmarshal(data, &settings) != nil {
			return nil, errors.New("it is not valid TOML")
		}
		return settings, nil
	}
	return parseJSON(data)
}

// settingsDir returns the directory that a variable of the host's names, or else one below the home.
func (r *resolver) settingsDir(variable, inHome string) string {
	r.routing[variable] = r.host[variable]
	dir, _ := filepath.Abs(cmp.Or(r.host[variable], filepath.Join("/", r.host["HOME"], inHome))) // the working directory has been found before
	return dir
}

// read returns nothing for a file that is not there.
func (r *resolver) read(path string) ([]byte, error) {
	info, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) || err == nil && !info.Mode().IsRegular() {
		return nil, nil
	}
	r.exposed[path] = r.Exposed(path)
	data, err := configfile.Read(path)
	if err != nil {
		return nil, errUnreadable(path, err)
	}
	return data, nil
}

func errUnreadable(path string, err error) error {
	return fmt.Errorf("%s may name the provider that your key is for, and cannot be read: %w; mend or remove it", path, err)
}

// readSettings returns an empty table for a file that is not there.
func (r *resolver) readSettings(path string) (Table, error) {
	data, err := r.read(path)
	if err != nil {
		return nil, err
	}
	settings, err := ParseSettings(path, data)
	if err != nil {
		return nil, errUnreadable(path, err)
	}
	return settings, nil
}

// inFile returns a setting of a file, and counts the file as used if it is set.
func (r *resolver) inFile(path, name, text string) value {
	v := value{name, text, policy.Source{Layer: policy.ProviderLayer, Place: path}}
	if text != "" {
		r.use(v)
	}
	return v
}

func parseJSON(data []byte) (settings Table, err error) {
	if len(bytes.TrimSpace(data)) == 0 {
		return nil, nil
	}
	data, err = hujson.Standardize(append(data, '\n'))
	decoder := json.NewDecoder(bytes.NewReader(data))
	if decoder.UseNumber(); err != nil || decoder.Decode(&settings) != nil {
		return nil, errors.New("it is not a valid JSON object")
	}
	return settings, nil
}
