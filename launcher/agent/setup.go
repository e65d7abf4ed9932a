package agent

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/agentvm/agentvm/launcher/box"
	"github.com/agentvm/agentvm/launcher/jsonfile"
	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/policy/signin"
)

// Setup is what an agent's first screens would ask for.
type Setup struct {
	// Home is the sandbox's, as a directory of the host.
	Home string
	// HostEnv holds the user's variables. It is nil if the user's settings are not to be copied.
	HostEnv []string
	// Trusted are the directories that the agent is not to ask about. There are none while its prompts are on.
	Trusted []string
	// Env holds the session's variables, with placeholders for secrets.
	Env    []string
	Logins []*signin.Flow
	// HasCredential is set if the agent has any way to reach a model, and SigningIn if the session is for a new login.
	HasCredential, SigningIn bool
}

// Prepare answers the agent's first screens in its home, so that it opens at its prompt. A choice that was made in the sandbox stays.
func (a Agent) Prepare(s Setup) error {
	if a.prepare == nil {
		return nil
	}
	return a.prepare(s)
}

// hostFile returns the object in one of the agent's files on the host, which is empty if there is none to read.
func (s Setup) hostFile(dirVariable, name string) *jsonfile.Object {
	dir := box.Getenv(s.HostEnv, dirVariable)
	if !filepath.IsAbs(dir) {
		dir = box.Getenv(s.HostEnv, "HOME")
	}
	if filepath.IsAbs(dir) {
		if o, err := jsonfile.At(filepath.Join(dir, name)).Read(); err == nil {
			return o
		}
	}
	return &jsonfile.Object{}
}

// claudeKeyID is how Claude Code names a key that its user has approved or declined.
func claudeKeyID(key string) string { return key[max(len(key)-20, 0):] }

func prepareClaude(s Setup) error {
	const state, approved, rejected = ".claude.json", "customApiKeyResponses.approved", "customApiKeyResponses.rejected"
	host := s.hostFile("CLAUDE_CONFIG_DIR", state)
	settings, settingsErr := jsonfile.File{Dir: s.Home, Name: ".claude/settings.json"}.Read()
	return jsonfile.File{Dir: s.Home, Name: state}.Edit(func(o *jsonfile.Object) {
		// Without a credential, its first screens are the way to sign in.
		if s.HasCredential {
			jsonfile.Set(o, "hasCompletedOnboarding", true)
		}
		for _, name := range []string{"theme", "editorMode", "lastOnboardingVersion", "lastReleaseNotesSeen"} {
			if value := host.Get(name).Str; value != "" {
				jsonfile.SetDefault(o, name, value)
			}
		}
		for _, dir := range s.Trusted {
			jsonfile.Set(o, "projects."+jsonfile.Key(dir)+".hasTrustDialogAccepted", true)
		}
		// Claude Code moves this answer to its settings.
		if len(s.Trusted) > 0 && settingsErr == nil && !settings.Get("skipDangerousModePermissionPrompt").Bool() {
			jsonfile.Set(o, "bypassPermissionsModeAccepted", true)
		}
		key := box.Getenv(s.Env, "ANTHROPIC_API_KEY")
		if key == "" {
			return
		}
		// A user who has declined the key on the host wants to be billed by subscription.
		hasLogin, id := len(s.Logins) > 0, claudeKeyID(key)
		declined := slices.Contains(o.Strings(rejected), id) || slices.Contains(host.Strings(rejected), claudeKeyID(box.Getenv(s.HostEnv, "ANTHROPIC_API_KEY")))
		answer, other := approved, rejected
		if declined && hasLogin && !slices.Contains(o.Strings(approved), id) {
			answer, other = rejected, approved
		}
		if !slices.Contains(o.Strings(answer), id) {
			jsonfile.Set(o, answer, append(o.Strings(answer), id))
			jsonfile.Set(o, other, slices.DeleteFunc(o.Strings(other), func(known string) bool { return known == id }))
		}
	})
}

// trustInCodex returns the arguments with which Codex does not ask about some directories.
func trustInCodex(dirs []string) []string {
	var entries []string
	for _, dir := range dirs {
		quoted, _ := json.Marshal(dir) // a string always encodes, and TOML reads JSON's escapes
		entries = append(entries, fmt.Sprintf(`%s={trust_level="trusted"}`, quoted))
	}
	return []string{"-c", "projects={" + strings.Join(entries, ",") + "}"}
}

func prepareGemini(s Setup) error {
	const settings, selected = ".gemini/settings.json", "security.auth.selectedType"
	const byLogin, byKey = "oauth-personal", "gemini-api-key"
	isOn := func(name string) bool { on, _ := policy.ParseBool(box.Getenv(s.Env, name)); return on } // unset is off
	var usable []string
	switch {
	case s.SigningIn:
		usable = []string{byLogin}
	case isOn("GOOGLE_GENAI_USE_VERTEXAI"):
		usable = []string{"vertex-ai"}
	default:
		if slices.Contains(s.Logins, signin.Gemini) {
			usable = append(usable, byLogin)
		}
		if box.Getenv(s.Env, "GEMINI_API_KEY") != "" {
			usable = append(usable, byKey)
		}
	}
	onHost := s.hostFile("GEMINI_CLI_HOME", settings).Get(selected).Str
	return jsonfile.File{Dir: s.Home, Name: settings}.Edit(func(o *jsonfile.Object) {
		switch {
		case len(usable) == 0 || slices.Contains(usable, o.Get(selected).Str):
		case slices.Contains(usable, onHost):
			jsonfile.Set(o, selected, onHost)
		default:
			jsonfile.Set(o, selected, usable[0])
		}
		// Both would only be refused.
		jsonfile.SetDefault(o, "privacy.usageStatisticsEnabled", false)
		jsonfile.SetDefault(o, "general.enableAutoUpdateNotification", false)
	})
}

// prepareCopilot spares the user a question about keeping a token in a plain file. It is a placeholder.
func prepareCopilot(s Setup) error {
	return jsonfile.File{Dir: s.Home, Name: ".copilot/settings.json"}.Edit(func(o *jsonfile.Object) { jsonfile.Set(o, "storeTokenPlaintext", true) })
}
