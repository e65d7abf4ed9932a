package receipt

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/agentvm/agentvm/runtime/audit"
)

// HiddenFile is one whose credentials the sandbox did not get.
type HiddenFile struct {
	Path string `json:"path"`
	// Names are those of its masked variables and settings. A file that was denied whole has none.
	Names []string `json:"names,omitempty"`
}

func (t *Tally) addHidden(d audit.Decision) {
	i := slices.IndexFunc(t.Hidden, func(f HiddenFile) bool { return f.Path == d.Destination })
	if i < 0 && len(t.Hidden) == maxNamed {
		return
	}
	if i < 0 {
		i, t.Hidden = len(t.Hidden), append(t.Hidden, HiddenFile{Path: d.Destination})
	}
	for name := range strings.SplitSeq(d.Secret, ",") {
		if file := &t.Hidden[i]; name != "" && len(file.Names) < maxNamed && !slices.Contains(file.Names, name) {
			file.Names = append(file.Names, name)
		}
	}
}

// maxShown is how many files, and how many names in each, the line for a person has.
const maxShown = 4

func someOf(all []string, separator string) string {
	if len(all) <= maxShown {
		return strings.Join(all, separator)
	}
	return fmt.Sprintf("%s and %d more", strings.Join(all[:maxShown], separator), len(all)-maxShown)
}

// describeHidden takes at least one file.
func describeHidden(files []HiddenFile) string {
	var parts []string
	for _, f := range files {
		part := shortPath(f.Path)
		if len(f.Names) > 0 {
			part = someOf(f.Names, ", ") + " in " + part
		}
		parts = append(parts, fmt.Sprintf("%.300s", part))
	}
	return fmt.Sprintf("hid %s. `--secret NAME=HOST` lets the sandbox use a token unseen, and `--reveal NAME` shows it a variable or a file", someOf(parts, "; "))
}

// shortPath returns a file's name after that of its directory.
func shortPath(file string) string { return path.Join(path.Base(path.Dir(file)), path.Base(file)) }
