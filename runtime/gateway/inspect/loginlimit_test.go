package inspect

import (
	"context"
	"crypto/tls"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/policy/signin"
	"github.com/agentvm/agentvm/runtime/secrets"
	"github.com/agentvm/agentvm/runtime/secrets/broker"
)

// Google's token is good for the user's cloud projects too, which opening a host does not grant.
func TestABroadLoginIsSentOnlyWithItsAgentsRequests(t *testing.T) {
	for _, c := range []struct {
		flow    *signin.Flow
		request string
		sent    bool
	}{
		{signin.Gemini, "GET https://www.googleapis.com/oauth2/v2/userinfo", true},
		{signin.Gemini, "POST https://cloudcode-pa.googleapis.com/v1internal:loadCodeAssist", true},
		{signin.Gemini, "POST https://www.googleapis.com/upload/storage/v1/b/bucket/o", false},
		{signin.Gemini, "GET https://www.googleapis.com/oauth2/v2/userinfo/../../../storage/v1/b", false},
		{signin.Gemini, "GET https://www.googleapis.com/oauth2/v2/userinfo?_method=PUT", false},
		{signin.Gemini, "POST https://proxy.test/anything", true},
		{signin.Claude, "POST https://api.anthropic.com/v1/messages", true},
	} {
		method, target, _ := strings.Cut(c.request, " ")
		r := httptest.NewRequestWithContext(t.Context(), method, target, http.NoBody)
		r.TLS = new(tls.ConnectionState)
		r.Header.Set(policy.Authorization, "Bearer "+policy.Placeholder(c.flow.Secret, ""))
		host, _ := policy.ParseRule(r.Host)
		d, _ := policy.ParseDestination(r.Host)
		keys := newKeyring(secrets.Set{{Secret: policy.Secret{Name: c.flow.Secret, Hosts: []policy.Rule{host}, Header: policy.Authorization}, Stable: true}})
		keys.fetch = func(context.Context, string) (broker.Credential, error) { return broker.Credential{Value: value}, nil }
		if p, err := keys.present(keys.at(d), r, d); (err == nil) != c.sent || (p.swapped.Get(policy.Authorization) == "Bearer "+value) != c.sent {
			t.Errorf("%s, %s: got %v, %v", c.flow.Secret, c.request, p.swapped, err)
		}
	}
}
