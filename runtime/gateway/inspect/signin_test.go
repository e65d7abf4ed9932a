package inspect

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/policy/signin"
	"github.com/agentvm/agentvm/runtime/audit"
	"github.com/agentvm/agentvm/runtime/secrets"
	"github.com/agentvm/agentvm/runtime/secrets/broker"
)

// withTokenServer returns a session to a server that gives every request one answer, in a sandbox that may sign in.
func withTokenServer(t testing.TB, answer *string) (s *session, stored *signin.Tokens) {
	stored = &signin.Tokens{}
	authority, err := NewAuthority()
	if err != nil {
		t.Fatal(err)
	}
	in, err := New(authority, x509.NewCertPool(), audit.NewReporter(io.Discard), func(_ context.Context, r broker.Request) (broker.Reply, error) {
		if r.Operation == broker.SignIn {
			*stored = r.Tokens
		}
		return broker.Reply{Tokens: signin.Tokens{Access: "placeholder"}}, nil
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(in.Close)
	in.SetSecrets(secrets.Set{{Secret: policy.Secret{Name: signin.Claude.Secret}, Stable: true}})
	transport := &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) { return nil, errors.New("no network") }}
	transport.RegisterProtocol("https", answering{answer})
	return &session{Inspector: in, Flow: Flow{Host: "platform.claude.com"}, upstream: &upstream{Transport: transport}}, stored
}

type answering struct{ text *string }

func (a answering) RoundTrip(*http.Request) (*http.Response, error) {
	return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(strings.NewReader(*a.text))}, nil
}

func askForTokens(s *session, contentType, body string) string {
	r := httptest.NewRequestWithContext(context.Background(), http.MethodPost, "https://platform.claude.com/v1/oauth/token", strings.NewReader(body))
	r.TLS = new(tls.ConnectionState)
	r.Header.Set("Content-Type", contentType)
	w := httptest.NewRecorder()
	s.serveTokens(w, r, signin.Claude, audit.Decision{})
	return fmt.Sprint(w.Code, " ", w.Body)
}

const realTokens = `{"access_token": "real-a", "refresh_token": "real-r", "id_token": "real-i", "api_key": "real-k", "account": {"uuid": "me"}}`

func TestTokenEndpoint(t *testing.T) {
	const form, asJSON = "application/x-www-form-urlencoded", "application/json; charset=utf-8"
	for _, c := range []struct{ contentType, body, answer, want, stored string }{
		{asJSON, `{"grant_type": "authorization_code"}`, realTokens, `200 {"access_token":"placeholder","token_type":"Bearer","account":{"uuid":"me"}}`, "real-r"},
		{form, "grant_type=urn:ietf:params:oauth:grant-type:device_code", `{"error": "slow_down", "interval": 9, "refresh_token": "real-r"}`, `200 {"error":"slow_down","interval":9}`, ""},
		{form, "grant_type=authorization_code", "access_token=real-a", "is not OAuth's", ""},
		{form, "grant_type=refresh_token&refresh_token=" + policy.Placeholder(signin.Claude.Secret, ""), realTokens, `200 {"access_token":"placeholder"`, ""},
		{form, "grant_type=refresh_token&refresh_token=theirs", realTokens, "not this sandbox's", ""},
		{form, "grant_type=client_credentials&grant_type=authorization_code", realTokens, "a credential of its own", ""},
		{asJSON, strings.Repeat(" ", signin.MaxMessageBytes+1), realTokens, "more than 65536 bytes", ""},
	} {
		s, stored := withTokenServer(t, &c.answer)
		if got := askForTokens(s, c.contentType, c.body); !strings.Contains(got, c.want) || strings.Contains(got, "real-") || stored.Refresh != c.stored {
			t.Errorf("%.100s: got %s, and stored %+v", c.body, got, stored)
		}
	}
}

func TestEverySpellingOfATokenEndpointIsCaught(t *testing.T) {
	s, _ := withTokenServer(t, new(string))
	d, _ := policy.ParseDestination("platform.claude.com")
	for path, want := range map[string]bool{
		"/v1/oauth/token": true, "//v1/./OAuth/token/": true, "/v1/oauth/%74oken;x": true, `/v1\oauth/token`: true, "/v1/oauth/tokeninfo": false, "/": false,
	} {
		u, err := url.Parse("https://platform.claude.com" + path)
		if err != nil || (s.keys.Load().loginAt(d, &http.Request{URL: u}) != nil) != want {
			t.Errorf("%s: want %v (%v)", path, want, err)
		}
	}
}

// Whatever a guest asks of a token endpoint, it gets no real token.
func FuzzTokenRequests(f *testing.F) {
	f.Add("application/json", `{"grant_type": "authorization_code", "GRANT_TYPE": "refresh_token"}`)
	f.Add("", "grant_type=authorization_code&client_id=%00")
	s, _ := withTokenServer(f, new(realTokens))
	f.Fuzz(func(t *testing.T, contentType, body string) {
		if got := askForTokens(s, contentType, body); strings.Contains(got, `:"real-`) {
			t.Errorf("got %s", got)
		}
	})
}

func TestStablePlaceholdersAreSwappedOrDropped(t *testing.T) {
	set, d := testSecrets(t, policy.Authorization)
	set[0].Stable, set[0].Values = true, nil
	keys, own := newKeyring(set), policy.Placeholder("KEY", "ghp_")
	keys.fetch = func(context.Context, string) (broker.Credential, error) { return broker.Credential{Value: value}, nil }
	for sent, want := range map[string]string{
		"Bearer " + own: "Bearer " + value, basic("me:" + own): basic("me:" + value), "Bearer " + policy.Placeholder("OTHER", ""): "",
		"AWS4-HMAC-SHA256 Credential=" + own + "/x, Signature=0": "refused", "AWS4-HMAC-SHA256 Credential=THEIRS/x, Signature=0": "refused",
	} {
		r := &http.Request{Header: http.Header{policy.Authorization: {sent}}, URL: &url.URL{}, TLS: new(tls.ConnectionState)}
		p, err := keys.present(keys.at(d), r, d)
		got := strings.Join(p.swapped[policy.Authorization], ",")
		if err != nil {
			got = "refused"
		}
		if got != want {
			t.Errorf("%s: got %q, %v", sent, got, err)
		}
	}
}
