package providers

import (
	"cmp"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"github.com/agentvm/agentvm/policy"
)

const (
	useBedrock       = "CLAUDE_CODE_USE_BEDROCK"
	useVertex        = "CLAUDE_CODE_USE_VERTEX"
	useFoundry       = "CLAUDE_CODE_USE_FOUNDRY"
	claudeOAuthToken = "CLAUDE_CODE_OAUTH_TOKEN"

	azureToken = "az account get-access-token --resource https://cognitiveservices.azure.com --query accessToken --output tsv"
)

// claudeFeatures look like switches for a provider, and are none.
var claudeFeatures = []string{"CLAUDE_CODE_USE_POWERSHELL_TOOL", "CLAUDE_CODE_USE_COWORK_PLUGINS", "CLAUDE_CODE_USE_NATIVE_FILE_SEARCH", "CLAUDE_CODE_USE_CCR_V2"}

// claudeSettings holds what Claude Code's files say of credentials, beside its variables, by name.
type claudeSettings map[string]value

// readClaudeSettings reads the user's file and then the administrator's, which override it.
func (r *resolver) readClaudeSettings() (claudeSettings, error) {
	managed := filepath.Join(r.SystemDir, "claude-code/managed-settings")
	dropIns, _ := filepath.Glob(policy.QuotePattern(managed) + ".d/*.json") // the pattern is valid
	found := claudeSettings{}
	for _, path := range append([]string{filepath.Join(r.settingsDir("CLAUDE_CONFIG_DIR", ".claude"), "settings.json"), managed + ".json"}, dropIns...) {
		settings, err := r.readSettings(path)
		if err != nil {
			return nil, err
		}
		source, env := policy.Source{Layer: policy.ProviderLayer, Place: path}, table(settings, "env")
		for name := range env {
			r.overrides[name] = value{name, text(env, name), source}
		}
		for _, name := range []string{"apiKeyHelper", "awsCredentialExport"} {
			if text(settings, name) != "" {
				found[name] = value{name, text(settings, name), source}
			}
		}
	}
	return found, nil
}

func (r *resolver) claude() error {
	file, err := r.readClaudeSettings()
	if err != nil {
		return err
	}
	// independent: both only check
	if err := cmp.Or(r.refuse(noClientCertificates, "CLAUDE_CODE_CLIENT_CERT", "CLAUDE_CODE_CLIENT_KEY"),
		r.refuse("a sandbox cannot reach a provider through a socket of this machine's", "ANTHROPIC_UNIX_SOCKET")); err != nil {
		return err
	}
	chosen, err := r.claudeSwitch()
	if err != nil {
		return err
	}
	r.pass(chosen)
	switch chosen.name {
	case useBedrock:
		err = r.claudeOnBedrock(chosen, file)
	case useVertex:
		err = r.claudeOnVertex(chosen, file)
	case useFoundry:
		err = r.claudeOnFoundry(chosen)
	default:
		err = r.claudeOnAnthropicAPI(file)
	}
	if len(r.setup.replaced) > 0 {
		r.passCompanions("ANTHROPIC_MODEL", "ANTHROPIC_SMALL_FAST_MODEL", "ANTHROPIC_DEFAULT_*", "ANTHROPIC_CUSTOM_MODEL_OPTION*", "ANTHROPIC_BETAS",
			"ANTHROPIC_BEDROCK_REGION_PREFIX", "ANTHROPIC_BEDROCK_SERVICE_TIER", "CLAUDE_CODE_SUBAGENT_MODEL", "CLAUDE_CODE_MAX_OUTPUT_TOKENS", "MAX_THINKING_TOKENS",
			"CLAUDE_CODE_DISABLE_EXPERIMENTAL_BETAS", "CLAUDE_CODE_ENABLE_GATEWAY_MODEL_DISCOVERY", "DISABLE_PROMPT_CACHING*", "API_TIMEOUT_MS")
	}
	return err
}

