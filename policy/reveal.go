package policy

import (
	"errors"
	"path"
	"strings"
)

// RevealPattern returns the files that a value of [KeyReveal] covers in the volume that is mounted at destination.
// As in .gitignore, a name applies at any depth, and a relative path starts at the top of each volume.
func RevealPattern(entry, destination string) string {
	switch {
	case path.IsAbs(entry), strings.HasPrefix(entry, anyParts+"/"):
		return entry
	case strings.Contains(entry, "/"):
		return path.Join(QuotePattern(destination), entry)
	}
	return anyParts + "/" + entry
}

func parseReveal(s string) (string, error) {
	if s = strings.TrimSpace(s); s == "" || s == "." || strings.HasPrefix(s, "~") || strings.Contains("/"+s+"/", "/../") {
		return "", errors.New("write a variable's name, a file's name, or its path from the project's top or from /")
	}
	_, err := ParsePattern(RevealPattern(s, "/"))
	return s, err
}
