package policy

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"sync"
)

// The protections that go by more than names.
const (
	// GitProtection also covers every repository in a volume, wherever it is.
	GitProtection = "git"
	// CIProtection and the hook managers' also cover the scripts that their configs run.
	CIProtection         = "ci"
	HuskyProtection      = "husky"
	PreCommitProtection  = "pre-commit"
	LefthookProtection   = "lefthook"
	LintStagedProtection = "lint-staged"
	// GitHooksProtection is that of the less common hook managers.
	GitHooksProtection = "git-hooks"
)

// everyProtection lifts them all.
const everyProtection = "*"

// protectedNames has each protection's files, which programs on the host or in CI run or obey unasked.
// The patterns are in lower case, with spaces between them, and braces list alternatives.
var protectedNames = map[string]string{
	GitProtection:  ".gitmodules .lfsconfig",
	"agentvm":      "agentvm.{toml,yaml,yml,json,jsonc,env}",
	"vscode":       ".vscode/{tasks,settings,launch,mcp}.json *.code-workspace",
	"idea":         ".idea *.run.xml",
	"zed":          ".zed",
	"vim":          ".exrc .nvim.lua .nvimrc .lazy.lua",
	"devcontainer": ".devcontainer .devcontainer.json",
	"direnv":       ".envrc",
	"mise":         "{,.,.config/}mise{,.*}.toml mise/config*.toml mise/conf.d .mise .config/mise .rtx.toml .tool-versions",
	"mcp":          ".mcp.json",
	"claude":       ".claude/{settings.json,settings.local.json,hooks,agents,commands,skills}",
	"codex":        ".codex",
	"gemini":       ".gemini/{settings.json,hooks,.env}",
	"cursor":       ".cursor/{hooks.json,hooks,mcp.json}",
	"copilot":      ".github/hooks",
	"opencode":     "opencode.{json,jsonc} .opencode",

	HuskyProtection:      ".husky .huskyrc .huskyrc.* husky.config.{js,cjs}",
	PreCommitProtection:  ".pre-commit-config.{yaml,yml} prek.toml",
	LefthookProtection:   "{,.,.config/}lefthook{,-local}.{yml,yaml,toml,json,jsonc} {.,.config/}lefthook{,-local} .lefthookrc",
	LintStagedProtection: ".lintstagedrc .lintstagedrc.* lint-staged.config.{js,cjs,mjs,ts,cts,mts} {,.}nano-staged.{js,cjs,mjs,json} .nanostagedrc",
	GitHooksProtection: ".githooks .git-hooks {,.}simple-git-hooks.{js,cjs,mjs,json} {.,.local-}overcommit.yml .cargo-husky {,.}rusty-hook.toml " +
		"{,.config/}hk{,.local}.pkl captainhook{,.config}.json grumphp{,.dist}.{yml,yaml} grumphp.{yml,yaml}.dist " +
		".commitlintrc .commitlintrc.* commitlint.config.{js,cjs,mjs,ts,cts,mts}",

	CIProtection: ".{github,gitea,forgejo}/{workflows,actions} .github/scripts .github/dependabot.{yml,yaml} *.gitlab-ci.yml .gitlab/ci " +
		".circleci .buildkite .travis.yml {,.}azure-pipelines{*.yml,*.yaml} .azure-pipelines bitbucket-pipelines.yml jenkinsfile *.jenkinsfile " +
		".drone.{yml,yaml,star,jsonnet} .woodpecker{,.yml,.yaml} .cirrus.{yml,star} {,.}appveyor.yml {cloudbuild,buildspec}.{yml,yaml} " +
		".semaphore .teamcity .tekton",
}

// ManifestProtections has the keys of a package.json that hook managers read, and the protection of each.
var ManifestProtections = map[string]string{
	"husky": HuskyProtection, "lint-staged": LintStagedProtection, "nano-staged": LintStagedProtection,
	"simple-git-hooks": GitHooksProtection, "gitHooks": GitHooksProtection, "pre-commit": GitHooksProtection, "precommit": GitHooksProtection,
	"pre-push": GitHooksProtection, "commitlint": GitHooksProtection,
}

