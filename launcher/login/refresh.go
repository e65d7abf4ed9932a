package login

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/tidwall/gjson"
	"golang.org/x/net/http/httpproxy"

	"github.com/agentvm/agentvm/policy/signin"
	"github.com/agentvm/agentvm/runtime/node"
)

// refreshTimeout is also how long a sandbox's keeper can take to end.
const refreshTimeout = 30 * time.Second

// errInvalid is part of the error of a refresh token that will never work again.
var errInvalid = errors.New("the login has expired or was revoked")

// Route is how the host reaches a token endpoint: by the user's proxy variables, or else as the node's gateways do.
type Route struct {
	Proxy httpproxy.Config
	// NodeConfig is the path of the node config, if there is one.
	NodeConfig string
}

func (r Route) transport() (http.RoundTripper, error) {
	config, err := node.Config{}, error(nil)
	if r.NodeConfig != "" {
		if config, err = node.Load(r.NodeConfig); err != nil {
			return nil, err
		}
	}
	pem, err := config.Roots()
	if err != nil {
		return nil, err
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(pem)
	if r.Proxy.HTTPSProxy == "" && config.Proxy.IsSet() {
		r.Proxy = proxyOf(config.Proxy)
	}
	return &http.Transport{
		Proxy:           func(request *http.Request) (*url.URL, error) { return r.Proxy.ProxyFunc()(request.URL) },
		TLSClientConfig: &tls.Config{RootCAs: roots}, DisableKeepAlives: true,
	}, nil
}

func proxyOf(p node.Proxy) httpproxy.Config {
	address := url.URL{Scheme: "http", Host: p.Server.String()}
	if p.TLS {
		address.Scheme = "https"
	}
	// The file may be for root alone. The proxy then says that it wants a password.
	if credentials, _ := p.Credentials(); credentials != "" {
		user, password, _ := strings.Cut(credentials, ":")
		address.User = url.UserPassword(user, password)
	}
	var direct []string
	for _, rule := range p.Direct {
		direct = append(direct, strings.TrimSuffix(rule.String(), ":*"))
	}
	return httpproxy.Config{HTTPSProxy: address.String(), NoProxy: strings.Join(direct, ",")}
}

// refreshed trades a login's refresh token for new tokens. No error quotes a token.
func refreshed(ctx context.Context, transport http.RoundTripper, flow *signin.Flow, l Login, client signin.Client) (Login, error) {
	parameters := map[string]string{"grant_type": "refresh_token", "refresh_token": l.Refresh, "client_id": client.ID}
	if client.Secret != "" {
		parameters["client_secret"] = client.Secret
	}
	contentType, body := signin.EncodeParameters(parameters, flow.JSON)
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "https://"+flow.Endpoints[0], bytes.NewReader(body))
	if err != nil {
		return l, err
	}
	request.Header = http.Header{"Content-Type": {contentType}, "Accept": {"application/json"}, "User-Agent": {"agentvm"}}
	answer, err := transport.RoundTrip(request)
	if err != nil {
		return l, err
	}
	defer answer.Body.Close()
	var response signin.Response
	_ = json.NewDecoder(io.LimitReader(answer.Body, signin.MaxMessageBytes)).Decode(&response) // the status then says what is wrong
	if response.AccessToken == "" {
		return l, refusal(flow, answer.StatusCode, response)
	}
	tokens := response.Tokens()
	tokens.Refresh, tokens.ID, tokens.Scope = cmp.Or(tokens.Refresh, l.Refresh), cmp.Or(tokens.ID, l.ID), cmp.Or(tokens.Scope, l.Scope)
	l.Tokens, l.Client, l.Renewed = tokens, client, time.Now().UTC()
	return l, nil
}

// refusal tells a dead refresh token from a passing failure. OpenAI has codes of its own for that.
func refusal(flow *signin.Flow, status int, response signin.Response) error {
	problem := gjson.ParseBytes(response.Error)
	switch code := cmp.Or(problem.Str, problem.Get("code").Str, problem.Get("type").Str); code {
	case "invalid_grant", "bad_refresh_token", "refresh_token_expired", "refresh_token_reused", "refresh_token_invalidated":
		return fmt.Errorf("%w (%s)", errInvalid, code)
	}
	return fmt.Errorf("%s answered with the status %d", flow.Endpoints[0], status)
}
