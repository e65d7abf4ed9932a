package configfile

import (
	"fmt"
	"strings"

	"github.com/agnivade/levenshtein"
)

// Suggest returns `; did you mean "x"?` for the [Closest] word, or nothing.
func Suggest(word string, known []string) string {
	if best := Closest(word, known); best != "" {
		return fmt.Sprintf("; did you mean %q?", best)
	}
	return ""
}

// Closest returns the known word that is closest to word, or "" if none is close.
func Closest(word string, known []string) string {
	const maxEdits = 3
	word = strings.ToLower(strings.TrimSpace(word))
	best, fewest := "", min(maxEdits, len(word)/2)+1
	for _, candidate := range known {
		if len(word) > len(candidate)+maxEdits {
			continue
		}
		if edits := levenshtein.ComputeDistance(word, candidate); edits < fewest {
			best, fewest = candidate, edits
		}
	}
	return best
}
