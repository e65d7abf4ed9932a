package launcher

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/agentvm/agentvm/policy"
)

// minIDPrefix keeps a short name from being taken for the start of another's id.
const minIDPrefix = 6

// Choose returns the sandbox that has a name, or an id that starts so. Without a name it is
// the only one that mounts dir, or else the only one there is.
func Choose(all []Sandbox, name, dir string) (Sandbox, error) {
	matches := slices.DeleteFunc(slices.Clone(all), func(s Sandbox) bool {
		if name == "" {
			return !slices.ContainsFunc(s.Mounts, func(source string) bool { return path.IsAbs(source) && policy.Within(source, dir) })
		}
		return name != s.Name && name != path.Base(s.Name) && (len(name) < minIDPrefix || !strings.HasPrefix(s.ID, name))
	})
	if name == "" && len(matches) == 0 {
		matches = all
	}
	switch {
	case len(matches) == 1:
		return matches[0], nil
	case len(all) == 0:
		return Sandbox{}, ErrNoneRunning
	case len(matches) == 0:
		return Sandbox{}, fmt.Errorf("no running sandbox is called %q; there are %s", name, list(all))
	}
	return Sandbox{}, fmt.Errorf("say which sandbox, with --sandbox NAME or ID: %s", list(matches))
}

// ErrNoneRunning is the error of choosing among no sandboxes.
var ErrNoneRunning = errors.New("no sandbox is running")

const maxListed = 20

func list(all []Sandbox) string {
	var names []string
	for i, s := range all {
		if i == maxListed {
			return fmt.Sprintf("%s and %d more", strings.Join(names, ", "), len(all)-i)
		}
		names = append(names, fmt.Sprintf("%s (%.12s)", s.Name, s.ID))
	}
	return strings.Join(names, ", ")
}
