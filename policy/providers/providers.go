// Package providers works out which host each of a user's model keys is for. It reads the variables and settings
// files that the agents themselves read, and returns the policy settings that send each key there and nowhere else.
//
// It never reads a project's own agent settings. A setting that a sandbox cannot honour is an error, so that a key
// never falls back to the default provider.
package providers

import (
	"cmp"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/agentvm/agentvm/policy"
)

// Input is what a run knows before its provider is chosen.
type Input struct {
	// Agent is the name of the program, and Args are its arguments.
	Agent string
	Args  []string
	// Policy holds the expanded settings of all layers, lowest first.
	Policy policy.Settings
	// Environ holds the host's variables.
	Environ []string
	// SystemDir holds the settings that an administrator makes for all users. It is /etc outside tests.
	SystemDir string
	// Stored reports whether the user's secret store has a name.
	Stored func(name string) bool
	// Exposed reports whether a sandbox can have decided what a path holds.
	Exposed func(path string) bool
	// ParseAssignment parses one line of an env file.
	ParseAssignment func(line string) (name, value string, err error)
	// AWSRegion returns the region of a profile in AWS's config file, or "". It may be nil.
	AWSRegion func(profile string) string
	// Unisolated is set for a container that has no gateway, where placeholders mean nothing.
	Unisolated bool
}

// Setup is how a run reaches its providers. The zero value changes nothing.
type Setup struct {
	// Own is set if the agent is pointed away from its default provider.
	Own bool
	// Settings are the guest's variables and the secrets. Egress opens the providers' hosts.
	Settings, Egress policy.Settings
	// Values holds the keys that were found in the agent's settings, by the names of their secrets.
	Values map[string]string
	// Lifetimes says how long the agent would keep the output of a secret's command.
	Lifetimes map[string]time.Duration
	// AWS is set if requests are signed on the host.
	AWS *AWS
	// Patches are for the agent's settings files in the guest.
	Patches []Patch
	Notes   []policy.Note
	// Origin is what another terminal needs to come to the same setup.
	Origin Origin

	// replaced holds the default providers that the run does not use.
	replaced []*service
}

// service is a default provider, which the bundled profiles open.
type service struct {
	// api is its API's host, and domains hold all its hosts.
	api     string
	domains []string
	// baseURL is the variable with which its SDK is pointed elsewhere, and keys are those that the SDK then sends.
	baseURL string
	keys    []key
}

const (
	anthropicHeader = "X-Api-Key"
	googleHeader    = "X-Goog-Api-Key"
	azureHeader     = "Api-Key"
)

var (
	anthropicAPI = &service{
		api: "api.anthropic.com", domains: []string{"anthropic.com", "claude.ai", "claude.com"}, baseURL: "ANTHROPIC_BASE_URL",
		keys: []key{{name: "ANTHROPIC_API_KEY", header: anthropicHeader}, {name: "ANTHROPIC_AUTH_TOKEN"}},
	}
	openAIAPI = &service{
		api: "api.openai.com", domains: []string{"openai.com", "chatgpt.com"}, baseURL: "OPENAI_BASE_URL",
		keys: []key{{name: "OPENAI_API_KEY"}, {name: "CODEX_API_KEY"}},
	}
	geminiAPI = &service{
		api: "generativelanguage.googleapis.com", baseURL: "GOOGLE_GEMINI_BASE_URL",
		domains: []string{"generativelanguage.googleapis.com", "cloudcode-pa.googleapis.com", "oauth2.googleapis.com", "www.googleapis.com"},
		keys:    []key{{name: "GEMINI_API_KEY", header: googleHeader}},
	}
	copilotAPI = &service{domains: []string{"githubcopilot.com"}, keys: []key{{name: "COPILOT_GITHUB_TOKEN"}}}

	sdkServices = []*service{anthropicAPI, openAIAPI, geminiAPI}
)

var agents = map[string]struct {
	resolve  func(*resolver) error
	defaults []*service
}{
	"claude":   {(*resolver).claude, []*service{anthropicAPI}},
	"codex":    {(*resolver).codex, []*service{openAIAPI}},
	"opencode": {(*resolver).openCode, sdkServices},
	"gemini":   {(*resolver).gemini, []*service{geminiAPI}},
	"copilot":  {(*resolver).copilot, []*service{copilotAPI}},
}

// resolver builds a Setup.
type resolver struct {
	Input
	variables
	setup Setup
}

