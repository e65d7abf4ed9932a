package policy

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// GitProtection covers every repository in a volume, wherever it is.
const GitProtection = "git"

// everyProtection lifts them all.
const everyProtection = "*"

// TopProtections are, by their names, the patterns at a volume's top that programs on the host run unasked.
var TopProtections = map[string][]string{
	"agentvm":      {"agentvm.toml", "agentvm.yaml", "agentvm.yml", "agentvm.json", "agentvm.jsonc", "agentvm.env"},
	"vscode":       {".vscode/tasks.json", ".vscode/settings.json", ".vscode/launch.json", ".vscode/mcp.json", "*.code-workspace"},
	"idea":         {".idea", ".run"},
	"zed":          {".zed"},
	"vim":          {".exrc", ".nvim.lua", ".nvimrc", ".lazy.lua"},
	"devcontainer": {".devcontainer", ".devcontainer.json"},
	"direnv":       {".envrc"},
	"mise": {
		"mise.toml", "mise.*.toml", ".mise.toml", ".mise.*.toml", "mise/config*.toml", "mise/conf.d", ".mise", ".rtx.toml", ".tool-versions",
		".config/mise.toml", ".config/mise.*.toml", ".config/mise",
	},
	"husky":    {".husky"},
	"mcp":      {".mcp.json"},
	"claude":   {".claude/settings.json", ".claude/settings.local.json", ".claude/hooks", ".claude/agents", ".claude/commands", ".claude/skills"},
	"codex":    {".codex"},
	"gemini":   {".gemini/settings.json", ".gemini/hooks", ".gemini/.env"},
	"cursor":   {".cursor/hooks.json", ".cursor/hooks", ".cursor/mcp.json"},
	"copilot":  {".github/hooks"},
	"opencode": {"opencode.json", "opencode.jsonc", ".opencode"},
}

// ProtectionNames returns those that a policy can lift.
func ProtectionNames() []string {
	return append([]string{GitProtection}, slices.Sorted(maps.Keys(TopProtections))...)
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

// TopSet returns the patterns of some protections below a directory, in lower case. Each setting's Name is its protection's.
func TopSet(dir string, protections []string) *PathSet {
	var ss Settings
	for _, name := range protections {
		for _, pattern := range TopProtections[name] {
			ss = append(ss, Setting{Name: name, Value: QuotePattern(strings.ToLower(dir)) + "/" + pattern})
		}
	}
	return NewPathSet(ss)
}
