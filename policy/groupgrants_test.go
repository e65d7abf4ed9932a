package policy

import (
	"slices"
	"strings"
	"testing"
)

func TestEveryBundledHostHasGrants(t *testing.T) {
	if _, err := parseGroupGrants(); err != nil {
		t.Fatal(err)
	}
	groups := NewGroups(nil)
	for name := range groups.defined {
		hosts, err := groups.Expand(Settings{{Key: KeyEgressAllow, Value: "@" + name}})
		if err != nil {
			t.Fatal(err)
		}
		for _, host := range hosts {
			if narrowed := (Narrowing{}).Narrow(host); len(narrowed.Of(KeyHTTPGrant)) == 0 || len(narrowed.Of(KeyEgressAllow)) > 0 {
				t.Errorf("%s of @%s becomes %v", host.Value, name, narrowed)
			}
		}
	}
}

func TestSolitaryDeniesKeyManagement(t *testing.T) {
	solitary, err := Profiles{}.Load("solitary")
	if err != nil {
		t.Fatal(err)
	}
	providers, _ := NewGroups(nil).Expand(Settings{{Key: KeyEgressAllow, Value: "@providers"}})
	var want []string
	for _, host := range providers {
		want = append(want, Narrowing{}.Narrow(host).Values(KeyHTTPDeny)...)
	}
	// The agents' profiles leave these out of their grants.
	want = append(want, "*:generativelanguage.googleapis.com:443/upload", "*:generativelanguage.googleapis.com:443/batch")
	got, err := solitary.Settings.Of(KeyHTTPDeny).Expand(Context{})
	if err != nil || len(want) == 0 || !slices.Equal(got.Values(KeyHTTPDeny), want) {
		t.Errorf("solitary denies %v, %v; the agents' profiles deny %v", got, err, want)
	}
}

func TestGrants(t *testing.T) {
	egress := NewEgress(Network{
		GrantedRequests: requestRules(t, "GET:a.test/Down POST:a.test/*/exact$ GET:a.test/$ GET:a.test/key GET:open.test/only"),
		Allow:           []Rule{{kind: exactName, name: Name{"open.test"}}},
		DenyRequests:    requestRules(t, "*:a.test/down/secret"),
	})
	for request, want := range map[string]bool{
		"GET a.test /down/x": true, "GET a.test /DOWN": true, "POST a.test /r/exact": true, "POST a.test /r/Exact/": true, "GET a.test /": true, "PUT open.test /any": true,
		"PUT a.test /down": false, "WEBSOCKET a.test /down": false, "GET a.test /other": false, "GET a.test /down/secret": false, "GET a.test /%E2%84%AAey": false,
		"POST a.test /r/exact/x": false, "POST a.test /r/exact/%252e": false, "POST a.test /r/exact/%252E/x": false, "POST a.test /r/exact%2fx": false, "POST a.test /r/exact$": false,
	} {
		words := strings.Fields(request)
		d := destination(words[1], "192.0.2.1:443")
		if got := egress.JudgeRequest(d, words[0], words[2]); got.Allowed != want || !egress.Judge(d).Allowed || egress.OnlyGranted(d) != (words[1] == "a.test") {
			t.Errorf("%s: got %+v", request, got)
		}
	}
	if egress.Judge(destination("a.test", "192.0.2.1:22")).Allowed {
		t.Error("a grant opens SSH")
	}
}