// Resolve reads the user's variables and the agent's settings. It runs no command.
func Resolve(in Input) (Setup, error) {
	r := &resolver{Input: in, variables: newVariables(in), setup: Setup{Values: map[string]string{}, Lifetimes: map[string]time.Duration{}}}
	var handled []*service
	// A profile that offers the agent no key, such as the floor, is not widened for it.
	if agent, ok := agents[in.Agent]; ok && slices.ContainsFunc(agent.defaults, r.offers) {
		if err := agent.resolve(r); err != nil {
			return Setup{}, cmp.Or(r.problem, err)
		}
		r.setup.Own, handled = len(r.setup.replaced) > 0, agent.defaults
	}
	for _, s := range sdkServices {
		if !slices.Contains(handled, s) {
			if err := r.sdk(s); err != nil {
				return Setup{}, err
			}
		}
	}
	if r.problem != nil {
		return Setup{}, r.problem
	}
	r.setup.Origin.Routing, r.setup.Origin.Companions, r.setup.Origin.Keys = r.routing, r.companions, r.keyNames
	return r.setup, nil
}

// names reports whether the policy passes a variable to the guest when that has a value.
func (r *resolver) names(k key) bool {
	return slices.ContainsFunc(r.Policy.Of(policy.KeySecret, policy.KeySecretHeader, policy.KeySecretFile, policy.KeySecretCommand, policy.KeyEnv),
		func(s policy.Setting) bool { return s.Name == k.name })
}

func (r *resolver) offers(s *service) bool { return slices.ContainsFunc(s.keys, r.names) }

// sdk follows a provider's own variable, for the keys that the policy passes to a program that is not its agent.
func (r *resolver) sdk(s *service) error {
	keys := slices.DeleteFunc(slices.Clone(s.keys), func(k key) bool { return !r.names(k) || !r.supplied(k.name) })
	if len(keys) == 0 {
		return nil
	}
	base := r.get(s.baseURL)
	if base.text == "" {
		return nil
	}
	to, err := routeTo(base, s)
	if err != nil {
		return err
	}
	r.pass(base)
	to.keys = keys
	return r.add(to)
}

// Replaces reports whether a profile's setting gives way to the setup: it opens a default provider that the
// run does not use, or it is one of agentvm's own hosts for a key that now has another.
func (s Setup) Replaces(setting policy.Setting) bool {
	if setting.Source.Layer != policy.BundledLayer && setting.Source.Layer != policy.ProfileLayer {
		return false
	}
	host := setting.Value
	switch setting.Key {
	case policy.KeySecret:
		rebound := slices.ContainsFunc(s.Settings.Of(policy.KeySecret), func(own policy.Setting) bool { return own.Name == setting.Name })
		if rebound && isBundled(setting) {
			return true
		}
	case policy.KeyHTTPGrant:
		rule, _ := policy.ParseRequestRule(setting.Value) // it has been checked
		host = rule.Host().String()
	case policy.KeyEgressAllow:
	default:
		return false
	}
	return s.ReplacesHost(host)
}

// ReplacesHost reports whether a host, which may have a port, is of a default provider that the run does not use.
func (s Setup) ReplacesHost(host string) bool {
	host, _, _ = strings.Cut(host, ":")
	return slices.ContainsFunc(s.replaced, func(replaced *service) bool {
		return slices.ContainsFunc(replaced.domains, func(domain string) bool { return strings.HasSuffix("."+host, "."+domain) })
	})
}

// isBundled reports whether agentvm wrote a setting. A user's own profile has a path.
func isBundled(s policy.Setting) bool {
	return s.Source.Layer == policy.BundledLayer || s.Source.Layer == policy.ProfileLayer && !filepath.IsAbs(s.Source.Place)
}

// Redirects reports whether a variable decides which host gets the user's keys.
func Redirects(name string) bool {
	return slices.Contains([]string{
		"ANTHROPIC_BASE_URL", "ANTHROPIC_BEDROCK_BASE_URL", "ANTHROPIC_VERTEX_BASE_URL", "ANTHROPIC_FOUNDRY_BASE_URL", "ANTHROPIC_FOUNDRY_RESOURCE",
		useBedrock, useVertex, useFoundry, "OPENAI_BASE_URL", "AZURE_RESOURCE_NAME",
		"GOOGLE_GEMINI_BASE_URL", "GOOGLE_VERTEX_BASE_URL", "GOOGLE_GENAI_USE_VERTEXAI", "COPILOT_PROVIDER_BASE_URL", "COPILOT_GH_HOST", "GH_HOST",
	}, name)
}
