package forge

import (
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/agentvm/agentvm/policy"
)

func scopeOf(values ...string) Scope {
	repositories, _ := policy.ParseRepositories(values)
	return repositories
}

var scope = scopeOf("github.com/acme/app", "github.com/team/*", "git.test/acme/app", "gitlab.com/group/sub/app", "bitbucket.org/acme/app")

// askOwners answers as GitHub would, for ids of the form KIND:OWNER/NAME.
func askOwners(question []byte) ([]byte, error) {
	var asked struct{ Variables struct{ IDs []string } }
	if err := json.Unmarshal(question, &asked); err != nil {
		return nil, err
	}
	var nodes []any
	for _, id := range asked.Variables.IDs {
		switch kind, name, _ := strings.Cut(id, ":"); kind {
		case "repo":
			nodes = append(nodes, map[string]string{"nameWithOwner": name})
		case "issue":
			nodes = append(nodes, map[string]any{"repository": map[string]string{"nameWithOwner": name}})
		default:
			nodes = append(nodes, nil)
		}
	}
	return json.Marshal(map[string]any{"data": map[string]any{"nodes": nodes}})
}

// request parses "METHOD HOST/PATH [BODY]".
func request(t testing.TB, text string) Request {
	words := append(strings.SplitN(text, " ", 3), "")
	r := httptest.NewRequestWithContext(t.Context(), words[0], "https://"+words[1], strings.NewReader(words[2]))
	d, err := policy.ParseDestination(r.Host)
	if err != nil {
		t.Fatal(err)
	}
	return Request{Request: r, To: d, Ask: askOwners}
}

// each calls a function with every case, and whether it is one to allow, which those after a ! are not.
func each(cases []string, check func(text string, want bool)) {
	for _, c := range cases {
		text, refused := strings.CutPrefix(c, "!")
		check(text, !refused)
	}
}

func TestGitAndREST(t *testing.T) {
	each([]string{
		"GET github.com/Acme/App.git/info/refs", "POST github.com/acme/app/git-receive-pack", "POST github.com/team/any.git/info/lfs/locks/verify",
		"POST gitlab.com/group/sub/app.git/git-receive-pack", "GET raw.githubusercontent.com/acme/app/main/README", "GET npm.pkg.github.com/@acme%2fname",
		"!POST github.com/acme/app2/git-receive-pack", "!GET github.com/acme/app/../lib/info/refs", "!GET github.com/team/../info/refs", "!GET github.com/team/a%2Fb/info/refs",
		"!POST github.com/acme/app/settings", "!GET github.com:8443/acme/app/info/refs", "!GET gitlab.com/acme/app/info/refs", "!GET gitlab.com/group/sub/info/refs",
		"!GET raw.githubusercontent.com/acme/lib/main/README", "!PUT npm.pkg.github.com/@acme%2fname", "!GET other.test/acme/app/info/refs",

		"GET api.github.com/repos/acme/app", "POST api.github.com/repos/acme/app/pulls", "DELETE api.github.com/repos/acme/app/git/refs/heads/a%2Fb", "GET api.github.com/user",
		"POST uploads.github.com/repos/acme/app/releases/1/assets", "POST git.test/api/v3/repos/acme/app/issues", "GET api.github.com/search/issues?q=repo:acme/app+bug",
		"!DELETE api.github.com/repos/acme/app", "!PATCH api.github.com/repos/acme/app", "!POST api.github.com/repos/acme/app/keys", "!POST api.github.com/repos/acme/app/hooks",
		"!GET api.github.com/repos/acme/app/actions/secrets", "!PUT api.github.com/repos/acme/app/collaborators/x", "!POST api.github.com/repos/acme/app/transfer",
		"!POST api.github.com/repos/acme/app/forks", "!DELETE api.github.com/repos/acme/app/branches/main/protection", "!POST api.github.com/repos/acme/app/pulls/..%2Fkeys",
		"!POST api.github.com/gists", "!GET api.github.com/user/repos", "!GET api.github.com/repositories/1", "!GET api.github.com/repos//acme/app",
		"!GET api.github.com/search/issues?q=bug", "!GET api.github.com/search/issues?q=repo:acme/app&q=x", "!GET api.github.com/acme/app/info/refs",

		"GET gitlab.com/api/v4/projects/group%2Fsub%2Fapp", `POST gitlab.com/api/v4/projects/group%2Fsub%2Fapp/merge_requests {"title":"a /move"}`,
		"!GET gitlab.com/api/v4/projects/1", "!POST gitlab.com/api/v4/projects/group%2Fsub%2Fapp/issues/1/move", "!POST gitlab.com/api/v4/projects/group%2Fsub%2Fapp/access_tokens",
		`!POST gitlab.com/api/v4/projects/group%2Fsub%2Fapp/merge_requests {"target_project_id":2}`, "!POST gitlab.com/api/v4/projects/group%2Fsub%2Fapp/issues?description=/clone",
		`!POST gitlab.com/api/v4/projects/group%2Fsub%2Fapp/issues/1/notes {"body":"x\n/Cl\rone a/b"}`, "!POST gitlab.com/api/v4/projects/group%2Fsub%2Fapp/issues title=x",
		"POST git.test/api/v1/repos/acme/app/pulls", "!POST git.test/api/v1/repos/acme/app/push_mirrors",
		"POST api.bitbucket.org/2.0/repositories/acme/app/pullrequests", "!POST api.bitbucket.org/2.0/snippets",
	}, func(text string, want bool) {
		if err := scope.Judge(request(t, text)); (err == nil) != want {
			t.Errorf("%s: got %v", text, err)
		}
	})
}

