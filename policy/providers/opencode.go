package providers

import (
	"cmp"
	"encoding/json"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/agentvm/agentvm/policy/lazy"

	"github.com/agentvm/agentvm/policy"
)

// openCodeContent is the variable whose settings OpenCode lays over all its files, the project's too.
const openCodeContent = "OPENCODE_CONFIG_CONTENT"

// openCodeConfig is OpenCode's settings outside the project.
type openCodeConfig struct {
	settings Table
	// files has, for each provider and for "" (the choice of a model), the last file that mentions it.
	files map[string]string
}

func (c *openCodeConfig) merge(r *resolver, path string, settings Table) {
	for id := range table(settings, "provider") {
		c.files[id] = r.inFile(path, "provider."+id, "set").source.Place
	}
	if text(settings, "model") != "" {
		c.files[""] = path
	}
	c.settings = Merge(c.settings, settings)
}

// readOpenCodeConfig also returns what the guest is to get in [openCodeContent] in any case.
func (r *resolver) readOpenCodeConfig() (c openCodeConfig, guest Table, err error) {
	c.files = map[string]string{}
	dir := filepath.Join(r.settingsDir("XDG_CONFIG_HOME", ".config"), "opencode")
	delete(r.routing, "XDG_CONFIG_HOME") // another terminal that took it would read another config of agentvm's too
	paths := []string{filepath.Join(dir, "config.json"), filepath.Join(dir, "opencode.json"), filepath.Join(dir, "opencode.jsonc")}
	if file := r.settingsDir("OPENCODE_CONFIG", ""); r.host["OPENCODE_CONFIG"] != "" {
		paths = append(paths, file)
	}
	if dir := r.settingsDir("OPENCODE_CONFIG_DIR", ""); r.host["OPENCODE_CONFIG_DIR"] != "" {
		paths = append(paths, filepath.Join(dir, "opencode.json"), filepath.Join(dir, "opencode.jsonc"))
	}
	for _, path := range append(paths, filepath.Join(r.SystemDir, "opencode/opencode.json"), filepath.Join(r.SystemDir, "opencode/opencode.jsonc")) {
		settings, err := r.readSettings(path)
		if err != nil {
			return c, nil, err
		}
		c.merge(r, path, settings)
	}
	content := r.find(openCodeContent, r.own)
	settings, err := parseJSON([]byte(content.text))
	if err != nil {
		return c, nil, content.errorf("%w", err)
	}
	c.merge(r, openCodeContent, settings)
	if content.source.Place == "" {
		return c, Table{}, nil
	}
	return c, Merge(settings, Table{"provider": nil}), nil
}

// enabled reports whether OpenCode may use a provider.
func (c openCodeConfig) enabled(id string) bool {
	disabled, _ := c.settings["disabled_providers"].([]any)
	only, limited := c.settings["enabled_providers"].([]any)
	isIt := func(item any) bool { name, _ := item.(string); return name == id }
	return !slices.ContainsFunc(disabled, isIt) && (!limited || slices.ContainsFunc(only, isIt))
}

func (r *resolver) openCode() error {
	c, guest, err := r.readOpenCodeConfig()
	if err != nil {
		return err
	}
	model := text(c.settings, "model")
	for _, model = range optionValues(r.Args, "-m", "--model") {
		r.setup.Origin.Args = append(r.setup.Origin.Args, "--model", model)
	}
	chosen, _, _ := strings.Cut(model, "/")
	ids := slices.Concat(slices.Collect(maps.Keys(openCodeCatalog)), slices.Collect(maps.Keys(table(c.settings, "provider"))), []string{chosen})
	if r.supplied(bedrockAPIKey) {
		ids = append(ids, "amazon-bedrock")
	}
	slices.Sort(ids)
	for _, id := range slices.Compact(ids) {
		if id == "" || !c.enabled(id) {
			continue
		}
		p := openCodeProvider{resolver: r, id: id, entry: openCodeCatalog[id], settings: table(c.settings, "provider", id), options: Table{}}
		p.file, p.named = cmp.Or(c.files[id], c.files[""], "OpenCode's arguments"), id == chosen || p.settings != nil
		switch err := p.resolve(); {
		case err != nil && (chosen == "" || id == chosen):
			return err
		case err != nil:
			// The run is for another provider. This one's key must still not go to its default host.
			r.setup.Notes = append(r.setup.Notes, policy.Note{Message: "OpenCode's provider " + id + " is left out: " + err.Error()})
			if p.entry.service != nil {
				r.setup.replaced = append(r.setup.replaced, p.entry.service)
			}
		case len(p.options) > 0:
			Merge(guest, Table{"provider": Table{id: p.forGuest()}})
		}
	}
	if _, inPolicy := r.own[openCodeContent]; len(guest) == 0 && !inPolicy {
		return nil
	}
	if configured := text(c.settings, "model"); configured != "" {
		guest["model"] = configured
	}
	content, err := json.Marshal(guest)
	r.set(value{name: "OpenCode's settings"}, openCodeContent, string(content))
	return err
}

