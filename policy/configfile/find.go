package configfile

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Find returns the path of the file in dir that is called stem and has one of the
// extensions, or "". A second such file is an error, and so is one whose name is
// in other letter case, because nobody must count on a file that is not read.
func Find(dir, stem string, extensions ...string) (string, error) {
	var names []string
	for _, extension := range extensions {
		if _, err := os.Lstat(filepath.Join(dir, stem+extension)); err == nil {
			names = append(names, stem+extension)
		} else if os.IsPermission(err) {
			return "", err
		}
	}
	entries, _ := os.ReadDir(dir) // a directory on the way may be closed to listing
	for _, entry := range entries {
		lower := strings.ToLower(entry.Name())
		if extension, ok := strings.CutPrefix(lower, stem); ok && lower != entry.Name() && slices.Contains(extensions, extension) {
			return "", &Error{File: filepath.Join(dir, entry.Name()), Err: fmt.Errorf("rename it to %s, in lower case", lower)}
		}
	}
	switch len(names) {
	case 0:
		return "", nil
	case 1:
		return filepath.Join(dir, names[0]), nil
	}
	return "", &Error{File: dir, Err: fmt.Errorf("has both %s; keep one", strings.Join(names, " and "))}
}