const inApp = `repository(owner: "acme", name: "app")`

// graphQLCases have their variables after a |.
var graphQLCases = []string{
	`{ viewer { login } __type(name: "Issue") { fields { name } } }`,
	`query($o: String!, $n: String = "app") { r: repository(owner: $o, name: $n) { ...f parent { name owner { login } } } } fragment f on Repository { issues { nodes { title ...f } } } | {"o": "Acme"}`,
	`{ search(type: ISSUE, query: "( a b ) repo:acme/app label:\"c d\"") { nodes { ... on Issue { body } } } }`,
	`{ node(id: "issue:acme/app") { ... on PullRequest { title } } }`,
	`mutation($input: CreateIssueInput!) { createIssue(input: $input) { issue { url } } } | {"input": {"repositoryId": "repo:acme/app", "assigneeIds": ["user"], "projectIds": []}}`,
	`mutation { addComment(input: {subjectId: "issue:team/x", body: "b"}) { commentEdge { node { url } } } }`,

	`!{ repository(owner: "acme", name: "lib") { id } }`,
	`!{ a: ` + inApp + ` { id } ...on Query { ...f } } fragment f on Query { b: repository(owner: "acme", name: "lib") { id } }`,
	`!{ repository(owner: "acme", name: "lib", name: "app") { id } }`,
	`!query($n: String = "app") { repository(owner: "acme", name: $n) { id } } | {"n": "lib"}`,
	`!query A { viewer { login } } query B { viewer { gists { totalCount } } }`,
	`!{ ` + inApp + ` { ...f } } fragment f on Repository { id } fragment f on Repository { forks { totalCount } }`,
	`!{ ` + inApp + ` { ...f parent { ...f } } } fragment f on Repository { issues { totalCount } }`,
	`!{ ` + inApp + ` { issues: owner { repositories { nodes { name } } } } }`,
	`!{ ` + inApp + ` { owner { repository(name: "lib") { name } } } }`,
	`!{ ` + inApp + ` { pullRequest(number: 1) { headRef { target { oid } } } } }`,
	`!{ ` + inApp + ` { pullRequest(number: 1) { closingIssuesReferences { nodes { body } } } } }`,
	`!{ ` + inApp + ` { deployKeys { totalCount } } }`, `!{ ` + inApp + ` { tempCloneToken } }`,
	`!{ viewer { email } }`, `!{ resource(url: "x") { url } }`, `!{ node(id: "issue:acme/lib") { id } }`, `!{ node { id } }`, `!subscription { viewer { login } }`,
	`!{ search(type: REPOSITORY, query: "repo:acme/app") { nodes { id } } }`,
	`!mutation { createRepository(input: {ownerId: "repo:acme/app"}) { clientMutationId } }`,
	`!mutation { transferIssue(input: {issueId: "issue:acme/app", repositoryId: "repo:acme/app"}) { clientMutationId } }`,
	`!mutation { addComment(input: {subjectId: "issue:acme/lib", clientMutationId: "issue:acme/app"}) { clientMutationId } }`,
	`!mutation { addComment(input: {subjectId: "gist"}) { clientMutationId } }`,
	`!mutation { addComment(input: {subjectId: "issue:acme/lib", subjectId: "issue:acme/app"}) { clientMutationId } }`,
	`!mutation($p: [ID!]) { createIssue(input: {repositoryId: "repo:acme/app", projectIds: $p}) { clientMutationId } } | {"p": ["project"]}`,
	`!{ viewer { login(a: """x""") } }`, "!{ viewer { login # \r email \n } }", "!" + strings.Repeat("{ a ", 100_000),
}

