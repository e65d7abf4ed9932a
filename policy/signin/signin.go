// Package signin describes the logins of the bundled agents: where their tokens come from, and where they may go.
// A login is a secret whose value the host keeps and refreshes. It is an OAuth grant, or a key that was typed into an agent.
package signin

import (
	"slices"
	"strings"
)

// Flow is one way in which one agent signs in.
type Flow struct {
	// Secret is the login's name in a policy.
	Secret string
	Agent  string
	// Account says what the user signs in to.
	Account string
	// Provider is OpenCode's ID of one of [OpenCodeAPIs].
	Provider string
	// Hosts may receive the access token, unless the policy names others.
	Hosts []string
	// Header carries the access token, if that is not Authorization.
	Header string
	// Requests are those that the agent needs to reach its models with the login. A solitary sandbox is granted
	// them, and does without a login that has none. With OutsideProfile, the agent's own profile needs them too.
	Requests       []string
	OutsideProfile bool
	// Broad is set for a token that is good for much more than models. At its Hosts, it is sent only with its Requests, however wide those are open.
	Broad bool
	// Endpoints issue the tokens, as HOST/PATH over HTTPS. The host refreshes at the first. A key has none.
	Endpoints []string
	// JSON is set if the endpoints take JSON, and not a form.
	JSON bool
	// ClientID is the agent's public one. It is empty where a refresh also takes a client secret, which only the agent has.
	ClientID string
}

var (
	anthropicEndpoints = []string{"platform.claude.com/v1/oauth/token", "console.anthropic.com/v1/oauth/token"}
	openAIEndpoints    = []string{"auth.openai.com/oauth/token"}
	gitHubEndpoints    = []string{"github.com/login/oauth/access_token"}
	copilotHosts       = []string{"*.githubcopilot.com:443", "api.github.com:443"}
)

const openAIClient = "app_EMoamEEZ73f0CkXaXp7hrann"

// The flows.
var (
	Claude = &Flow{
		Secret: "CLAUDE_LOGIN", Agent: "claude", Account: "Claude", Hosts: []string{"api.anthropic.com:443", "mcp-proxy.anthropic.com:443"},
		Requests:  []string{"*:api.anthropic.com:443"},
		Endpoints: anthropicEndpoints, JSON: true, ClientID: "9d1c250a-e61b-44d9-88ed-5944d1962f5e",
	}
	Codex = &Flow{
		Secret: "CODEX_LOGIN", Agent: "codex", Account: "ChatGPT", Hosts: []string{"chatgpt.com:443"},
		Requests:  []string{"*:chatgpt.com:443/backend-api/codex", "GET:chatgpt.com:443/backend-api/wham"},
		Endpoints: openAIEndpoints, JSON: true, ClientID: openAIClient,
	}
	Gemini = &Flow{
		Secret: "GEMINI_LOGIN", Agent: "gemini", Account: "Google",
		Hosts: []string{"cloudcode-pa.googleapis.com:443", "oauth2.googleapis.com:443", "www.googleapis.com:443"},
		Requests: []string{
			"*:cloudcode-pa.googleapis.com:443/v1*", "POST:oauth2.googleapis.com:443/token$", "POST:oauth2.googleapis.com:443/tokeninfo$",
			"GET:www.googleapis.com:443/oauth2/v2/userinfo$",
		},
		Endpoints: []string{"oauth2.googleapis.com/token"}, Broad: true,
	}
	Copilot = &Flow{Secret: "COPILOT_LOGIN", Agent: "copilot", Account: "GitHub", Hosts: copilotHosts, Endpoints: gitHubEndpoints}

	OpenCodeOpenAI = &Flow{
		Secret: "OPENCODE_OPENAI_LOGIN", Agent: "opencode", Account: "ChatGPT", Hosts: Codex.Hosts, Requests: Codex.Requests,
		Endpoints: openAIEndpoints, ClientID: openAIClient,
	}
	OpenCodeCopilot = &Flow{Secret: "OPENCODE_COPILOT_LOGIN", Agent: "opencode", Account: "GitHub", Hosts: copilotHosts, Endpoints: gitHubEndpoints}
)

// The flows of the keys that an agent stores.
var (
	ClaudeKey = key("CLAUDE_KEY_LOGIN", "claude", "Anthropic API key", "api.anthropic.com:443", "X-Api-Key")
	CodexKey  = key("CODEX_KEY_LOGIN", "codex", "OpenAI API key", "api.openai.com:443", "")
	GeminiKey = key("GEMINI_KEY_LOGIN", "gemini", "Gemini API key", "generativelanguage.googleapis.com:443", "X-Goog-Api-Key")

	OpenCodeAnthropicKey = ClaudeKey.inOpenCode("ANTHROPIC")
	OpenCodeOpenAIKey    = CodexKey.inOpenCode("OPENAI")
	OpenCodeGoogleKey    = GeminiKey.inOpenCode("GOOGLE")
	OpenCodeZenKey       = Flow{
		Account: "OpenCode Zen key", Hosts: []string{"opencode.ai:443"}, Requests: []string{"*:opencode.ai:443/zen"}, OutsideProfile: true,
	}.inOpenCode("ZEN")
	OpenCodeOpenRouterKey = Flow{
		Account: "OpenRouter key", Hosts: []string{"openrouter.ai:443"}, Requests: []string{"POST:openrouter.ai:443/api/v1/chat/completions$"}, OutsideProfile: true,
	}.inOpenCode("OPENROUTER")
)

func key(secret, agent, account, host, header string) *Flow {
	return &Flow{Secret: secret, Agent: agent, Account: account, Hosts: []string{host}, Header: header, Requests: []string{"*:" + host}}
}

func (f Flow) inOpenCode(provider string) *Flow {
	f.Secret, f.Agent = "OPENCODE_"+provider+"_KEY_LOGIN", "opencode"
	return &f
}

// All lists the flows.
var All = append([]*Flow{
	Claude, ClaudeKey, Codex, CodexKey, Gemini, GeminiKey, Copilot,
	OpenCodeOpenAI, OpenCodeOpenAIKey, OpenCodeCopilot, OpenCodeAnthropicKey, OpenCodeGoogleKey, OpenCodeZenKey, OpenCodeOpenRouterKey,
}, OpenCodeKeys...)

// Named returns the flow whose secret has that name, or nil.
func Named(secret string) *Flow {
	if i := slices.IndexFunc(All, func(f *Flow) bool { return f.Secret == secret }); i >= 0 {
		return All[i]
	}
	return nil
}

// Of returns an agent's flows.
func Of(agent string) []*Flow {
	return slices.DeleteFunc(slices.Clone(All), func(f *Flow) bool { return f.Agent != agent })
}

// IssuesAt reports whether the host has one of the flow's endpoints.
func (f *Flow) IssuesAt(host string) bool {
	return slices.ContainsFunc(f.Endpoints, func(endpoint string) bool { return strings.HasPrefix(endpoint, host+"/") })
}
