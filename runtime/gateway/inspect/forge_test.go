package inspect

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/runtime/gateway/forge"
)

// The grants that come with a limited token let no other secret do more than that token could.
func TestOtherSecretsGainNothingFromATokensGrants(t *testing.T) {
	scope, _ := policy.ParseRepositories([]string{"github.com/acme/app"})
	token := key{scope: scope, limited: true}
	token.Name = "GITHUB_TOKEN"
	d, err := policy.ParseDestination("api.github.com")
	if err != nil {
		t.Fatal(err)
	}
	for request, allowed := range map[string]bool{
		"POST /repos/acme/app/pulls": true, "GET /copilot_internal/user": true,
		"POST /repos/acme/app/hooks": false, "POST //Repos/ACME/%61pp/hooks": false, "POST /GraphQL/": false, "POST /repos/acme/app/pulls?_method=DELETE": false,
	} {
		method, path, _ := strings.Cut(request, " ")
		r := forge.Request{Request: httptest.NewRequestWithContext(t.Context(), method, "https://api.github.com"+path, strings.NewReader(`{"query": "{ viewer { email } }"}`)), To: d}
		x := &exchange{presented: presented{names: []string{"COPILOT_GITHUB_TOKEN"}}}
		if err := x.limitTokens(x.limitingKeys([]key{token}, r, true), r, forge.Intent{Reads: method == http.MethodGet}); (err == nil) != allowed || x.withheld != nil {
			t.Errorf("%s: got %v, %v", request, err, x.withheld)
		}
	}
}