func graphQLBody(text string) string {
	query, variables, _ := strings.Cut(text, " | ")
	quoted, _ := json.Marshal(query)
	if variables == "" {
		variables = "null"
	}
	return fmt.Sprintf(`{"query": %s, "variables": %s}`, quoted, variables)
}

func TestGraphQL(t *testing.T) {
	each(graphQLCases, func(text string, want bool) {
		if err := scope.Judge(request(t, "POST api.github.com/graphql "+graphQLBody(text))); (err == nil) != want {
			t.Errorf("%.200s: got %v", text, err)
		}
	})
}

func TestServerGetsWhatWasJudged(t *testing.T) {
	r := request(t, `POST git.test/api/graphql {"query": "{ viewer { email } }", "QUERY": "{ viewer { id } }", "id": "stored"} trailing`)
	err := scope.Judge(r)
	if body, _ := io.ReadAll(r.Body); err != nil || string(body) != `{"query":"{ viewer { id } }"}`+"\n" || r.ContentLength != int64(len(body)) {
		t.Errorf("got %q, %v", body, err)
	}
	for _, text := range []string{`?query=x {"query": "{ viewer { id } }"}`, ` [{"query": "{ viewer { id } }"}]`, ` {"query": "{ viewer { id } }"}` + strings.Repeat(" ", maxBodyBytes)} {
		if scope.Judge(request(t, "POST api.github.com/graphql"+text)) == nil {
			t.Errorf("%.100s is allowed", text)
		}
	}
}

func TestSearch(t *testing.T) {
	each([]string{
		"repo:acme/app is:pr author:@me", "repo:acme/app repo:team/x this or that",
		"!bug", `!"repo:acme/app"`, `!"a repo:acme/app b"`, "!-repo:acme/app", "!repo:acme/app repo:acme/lib", "!repo:acme/app ORG:acme", "!repo:acme/app OR bug", "!NOT repo:acme/app",
		"!( repo:acme/app )", "!repo:acme/app,acme/lib", "!repo:acme/app\tuser:x", "!label: repo:acme/app", `!" repo:acme/app`, "!repo:team/a)",
	}, func(query string, want bool) {
		if err := scope.judgeSearch(query); (err == nil) != want {
			t.Errorf("%s: got %v", query, err)
		}
	})
}

func TestIntent(t *testing.T) {
	const batch, push = "POST git.test/a/b.git/info/lfs/objects/batch ", "/a/b.git/git-receive-pack"
	for text, want := range map[string]Intent{
		"GET git.test/a/b.git/info/refs?service=git-upload-pack":  {Reads: true},
		"GET git.test/a/b.git/info/refs?service=git-receive-pack": {Push: push},
		"POST git.test/a/b.git/git-upload-pack":                   {Reads: true},
		"POST git.test" + push:                                    {},
		batch + `{"operation": "download"}`:                       {Batch: true, Reads: true},

		`POST git.test/a/b.git/INFO//lfs/objects/%62atch/ {"operation": "upload"}`: {Batch: true, Push: push},
	} {
		if got, err := IntentOf(request(t, text).Request); got != want || err != nil {
			t.Errorf("%s: got %+v, %v", text, got, err)
		}
	}
	for _, body := range []string{`{"operation": "Upload"}`, `{"operation": "download", "objects": [{"oid": "a/../../b"}]}`, "operation=upload"} {
		if _, err := IntentOf(request(t, batch+body).Request); err == nil {
			t.Errorf("%s is allowed", body)
		}
	}
}

