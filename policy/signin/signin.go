// Package signin describes the OAuth logins of the bundled agents: where their tokens come from, and where they may go.
// A login is a secret whose value the host keeps and refreshes.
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
	// Hosts may receive the access token, unless the policy names others.
	Hosts []string
	// Endpoints issue the tokens, as HOST/PATH over HTTPS. The host refreshes at the first.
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
		Endpoints: anthropicEndpoints, JSON: true, ClientID: "9d1c250a-e61b-44d9-88ed-5944d1962f5e",
	}
	Codex = &Flow{
		Secret: "CODEX_LOGIN", Agent: "codex", Account: "ChatGPT", Hosts: []string{"chatgpt.com:443"},
		Endpoints: openAIEndpoints, JSON: true, ClientID: openAIClient,
	}
	Gemini = &Flow{
		Secret: "GEMINI_LOGIN", Agent: "gemini", Account: "Google",
		Hosts:     []string{"cloudcode-pa.googleapis.com:443", "oauth2.googleapis.com:443", "www.googleapis.com:443"},
		Endpoints: []string{"oauth2.googleapis.com/token"},
	}
	Copilot = &Flow{Secret: "COPILOT_LOGIN", Agent: "copilot", Account: "GitHub", Hosts: copilotHosts, Endpoints: gitHubEndpoints}

	OpenCodeOpenAI = &Flow{
		Secret: "OPENCODE_OPENAI_LOGIN", Agent: "opencode", Account: "ChatGPT", Hosts: Codex.Hosts,
		Endpoints: openAIEndpoints, ClientID: openAIClient,
	}
	OpenCodeCopilot = &Flow{Secret: "OPENCODE_COPILOT_LOGIN", Agent: "opencode", Account: "GitHub", Hosts: copilotHosts, Endpoints: gitHubEndpoints}
)

// All lists the flows.
var All = []*Flow{Claude, Codex, Gemini, Copilot, OpenCodeOpenAI, OpenCodeCopilot}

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
