// Package agent knows the coding agents that `agentvm run` installs and starts. What each may do is in its profile.
package agent

import "slices"

// Agent is one of them.
type Agent struct {
	// Name is that of its program and its profile, and Package the one that npm has.
	Name, Package string
	// Env suits it to a sandbox.
	Env []string
	// UnaskingArgs and UnaskingEnv turn its permission prompts off.
	UnaskingArgs, UnaskingEnv []string
	// Settings are paths in a home that hold no sign-in, and SignIn those that do.
	Settings, SignIn []string
}

var all = []Agent{
	{
		Name: "claude", Package: "@anthropic-ai/claude-code",
		// It will not skip its prompts as root unless it is told of a sandbox.
		Env:          []string{"IS_SANDBOX=1", "DISABLE_AUTOUPDATER=1", "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1"},
		UnaskingArgs: []string{"--dangerously-skip-permissions"},
		Settings:     []string{".claude/settings.json", ".claude/CLAUDE.md", ".claude/agents", ".claude/commands", ".claude/skills"},
		SignIn:       []string{".claude/.credentials.json", ".claude.json"},
	},
	{
		Name: "codex", Package: "@openai/codex",
		// Unlike its flag for that, these hold for every subcommand.
		UnaskingArgs: []string{"-c", "approval_policy=never", "-c", "sandbox_mode=danger-full-access"},
		Settings:     []string{".codex/config.toml", ".codex/AGENTS.md", ".codex/prompts"},
		SignIn:       []string{".codex/auth.json"},
	},
	{
		Name: "opencode", Package: "opencode-ai",
		Env:         []string{"OPENCODE_DISABLE_AUTOUPDATE=true"},
		UnaskingEnv: []string{`OPENCODE_PERMISSION={"*":"allow"}`},
		Settings:    []string{".config/opencode/opencode.json", ".config/opencode/opencode.jsonc", ".config/opencode/AGENTS.md", ".config/opencode/agents", ".config/opencode/commands"},
		SignIn:      []string{".local/share/opencode/auth.json"},
	},
	{
		Name: "gemini", Package: "@google/gemini-cli",
		// It then prints an address to open, and asks for the code.
		Env:          []string{"NO_BROWSER=true"},
		UnaskingArgs: []string{"--yolo", "--skip-trust"},
		Settings:     []string{".gemini/settings.json", ".gemini/GEMINI.md", ".gemini/commands"},
		SignIn:       []string{".gemini/oauth_creds.json", ".gemini/google_accounts.json"},
	},
	{
		Name: "copilot", Package: "@github/copilot",
		Env:         []string{"COPILOT_AUTO_UPDATE=false"},
		UnaskingEnv: []string{"COPILOT_ALLOW_ALL=true"},
		Settings:    []string{".copilot/settings.json", ".copilot/copilot-instructions.md", ".copilot/agents"},
		SignIn:      []string{".copilot/config.json"},
	},
}

// Find returns the agent of that name, or else the zero one.
func Find(name string) (Agent, bool) {
	if i := slices.IndexFunc(all, func(a Agent) bool { return a.Name == name }); i >= 0 {
		return all[i], true
	}
	return Agent{}, false
}

// Names returns those of all agents.
func Names() (names []string) {
	for _, a := range all {
		names = append(names, a.Name)
	}
	return names
}
