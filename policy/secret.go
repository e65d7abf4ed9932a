package policy

import (
	"cmp"
	"fmt"
	"maps"
	"net/textproto"
	"slices"
	"strings"
)

// Secret is what a run does with one secret. It holds no value.
type Secret struct {
	Name string
	// Hosts may receive the value, in Header. With Basic it can be in Basic authentication too.
	Hosts  []Rule
	Header string
	Basic  bool
	// Files are the container's paths at which the launcher mounts the value.
	Files []string
	// Repositories, if there are any, are the only ones at a forge that the value is sent for.
	Repositories []string
	// Declared is unset for a known variable that the policy does not name.
	Declared bool
	// Removed is set if the variable is denied, or was cut by a ceiling.
	Removed bool
}

// SecretKeys are the keys that make a name a secret's.
var SecretKeys = []*Key{KeySecret, KeySecretHeader, KeySecretFile, KeySecretRepositories}

// Bounds on a secret's value. A shorter one could not be told from ordinary text.
const (
	MinSecretBytes = 8
	MaxSecretBytes = 8 << 10
)

// ParseSecretName checks the name of a secret.
func ParseSecretName(s string) (string, error) {
	if s == anySecret {
		s = ""
	}
	return secretNameType.canonical(s)
}

// SecretValue returns text without what an editor or echo puts around it. Its error
// never quotes the text, and follows the secret's name.
func SecretValue(text string) (string, error) {
	value := strings.TrimSpace(strings.TrimPrefix(text, "\ufeff"))
	switch {
	case len(value) < MinSecretBytes || len(value) > MaxSecretBytes:
		return "", fmt.Errorf("has %d bytes, and a secret needs %d to %d", len(value), MinSecretBytes, MaxSecretBytes)
	case strings.ContainsFunc(value, func(r rune) bool { return r < ' ' || r == 0x7f }):
		return "", fmt.Errorf("has a line break or a control character in it (is it UTF-16?), and so cannot go in a header")
	}
	return value, nil
}

// Authorization is the header of a secret that has no other.
const Authorization = "Authorization"

// knownSecret is a variable that providers' and forges' own tools read.
type knownSecret struct {
	header, hosts string
	forge         bool
}

const gitHubHosts = "github.com:443 api.github.com:443 uploads.github.com:443 codeload.github.com:443 raw.githubusercontent.com:443"

// knownSecrets without hosts are those of servers that people run themselves.
var knownSecrets = map[string]knownSecret{
	"ANTHROPIC_API_KEY":       {header: "X-Api-Key", hosts: "api.anthropic.com:443"},
	"ANTHROPIC_AUTH_TOKEN":    {hosts: "api.anthropic.com:443"},
	"CLAUDE_CODE_OAUTH_TOKEN": {hosts: "api.anthropic.com:443"},
	"OPENAI_API_KEY":          {hosts: "api.openai.com:443"},
	"CODEX_API_KEY":           {hosts: "api.openai.com:443"},
	"GEMINI_API_KEY":          {header: "X-Goog-Api-Key", hosts: "generativelanguage.googleapis.com:443"},
	"COPILOT_GITHUB_TOKEN":    {hosts: "*.githubcopilot.com:443 api.github.com:443"},

	"GITHUB_TOKEN":            {forge: true, hosts: gitHubHosts},
	"GH_TOKEN":                {forge: true, hosts: gitHubHosts},
	"GITHUB_ENTERPRISE_TOKEN": {forge: true},
	"GH_ENTERPRISE_TOKEN":     {forge: true},
	"GITLAB_TOKEN":            {forge: true, header: "Private-Token", hosts: "gitlab.com:443"},
	"CI_JOB_TOKEN":            {forge: true, header: "Job-Token", hosts: "gitlab.com:443"},
	"BITBUCKET_TOKEN":         {forge: true, hosts: "bitbucket.org:443 api.bitbucket.org:443"},
	"GITEA_TOKEN":             {forge: true},
	"FORGEJO_TOKEN":           {forge: true},
}

