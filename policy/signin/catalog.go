package signin

import "strings"

// API is a provider that OpenCode knows by an ID, and that takes a key at a fixed address.
type API struct {
	ID, BaseURL string
	// Variable can hold the key, which goes in Header if that is not Authorization.
	Variable, Header string
	// General is set if the variable is also used for other things than this API.
	General bool
}

// OpenCodeAPIs are the widely used ones, besides Anthropic's, OpenAI's and Google's.
var OpenCodeAPIs = []API{
	{ID: "alibaba", BaseURL: "https://dashscope-intl.aliyuncs.com/compatible-mode/v1", Variable: "DASHSCOPE_API_KEY"},
	{ID: "baseten", BaseURL: "https://inference.baseten.co/v1", Variable: "BASETEN_API_KEY"},
	{ID: "cerebras", BaseURL: "https://api.cerebras.ai/v1", Variable: "CEREBRAS_API_KEY"},
	{ID: "cohere", BaseURL: "https://api.cohere.com/v2", Variable: "COHERE_API_KEY"},
	{ID: "deepinfra", BaseURL: "https://api.deepinfra.com/v1/openai", Variable: "DEEPINFRA_API_KEY"},
	{ID: "deepseek", BaseURL: "https://api.deepseek.com", Variable: "DEEPSEEK_API_KEY"},
	{ID: "fireworks-ai", BaseURL: "https://api.fireworks.ai/inference/v1", Variable: "FIREWORKS_API_KEY"},
	{ID: "groq", BaseURL: "https://api.groq.com/openai/v1", Variable: "GROQ_API_KEY"},
	{ID: "helicone", BaseURL: "https://ai-gateway.helicone.ai/v1", Variable: "HELICONE_API_KEY"},
	{ID: "mistral", BaseURL: "https://api.mistral.ai/v1", Variable: "MISTRAL_API_KEY"},
	{ID: "moonshotai", BaseURL: "https://api.moonshot.ai/v1", Variable: "MOONSHOT_API_KEY"},
	{ID: "nebius", BaseURL: "https://api.tokenfactory.nebius.com/v1", Variable: "NEBIUS_API_KEY"},
	{ID: "nvidia", BaseURL: "https://integrate.api.nvidia.com/v1", Variable: "NVIDIA_API_KEY"},
	{ID: "ollama-cloud", BaseURL: "https://ollama.com/v1", Variable: "OLLAMA_API_KEY"},
	{ID: "opencode", BaseURL: "https://opencode.ai/inference", Variable: "OPENCODE_API_KEY"},
	{ID: "openrouter", BaseURL: "https://openrouter.ai/api/v1", Variable: "OPENROUTER_API_KEY"},
	{ID: "perplexity", BaseURL: "https://api.perplexity.ai", Variable: "PERPLEXITY_API_KEY"},
	{ID: "requesty", BaseURL: "https://router.requesty.ai/v1", Variable: "REQUESTY_API_KEY"},
	{ID: "togetherai", BaseURL: "https://api.together.xyz/v1", Variable: "TOGETHER_API_KEY"},
	{ID: "vercel", BaseURL: "https://ai-gateway.vercel.sh", Variable: "AI_GATEWAY_API_KEY"},
	{ID: "xai", BaseURL: "https://api.x.ai/v1", Variable: "XAI_API_KEY"},
	{ID: "zai", BaseURL: "https://api.z.ai/api/paas/v4", Variable: "ZHIPU_API_KEY"},

	{ID: "huggingface", BaseURL: "https://router.huggingface.co/v1", Variable: "HF_TOKEN", General: true},
	{ID: "minimax", BaseURL: "https://api.minimax.io/anthropic/v1", Variable: "MINIMAX_API_KEY", Header: "X-Api-Key"},
	{ID: "opencode-go", BaseURL: "https://opencode.ai/inference/go", Variable: "OPENCODE_API_KEY", General: true},
	{ID: "zai-coding-plan", BaseURL: "https://api.z.ai/api/coding/paas/v4", Variable: "ZHIPU_API_KEY", General: true},
}

// OpenCodeKeys are the flows of the keys for those APIs that have no flow of their own.
var OpenCodeKeys = func() (flows []*Flow) {
	for _, api := range OpenCodeAPIs {
		if api.ID == "opencode" || api.ID == "openrouter" {
			continue
		}
		host, path, _ := strings.Cut(strings.TrimPrefix(api.BaseURL, "https://"), "/")
		flows = append(flows, Flow{
			Account: api.ID + " key", Provider: api.ID, Hosts: []string{host + ":443"}, Header: api.Header,
			Requests: []string{strings.TrimSuffix("POST:"+host+":443/"+path, "/")}, OutsideProfile: true,
		}.inOpenCode(strings.ToUpper(strings.ReplaceAll(api.ID, "-", "_"))))
	}
	return flows
}()