// claudeSwitch returns the switch that chooses a cloud, if one is on.
func (r *resolver) claudeSwitch() (chosen value, err error) {
	clouds := []string{useBedrock, useVertex, useFoundry}
	for _, name := range r.starting("CLAUDE_CODE_USE_") {
		if !slices.Contains(clouds, name) && !slices.Contains(claudeFeatures, name) && r.peek(name).isOn() {
			return value{}, r.refuse("agentvm does not know this provider, and so cannot tell where your key is to go", name)
		}
	}
	for _, name := range clouds {
		v := r.get(name)
		if v.isOn() && chosen.isOn() {
			return value{}, v.errorf("%s is set too; unset one of them", chosen.name)
		} else if v.isOn() {
			chosen = v
		}
	}
	return chosen, nil
}

// claudeKeys returns the keys that Claude Code sends to Anthropic's API, or to a gateway.
func (r *resolver) claudeKeys(file claudeSettings, to route) []key {
	keys := slices.Clone(anthropicAPI.keys)
	if slices.ContainsFunc(keys, func(k key) bool { return r.supplied(k.name) }) {
		return keys
	}
	lifetime := 5 * time.Minute
	if milliseconds, err := strconv.ParseUint(r.peek("CLAUDE_CODE_API_KEY_HELPER_TTL_MS").text, 10, 32); err == nil {
		lifetime = time.Duration(milliseconds) * time.Millisecond
	}
	// A gateway gets the helper's output in both headers.
	if to.isDefault() {
		keys = keys[:1]
	}
	r.use(file["apiKeyHelper"])
	for i := range keys {
		keys[i].command, keys[i].lifetime = file["apiKeyHelper"].text, lifetime
	}
	return keys
}

func (r *resolver) claudeOnAnthropicAPI(file claudeSettings) (err error) {
	to := defaultRoute(value{name: "Claude Code's settings"}, anthropicAPI)
	if base := r.get(anthropicAPI.baseURL); base.text != "" {
		if to, err = routeTo(base, anthropicAPI); err != nil {
			return err
		}
		r.pass(base)
	}
	to.keys = r.claudeKeys(file, to)
	if token, ok := r.overrides[claudeOAuthToken]; ok && to.isDefault() && r.peek(claudeOAuthToken).source == token.source && token.text != "" {
		r.setup.Values[claudeOAuthToken] = token.text
	}
	if err := r.addWithHeaders(to, claudeHeaders); err != nil || to.isDefault() {
		return err
	}
	hasKey := slices.ContainsFunc(to.keys, func(k key) bool { return k.command != "" || r.supplied(k.name) })
	named := slices.ContainsFunc(r.Policy.Of(policy.KeySecret), func(s policy.Setting) bool { return s.Name == claudeOAuthToken && !isBundled(s) })
	if !hasKey && !named && r.supplied(claudeOAuthToken) {
		return to.by.errorf("your only credential is %[1]s, which is a subscription's and goes only to Anthropic; set the gateway's key, or send the token there with --secret %[1]s=%s",
			claudeOAuthToken, to.hosts[0])
	}
	return nil
}

// claudeThroughGateway is for a gateway that has a cloud's API, and signs in to the cloud itself.
func (r *resolver) claudeThroughGateway(skip, base value, file claudeSettings) error {
	if base.text == "" {
		return skip.errorf("it is for a gateway, and %s is not set; set that too", base.name)
	}
	to, err := routeTo(base, anthropicAPI)
	if err != nil {
		return err
	}
	r.pass(skip, base)
	r.passCompanions("AWS_REGION", "CLOUD_ML_REGION", "ANTHROPIC_VERTEX_PROJECT_ID", "VERTEX_REGION_*")
	// ANTHROPIC_API_KEY is Anthropic's own here, and stays out.
	to.keys = slices.DeleteFunc(r.claudeKeys(file, to), func(k key) bool { return k.header == anthropicHeader })
	return r.addWithHeaders(to, claudeHeaders)
}

