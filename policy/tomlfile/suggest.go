package tomlfile

import (
	"fmt"
	"strings"

	"github.com/agnivade/levenshtein"
)

// Suggest returns `; did you mean "x"?` for the known word that is closest to
// word, or nothing if none is close.
func Suggest(word string, known []string) string {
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
	if best == "" {
		return ""
	}
	return fmt.Sprintf("; did you mean %q?", best)
}
