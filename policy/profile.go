package policy

import (
	"cmp"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// Floor is the profile that grants nothing. Every policy stands on it.
const Floor = "untrusted"

//go:embed profiles/*.toml
var bundled embed.FS

// reservedProfiles are bundled names that this version cannot enforce.
var reservedProfiles = []string{"solitary", "desktop-app", "native-game"}

var profileName = regexp.MustCompile(`^[a-z0-9][a-z0-9_-]{0,62}$`)

// ParseProfileName checks a name, which can then never be a path.
func ParseProfileName(s string) (string, error) {
	name := strings.ToLower(s)
	if !profileName.MatchString(name) {
		return "", fmt.Errorf("%.100q is not a profile name, which has up to 63 letters, digits, - and _", s)
	}
	return name, nil
}

// Profiles finds profiles by name: the bundled ones, then a node's own.
type Profiles struct {
	// Dir holds a NAME.toml for each of the node's profiles.
	Dir string
	// Default is the profile of a policy that names none. Empty means [Floor].
	Default string
}

// Resolve lays p over its profile, that over its own, and so on down to the floor.
func (ps Profiles) Resolve(p Policy) (Policy, error) {
	p.Profile = cmp.Or(p.Profile, ps.Default, Floor)
	layers := []Policy{p}
	var seen []string
	for name := p.Profile; !slices.Contains(seen, Floor); {
		if slices.Contains(seen, name) {
			return Policy{}, fmt.Errorf("profile %q is based on itself: %s", name, strings.Join(append(seen, name), " -> "))
		}
		base, err := ps.load(name)
		if err != nil {
			return Policy{}, err
		}
		layers, seen = append(layers, base), append(seen, name)
		name = cmp.Or(base.Profile, Floor)
	}
	var resolved Policy
	for _, layer := range slices.Backward(layers) {
		resolved = layer.over(resolved)
	}
	return resolved, nil
}

func (ps Profiles) load(name string) (Policy, error) {
	name, err := ParseProfileName(name)
	if err != nil {
		return Policy{}, err
	}
	if data, err := bundled.ReadFile("profiles/" + name + ".toml"); err == nil {
		return Parse("profile "+name, data)
	}
	if slices.Contains(reservedProfiles, name) {
		return Policy{}, fmt.Errorf("profile %q is %w", name, ErrNotEnforced)
	}
	unknown := fmt.Errorf("unknown profile %q; the bundled ones are %s", name, strings.Join(bundledNames(), ", "))
	if ps.Dir == "" {
		return Policy{}, unknown
	}
	f, err := Load(filepath.Join(ps.Dir, name+".toml"))
	if errors.Is(err, fs.ErrNotExist) {
		return Policy{}, fmt.Errorf("%w, and the node's are in %s", unknown, ps.Dir)
	}
	if len(f.Filesystem.Read)+len(f.Filesystem.Write) > 0 {
		return Policy{}, fmt.Errorf("%s: a node profile cannot hold filesystem.read or filesystem.write; only the launcher mounts host paths", f.Path)
	}
	return f.Policy, err
}

func bundledNames() []string {
	files, _ := bundled.ReadDir("profiles") // embedded, so it is there
	names := make([]string, len(files))
	for i, f := range files {
		names[i] = strings.TrimSuffix(f.Name(), ".toml")
	}
	return names
}
