package providers

import "github.com/agentvm/agentvm/policy/signin"

// catalogEntry is a provider that OpenCode knows without any settings.
type catalogEntry struct {
	baseURL string
	// variables can hold its key, which goes in header.
	variables []string
	header    string
	// service is set for a default provider.
	service *service
	// general is set if the key is good for more than models, and so is passed only when OpenCode's settings name the provider.
	general bool
}

// openCodeCatalog holds the widely used ones, by their IDs. Any other needs a baseURL in OpenCode's settings.
var openCodeCatalog = withAPIs(map[string]catalogEntry{
	"anthropic": {service: anthropicAPI, variables: []string{"ANTHROPIC_API_KEY"}, header: anthropicHeader},
	"openai":    {service: openAIAPI, variables: []string{"OPENAI_API_KEY"}},
	"google":    {service: geminiAPI, variables: []string{"GEMINI_API_KEY", "GOOGLE_GENERATIVE_AI_API_KEY"}, header: googleHeader},
	"azure":     {variables: []string{"AZURE_API_KEY"}, header: azureHeader},
	"lmstudio":  {baseURL: "http://127.0.0.1:1234/v1", general: true},
})

func withAPIs(catalog map[string]catalogEntry) map[string]catalogEntry {
	for _, api := range signin.OpenCodeAPIs {
		catalog[api.ID] = catalogEntry{baseURL: api.BaseURL, variables: []string{api.Variable}, header: api.Header, general: api.General}
	}
	return catalog
}

// sdkHeaders has the header of the key for the packages that do not use Authorization.
var sdkHeaders = map[string]string{"@ai-sdk/anthropic": anthropicHeader, "@ai-sdk/google": googleHeader, "@ai-sdk/azure": azureHeader}