func TestTransfers(t *testing.T) {
	var opened []string
	transfers, from := NewTransfers(), Source{URL: &url.URL{Scheme: "https", Host: "git.test"}, Authorization: "ours", Open: func(host policy.Rule) error {
		opened = append(opened, host.String())
		return nil
	}}
	add := func(actions string) error {
		return transfers.AddBatch(from, &http.Response{Header: http.Header{}, Body: io.NopCloser(strings.NewReader(`{"objects": [{"actions": {` + actions + `}}]}`))})
	}
	for _, actions := range []string{
		`"download": {"href": "https://store.test/a?sig=1", "header": {"authorization": "theirs"}}, "upload": {"href": "https://up.test/a"}`,
		`"download": {"href": "https://git.test:443/a"}`, `"download": {"href": "https://192.0.2.1/a"}`,
	} {
		if err := add(actions); err != nil {
			t.Fatal(err)
		}
	}
	if add(`"download": {"href": "http://store.test/a"}`) == nil || !slices.Equal(opened, []string{"store.test:443"}) {
		t.Errorf("plain HTTP is taken, or the wrong hosts are opened: %q", opened)
	}
	for text, want := range map[string]string{
		"GET store.test/a?sig=1": "theirs", "GET git.test/a": "ours",
		"GET store.test/a?sig=2": "", "PUT store.test/a?sig=1": "", "GET store.test/a?sig=1 body": "", "PUT up.test/a": "",
	} {
		if got, ok := transfers.Find(request(t, text).Request); ok != (want != "") || got.Header.Get("Authorization") != want {
			t.Errorf("%s: got %+v, %v", text, got, ok)
		}
	}
}

// What is allowed is allowed again as the server gets it, and never under a scope with other repositories if it names a node.
func FuzzGraphQL(f *testing.F) {
	for _, text := range graphQLCases[:len(graphQLCases)-1] {
		f.Add(graphQLBody(strings.TrimPrefix(text, "!")))
	}
	other := scopeOf("github.com/nobody/nothing")
	f.Fuzz(func(t *testing.T, body string) {
		r, asked := request(t, "POST api.github.com/graphql "+body), false
		r.Ask = func(question []byte) ([]byte, error) {
			asked = true
			return askOwners(question)
		}
		if scope.Judge(r) != nil {
			return
		}
		if err := scope.Judge(r); err != nil {
			t.Errorf("%q is refused as the server would get it: %v", body, err)
		}
		if asked && other.Judge(r) == nil {
			t.Errorf("%q is allowed for any repository", body)
		}
	})
}

// A token for one repository is never sent with a change whose path does not name that repository.
func FuzzPaths(f *testing.F) {
	for _, seed := range []string{"/acme/app.git/git-receive-pack", "/api/v4/projects/acme%2Fapp/issues", "/api/v3/repos/acme/app/pulls/../x", "/acme/app/info/lfs/objects/batch"} {
		f.Add(seed, `{"operation": "upload", "objects": [{"oid": "ab"}]}`)
	}
	f.Fuzz(func(t *testing.T, target, body string) {
		r := request(t, "POST git.test/ "+body)
		u, err := url.ParseRequestURI(target)
		if r.URL, r.TLS = u, new(tls.ConnectionState); err != nil {
			return
		}
		if _, err := IntentOf(r.Request); err != nil || scope.Judge(r) != nil {
			return
		}
		path := strings.ToLower(u.Path)
		if strings.Contains(path+"/", "/../") || !strings.Contains(path, "/acme/app") && !strings.HasPrefix(path, "/api/graphql") {
			t.Errorf("%q is allowed", target)
		}
	})
}

// GitLab answers a batch with a new credential of the user's. The gateway adds it to the transfer, so the guest can do without.
func TestBatchHidesTheForgesCredentials(t *testing.T) {
	transfers, from := NewTransfers(), Source{URL: &url.URL{Scheme: "https", Host: "git.test"}, Open: func(policy.Rule) error { return nil }}
	response := &http.Response{Header: http.Header{"Content-Length": {"1"}}, Body: io.NopCloser(strings.NewReader(`{"transfer": "basic", "objects": [
		{"size": 9007199254740993, "actions": {"download": {"href": "https://git.test/a?b&c", "header": {"authorization": "Basic real", "Accept": "kept"}},
			"verify": {"href": "https://git.test/v", "header": {"Authorization": "Basic real"}}}},
		{"actions": {"download": {"href": "https://store.test/a", "header": {"Authorization": "for one object"}}}}, {"error": {"code": 404}}, null]}`))}
	if err := transfers.AddBatch(from, response); err != nil {
		t.Fatal(err)
	}
	data, _ := io.ReadAll(response.Body)
	for _, want := range []string{"9007199254740993", `"transfer"`, "kept", "for one object", "404"} {
		if !strings.Contains(string(data), want) {
			t.Errorf("%s lacks %s", data, want)
		}
	}
	if strings.Contains(string(data), "real") || response.Header.Get("Content-Length") != fmt.Sprint(len(data)) {
		t.Errorf("the guest gets %v, %s", response.Header, data)
	}
	if got, _ := transfers.Find(request(t, "GET git.test/a?b&c").Request); got.Header.Get("Authorization") != "Basic real" {
		t.Errorf("the server gets %v", got.Header)
	}
}
