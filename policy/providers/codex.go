package providers

import (
	"cmp"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/agentvm/agentvm/policy/lazy"

	"al.essio.dev/pkg/shellescape"
	"github.com/pelletier/go-toml/v2"
)

// codexConfig is Codex's config.toml, under the chosen profile and the -c arguments, with the administrator's files.
type codexConfig struct {
	settings Table
	// patch is for the guest's copy of the last file that was read.
	patch Patch
}

// optionValues returns the values that an agent's arguments give one of its options.
func optionValues(args []string, short, long string) (values []string) {
	for i, arg := range args {
		if arg == "--" {
			break
		}
		if joined, ok := strings.CutPrefix(arg, long+"="); ok {
			values = append(values, joined)
		} else if (arg == short || arg == long) && i+1 < len(args) {
			values = append(values, args[i+1])
		} else if joined, ok := strings.CutPrefix(arg, short); ok && joined != "" {
			values = append(values, strings.TrimPrefix(joined, "="))
		}
	}
	return values
}

var (
	codexProviderKey = lazy.Regexp(`^\s*(model_provider|openai_base_url|chatgpt_base_url|profile)`)
	codexProfileName = lazy.Regexp(`^[\w.-]{1,100}$`)
)

// readCodexFile lays a file over the config. One that a sandbox can have written must say nothing of providers.
func (r *resolver) readCodexFile(c *codexConfig, dir, name string) error {
	path := filepath.Join(dir, name)
	settings, err := r.readSettings(path)
	for key := range settings {
		if codexProviderKey().MatchString(key) {
			r.inFile(path, key, "set")
		}
	}
	if c.settings = Merge(c.settings, settings); settings != nil || c.patch.Path == "" {
		c.patch = Patch{Path: ".codex/" + name, Source: path, Settings: Table{}}
	}
	return err
}

func (r *resolver) readCodexConfig() (c codexConfig, err error) {
	dir := r.settingsDir("CODEX_HOME", ".codex")
	system := filepath.Join(r.SystemDir, "codex")
	if c.settings, err = r.readSettings(filepath.Join(system, "config.toml")); err != nil {
		return c, err
	}
	if err := r.readCodexFile(&c, dir, "config.toml"); err != nil {
		return c, err
	}
	profile := text(c.settings, "profile")
	for _, profile = range optionValues(r.Args, "-p", "--profile") {
		r.setup.Origin.Args = append(r.setup.Origin.Args, "--profile", profile)
	}
	// Older releases keep profiles in tables, and newer ones in files.
	if c.settings = Merge(c.settings, table(c.settings, "profiles", profile)); codexProfileName().MatchString(profile) {
		if err := r.readCodexFile(&c, dir, profile+".config.toml"); err != nil {
			return c, err
		}
	}
	for _, override := range optionValues(r.Args, "-c", "--config") {
		name, text, ok := strings.Cut(override, "=")
		if !ok || !codexProviderKey().MatchString(name) {
			continue
		}
		var settings Table
		// Codex takes what is not TOML for a string.
		if toml.Unmarshal([]byte(override), &settings) != nil && toml.Unmarshal([]byte(name+"="+strconv.Quote(strings.TrimSpace(text))), &settings) != nil {
			continue
		}
		c.settings, r.setup.Origin.Args = Merge(c.settings, settings), append(r.setup.Origin.Args, "--config", override)
	}
	managed, err := r.readSettings(filepath.Join(system, "managed_config.toml"))
	c.settings = Merge(c.settings, managed)
	return c, err
}

// get returns a setting, which is named by its dotted path.
func (c codexConfig) get(path ...string) value {
	v := value{name: strings.Join(path, "."), text: strings.TrimSpace(text(table(c.settings, path[:len(path)-1]...), path[len(path)-1]))}
	v.source.Place = c.patch.Source
	return v
}

func (r *resolver) codex() error {
	c, err := r.readCodexConfig()
	if err != nil {
		return err
	}
	if base := c.get("chatgpt_base_url"); base.text != "" && !strings.HasPrefix(base.text, "https://chatgpt.com/") {
		return base.errorf("agentvm sends a ChatGPT login only to chatgpt.com; remove the setting, or use a provider with a key")
	}
	id := c.get("model_provider")
	if slices.Contains(r.Args, "--oss") && table(c.settings, "model_providers", id.text) == nil {
		id.name, id.text, id.source.Place = "--oss", "ollama", "Codex's arguments"
	}
	switch provider := table(c.settings, "model_providers", id.text); {
	case id.text == "" || id.text == "openai":
		err = r.codexOnOpenAIAPI(c)
	case id.text == "amazon-bedrock" || id.text == "amazon-bedrock-runtime" || provider["aws"] != nil:
		err = r.codexOnBedrock(c, id)
	case provider != nil:
		err = r.codexOnOwnProvider(c, id)
	case id.text == "ollama" || id.text == "lmstudio":
		return id.errorf("that provider is on this machine's loopback, which a sandbox cannot reach; add one to model_providers with another of its addresses")
	default:
		return id.errorf("model_providers has no %.40q, and agentvm does not know it; define it there with a base_url", id.text)
	}
	if len(c.patch.Settings) > 0 && c.get("model").text != "" {
		c.patch.Settings["model"] = c.get("model").text
	}
	if len(c.patch.Settings) > 0 || c.patch.Path != ".codex/config.toml" {
		r.setup.Patches = append(r.setup.Patches, c.patch)
	}
	return err
}

