package providers

import (
	"cmp"
	"path/filepath"
	"strings"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/policy/configfile"
)

// Gemini CLI's ways to sign in.
const (
	geminiKeyAuth    = "gemini-api-key"
	geminiVertexAuth = "vertex-ai"
)

func (r *resolver) gemini() error {
	home := r.settingsDir("GEMINI_CLI_HOME", "")
	path := filepath.Join(home, ".gemini/settings.json")
	settings, err := r.readSettings(path)
	if err != nil {
		return err
	}
	if err := r.readGeminiEnv(filepath.Join(home, ".gemini/.env"), filepath.Join(home, ".env")); err != nil {
		return err
	}
	if err := r.refuse("agentvm sends a Google login only to Google's usual hosts", "CODE_ASSIST_ENDPOINT"); err != nil {
		return err
	}
	if r.peek("GOOGLE_API_USE_CLIENT_CERTIFICATE").isOn() {
		return r.refuse(noClientCertificates, "GOOGLE_API_USE_CLIENT_CERTIFICATE")
	}
	chosen, auth := r.get("GOOGLE_GENAI_USE_VERTEXAI"), geminiVertexAuth
	if text(table(settings, "security", "auth"), "selectedType") == geminiVertexAuth {
		chosen = r.inFile(path, "security.auth.selectedType", "true")
	}
	if chosen.isOn() {
		err = r.geminiOnVertex(chosen)
	} else {
		auth, err = geminiKeyAuth, r.geminiOnGeminiAPI()
	}
	if len(r.setup.replaced) > 0 {
		r.passCompanions("GEMINI_MODEL")
		r.setup.Patches = append(r.setup.Patches, Patch{".gemini/settings.json", path, Table{"security": Table{"auth": Table{"selectedType": auth}}}})
	}
	return err
}

// readGeminiEnv reads the first of some env files that exists. It passes over the lines that are for other programs.
func (r *resolver) readGeminiEnv(paths ...string) error {
	for _, path := range paths {
		data, err := r.read(path)
		if err == nil {
			data, err = configfile.Text(path, data)
		}
		if err != nil {
			return err
		}
		source := policy.Source{Layer: policy.ProviderLayer, Place: path}
		for line := range strings.Lines(string(data)) {
			source.Line++
			line = strings.TrimSpace(line)
			start := strings.TrimSpace(strings.TrimPrefix(line, "export "))
			if !strings.HasPrefix(start, "GOOGLE_") && !strings.HasPrefix(start, "GEMINI_") && !strings.HasPrefix(start, "CODE_ASSIST_") {
				continue
			}
			name, text, err := r.ParseAssignment(line)
			if err != nil {
				return source.Errorf("%w", err)
			}
			name = strings.TrimSpace(name)
			r.fallbacks[name] = value{name, text, source}
		}
		if len(data) > 0 {
			break
		}
	}
	return nil
}

func (r *resolver) geminiOnGeminiAPI() (err error) {
	to := defaultRoute(value{name: geminiAPI.keys[0].name}, geminiAPI)
	if base := r.get(geminiAPI.baseURL); base.text != "" {
		if to, err = routeTo(base, geminiAPI); err != nil {
			return err
		}
		r.pass(base)
		r.passCompanions("GOOGLE_GENAI_API_VERSION")
	}
	to.keys = geminiAPI.keys
	if mechanism := r.get("GEMINI_API_KEY_AUTH_MECHANISM"); mechanism.text == "bearer" && !to.isDefault() {
		r.pass(mechanism)
		to.keys = []key{{name: geminiAPI.keys[0].name}}
		return r.addWithHeaders(to, geminiHeaders, noGoogleKey)
	}
	return r.addWithHeaders(to, geminiHeaders)
}

// noGoogleKey is a custom header that keeps Gemini CLI from sending a bearer token in a second header too.
const noGoogleKey = "x-goog-api-key:"

func (r *resolver) geminiOnVertex(chosen value) (err error) {
	const apiKey = "GOOGLE_API_KEY"
	base, version := r.get("GOOGLE_VERTEX_BASE_URL"), r.get("GOOGLE_GENAI_API_VERSION")
	version.text = cmp.Or(version.text, "v1beta1")
	if err := checkLabel(version); err != nil {
		return err
	}
	to, express := route{by: chosen, replaces: geminiAPI}, r.supplied(apiKey)
	project, location := r.get("GOOGLE_CLOUD_PROJECT", "GOOGLE_CLOUD_PROJECT_ID"), r.get("GOOGLE_CLOUD_LOCATION")
	models := "/publishers/google/models"
	if express {
		location.text = "global"
	} else if models, err = vertexModels(project, location, "google"); err != nil {
		return err
	}
	if base.text == "" {
		err = to.allow("POST", vertexHost(location.text)+":443", "/"+version.text+models)
	} else {
		to, err = inferenceRouteTo(base, geminiAPI, "/"+version.text+models)
	}
	if err != nil {
		return err
	}
	r.set(chosen, "GOOGLE_GENAI_USE_VERTEXAI", "true")
	if express {
		r.pass(base, version)
		to.keys = []key{{name: apiKey, header: googleHeader}}
		return r.addWithHeaders(to, geminiHeaders)
	}
	// Without Google's credential files, Gemini CLI can only send a key. It then leaves the project and location
	// out of its URLs, so they go in as part of the API's version.
	r.set(chosen, "GOOGLE_VERTEX_BASE_URL", cmp.Or(base.text, "https://"+vertexHost(location.text)))
	r.set(chosen, version.name, version.text+"/projects/"+project.text+"/locations/"+location.text)
	r.set(chosen, apiKey, policy.Placeholder(vertexToken, ""))
	r.set(chosen, "GEMINI_API_KEY_AUTH_MECHANISM", "bearer")
	if err := r.useVertexToken(&to); err != nil {
		return err
	}
	return r.addWithHeaders(to, geminiHeaders, noGoogleKey)
}
