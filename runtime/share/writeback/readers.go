package writeback

import (
	"crypto/sha1" //nolint:gosec // only for the size of git's object ids
	"crypto/sha256"
	"io"
	"iter"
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

// IndexEntries yields the path and the binary object id of each entry of a git index, as far as it can be read.
// An index does not say which hash it uses, so each is tried. With the wrong one the entries make no sense, and end early.
func IndexEntries(file *io.SectionReader) iter.Seq2[string, string] {
	return func(yield func(path, id string) bool) {
		for _, hashSize := range []int{sha1.Size, sha256.Size} {
			r, _ := openIndex(file, hashSize)
			for ; r != nil && r.left > 0 && r.next(); r.left-- {
				if !yield(string(r.name), string(r.fixed[statBytes:statBytes+hashSize])) {
					return
				}
			}
			if r == nil || r.left == 0 {
				return
			}
		}
	}
}
