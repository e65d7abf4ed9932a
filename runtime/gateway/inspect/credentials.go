package inspect

import (
	"encoding/base64"
	"fmt"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/runtime/secrets"
	"github.com/agentvm/agentvm/runtime/secrets/scrub"
)

// keyring is a set of secrets, ready for use.
type keyring struct {
	keys         []key
	placeholders map[string]bool
	scrubber     *scrub.Scrubber
}

type key struct {
	secrets.Secret
	hosts policy.Hosts
}

func newKeyring(set secrets.Set) *keyring {
	k := &keyring{scrubber: set.Scrubber(), placeholders: map[string]bool{}}
	for _, s := range set {
		k.keys = append(k.keys, key{s, policy.NewHosts(s.Hosts)})
		for _, v := range s.Values {
			k.placeholders[v.Placeholder] = true
		}
	}
	return k
}

// at returns the keys that d is a host of.
func (k *keyring) at(d policy.Destination) []key {
	return slices.DeleteFunc(slices.Clone(k.keys), func(k key) bool { return !k.hosts.Touch(d) })
}

// Where servers look for credentials. The headers are in lower case, and without - and _.
var (
	credentialHeaders = []string{
		"authorization", "xauthorization", "xapikey", "apikey", "xgoogapikey", "xgoogiamauthorizationtoken", "xauthtoken", "xaccesstoken",
		"privatetoken", "jobtoken", "deploytoken",
	}
	credentialParameters = []string{"access_token", "oauth_token", "bearer_token", "private_token", "job_token", "api_key", "api-key", "apikey", "client_secret"}
	googleParameters     = []string{"key", "$key"}
)

// folded is a header's name as the most lenient servers take it.
func folded(name string) string {
	return strings.ToLower(strings.ReplaceAll(strings.ReplaceAll(name, "-", ""), "_", ""))
}

// present returns the headers to send in place of a request's own, and the names of
// the secrets in them. It fails if the request has any credential but a placeholder.
func (k *keyring) present(here []key, r *http.Request, d policy.Destination) (swapped http.Header, names string, err error) {
	foreign := func(where string) error {
		return fmt.Errorf("the host has the secret %s, and %s holds another credential", here[0].Name, where)
	}
	if parameter := k.foreignParameter(r.URL.RawQuery, d); parameter != "" {
		return nil, "", foreign("the parameter " + parameter)
	}
	// OpenAI takes a key there, for browsers.
	if strings.Contains(strings.ToLower(strings.Join(r.Header.Values("Sec-Websocket-Protocol"), ",")), "api-key") {
		return nil, "", foreign("the WebSocket's protocol")
	}
	swapped, used := http.Header{}, map[string]bool{}
	for name, values := range r.Header {
		if !slices.Contains(credentialHeaders, folded(name)) && !slices.ContainsFunc(here, func(k key) bool { return folded(k.Header) == folded(name) }) {
			continue
		}
		for _, value := range slices.DeleteFunc(slices.Clone(values), func(value string) bool { return value == "" }) {
			c := k.parseCredential(name, value)
			if !k.placeholders[c.token] {
				return nil, "", foreign("the header " + name)
			}
			if secret, current, ok := c.valueAmong(here, d); ok && r.TLS == nil {
				return nil, "", fmt.Errorf("the secret %s is sent only over HTTPS", secret)
			} else if ok {
				used[secret], value = true, c.with(current)
			}
			swapped.Add(name, value)
		}
	}
	return swapped, strings.Join(slices.Sorted(maps.Keys(used)), ","), nil
}

func (k *keyring) foreignParameter(query string, d policy.Destination) string {
	for name, value := range parameters(query) {
		known := slices.Contains(credentialParameters, name) || slices.Contains(googleParameters, name) && strings.HasSuffix(d.Name.String(), ".googleapis.com")
		if known && value != "" && !k.placeholders[value] {
			return name
		}
	}
	return ""
}

// credential is a header's value, cut around its token.
type credential struct {
	header               string
	before, token, after string
	// basic is set if the three are in base64.
	basic bool
}

// scheme matches the likes of "Bearer " and "Token token=", which have no room for a key.
var scheme = regexp.MustCompile(`^([A-Za-z-]{1,16} +)?([A-Za-z_]{1,12}=)?`)

// parseCredential leaves the token empty if there could be a second credential beside it.
func (k *keyring) parseCredential(header, value string) credential {
	c := credential{header: header, before: scheme.FindString(value)}
	// A secret can be in base64 itself.
	if c.token = value[len(c.before):]; k.placeholders[c.token] {
		return c
	}
	user, password, basic := (&http.Request{Header: http.Header{policy.Authorization: {value}}}).BasicAuth()
	switch c = (credential{header: header, basic: true}); {
	case !basic || header != policy.Authorization:
	case password == "" || password == "x-oauth-basic":
		c.token, c.after = user, ":"+password
	case policy.KeyPrefix(user) == "" || k.placeholders[user]:
		c.before, c.token = user+":", password
	}
	return c
}

// valueAmong returns what to send for the token, if this header at d is a secret's own.
func (c credential) valueAmong(here []key, d policy.Destination) (name, value string, ok bool) {
	for _, k := range here {
		i := slices.IndexFunc(k.Values, func(v secrets.Value) bool { return v.Placeholder == c.token })
		if i >= 0 && (c.basic && k.Basic || !c.basic && c.header == k.Header) && k.hosts.Cover(d) {
			return k.Name, k.Values[i].Current, true
		}
	}
	return "", "", false
}

func (c credential) with(token string) string {
	if c.basic {
		return "Basic " + base64.StdEncoding.EncodeToString([]byte(c.before+token+c.after))
	}
	return c.before + token + c.after
}