// IsKnownSecret reports whether a variable is a secret without any policy naming it.
func IsKnownSecret(name string) bool {
	_, known := knownSecrets[name]
	return known
}

// KnownHosts returns the hosts that a known variable goes to unless the policy names others.
func KnownHosts(name string) []string { return strings.Fields(knownSecrets[name].hosts) }

// keyPrefixes are how well-known keys start, the longer before the shorter. Clients check them.
var keyPrefixes = []string{
	"sk-ant-api03-", "sk-ant-oat01-", "sk-ant-ort01-", "sk-ant-admin01-", "sk-ant-", "sk-proj-", "sk-svcacct-", "sk-or-v1-", "sk-", "AIza",
	"github_pat_", "ghp_", "gho_", "ghu_", "ghs_", "ghr_", "glpat-", "glcbt-", "gloas-", "npm_", "pypi-", "hf_", "xoxb-", "xoxp-", "ya29.",
}

// KeyPrefix returns the start of a value that only says what kind of key it is.
func KeyPrefix(value string) string {
	if i := slices.IndexFunc(keyPrefixes, func(prefix string) bool { return strings.HasPrefix(value, prefix) }); i >= 0 {
		return keyPrefixes[i]
	}
	return ""
}

// reservedHeaders steer the request itself.
var reservedHeaders = []string{"Host", "Connection", "Content-Length", "Transfer-Encoding", "Upgrade", "Te", "Trailer", "Keep-Alive", "Proxy-Authorization"}

var checkHeaderName = matching(`^[A-Za-z][A-Za-z0-9_-]{0,99}$`, "a header's name")

func parseHeader(s string) (string, error) {
	name, err := checkHeaderName(s)
	if name = textproto.CanonicalMIMEHeaderKey(name); slices.Contains(reservedHeaders, name) {
		return "", fmt.Errorf("a secret cannot go in %s", name)
	}
	return name, err
}

// defaultHeader goes by a secret's name, and then by its hosts.
func defaultHeader(s Secret) string {
	if known, ok := knownSecrets[s.Name]; ok {
		return cmp.Or(known.header, Authorization)
	}
	for _, provider := range []knownSecret{knownSecrets["ANTHROPIC_API_KEY"], knownSecrets["GEMINI_API_KEY"]} {
		if slices.ContainsFunc(s.Hosts, func(r Rule) bool { return r.name.s+":443" == provider.hosts }) {
			return provider.header
		}
	}
	return Authorization
}

// secrets returns those of a run, by name. asked are its settings before the ceiling,
// and with known, the known variables are secrets too.
func (r *Run) secrets(asked Settings, known bool) []Secret {
	found := map[string]Secret{}
	for name := range knownSecrets {
		if known {
			found[name] = Secret{Name: name}
		}
	}
	for _, s := range slices.Concat(asked.Of(SecretKeys...), r.settings.Of(KeySecret)) {
		if s.Name != anySecret {
			found[s.Name] = Secret{Name: s.Name, Declared: true}
		}
	}
	own := map[string]Settings{}
	for _, s := range r.settings.Of(SecretKeys...) {
		own[s.Name] = append(own[s.Name], s)
	}
	var secrets []Secret
	for _, name := range slices.Sorted(maps.Keys(found)) {
		s, hosts := found[name], own[name].Of(KeySecret)
		s.Removed = r.denied[name]
		if usual := KnownHosts(name); len(hosts) == 0 && len(usual) > 0 {
			for _, rule := range usual {
				hosts = append(hosts, Setting{Key: KeySecret, Name: name, Value: rule})
			}
			hosts = hosts.Where(r.Ceiling.allowsSecret)
			s.Removed = s.Removed || len(hosts) == 0
		}
		if !s.Removed {
			s.Hosts = parsed(hosts, KeySecret, ParseRule)
		}
		s.Header = cmp.Or(own[name].Last(KeySecretHeader).Value, defaultHeader(s))
		s.Basic, s.Files = s.Header == Authorization || knownSecrets[name].forge, own[name].Values(KeySecretFile)
		s.Repositories = own[name].Values(KeySecretRepositories)
		secrets = append(secrets, s)
	}
	return secrets
}