func (r *resolver) claudeOnBedrock(chosen value, file claudeSettings) error {
	base := r.get("ANTHROPIC_BEDROCK_BASE_URL")
	if skip := r.get("CLAUDE_CODE_SKIP_BEDROCK_AUTH"); skip.isOn() && !r.supplied(bedrockAPIKey) {
		return r.claudeThroughGateway(skip, base, file)
	}
	to, aws, err := r.bedrockRoute(bedrock{by: chosen, baseURL: base, replaces: anthropicAPI})
	if err != nil {
		return err
	}
	if export := file["awsCredentialExport"]; export.text != "" && to.keys[0].signs {
		return export.errorf("agentvm takes credentials only from AWS's SDK; make the command a credential_process in ~/.aws/config, and remove this setting")
	}
	if other := r.peek("ANTHROPIC_SMALL_FAST_MODEL_AWS_REGION"); other.text != aws.Region {
		if err := r.refuse("a sandbox uses Bedrock in one region", other.name); err != nil {
			return err
		}
	}
	if err := r.addWithHeaders(to, claudeHeaders); err != nil {
		return err
	}
	r.pass(base)
	r.signWith(to, aws)
	return nil
}

func (r *resolver) claudeOnVertex(chosen value, file claudeSettings) (err error) {
	const skipAuth = "CLAUDE_CODE_SKIP_VERTEX_AUTH"
	base := r.get("ANTHROPIC_VERTEX_BASE_URL")
	if skip := r.get(skipAuth); skip.isOn() {
		return r.claudeThroughGateway(skip, base, file)
	}
	project, location := r.get("ANTHROPIC_VERTEX_PROJECT_ID", "GCLOUD_PROJECT", "GOOGLE_CLOUD_PROJECT"), r.get("CLOUD_ML_REGION")
	location.text = cmp.Or(location.text, "us-east5")
	locations := []value{location}
	for _, name := range r.starting("VERTEX_REGION_CLAUDE_") {
		if v := r.get(name); v.text != "" {
			locations = append(locations, v)
		}
	}
	to := route{by: chosen, replaces: anthropicAPI}
	var paths []string
	for _, location := range locations {
		models, err := vertexModels(project, location, "anthropic")
		if err != nil {
			return err
		}
		if err := to.allow("POST", vertexHost(location.text)+":443", "/v1"+models); err != nil {
			return err
		}
		paths = append(paths, models)
	}
	if base.text != "" {
		if to, err = inferenceRouteTo(base, anthropicAPI, paths...); err != nil {
			return err
		}
	}
	r.pass(append(locations, base)...)
	r.set(project, "ANTHROPIC_VERTEX_PROJECT_ID", project.text)
	// The guest has none of Google's credential files, and so sends the token as it would to a gateway.
	r.set(chosen, skipAuth, "1")
	if err := r.useVertexToken(&to); err != nil {
		return err
	}
	return r.addWithHeaders(to, claudeHeaders, "Authorization: Bearer "+policy.Placeholder(vertexToken, ""))
}

func (r *resolver) claudeOnFoundry(chosen value) error {
	base, resource := r.get("ANTHROPIC_FOUNDRY_BASE_URL"), r.get("ANTHROPIC_FOUNDRY_RESOURCE")
	r.pass(base, resource)
	if base.text == "" && resource.text == "" {
		return chosen.errorf("it needs %s or %s; set one of them", resource.name, base.name)
	}
	if base.text == "" {
		if err := checkLabel(resource); err != nil {
			return err
		}
		base, base.text = resource, "https://"+resource.text+".services.ai.azure.com/anthropic"
	}
	to, err := routeTo(base, anthropicAPI)
	if err != nil {
		return err
	}
	to.keys = []key{{name: "ANTHROPIC_FOUNDRY_API_KEY", header: anthropicHeader}, {name: "ANTHROPIC_FOUNDRY_AUTH_TOKEN"}}
	if skip := r.get("CLAUDE_CODE_SKIP_FOUNDRY_AUTH"); skip.isOn() {
		r.pass(skip)
	} else if !r.supplied(to.keys[0].name) {
		to.keys[1].command = azureToken
	}
	return r.addWithHeaders(to, claudeHeaders)
}
