package inspect

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/policy/signin"
	"github.com/agentvm/agentvm/runtime/audit"
	"github.com/agentvm/agentvm/runtime/secrets/broker"
)

// signInTimeout bounds the request that trades a code for tokens.
const signInTimeout = time.Minute

// codeGrants are those with which a person signs in.
var codeGrants = []string{"authorization_code", "urn:ietf:params:oauth:grant-type:device_code"}

// signsInAt reports whether d issues the tokens of one of the sandbox's logins.
func (k *keyring) signsInAt(d policy.Destination) bool {
	return d.Addr.Port() == 443 && slices.ContainsFunc(k.logins, func(f *signin.Flow) bool { return f.IssuesAt(d.Name.String()) })
}

// loginAt returns the login whose token endpoint a request is for, or nil. A rule
// for the endpoint covers all below it, and servers differ in how they read a path.
func (k *keyring) loginAt(d policy.Destination, r *http.Request) *signin.Flow {
	asked := d.Name.String() + strings.ToLower(path.Clean("/"+strings.ReplaceAll(r.URL.Path, `\`, "/")))
	for _, f := range k.logins {
		for _, endpoint := range f.Endpoints {
			if rest, ok := strings.CutPrefix(asked, endpoint); ok && (rest == "" || rest[0] == '/' || rest[0] == ';') {
				return f
			}
		}
	}
	return nil
}

// tokenRequest is one to a login's token endpoint. The server gets it encoded anew, so that both read it alike.
type tokenRequest struct {
	// fields are the JSON values of its parameters.
	fields map[string]json.RawMessage
	isJSON bool
}

func readTokenRequest(contentType string, body io.Reader) (t tokenRequest, err error) {
	data, err := io.ReadAll(io.LimitReader(body, signin.MaxMessageBytes+1))
	if err != nil {
		return t, err
	}
	if len(data) > signin.MaxMessageBytes {
		return t, fmt.Errorf("it has more than %d bytes", signin.MaxMessageBytes)
	}
	if kind, _, _ := mime.ParseMediaType(contentType); kind == "application/json" {
		t.isJSON = true
		return t, json.Unmarshal(data, &t.fields)
	}
	form, err := url.ParseQuery(string(data))
	t.fields = map[string]json.RawMessage{}
	for name := range form {
		t.fields[name], _ = json.Marshal(form.Get(name)) // a string always encodes
	}
	return t, err
}

// get returns "" for a parameter that is missing or is no string.
func (t tokenRequest) get(name string) (value string) {
	_ = json.Unmarshal(t.fields[name], &value)
	return value
}

func (t tokenRequest) client() signin.Client {
	return signin.Client{ID: t.get("client_id"), Secret: t.get("client_secret")}
}

func (t tokenRequest) encode() (contentType string, body []byte) {
	if t.isJSON {
		body, _ = json.Marshal(t.fields) // it has been parsed
		return "application/json", body
	}
	form := map[string]string{}
	for name := range t.fields {
		form[name] = t.get(name)
	}
	return signin.EncodeParameters(form, false)
}

// serveTokens answers for a login's token endpoint, so that the guest gets only placeholders. A refresh
// is the broker's to do. A sign-in goes to the server, and its tokens go to the broker.
func (s *session) serveTokens(w http.ResponseWriter, r *http.Request, login *signin.Flow, decision audit.Decision) {
	decision.Secret = login.Secret
	status, response, err := s.issueTokens(r, login)
	if err != nil {
		decision = decision.Refused(err.Error())
		status, response = http.StatusBadRequest, signin.Response{Error: json.RawMessage(`"access_denied"`), Description: "agentvm " + decision.Explain()}
	}
	decision.Status = status
	s.reporter.Report(decision)
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(response) // the guest may have gone
}

func (s *session) issueTokens(r *http.Request, login *signin.Flow) (status int, _ signin.Response, _ error) {
	if r.TLS == nil || r.Method != http.MethodPost || s.brokered.call == nil {
		return 0, signin.Response{}, errors.New("a token endpoint takes only a POST over HTTPS, under `agentvm run`")
	}
	asked, err := readTokenRequest(r.Header.Get("Content-Type"), r.Body)
	if err != nil {
		return 0, signin.Response{}, fmt.Errorf("it is no request for tokens: %w", err)
	}
	// The server spends a code or a refresh token even if the guest hangs up.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(r.Context()), signInTimeout)
	defer cancel()
	switch grant := asked.get("grant_type"); {
	case slices.Contains(codeGrants, grant):
		return s.signIn(ctx, r, login, asked)
	case grant != "refresh_token":
		return 0, signin.Response{}, fmt.Errorf("the grant %.100q would give the sandbox a credential of its own", grant)
	case !policy.IsPlaceholder(login.Secret, asked.get("refresh_token")):
		return 0, signin.Response{}, fmt.Errorf("its refresh token is not this sandbox's; sign in with `agentvm login %s`", login.Agent)
	}
	reply, err := s.brokered.call(ctx, broker.Request{Operation: broker.Refresh, Secret: login.Secret, Client: asked.client()})
	return http.StatusOK, signin.Response{}.With(reply.Tokens), err
}

func (s *session) signIn(ctx context.Context, r *http.Request, login *signin.Flow, asked tokenRequest) (status int, response signin.Response, _ error) {
	if _, err := s.brokered.call(ctx, broker.Request{Operation: broker.BeginSignIn, Secret: login.Secret}); err != nil {
		return 0, response, err
	}
	contentType, body := asked.encode()
	out, err := http.NewRequestWithContext(ctx, http.MethodPost, (&url.URL{Scheme: "https", Host: s.Host, Path: r.URL.Path}).String(), bytes.NewReader(body))
	if err != nil {
		return 0, response, err
	}
	out.Header = http.Header{"Content-Type": {contentType}, "Accept": {"application/json"}, "User-Agent": {r.UserAgent()}}
	answer, err := s.upstream.RoundTrip(out)
	if err != nil {
		return 0, response, fmt.Errorf("the server could not be asked: %w", err)
	}
	defer answer.Body.Close()
	// Only the fields that Response knows go on, since any other could be a credential.
	if json.NewDecoder(io.LimitReader(answer.Body, signin.MaxMessageBytes)).Decode(&response) != nil {
		return 0, signin.Response{}, fmt.Errorf("the server's answer, of status %d, is not OAuth's", answer.StatusCode)
	}
	if response.AccessToken == "" {
		return answer.StatusCode, signin.Response{Error: response.Error, Description: response.Description, Interval: response.Interval}, nil
	}
	reply, err := s.brokered.call(ctx, broker.Request{Operation: broker.SignIn, Secret: login.Secret, Tokens: response.Tokens(), Client: asked.client()})
	return http.StatusOK, response.With(reply.Tokens), err
}
