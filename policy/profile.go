package policy

import (
	"cmp"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/agentvm/agentvm/policy/configfile"
)

const (
	// Floor is the profile that grants nothing. Every policy stands on it.
	Floor = "untrusted"
	// Unrestricted is the profile that leaves no restriction but the VM.
	Unrestricted = "container"
)

// Those in agents need the user's own settings, so a node does not know them. A user's profile of the same name, or with the same claim, comes first.
//
//go:embed profiles/*.toml agents/*.toml
var bundled embed.FS

var profileName = regexp.MustCompile(`^[a-z0-9][a-z0-9_-]{0,62}$`)

// ParseProfileName checks a name, which can then never be a path.
func ParseProfileName(s string) (string, error) {
	name := strings.ToLower(s)
	if !profileName.MatchString(name) {
		return "", fmt.Errorf("%.100q is not a profile name, which has up to 63 letters, digits, - and _", s)
	}
	return name, nil
}

// Profile is a policy with a name.
type Profile struct {
	Name string
	// Path is empty for a bundled one.
	Path string
	// Agent is set for a bundled one that is an agent's.
	Agent bool
	Text  []byte
	// Settings have not been expanded.
	Settings Settings
}

// Summary returns the first sentence of the comment that the profile starts with.
func (p Profile) Summary() string {
	var words []string
	for line := range strings.Lines(strings.TrimPrefix(string(p.Text), "\ufeff")) {
		comment := strings.TrimLeft(line, "#/")
		if comment == line {
			break
		}
		words = append(words, strings.Fields(comment)...)
	}
	sentence, _, _ := strings.Cut(strings.Join(words, " ")+" ", ". ")
	return strings.TrimSpace(sentence)
}

// Profiles are the directories that hold profiles, nearest first. The bundled
// ones come before them all.
type Profiles []string

// Chain returns a profile and those that it is based on, from the floor up.
func (ps Profiles) Chain(name string) ([]Profile, error) {
	var (
		chain []Profile
		names []string
	)
	for !slices.Contains(names, Floor) {
		if slices.Contains(names, name) {
			return nil, fmt.Errorf("profile %q is based on itself: %s", name, strings.Join(append(names, name), " -> "))
		}
		p, err := ps.Load(name)
		if err != nil {
			return nil, err
		}
		chain, names = append(chain, p), append(names, p.Name)
		name = cmp.Or(p.Settings.Last(KeyProfile).Value, Floor)
	}
	slices.Reverse(chain)
	return chain, nil
}

// Load returns one profile.
func (ps Profiles) Load(name string) (p Profile, err error) {
	if p.Name, err = ParseProfileName(name); err != nil {
		return p, err
	}
	source := Source{Layer: BundledLayer, Place: p.Name}
	if p.Text, err = bundled.ReadFile("profiles/" + p.Name + ".toml"); err != nil {
		if p.Path, err = ps.find(p.Name); err != nil {
			return p, err
		}
		source = Source{Layer: ProfileLayer, Place: cmp.Or(p.Path, p.Name)}
		if p.Agent = p.Path == ""; p.Agent {
			p.Text, err = bundled.ReadFile("agents/" + p.Name + ".toml")
		} else {
			p.Text, err = configfile.Read(p.Path)
		}
		if err != nil {
			return p, err
		}
	}
	p.Settings, err = Parse(source, p.Text)
	return p, err
}

// find returns no path for an agent's bundled profile.
func (ps Profiles) find(name string) (string, error) {
	for _, dir := range ps {
		if path, err := configfile.Find(dir, name, configfile.Extensions...); path != "" || err != nil {
			return path, err
		}
	}
	if slices.Contains(namesIn("agents"), name) {
		return "", nil
	}
	names, _, _ := ps.Names() // only for advice
	return "", fmt.Errorf("unknown profile %q%s", name, cmp.Or(configfile.Suggest(name, names),
		fmt.Sprintf("; the bundled ones are %s, and others go in %s", strings.Join(bundledNames(), ", "), strings.Join(ps, " or "))))
}

// Names returns the name of every profile, and a note on each file that is ignored.
// Its error is for the files whose names no profile can have.
func (ps Profiles) Names() (names []string, notes []Note, problems error) {
	names = append(bundledNames(), namesIn("agents")...)
	for _, dir := range ps {
		entries, err := os.ReadDir(dir)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, nil, err
		}
		for _, entry := range entries {
			extension := filepath.Ext(entry.Name())
			if !slices.Contains(configfile.Extensions, strings.ToLower(extension)) || strings.HasPrefix(entry.Name(), ".") {
				continue
			}
			file := Source{Layer: ProfileLayer, Place: filepath.Join(dir, entry.Name())}
			switch name, err := ParseProfileName(strings.TrimSuffix(entry.Name(), extension)); {
			case err != nil:
				problems = errors.Join(problems, file.Errorf("%w; rename the file", err))
			case slices.Contains(bundledNames(), name):
				notes = append(notes, file.Notef("ignored, because %s is a bundled profile; give it another name", name))
			case !slices.Contains(names, name):
				names = append(names, name)
			}
		}
	}
	return names, notes, problems
}

func bundledNames() []string { return namesIn("profiles") }

func namesIn(dir string) []string {
	files, _ := bundled.ReadDir(dir) // embedded, so it is there
	names := make([]string, len(files))
	for i, f := range files {
		names[i] = strings.TrimSuffix(f.Name(), ".toml")
	}
	return names
}
