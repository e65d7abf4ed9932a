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
	// TrustArgs, if it is set, returns the arguments with which it does not ask about some directories.
	TrustArgs func(dirs []string) []string
	// Settings are paths in a home that the user's are copied to. State are those that a worktree's home gets from its project's.
	Settings, State []string
	// Keys are the variables with which it can reach a model.
	Keys []string
	// LoginArgs have it sign in without a browser and exit. It is nil if only its first screens do that.
	LoginArgs []string
	// loginCommands start the arguments of all its commands that sign in.
	loginCommands [][]string
	prepare       func(Setup) error
}

var all = []Agent{
	{
		Name: "claude", Package: "@anthropic-ai/claude-code",
		// It will not skip its prompts as root unless it is told of a sandbox.
		Env:          []string{"IS_SANDBOX=1", "DISABLE_AUTOUPDATER=1", "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1"},
		UnaskingArgs: []string{"--dangerously-skip-permissions"},
		Settings:     []string{".claude/settings.json", ".claude/CLAUDE.md", ".claude/agents", ".claude/commands", ".claude/skills"},
		State:        []string{".claude.json"},
		Keys:         []string{"ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN"},
		LoginArgs:    []string{"auth", "login"}, loginCommands: [][]string{{"auth", "login"}},
		prepare: prepareClaude,
	},
	{
		Name: "codex", Package: "@openai/codex",
		// Unlike its flag for that, these hold for every subcommand.
		UnaskingArgs: []string{"-c", "approval_policy=never", "-c", "sandbox_mode=danger-full-access"},
		Settings:     []string{".codex/config.toml", ".codex/AGENTS.md", ".codex/prompts"},
		TrustArgs:    trustInCodex,
		Keys:         []string{"OPENAI_API_KEY", "CODEX_API_KEY"},
		LoginArgs:    []string{"login", "--device-auth"}, loginCommands: [][]string{{"login"}},
	},
	{
		Name: "opencode", Package: "opencode-ai",
		Env:         []string{"OPENCODE_DISABLE_AUTOUPDATE=true"},
		UnaskingEnv: []string{`OPENCODE_PERMISSION={"*":"allow"}`},
		Settings:    []string{".config/opencode/opencode.json", ".config/opencode/opencode.jsonc", ".config/opencode/AGENTS.md", ".config/opencode/agents", ".config/opencode/commands"},
		// It can hold the keys of providers that the host keeps no login for.
		State:     []string{".local/share/opencode/auth.json"},
		Keys:      []string{"ANTHROPIC_API_KEY", "OPENAI_API_KEY", "GEMINI_API_KEY"},
		LoginArgs: []string{"auth", "login"}, loginCommands: [][]string{{"auth", "login"}, {"providers", "login"}},
	},
	{
		Name: "gemini", Package: "@google/gemini-cli",
		// It then prints an address to open, and asks for the code.
		Env:          []string{"NO_BROWSER=true"},
		UnaskingArgs: []string{"--yolo", "--skip-trust"},
		Settings:     []string{".gemini/settings.json", ".gemini/GEMINI.md", ".gemini/commands"},
		Keys:         []string{"GEMINI_API_KEY"},
		prepare:      prepareGemini,
	},
	{
		Name: "copilot", Package: "@github/copilot",
		Env:         []string{"COPILOT_AUTO_UPDATE=false"},
		UnaskingEnv: []string{"COPILOT_ALLOW_ALL=true"},
		Settings:    []string{".copilot/settings.json", ".copilot/copilot-instructions.md", ".copilot/agents"},
		State:       []string{".copilot/config.json"},
		Keys:        []string{"COPILOT_GITHUB_TOKEN"},
		LoginArgs:   []string{"login", "--device-code"}, loginCommands: [][]string{{"login"}},
		prepare: prepareCopilot,
	},
}

// Find returns the agent of that name, or else the zero one.
func Find(name string) (Agent, bool) {
	if i := slices.IndexFunc(all, func(a Agent) bool { return a.Name == name }); i >= 0 {
		return all[i], true
	}
	return Agent{}, false
}

// SignsIn reports whether the agent's arguments are a command that signs in and then exits, so that no model is at work meanwhile.
func (a Agent) SignsIn(args []string) bool {
	if slices.ContainsFunc(args, func(arg string) bool { return slices.Contains([]string{"status", "help", "--help", "-h"}, arg) }) {
		return false
	}
	return slices.ContainsFunc(a.loginCommands, func(start []string) bool { return len(args) >= len(start) && slices.Equal(args[:len(start)], start) })
}

// Names returns those of all agents.
func Names() (names []string) {
	for _, a := range all {
		names = append(names, a.Name)
	}
	return names
}