func (r *resolver) codexOnOpenAIAPI(c codexConfig) error {
	base := c.get("openai_base_url")
	if base.text == "" {
		base = r.get(openAIAPI.baseURL)
		r.pass(base)
	}
	if base.text == "" {
		return nil
	}
	to, err := routeTo(base, openAIAPI)
	if err != nil {
		return err
	}
	to.keys, c.patch.Settings["openai_base_url"] = openAIAPI.keys, base.text
	return r.add(to)
}

func (r *resolver) codexOnBedrock(c codexConfig, id value) error {
	get := func(path ...string) value { return c.get(append([]string{"model_providers", id.text}, path...)...) }
	if export := get("aws", "credential_export", "command"); export.text != "" {
		return export.errorf("agentvm takes credentials only from AWS's SDK; make the command a credential_process in ~/.aws/config, and remove this setting")
	}
	if id.text != "amazon-bedrock" && get("base_url").text == "" {
		return id.errorf("agentvm knows the hosts of amazon-bedrock alone; use that, or give this provider a base_url")
	}
	to, aws, err := r.bedrockRoute(bedrock{
		by: id, region: get("aws", "region"), profile: get("aws", "profile"), baseURL: get("base_url"), mantle: id.text == "amazon-bedrock", replaces: openAIAPI,
	})
	if err != nil {
		return err
	}
	if err := r.add(to); err != nil {
		return err
	}
	r.signWith(to, aws)
	guest := Table{"aws": Table{"region": aws.Region, "profile": nil, "auth_refresh": nil}}
	if base := get("base_url"); base.text != "" {
		guest["base_url"] = base.text
	}
	c.patch.Settings["model_provider"], c.patch.Settings["model_providers"] = id.text, Table{id.text: guest}
	return nil
}

// codexPlainSettings are those of a provider that hold no credential.
var codexPlainSettings = []string{
	"name", "base_url", "wire_api", "env_key", "query_params", "env_http_headers", "request_max_retries", "stream_max_retries", "stream_idle_timeout_ms",
	"websocket_connect_timeout_ms", "requires_openai_auth", "supports_websockets", "supports_standalone_web_search",
}

func (r *resolver) codexOnOwnProvider(c codexConfig, id value) error {
	provider := table(c.settings, "model_providers", id.text)
	get := func(path ...string) value { return c.get(append([]string{"model_providers", id.text}, path...)...) }
	for _, name := range []string{"gateway_oauth", "credential_file", "tls"} {
		if provider[name] != nil {
			return get(name).errorf("agentvm cannot keep this kind of credential out of the sandbox; use env_key, or auth.command")
		}
	}
	for name := range table(provider, "query_params") {
		if parameter := get("query_params", name); isCredential(name, parameter.text) {
			return errKeyInURL(parameter)
		}
	}
	base := get("base_url")
	base.text = cmp.Or(base.text, "https://"+openAIAPI.api+"/v1")
	to, err := routeTo(base, openAIAPI)
	if err != nil {
		return err
	}
	guest := Table{"auth": nil}
	for _, name := range codexPlainSettings {
		guest[name] = provider[name]
	}
	own := key{name: secretName("codex", id.text, "key"), literal: get("experimental_bearer_token")}
	switch variable := get("env_key"); {
	case variable.text != "" && !r.supplied(variable.text):
		return variable.errorf("the variable %.50s is not set; export it, or store it with `agentvm secret set`", variable.text)
	case variable.text != "":
		to.keys = []key{{name: variable.text}}
	case own.literal.text != "" || provider["auth"] != nil:
		own.command, own.lifetime = codexCommand(table(provider, "auth"))
		to.keys, guest["env_key"] = []key{own}, own.name
	case get("requires_openai_auth").isOn():
		to.keys = slices.Clone(openAIAPI.keys)
	}
	for _, header := range slices.Sorted(maps.Keys(table(provider, "env_http_headers"))) {
		if err := r.headerFromVariable(&to, header, get("env_http_headers", header).text); err != nil {
			return err
		}
	}
	for _, header := range slices.Sorted(maps.Keys(table(provider, "http_headers"))) {
		v := get("http_headers", header)
		hidden, err := r.hideHeader(&to, "codex", value{header, v.text, v.source})
		if err != nil {
			return err
		}
		Merge(guest, Table{"http_headers": Table{header: hidden}})
	}
	c.patch.Settings["model_provider"], c.patch.Settings["model_providers"] = id.text, Table{id.text: guest}
	return r.add(to)
}

// codexCommand returns a provider's auth table as a shell command, and how long its output lasts.
func codexCommand(auth Table) (command string, lifetime time.Duration) {
	if text(auth, "command") == "" {
		return "", 0
	}
	words := []string{text(auth, "command")}
	args, _ := auth["args"].([]any)
	for _, arg := range args {
		word, _ := arg.(string)
		words = append(words, word)
	}
	if command = shellescape.QuoteCommand(words); text(auth, "cwd") != "" {
		command = "cd " + shellescape.Quote(text(auth, "cwd")) + " && " + command
	}
	milliseconds, err := strconv.ParseUint(text(auth, "refresh_interval_ms"), 10, 32)
	if err != nil {
		return command, 5 * time.Minute
	}
	return command, time.Duration(milliseconds) * time.Millisecond
}