// ProtectionNames returns those that a policy can lift.
func ProtectionNames() []string {
	others := slices.DeleteFunc(slices.Sorted(maps.Keys(protectedNames)), func(name string) bool { return name == GitProtection })
	return append([]string{GitProtection}, others...)
}

func parseProtection(s string) (string, error) {
	if name := strings.ToLower(s); name == everyProtection || slices.Contains(ProtectionNames(), name) {
		return name, nil
	}
	return "", fmt.Errorf("%.40q is not *, or one of %s", s, strings.Join(ProtectionNames(), ", "))
}

// Protections returns the names of those that are in force.
func (f Filesystem) Protections() []string {
	return slices.DeleteFunc(ProtectionNames(), func(name string) bool {
		return slices.Contains(f.Lifted, name) || slices.Contains(f.Lifted, everyProtection)
	})
}

func expandBraces(pattern string) (patterns []string) {
	before, rest, ok := strings.Cut(pattern, "{")
	if !ok {
		return []string{pattern}
	}
	choices, after, _ := strings.Cut(rest, "}")
	for choice := range strings.SplitSeq(choices, ",") {
		patterns = append(patterns, expandBraces(before+choice+after)...)
	}
	return patterns
}

// ProtectedNames finds the protection that covers a path by its names alone. Those count at any depth outside dependency
// directories, in any letter case. Its methods take paths from a volume's top, which start with a slash.
type ProtectedNames struct{ set func() *PathSet }

// volumeTop stands for a volume's top in the patterns.
const volumeTop = "/top"

// NamesOf returns the names of some protections. They are indexed at their first use.
func NamesOf(protections []string) ProtectedNames {
	set, _ := nameSets.LoadOrStore(strings.Join(protections, " "), sync.OnceValue(func() *PathSet { return indexNames(protections) }))
	return ProtectedNames{set.(func() *PathSet)}
}

// nameSets lets a sandbox's volumes share one index.
var nameSets sync.Map

func indexNames(protections []string) *PathSet {
	var ss Settings
	for _, name := range protections {
		for patterns := range strings.FieldsSeq(protectedNames[name]) {
			for _, pattern := range expandBraces(patterns) {
				ss = append(ss, Setting{Name: name, Value: volumeTop + "/**/" + pattern})
			}
		}
	}
	return NewPathSet(ss)
}

// ownPart returns the start of a path in which names count. That ends with a dependency directory, or with git's refs,
// where a branch can have any name.
func ownPart(file string) string {
	for InDependencies(file) {
		file = path.Dir(file)
	}
	if gitDir := strings.Index(file, "/.git/"); gitDir >= 0 {
		if refs := strings.Index(file[gitDir:], "/refs/"); refs >= 0 {
			file = file[:gitDir+refs+len("/refs")]
		}
	}
	return volumeTop + strings.ToLower(file)
}

// Covering returns the protection of a file, or of all that is in a directory.
func (n ProtectedNames) Covering(file string) (protection string, ok bool) {
	s, ok := n.set().Find("/", ownPart(file))
	return s.Name, ok
}

// Leading is Covering, and also finds a name such as .vscode, which only leads to covered ones.
func (n ProtectedNames) Leading(file string) (protection string, ok bool) {
	own := ownPart(file)
	s, ok := n.set().Find("/", own)
	if !ok && own != volumeTop {
		s, ok = n.set().Ahead("/", own)
	}
	return s.Name, ok
}

// Alike reports whether the same names are sure to be protected in two directories.
func (n ProtectedNames) Alike(a, b string) bool {
	ordinary := func(dir string) (counts, ok bool) {
		_, leads := n.Leading(dir)
		counts = ownPart(dir+"/name") == volumeTop+strings.ToLower(dir)+"/name"
		return counts, !leads && (!counts || !LeadsToDependencies(path.Base(dir)) && !strings.Contains(dir+"/", "/.git/"))
	}
	countsInA, okA := ordinary(a)
	countsInB, okB := ordinary(b)
	return n.set().IsEmpty() || okA && okB && countsInA == countsInB
}
