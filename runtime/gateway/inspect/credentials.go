package inspect

import (
	"context"
	"encoding/base64"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/policy/signin"
	"github.com/agentvm/agentvm/runtime/gateway/forge"
	"github.com/agentvm/agentvm/runtime/secrets"
	"github.com/agentvm/agentvm/runtime/secrets/broker"
)

// keyring is a set of secrets, ready for use.
type keyring struct {
	keys         []key
	placeholders map[string]bool
	// logins are the flows of those keys that are logins.
	logins []*signin.Flow
	// fetch returns the value of a key that the broker has.
	fetch func(ctx context.Context, name string) (broker.Credential, error)
}

type key struct {
	secrets.Secret
	hosts policy.Hosts
	// scope is all that the key is sent for, if limited is set. Copilot's token is also sent for what Copilot needs.
	scope   forge.Scope
	limited bool
	// requests are all that a broad login is sent with. It is nil for any other key.
	requests *policy.Egress
}

func newKeyring(set secrets.Set) *keyring {
	k := &keyring{placeholders: map[string]bool{}}
	for _, s := range set {
		var requests *policy.Egress
		if login := signin.Named(s.Name); login != nil && s.Stable {
			k.logins, requests = append(k.logins, login), login.Limit()
		}
		scope, limited := policy.ParseRepositories(s.Repositories)
		limited = limited || len(s.Repositories) == 0 && signin.IsCopilotToken(s.Name)
		k.keys = append(k.keys, key{s, policy.NewHosts(s.Hosts), scope, limited, requests})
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

// isOurs reports whether a token is a placeholder.
func (k *keyring) isOurs(token string) bool {
	return k.placeholders[token] || policy.PlaceholderTail(token) != ""
}

// presented is how a request's credentials go to the server.
type presented struct {
	// swapped are the headers to send in place of the request's own. One without values is left out.
	swapped http.Header
	// names are those of the secrets in them, and fetched the values of those that came from the broker.
	names   []string
	fetched map[string]string
	// aws is set if the request is to be signed.
	aws *awsSigning
}

func foreignCredential(here []key, where string) error {
	if len(here) == 0 {
		return fmt.Errorf("the host takes only the sandbox's own secrets, and %s holds another credential; to use one of yours there, pass it with `--secret NAME=HOST`", where)
	}
	if login := signin.Named(here[0].Name); login != nil && len(here) == 1 {
		return fmt.Errorf("%s holds a credential that the host does not know; run `agentvm login %s` on the host", where, login.Agent)
	}
	return fmt.Errorf("the host has the secret %s, and %s holds another credential", here[0].Name, where)
}

// present puts values in the place of a request's placeholders. It fails if the request has any other credential.
func (k *keyring) present(here []key, r *http.Request, d policy.Destination) (presented, error) {
	if parameter := k.foreignParameter(r.URL.RawQuery, d); parameter != "" {
		return presented{}, foreignCredential(here, "the parameter "+parameter)
	}
	// OpenAI takes a key there, for browsers.
	if strings.Contains(strings.ToLower(strings.Join(r.Header.Values("Sec-Websocket-Protocol"), ",")), "api-key") {
		return presented{}, foreignCredential(here, "the WebSocket's protocol")
	}
	p := presented{swapped: http.Header{}, fetched: map[string]string{}}
	for name, values := range r.Header {
		if !slices.Contains(credentialHeaders, folded(name)) && !slices.ContainsFunc(here, func(k key) bool { return folded(k.Header) == folded(name) }) {
			continue
		}
		p.swapped[name] = nil
		for _, value := range slices.DeleteFunc(slices.Clone(values), func(value string) bool { return value == "" }) {
			c := k.parseCredential(name, value)
			switch own, ok := c.keyAmong(here, d); {
			case ok && !own.isFor(r, d):
				return presented{}, fmt.Errorf("the login %s is sent only with its agent's own requests; give the sandbox a token of your own for others", own.Name)
			case ok:
				if err := k.swap(&p, r, c, own); err != nil {
					return presented{}, err
				}
			case !k.isOurs(c.token):
				return presented{}, foreignCredential(here, "the header "+name)
			case k.placeholders[c.token] && !c.signs:
				p.swapped[name] = append(p.swapped[name], value)
			default: // A stable placeholder is public, so someone else could have made it their credential.
			}
		}
	}
	slices.Sort(p.names)
	p.names = slices.Compact(p.names)
	return p, nil
}

// swap adds a credential to p, with its key's value.
func (k *keyring) swap(p *presented, r *http.Request, c credential, own key) (err error) {
	if r.TLS == nil {
		return fmt.Errorf("the secret %s is sent only over HTTPS", own.Name)
	}
	current := broker.Credential{Value: own.valueFor(c.token)}
	if current.Value == "" {
		if current, err = k.fetch(r.Context(), own.Name); err != nil {
			return fmt.Errorf("the secret %s has no value: %w", own.Name, err)
		}
		p.fetched[own.Name] = current.Value
	}
	switch {
	case c.signs != (current.AWS != nil):
		return fmt.Errorf("the secret %s is not of the kind that the request uses; only a provider's AWS credentials sign requests", own.Name)
	case c.signs:
		p.aws = &awsSigning{credential: current}
	default:
		p.swapped[c.header] = append(p.swapped[c.header], c.with(current.Value))
	}
	p.names = append(p.names, own.Name)
	return nil
}

func (k *keyring) foreignParameter(query string, d policy.Destination) string {
	for name, value := range parameters(query) {
		known := slices.Contains(credentialParameters, name) || slices.Contains(googleParameters, name) && strings.HasSuffix(d.Name.String(), ".googleapis.com")
		if known && value != "" && !k.isOurs(value) {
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
	// signs is set if the token is the id of the key with which the request is signed for AWS.
	signs bool
}

// scheme matches the likes of "Bearer " and "Token token=", which have no room for a key.
var scheme = regexp.MustCompile(`^([A-Za-z-]{1,16} +)?([A-Za-z_]{1,12}=)?`)

// parseCredential leaves the token empty if there could be a second credential beside it.
func (k *keyring) parseCredential(header, value string) credential {
	if signed := awsSignature.FindStringSubmatch(value); signed != nil && header == policy.Authorization {
		return credential{header: header, token: signed[1], signs: true}
	}
	c := credential{header: header, before: scheme.FindString(value)}
	// A secret can be in base64 itself.
	if c.token = value[len(c.before):]; k.isOurs(c.token) {
		return c
	}
	user, password, basic := (&http.Request{Header: http.Header{policy.Authorization: {value}}}).BasicAuth()
	switch c = (credential{header: header, basic: true}); {
	case !basic || header != policy.Authorization:
	case password == "" || password == "x-oauth-basic":
		c.token, c.after = user, ":"+password
	case policy.KeyPrefix(user) == "" || k.isOurs(user):
		c.before, c.token = user+":", password
	}
	return c
}

// keyAmong returns the key that the token stands for, if this header at d is that key's own.
func (c credential) keyAmong(here []key, d policy.Destination) (key, bool) {
	for _, k := range here {
		standsFor := k.Stable && policy.IsPlaceholder(k.Name, c.token) || slices.ContainsFunc(k.Values, func(v secrets.Value) bool { return v.Placeholder == c.token })
		if standsFor && (c.basic && k.Basic || !c.basic && c.header == k.Header) && k.hosts.Cover(d) {
			return k, true
		}
	}
	return key{}, false
}

// isFor reports whether the key may be sent with a request, by each method that a server could take that to have.
func (k key) isFor(r *http.Request, d policy.Destination) bool {
	return k.requests == nil || !slices.ContainsFunc(append(methodOverrides(r), methodOf(r)), func(method string) bool {
		return !k.requests.JudgeRequest(d, method, r.URL.EscapedPath()).Allowed
	})
}

// valueFor returns what to send for one of the key's placeholders, or "" if the broker has that.
func (k key) valueFor(placeholder string) string {
	if i := slices.IndexFunc(k.Values, func(v secrets.Value) bool { return v.Placeholder == placeholder }); i >= 0 {
		return k.Values[i].Current
	}
	return k.Latest
}

func (c credential) with(token string) string {
	if c.basic {
		return "Basic " + base64.StdEncoding.EncodeToString([]byte(c.before+token+c.after))
	}
	return c.before + token + c.after
}
