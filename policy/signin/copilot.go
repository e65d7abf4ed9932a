package signin

import (
	"net/url"
	"slices"
	"strings"
	"sync"

	"github.com/agentvm/agentvm/policy"
)

// IsCopilotToken reports whether a secret is Copilot's. That is a GitHub token, with the scopes repo and gist.
func IsCopilotToken(secret string) bool {
	return slices.Contains([]string{"COPILOT_GITHUB_TOKEN", Copilot.Secret, OpenCodeCopilot.Secret}, secret)
}

var copilotEndpoints = sync.OnceValue(func() policy.Endpoints { return policy.GroupEndpoints("copilot", "api.github.com") })

// CopilotNeeds reports whether Copilot's token may go with a request to one of its hosts, whatever else the network allows.
// At GitHub itself, that is only for the requests of @copilot. path is as it was sent.
func CopilotNeeds(host, method, path string) bool {
	under := func(domain string) bool { return strings.HasSuffix("."+host, "."+domain) }
	switch {
	case !slices.ContainsFunc([]string{"github.com", "githubusercontent.com", "ghe.com"}, under), strings.HasPrefix(host, "copilot-api."):
		return true
	case !strings.HasPrefix(host, "api."):
		return false
	}
	// The answer to /copilot_internal/v2/token is a new credential, which the guest would see.
	decoded, err := url.PathUnescape(path)
	_, internal, _ := strings.Cut(policy.FoldPath(decoded), "copilot_internal")
	return err == nil && !strings.Contains(internal, "token") && copilotEndpoints().Has(method, path)
}
