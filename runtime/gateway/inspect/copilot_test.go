package inspect

import (
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/policy/signin"
	"github.com/agentvm/agentvm/runtime/secrets"
)

// fate returns what becomes of "METHOD HOST/PATH" in a sandbox that has one secret.
func fate(t *testing.T, secret policy.Secret, request string, onlyGranted, withToken bool) string {
	method, address, _ := strings.Cut(request, " ")
	r := httptest.NewRequestWithContext(t.Context(), method, "https://"+address, nil)
	if withToken {
		r.Header.Set(policy.Authorization, "Bearer "+placeholder)
	}
	d, err := policy.ParseDestination(r.Host)
	host, hostErr := policy.ParseRule(r.Host)
	if err != nil || hostErr != nil {
		t.Fatal(err, hostErr)
	}
	set, _ := testSecrets(t, policy.Authorization)
	secret.Hosts, secret.Header = []policy.Rule{host}, policy.Authorization
	set = secrets.Set{{Secret: secret, Values: set[0].Values}}
	s, _ := withTokenServer(t, new(string))
	s.OnlyGranted = func(policy.Destination) bool { return onlyGranted }
	x := &exchange{session: s}
	switch err := x.guard(newKeyring(set), r, d, ""); {
	case err != nil:
		return "refused"
	case strings.Contains(x.swapped.Get(policy.Authorization), value):
		return "sent"
	}
	return "anonymous"
}

func TestCopilotsTokenIsOnlyForCopilot(t *testing.T) {
	for _, name := range []string{"COPILOT_GITHUB_TOKEN", signin.Copilot.Secret, signin.OpenCodeCopilot.Secret} {
		for request, want := range map[string]string{
			"GET api.github.com/user": "sent", "GET api.github.com/copilot_internal/user": "sent", "GET api.acme.ghe.com/copilot_internal/user": "sent",
			"POST api.individual.githubcopilot.com/chat/completions": "sent", "POST copilot-api.acme.ghe.com/responses": "sent",
			"GET api.github.com/repos/acme/private/contents/a": "anonymous", "GET api.github.com/user/repos": "anonymous", "GET api.acme.ghe.com/user/repos": "anonymous",
			"GET github.com/acme/private/info/refs": "anonymous", "GET api.github.com/copilot_internal/..%2Fgists": "anonymous",
			"GET api.github.com/copilot_internal/v2/token": "anonymous", "GET api.github.com/copilot_internal/v2%2FToken.json": "anonymous",
			"POST api.github.com/gists": "refused", "POST api.github.com/graphql": "refused", "GET api.github.com/user?_method=PATCH": "refused",
		} {
			for _, onlyGranted := range []bool{false, true} {
				if got := fate(t, policy.Secret{Name: name}, request, onlyGranted, true); got != want {
					t.Errorf("%s with %s is %s, want %s", request, name, got, want)
				}
			}
		}
	}
	for _, c := range []struct{ repository, request, want string }{
		{"github.com/acme/app", "GET api.github.com/repos/acme/app", "sent"},
		{"github.com/acme/app", "GET api.github.com/repos/acme/lib", "anonymous"},
		{"github.com/acme/app", "GET api.github.com/copilot_internal/user", "sent"},
		{"github.com/acme/app", "POST api.githubcopilot.com/responses", "sent"},
		{policy.AnyRepository, "POST api.github.com/gists", "sent"},
	} {
		if got := fate(t, policy.Secret{Name: "COPILOT_GITHUB_TOKEN", Repositories: []string{c.repository}}, c.request, false, true); got != c.want {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}

// GitLab also takes a token in a request's body, where it could be a stranger's.
func TestATokensGrantsAreLimitedWithoutTheToken(t *testing.T) {
	token := policy.Secret{Name: "GITLAB_TOKEN", Repositories: []string{"gitlab.com/acme/app"}}
	for request, want := range map[string]string{
		"POST gitlab.com/api/v4/projects/acme%2Fapp/fork": "refused", "GET gitlab.com/api/v4/projects/acme%2Fapp/issues": "anonymous",
	} {
		if got := fate(t, token, request, true, false); got != want {
			t.Errorf("%s is %s, want %s", request, got, want)
		}
	}
}
