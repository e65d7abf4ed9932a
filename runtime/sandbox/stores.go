package sandbox

import (
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/policy/layers"
)

// storeIn returns the patterns that cover one of the node's stores in a volume. No policy lets a guest
// near them: with a template it would run in every later sandbox, and a journal has other projects' files and steers an undo.
func storeIn(storeDir, destination, hostPath string, table mountTable, volume place) (patterns []string) {
	cover := func(top, store string) {
		switch {
		case policy.Within(top, store):
			patterns = append(patterns, policy.QuotePattern(path.Join(destination, strings.TrimPrefix(store, top))))
		case policy.Within(store, top):
			patterns = append(patterns, policy.QuotePattern(destination))
		}
	}
	// By the name too, since a link on the way could be replaced.
	resolved := layers.Resolve(storeDir)
	cover(hostPath, storeDir)
	cover(hostPath, resolved)
	// And by the place, which a bind mount shows under another path.
	for dir := range layers.Upward(resolved) {
		existing, err := os.OpenFile(dir, unix.O_PATH, 0)
		if err != nil {
			continue
		}
		found, err := table.places(existing)
		if existing.Close(); err == nil && found[0].major == volume.major && found[0].minor == volume.minor {
			cover(volume.path, path.Join(found[0].path, strings.TrimPrefix(resolved, dir)))
		}
		break
	}
	slices.Sort(patterns)
	return slices.Compact(patterns)
}