// openCodeProvider is one of OpenCode's providers, while it is being resolved.
type openCodeProvider struct {
	*resolver
	id, file string
	entry    catalogEntry
	settings Table
	// named is set if the user's settings mention it.
	named bool
	// options are those that the guest gets.
	options Table
}

// forGuest returns the provider's settings, for a guest that may have no copy of the user's files.
func (p *openCodeProvider) forGuest() Table {
	guest := Table{"options": p.options, "npm": p.settings["npm"], "name": p.settings["name"]}
	for model := range table(p.settings, "models") {
		Merge(guest, Table{"models": Table{model: Table{}}})
	}
	return guest
}

var (
	openCodeReference = lazy.Regexp(`\{(env|file):([^}]+)\}`)
	openCodeVariable  = lazy.Regexp(`^\{env:(\w+)\}$`)
)

// option returns an option as it was written.
func (p *openCodeProvider) option(path ...string) value {
	written := text(table(p.settings, append([]string{"options"}, path[:len(path)-1]...)...), path[len(path)-1])
	return value{"provider." + p.id + ".options." + strings.Join(path, "."), strings.TrimSpace(written), policy.Source{Place: p.file}}
}

// expand replaces {env:NAME} and {file:PATH}. A project's files have no say in either.
func (p *openCodeProvider) expand(v value, secret bool) (value, error) {
	var problem error
	v.text = openCodeReference().ReplaceAllStringFunc(v.text, func(reference string) string {
		parts := openCodeReference().FindStringSubmatch(reference)
		if parts[1] == "env" && secret {
			return p.find(parts[2], p.own).text
		} else if parts[1] == "env" {
			return p.getOwn(parts[2]).text
		}
		path := parts[2]
		if inHome, ok := strings.CutPrefix(path, "~/"); ok {
			path = filepath.Join(p.host["HOME"], inHome)
		} else if !filepath.IsAbs(path) {
			path = filepath.Join(filepath.Dir(p.file), path)
		}
		data, err := p.read(path)
		if err != nil || data == nil {
			problem = v.errorf("%s cannot be read", path)
		}
		return strings.TrimSpace(p.inFile(path, v.name, string(data)).text)
	})
	return v, problem
}

// expanded returns the first of some options that is set.
func (p *openCodeProvider) expanded(names ...string) (v value, err error) {
	for _, name := range names {
		if v, err = p.expand(p.option(name), false); err != nil || v.text != "" {
			break
		}
	}
	return v, err
}

func (p *openCodeProvider) resolve() error {
	switch p.id {
	case "amazon-bedrock":
		return p.resolveBedrock()
	case "google-vertex", "google-vertex-anthropic":
		return value{name: "the provider " + p.id, source: policy.Source{Place: p.file}}.errorf(
			"OpenCode needs Google's credential files for Vertex AI, and a sandbox is not given those; use Vertex AI with claude or gemini, or through a gateway")
	}
	k, err := p.key()
	if err != nil {
		return err
	}
	if !p.named && (k.name == "" && p.entry.service == nil || p.entry.general) {
		return nil
	}
	to, err := p.route(k.name != "")
	if err != nil || to.hosts == nil {
		return err
	}
	if k.name != "" {
		to.keys = []key{k}
	}
	for _, header := range slices.Sorted(maps.Keys(table(p.settings, "options", "headers"))) {
		v, err := p.expand(p.option("headers", header), true)
		if err != nil {
			return err
		}
		hidden, err := p.hideHeader(&to, p.id, value{header, v.text, v.source})
		if err != nil {
			return err
		}
		Merge(p.options, Table{"headers": Table{header: hidden}})
	}
	// OpenCode finds a default provider's usual variable by itself.
	if k.name != "" && (!to.isDefault() || !policy.IsKnownSecret(k.name)) {
		p.options["apiKey"] = "{env:" + k.name + "}"
	}
	return p.add(to)
}

