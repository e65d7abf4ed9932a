package writeback

import (
	"crypto/sha1" //nolint:gosec // only for the size of git's object ids
	"crypto/sha256"
	"io"
)

// This file lends the readers of git's formats to other packages.

// ConfigSetting is one setting of a git config. Its key is in lower case, but for a subsection.
type ConfigSetting struct{ Key, Value string }

// ConfigSettings reads a config as git does. With an error it returns the settings before the mistake.
func ConfigSettings(text string) (settings []ConfigSetting, err error) {
	entries, err := parseConfig(text)
	for _, e := range entries {
		settings = append(settings, ConfigSetting{e.key, e.value})
	}
	return settings, err
}

// VisitIndex calls visit with the path and the binary object id of each entry of the index in a git directory, as far as it can be read.
// An index does not say which hash it uses, so each is tried. With the wrong one the entries make no sense.
func VisitIndex(files Opener, gitDir string, file *io.SectionReader, visit func(path, id string)) {
	for _, hashSize := range []int{sha1.Size, sha256.Size} {
		if index, err := parseIndex(file, hashSize); err == nil {
			_ = index.each(files, gitDir, func(e indexEntry) { visit(string(e.name), e.id()) })
		}
	}
}
