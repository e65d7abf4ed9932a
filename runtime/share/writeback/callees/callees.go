// Package callees finds the files of a project that a CI config, a hook manager's config or a shell script runs.
//
// It goes by the text alone, and takes only what is run by its path: ./ci/test.sh, or python tools/release.py.
// The files that a command is given to check or to build, as in pytest tests/ or make, are the project's own code.
package callees

import (
	"path"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// Kind says how a file is used.
type Kind uint8

// The kinds.
const (
	// Script has a name that shows it to be one, or is given to an interpreter.
	Script Kind = iota
	// Program may be a script, or something that an earlier step builds.
	Program
	// Command is a Program whose extension is not a script's, and that no shell is given. It may be data, as in require('./package.json').
	Command
	// Config is included by another.
	Config
	// Action is the directory of a local GitHub action.
	Action
	// ActionFile is what an action starts with, by its path in the action's directory.
	ActionFile
)

// Callee is a file that is run. Its path is relative, to a directory that the text may not tell.
// The last element of the path can have a * for any text.
type Callee struct {
	Path string
	Kind Kind
}

// Found is what a text names.
type Found struct {
	Callees []Callee
	// Dirs are those in which some of its commands run.
	Dirs []string
}

// InScript reads a shell script, or a Jenkinsfile.
func InScript(text string) (found Found) {
	found.script(text, 0)
	return found
}

// InCommands reads a JSON or YAML document in which every value is a command.
func InCommands(text string) Found { return inDocument(text, true) }

// InConfig reads a JSON or YAML document that has its commands under the usual keys, such as run and script.
func InConfig(text string) Found { return inDocument(text, false) }

// document is the state of a walk through YAML.
type document struct {
	Found
	allCommands bool
	// seen keeps aliases from multiplying the work.
	seen map[visit]bool
}

type visit struct {
	node *yaml.Node
	role role
}

// role is what a key makes of its values.
type role uint8

const (
	noRole role = iota
	commandRole
	dirRole
	includeRole
	usesRole
	runsRole
	actionFileRole
)

func inDocument(text string, allCommands bool) Found {
	d := document{allCommands: allCommands, seen: map[visit]bool{}}
	for decoder := yaml.NewDecoder(strings.NewReader(text)); ; {
		var root yaml.Node
		if decoder.Decode(&root) != nil {
			return d.Found // at the end, or at a mistake that stops its owner too
		}
		d.walk(&root, noRole)
	}
}

func (d *document) roleOf(key string, parent role) role {
	switch key {
	case "main", "pre", "post", "pre-entrypoint", "post-entrypoint", "entrypoint", "image":
		if parent == runsRole {
			return actionFileRole
		}
	case "<<":
		return parent
	}
	switch key {
	case "run", "script", "scripts", "command", "commands", "cmd", "entry", "entrypoint", "bash", "pwsh", "powershell", "filePath", "scriptPath",
		"install", "before_install", "after_success", "after_failure", "before_deploy", "after_deploy", "rc":
		return commandRole
	case "working-directory", "working_directory", "workingDirectory", "root", "dir":
		return dirRole
	case "include", "local", "template", "extends":
		return includeRole
	case "uses":
		return usesRole
	case "runs":
		return runsRole
	}
	if strings.HasSuffix(key, "_script") {
		return commandRole
	}
	return noRole
}

func (d *document) walk(node *yaml.Node, as role) {
	if d.seen[visit{node, as}] {
		return
	}
	d.seen[visit{node, as}] = true
	switch node.Kind {
	case yaml.AliasNode:
		d.walk(node.Alias, as)
	case yaml.MappingNode:
		for pair := range slices.Chunk(node.Content, 2) {
			d.walk(pair[len(pair)-1], d.roleOf(pair[0].Value, as))
		}
	case yaml.ScalarNode:
		d.value(node.Value, as)
	case yaml.DocumentNode, yaml.SequenceNode:
		for _, item := range node.Content {
			d.walk(item, as)
		}
	}
}

func (d *document) value(text string, as role) {
	switch {
	case as == commandRole || d.allCommands:
		d.script(text, 0)
	case as == dirRole:
		d.addDir(expansion().ReplaceAllString(text, unknown))
	case as == includeRole && IsYAML(text) && !strings.Contains(text, "://"):
		// GitLab's paths start with a slash.
		d.add(strings.ReplaceAll(strings.TrimPrefix(text, "/"), "*", unknown), Config)
	case as == usesRole && strings.HasPrefix(text, "./") && !IsYAML(text):
		d.Callees = append(d.Callees, Callee{path.Clean(text), Action})
	case as == actionFileRole && !strings.Contains(text, "://"):
		d.add(text, ActionFile)
	}
}

// IsYAML goes by a file's name.
func IsYAML(file string) bool { return hasExtension(file, ".yml", ".yaml") }

func hasExtension(file string, extensions ...string) bool {
	return slices.Contains(extensions, strings.ToLower(path.Ext(file)))
}

// relative drops a variable at a path's start, which usually has the project's directory or the script's own.
func relative(file string) (string, bool) {
	file = strings.TrimPrefix(file, unknown+"/")
	return path.Clean(file), file != "" && !path.IsAbs(file) && !strings.ContainsAny(file, "*?[\\\n~:")
}

func (f *Found) addDir(dir string) {
	if dir, ok := relative(dir); ok && !strings.Contains(dir, unknown) {
		f.Dirs = append(f.Dirs, dir)
	}
}

// add takes a name that is partly unknown only for a config or a shell script, and in a known directory.
func (f *Found) add(file string, kind Kind) {
	file, ok := relative(file)
	if dir := path.Dir(file); strings.Contains(file, unknown) {
		ok = ok && dir != "." && !strings.Contains(dir, unknown) && (kind == Config || hasExtension(file, shellExtensions...))
	}
	if ok && file != "." && (kind != Script || !testFile().MatchString(path.Base(file))) {
		f.Callees = append(f.Callees, Callee{strings.ReplaceAll(file, unknown, "*"), kind})
	}
}