// key returns the provider's key, which has no name if there is none.
func (p *openCodeProvider) key() (k key, err error) {
	header := p.entry.header
	if npm := text(p.settings, "npm"); npm != "" {
		header = sdkHeaders[npm]
	}
	written, variables := p.option("apiKey"), p.entry.variables
	if variable := openCodeVariable().FindStringSubmatch(written.text); variable != nil {
		variables = variable[1:]
	} else if written.text != "" {
		k = key{name: secretName("opencode", p.id, "key"), header: header}
		if p.entry.service != nil {
			k.name = variables[0]
		}
		k.literal, err = p.expand(written, true)
		return k, err
	} else if listed, ok := p.settings["env"].([]any); ok && len(listed) == 1 {
		name, _ := listed[0].(string)
		variables = []string{name}
	}
	if i := slices.IndexFunc(variables, p.supplied); i >= 0 {
		k = key{name: variables[i], header: header}
	}
	return k, nil
}

// route returns one without hosts for a provider that is reached with a login.
func (p *openCodeProvider) route(hasKey bool) (route, error) {
	base, err := p.expanded("baseURL")
	if err != nil {
		return route{}, err
	}
	base.text = cmp.Or(base.text, text(p.settings, "api"))
	s := p.entry.service
	if base.text == "" && s != nil {
		if base = p.get(s.baseURL); base.text == "" || !hasKey && !p.named {
			return defaultRoute(value{name: "OpenCode's settings"}, s), nil
		}
	}
	if base.text == "" && p.id == "azure" {
		if base, err = p.azureURL(); err != nil {
			return route{}, err
		}
		return routeTo(base, nil)
	}
	switch {
	case base.text != "":
		p.options["baseURL"] = base.text
	case !hasKey && (strings.HasPrefix(p.id, "github-copilot") || strings.HasPrefix(p.id, "opencode")):
		return route{}, nil
	case p.entry.baseURL == "":
		return route{}, base.errorf("agentvm does not know this provider's host; set this option to its URL")
	case !p.named:
		base = value{name: p.entry.variables[0], text: p.entry.baseURL}
	default:
		base.text = p.entry.baseURL
	}
	return routeTo(base, s)
}

func (p *openCodeProvider) azureURL() (value, error) {
	resource, err := p.expanded("resourceName")
	if resource.text == "" {
		resource = p.get("AZURE_RESOURCE_NAME")
	}
	if err := cmp.Or(err, checkLabel(resource)); err != nil {
		return resource, err
	}
	p.options["resourceName"] = resource.text
	resource.text = "https://" + resource.text + ".openai.azure.com/openai"
	return resource, nil
}

func (p *openCodeProvider) resolveBedrock() error {
	region, regionErr := p.expanded("region")
	profile, profileErr := p.expanded("profile")
	base, baseErr := p.expanded("endpoint", "baseURL")
	apiKey, keyErr := p.expand(p.option("apiKey"), true)
	if err := cmp.Or(regionErr, profileErr, baseErr, keyErr); err != nil {
		return err
	}
	by := value{name: "the provider " + p.id, source: policy.Source{Place: p.file}}
	to, aws, err := p.bedrockRoute(bedrock{by: by, region: region, profile: profile, baseURL: base, apiKey: apiKey})
	if err != nil {
		return err
	}
	if err := p.add(to); err != nil {
		return err
	}
	p.signWith(to, aws)
	// The guest has no such profile.
	if p.options["region"], p.options["profile"] = aws.Region, ""; base.text != "" {
		p.options["endpoint"] = base.text
	}
	return nil
}
