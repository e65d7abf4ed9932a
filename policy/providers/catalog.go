package providers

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

func bearerAPI(baseURL, variable string) catalogEntry {
	return catalogEntry{baseURL: baseURL, variables: []string{variable}}
}

// openCodeCatalog holds the widely used ones, by their IDs. Any other needs a baseURL in OpenCode's settings.
var openCodeCatalog = map[string]catalogEntry{
	"anthropic": {service: anthropicAPI, variables: []string{"ANTHROPIC_API_KEY"}, header: anthropicHeader},
	"openai":    {service: openAIAPI, variables: []string{"OPENAI_API_KEY"}},
	"google":    {service: geminiAPI, variables: []string{"GEMINI_API_KEY", "GOOGLE_GENERATIVE_AI_API_KEY"}, header: googleHeader},
	"azure":     {variables: []string{"AZURE_API_KEY"}, header: azureHeader},

	"alibaba":      bearerAPI("https://dashscope-intl.aliyuncs.com/compatible-mode/v1", "DASHSCOPE_API_KEY"),
	"baseten":      bearerAPI("https://inference.baseten.co/v1", "BASETEN_API_KEY"),
	"cerebras":     bearerAPI("https://api.cerebras.ai/v1", "CEREBRAS_API_KEY"),
	"cohere":       bearerAPI("https://api.cohere.com/v2", "COHERE_API_KEY"),
	"deepinfra":    bearerAPI("https://api.deepinfra.com/v1/openai", "DEEPINFRA_API_KEY"),
	"deepseek":     bearerAPI("https://api.deepseek.com", "DEEPSEEK_API_KEY"),
	"fireworks-ai": bearerAPI("https://api.fireworks.ai/inference/v1", "FIREWORKS_API_KEY"),
	"groq":         bearerAPI("https://api.groq.com/openai/v1", "GROQ_API_KEY"),
	"helicone":     bearerAPI("https://ai-gateway.helicone.ai/v1", "HELICONE_API_KEY"),
	"mistral":      bearerAPI("https://api.mistral.ai/v1", "MISTRAL_API_KEY"),
	"moonshotai":   bearerAPI("https://api.moonshot.ai/v1", "MOONSHOT_API_KEY"),
	"nebius":       bearerAPI("https://api.tokenfactory.nebius.com/v1", "NEBIUS_API_KEY"),
	"nvidia":       bearerAPI("https://integrate.api.nvidia.com/v1", "NVIDIA_API_KEY"),
	"ollama-cloud": bearerAPI("https://ollama.com/v1", "OLLAMA_API_KEY"),
	"opencode":     bearerAPI("https://opencode.ai/inference", "OPENCODE_API_KEY"),
	"openrouter":   bearerAPI("https://openrouter.ai/api/v1", "OPENROUTER_API_KEY"),
	"perplexity":   bearerAPI("https://api.perplexity.ai", "PERPLEXITY_API_KEY"),
	"requesty":     bearerAPI("https://router.requesty.ai/v1", "REQUESTY_API_KEY"),
	"togetherai":   bearerAPI("https://api.together.xyz/v1", "TOGETHER_API_KEY"),
	"vercel":       bearerAPI("https://ai-gateway.vercel.sh", "AI_GATEWAY_API_KEY"),
	"xai":          bearerAPI("https://api.x.ai/v1", "XAI_API_KEY"),
	"zai":          bearerAPI("https://api.z.ai/api/paas/v4", "ZHIPU_API_KEY"),

	"huggingface":     {baseURL: "https://router.huggingface.co/v1", variables: []string{"HF_TOKEN"}, general: true},
	"lmstudio":        {baseURL: "http://127.0.0.1:1234/v1", general: true},
	"minimax":         {baseURL: "https://api.minimax.io/anthropic/v1", variables: []string{"MINIMAX_API_KEY"}, header: anthropicHeader},
	"opencode-go":     {baseURL: "https://opencode.ai/inference/go", variables: []string{"OPENCODE_API_KEY"}, general: true},
	"zai-coding-plan": {baseURL: "https://api.z.ai/api/coding/paas/v4", variables: []string{"ZHIPU_API_KEY"}, general: true},
}

// sdkHeaders has the header of the key for the packages that do not use Authorization.
var sdkHeaders = map[string]string{"@ai-sdk/anthropic": anthropicHeader, "@ai-sdk/google": googleHeader, "@ai-sdk/azure": azureHeader}
