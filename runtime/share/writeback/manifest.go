package writeback

import (
	"encoding/json"
	"io"
	"maps"
	"path"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/policy/lazy"
	"github.com/agentvm/agentvm/runtime/share/writeback/callees"
)

// Hook managers read their commands from package.json too. Only a change to those keys is held.

// manifestKeys returns the keys that are protected.
func (g *Guard) manifestKeys() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(policy.ManifestProtections)), func(key string) bool {
		return !slices.Contains(g.protections, policy.ManifestProtections[key])
	})
}

func (g *Guard) isManifest(file string) bool {
	switch strings.ToLower(path.Base(file)) {
	case "package.json", "package.yaml", "package.yml":
		return !policy.InDependencies(file) && !strings.Contains(file, "/.git/") && len(g.manifestKeys()) > 0
	}
	return false
}

func (g *Guard) classifyManifest(file string, kind Kind) Class {
	if !g.isManifest(file) {
		return Class{}
	}
	keys := g.manifestKeys()
	class := Class{By: policy.ManifestProtections[keys[0]], isConditional: true}
	if slices.Contains(g.protections, policy.LintStagedProtection) {
		class.By = policy.LintStagedProtection // the most common of them
	}
	if kind == Link {
		return class
	}
	class.Harmless = func(before, after *io.SectionReader) bool {
		oldText, oldOK := textOf(before)
		text, ok := textOf(after)
		old, _ := hookSettings(file, oldText, keys) // a damaged file has none
		settings, known := hookSettings(file, text, keys)
		return oldOK && ok && known && (reflect.DeepEqual(old, settings) || g.addsNothing(file, old, keys) && g.addsNothing(file, settings, keys))
	}
	return class
}

// addsNothing reports whether a manifest has no settings, or those of one above it, as when a build copies that to dist.
// A script that they name by its path would be another file there.
func (g *Guard) addsNothing(file string, settings map[string]any, keys []string) bool {
	if len(settings) == 0 {
		return true
	}
	commands, err := json.Marshal(settings)
	isPath := func(c callees.Callee) bool { return !strings.HasPrefix(c.Path, "@") } // that is a package's name
	if err != nil || slices.ContainsFunc(callees.InCommands(string(commands)).Callees, isPath) {
		return false
	}
	return slices.ContainsFunc(append(sitesOver(file), ""), func(dir string) bool {
		other := dir + "/" + path.Base(file)
		inherited, _ := hookSettings(other, g.host.Read(g.top+other), keys) // a damaged file has none
		return other != file && reflect.DeepEqual(inherited, settings)
	})
}

// conflict is one that git has marked in a file. It has our lines and theirs, and may have the ancestor's between them.
var conflict = lazy.Regexp(`(?ms)^<{7} [^\n]*\n(.*?)^(?:\|{7} [^\n]*\n.*?^)?={7}\r?\n(.*?)^>{7} [^\n]*$`)

// hookSettings returns a manifest's values for some keys. A package.json with conflicts has those on which both sides agree.
func hookSettings(file, text string, keys []string) (settings map[string]any, known bool) {
	if !callees.IsYAML(file) && strings.Contains(text, "<<<<<<< ") {
		// A parser that allows comments cannot read such a text either, if its sides are strict JSON.
		ours, theirs := conflict().ReplaceAllString(text, "$1"), conflict().ReplaceAllString(text, "$2")
		settings, known = parseHookSettings(file, ours, keys)
		if others, _ := parseHookSettings(file, theirs, keys); json.Valid([]byte(ours)) && json.Valid([]byte(theirs)) && reflect.DeepEqual(settings, others) {
			return settings, known
		}
	}
	return parseHookSettings(file, text, keys)
}

// parseHookSettings finds none in a text that is malformed, unless a lenient parser might find one.
func parseHookSettings(file, text string, keys []string) (settings map[string]any, known bool) {
	decode := json.Unmarshal
	if callees.IsYAML(file) {
		decode = yaml.Unmarshal
	}
	if decode([]byte(strings.TrimPrefix(text, "\ufeff")), &settings) != nil {
		return map[string]any{}, !strings.ContainsAny(text, "\\\x00") && !slices.ContainsFunc(keys, func(key string) bool { return strings.Contains(text, key) })
	}
	kept := map[string]any{}
	for _, key := range keys {
		if value, ok := settings[key]; ok {
			kept[key] = value
		}
	}
	return kept, true
}

// followManifest covers all of a file that is a manifest through a link, and the scripts that a manifest's hooks run.
func (f *reachFinder) followManifest(named string) {
	keys, file := f.manifestKeys(), named
	if by := policy.ManifestProtections[keys[0]]; f.host.Kind(named) == Link {
		file = f.resolveAndPin(named, by)
		if !f.isManifest(strings.TrimPrefix(file, f.top)) && f.host.Kind(file) != Dir {
			f.add(file, by, whole(by))
		}
	}
	text := f.host.Read(file)
	if f.site == "" || !slices.ContainsFunc(keys, func(key string) bool { return strings.Contains(text, key) }) {
		return
	}
	settings, _ := hookSettings(named, text, keys)
	for key, value := range settings {
		if commands, err := json.Marshal(value); err == nil {
			f.calls(callees.InCommands(string(commands)), file, policy.ManifestProtections[key])
		}
	}
}
