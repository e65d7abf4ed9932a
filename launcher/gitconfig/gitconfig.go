// Package gitconfig reads the settings that the user's git has in a repository, and says which of them a sandbox's git needs.
package gitconfig

import (
	"context"
	"path/filepath"
	"slices"
	"strings"

	"github.com/agentvm/agentvm/policy/hosttool"
)

// Setting is one line of a config.
type Setting struct {
	// Local is set if it is the repository's own, and not the user's or the system's.
	Local bool
	// Origin is the file that has it, which may be relative to the repository's top.
	Origin string
	// Key is in lower case, but for a subsection.
	Key, Value string
}

// Config has settings in git's order, in which the last one counts.
type Config []Setting

// Read returns the settings in force in a directory. Git runs no program to list them.
func Read(ctx context.Context, tools hosttool.Runner, dir string) (Config, error) {
	output, err := tools.Output(ctx, nil, "git", "-C", dir, "config", "--list", "--includes", "--null", "--show-scope", "--show-origin")
	var config Config
	for fields := range slices.Chunk(strings.Split(string(output), "\x00"), 3) {
		if len(fields) == 3 {
			s := parseSetting(fields[2])
			s.Local, s.Origin = fields[0] == "local" || fields[0] == "worktree", strings.TrimPrefix(fields[1], "file:")
			config = append(config, s)
		}
	}
	return config, err
}

// Parse reads the output of `git config --list --null`.
func Parse(output string) (config Config) {
	for text := range strings.SplitSeq(output, "\x00") {
		if text != "" {
			config = append(config, parseSetting(text))
		}
	}
	return config
}

func parseSetting(text string) Setting {
	key, value, hasValue := strings.Cut(text, "\n")
	if !hasValue {
		value = "true"
	}
	return Setting{Key: key, Value: value}
}

// Get returns a key's value, or "".
func (c Config) Get(key string) string {
	for _, s := range slices.Backward(c) {
		if s.Key == key {
			return s.Value
		}
	}
	return ""
}

// Scope returns either the repository's own settings, or the others.
func (c Config) Scope(local bool) Config {
	return slices.DeleteFunc(slices.Clone(c), func(s Setting) bool { return s.Local != local })
}

// Outside returns the settings that a sandbox's git may not find by itself: all but those in the repository's own files.
func (c Config) Outside() Config {
	return slices.DeleteFunc(slices.Clone(c), func(s Setting) bool { return s.Local && filepath.IsLocal(s.Origin) })
}

// Subsections returns those of a section, such as the names of the filters or the remotes.
func (c Config) Subsections(section string) (names []string) {
	for _, s := range c {
		if rest, ok := strings.CutPrefix(s.Key, section+"."); ok && strings.Contains(rest, ".") {
			names = append(names, rest[:strings.LastIndex(rest, ".")])
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// contentKeys decide what git stores of a file, or what a command removes. They name no program and no file.
var contentKeys = []string{
	"core.autocrlf", "core.eol", "core.safecrlf", "core.checkroundtripencoding", "core.filemode", "core.symlinks", "core.ignorecase",
	"core.whitespace", "apply.whitespace", "merge.renormalize", "i18n.commitencoding", "clean.requireforce",
	"gc.pruneexpire", "gc.reflogexpire", "gc.reflogexpireunreachable", "gc.worktreepruneexpire", "gc.auto",
}

// ForContents returns the settings that another git must share, if it is to store and remove the same as the user's.
func (c Config) ForContents() Config {
	return slices.DeleteFunc(slices.Clone(c), func(s Setting) bool { return !slices.Contains(contentKeys, s.Key) })
}

var (
	quoteValue      = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)
	quoteSubsection = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", "")
)

// String returns the text of a config file.
func (c Config) String() string {
	var text strings.Builder
	previous := ""
	for _, s := range c {
		last := strings.LastIndex(s.Key, ".")
		header := s.Key[:last]
		if section, subsection, ok := strings.Cut(header, "."); ok {
			header = section + ` "` + quoteSubsection.Replace(subsection) + `"`
		}
		if header != previous {
			text.WriteString("[" + header + "]\n")
		}
		text.WriteString("\t" + s.Key[last+1:] + ` = "` + quoteValue.Replace(s.Value) + "\"\n")
		previous = header
	}
	return text.String()
}

// Add appends a setting.
func (c *Config) Add(key, value string) { *c = append(*c, Setting{Key: key, Value: value}) }

// LFS is the name of Git LFS's filter.
const LFS = "lfs"

// HasFilter reports whether a filter has a command for a direction, which is "clean" or "smudge", that can change a file.
func (c Config) HasFilter(name, direction string) bool {
	command := strings.TrimSpace(c.Get("filter." + name + "." + direction))
	return c.Get("filter."+name+".process") != "" || command != "" && command != "cat"
}
