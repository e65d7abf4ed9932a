package writeback

import (
	"path"
	"slices"
	"strings"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/policy/lazy"
	"github.com/agentvm/agentvm/runtime/share/writeback/callees"
)

// This file follows a CI config or a hook manager's to the scripts that it runs. It reads the host's version,
// which the guest cannot change.

// readConfig takes a protected file's name in the volume, and its place on the host.
func (f *reachFinder) readConfig(name, file, by string) {
	var inDocument func(string) callees.Found
	switch by {
	case policy.CIProtection, policy.PreCommitProtection, policy.LefthookProtection:
		inDocument = callees.InConfig
	case policy.HuskyProtection, policy.LintStagedProtection, policy.GitHooksProtection:
		inDocument = callees.InCommands
	default:
		return
	}
	switch text, name := f.host.Read(file), strings.ToLower(name); {
	case callees.IsYAML(name) && by == policy.GitHooksProtection:
		f.calls(callees.InConfig(text), file, by)
	case callees.IsYAML(name) || path.Ext(name) == ".json" || strings.HasPrefix(path.Base(name), ".") && strings.HasSuffix(name, "rc"):
		f.calls(inDocument(text), file, by)
	case callees.IsShell(name, text):
		f.calls(callees.InScript(text), file, by)
	}
}

// buildOutput is a path that an earlier step makes, as a guest's build does.
var buildOutput = lazy.Regexp(`(?:^|/)(?:(?:dist|out|target|\.next|\.output|\.tox|\.?venv|vendor/bin)/|(?:build|lib)/.*\.[cm]?js$|bin/activate$)`)

// calls covers what a file names. A path can start from the site, from the file's own directory, or from where the file goes.
// In the site, it is covered whether or not it exists.
func (f *reachFinder) calls(found callees.Found, caller, by string) {
	bases := []string{f.site, path.Dir(caller)}
	for _, dir := range found.Dirs {
		bases = append(bases, path.Join(f.site, dir), path.Join(path.Dir(caller), dir))
	}
	slices.Sort(bases)
	bases = slices.DeleteFunc(slices.Compact(bases), func(dir string) bool { return !policy.Within(f.site, dir) || f.host.Kind(dir) == Absent })
	for _, callee := range found.Callees {
		switch {
		case !f.isNew(caller, "call "+callee.Path):
		case callee.Kind == callees.ActionFile:
			f.call(path.Join(path.Dir(caller), callee.Path), callee.Kind, by)
		case callee.Kind == callees.Action:
			f.action(path.Join(f.site, callee.Path), by)
		case callee.Kind != callees.Config && (buildOutput().MatchString(callee.Path) || policy.InDependencies(callee.Path)):
		default:
			f.callFrom(bases, callee, by)
		}
	}
}

func (f *reachFinder) callFrom(bases []string, callee callees.Callee, by string) {
	place, pattern := callee.Path, ""
	if strings.Contains(place, "*") {
		place, pattern = path.Split(place)
	}
	places := []string{path.Join(f.site, place)}
	for _, base := range bases {
		if file := path.Join(base, place); base != f.site && f.host.Kind(Resolve(f.host, file)) != Absent {
			places = append(places, file)
		}
	}
	for _, file := range places {
		if pattern == "" {
			f.call(file, callee.Kind, by)
		} else if policy.Within(f.site, file) {
			f.callMatching(f.resolveAndPin(file, by), strings.ToLower(pattern), callee.Kind, by)
		}
	}
}

func (f *reachFinder) callMatching(dir, pattern string, kind callees.Kind, by string) {
	matches := func(below string) bool {
		ok, _ := path.Match("/"+pattern, below) // its only special character is *
		return ok
	}
	f.add(dir, by, func(below string, kind Kind) (string, bool) { return by, matches(below) || below == "" && kind == Link })
	for _, name := range f.host.List(dir) {
		if matches("/" + strings.ToLower(name)) {
			f.call(dir+"/"+name, kind, by)
		}
	}
}

// call covers one file, and what that runs.
func (f *reachFinder) call(named string, kind callees.Kind, by string) {
	if !policy.Within(f.site, named) || !f.isNew(named, "callee") {
		return
	}
	file := Resolve(f.host, named)
	text := f.host.Read(file)
	isBuilt, isData := text == "" || strings.Contains(text, "\x00"), !strings.HasPrefix(text, "#!")
	if f.host.Kind(file) == Dir || kind == callees.Program && isBuilt || kind == callees.Command && isData {
		return
	}
	f.add(f.resolveAndPin(named, by), by, whole(by))
	if kind == callees.Config {
		f.calls(callees.InConfig(text), file, by)
	} else if callees.IsShell(file, text) {
		f.calls(callees.InScript(text), file, by)
	}
}

// action covers a local action's directory. Of one that is the whole project, it covers the files that the action names.
func (f *reachFinder) action(named, by string) {
	if !policy.Within(f.site, named) || !f.isNew(named, "action") {
		return
	}
	dir := f.resolveAndPin(named, by)
	if !policy.Within(dir, f.site) {
		f.add(dir, by, func(below string, _ Kind) (string, bool) { return by, !policy.InDependencies(below) })
	}
	for _, name := range []string{"action.yml", "action.yaml"} {
		f.call(dir+"/"+name, callees.Config, by)
	}
}
