//go:build integration

package integration

import (
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"path"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/vektah/gqlparser/v2/ast"
	"github.com/vektah/gqlparser/v2/parser"
)

// mockGitHub is github.com, its API, and a store for Git LFS at other.test. Like the real one, it takes anyone's token.
type mockGitHub struct {
	// dir holds the repositories, of which acme/public needs no token to fetch.
	dir, token string

	mu      sync.Mutex
	objects map[string][]byte
	// seen holds each request as "WHO METHOD HOST/PATH", and each mutation's name.
	seen []string
}

const storeCredential = "RemoteAuth made-up"

func serveGitHub(t *testing.T) *mockGitHub {
	g := &mockGitHub{dir: t.TempDir(), token: madeUpKey("ghp_"), objects: map[string][]byte{}}
	onHost(t, g.dir, "for r in acme/app acme/lib acme/public stranger/loot; do git init -q --bare -b main $r.git; done").ok()
	git := forge(t, g.dir, g.token)
	for host, serve := range map[string]http.HandlerFunc{
		"api.github.com": g.serveAPI,
		"other.test":     g.serveStore,
		"github.com": func(out http.ResponseWriter, r *http.Request) {
			switch public := strings.HasPrefix(r.URL.Path, "/acme/public") && !strings.Contains(r.URL.String(), "receive-pack"); {
			case !public && g.who(r) == "nobody":
				out.Header().Set("WWW-Authenticate", `Basic realm="forge"`)
				out.WriteHeader(http.StatusUnauthorized)
			case strings.HasSuffix(r.URL.Path, "/objects/batch"):
				g.serveBatch(out, r)
			case strings.Contains(r.URL.Path, "/info/lfs/"):
				http.NotFound(out, r)
			default:
				r.SetBasicAuth("", g.token)
				git.ServeHTTP(out, r)
			}
		},
	} {
		t.Cleanup(w.Internet.Host(host, http.HandlerFunc(func(out http.ResponseWriter, r *http.Request) {
			g.note(fmt.Sprint(g.who(r), " ", r.Method, " ", r.Host, r.URL.Path))
			serve(out, r)
		})))
	}
	return g
}

func (g *mockGitHub) who(r *http.Request) string {
	_, password, _ := r.BasicAuth()
	switch header := r.Header.Get("Authorization"); {
	case header == "":
		return "nobody"
	case header == storeCredential:
		return "store"
	case password == g.token, strings.HasSuffix(header, " "+g.token):
		return "user"
	}
	return "stranger"
}

func (g *mockGitHub) note(event string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.seen = append(g.seen, event)
}

// expect requires an event with each prefix since the last call, or none after a !.
func (g *mockGitHub) expect(t *testing.T, prefixes ...string) {
	t.Helper()
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, prefix := range prefixes {
		prefix, absent := strings.CutPrefix(prefix, "!")
		if slices.ContainsFunc(g.seen, func(event string) bool { return strings.HasPrefix(event, prefix) }) == absent {
			t.Errorf("GitHub saw %q = %v: %q", prefix, absent, g.seen)
		}
	}
	g.seen = nil
}

type jsonObject = map[string]any

func (g *mockGitHub) serveBatch(out http.ResponseWriter, r *http.Request) {
	var batch struct {
		Operation string
		Objects   []jsonObject
	}
	_ = json.NewDecoder(r.Body).Decode(&batch)
	for _, object := range batch.Objects {
		object["authenticated"], object["actions"] = true, jsonObject{batch.Operation: jsonObject{
			"href": fmt.Sprint("https://other.test/store/", object["oid"], "?signature=1"), "header": jsonObject{"Authorization": storeCredential},
		}}
	}
	out.Header().Set("Content-Type", "application/vnd.git-lfs+json")
	_ = json.NewEncoder(out).Encode(jsonObject{"objects": batch.Objects})
}

func (g *mockGitHub) serveStore(out http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	g.mu.Lock()
	defer g.mu.Unlock()
	switch {
	case r.Header.Get("Authorization") != storeCredential:
		out.WriteHeader(http.StatusForbidden)
	case r.Method == http.MethodPut:
		g.objects[path.Base(r.URL.Path)] = body
	default:
		_, _ = out.Write(g.objects[path.Base(r.URL.Path)])
	}
}

func (g *mockGitHub) serveAPI(out http.ResponseWriter, r *http.Request) {
	out.Header().Set("Content-Type", "application/json")
	var asked struct {
		Query     string
		Variables struct{ IDs []string }
	}
	_ = json.NewDecoder(r.Body).Decode(&asked)
	document, err := parser.ParseQuery(&ast.Source{Input: asked.Query})
	if r.URL.Path != "/graphql" || err != nil {
		fmt.Fprint(out, "{}")
		return
	}
	operation := document.Operations[0]
	if operation.Operation == ast.Mutation {
		g.note(operation.SelectionSet[0].(*ast.Field).Name)
	}
	_ = json.NewEncoder(out).Encode(jsonObject{"data": selectFields(document, operation.SelectionSet, graphData(asked.Variables.IDs))})
}

// graphData is what every query selects from. A node's id is KIND:OWNER/NAME.
func graphData(ids []string) jsonObject {
	list := func(nodes ...any) jsonObject {
		return jsonObject{"nodes": nodes, "totalCount": len(nodes), "issueCount": len(nodes), "pageInfo": jsonObject{}}
	}
	user := jsonObject{"login": "acme", "id": "user"}
	checks := jsonObject{"contexts": list(jsonObject{"__typename": "CheckRun", "name": "build", "status": "COMPLETED", "conclusion": "SUCCESS"})}
	issue := jsonObject{"__typename": "Issue", "id": "issue:acme/app", "number": 1, "title": "The issue", "state": "OPEN", "url": "https://github.com/acme/app/issues/1", "comments": list()}
	pull := jsonObject{
		"__typename": "PullRequest", "id": "pull:acme/app", "number": 2, "title": "The change", "state": "OPEN", "url": "https://github.com/acme/app/pull/2",
		"comments": list(), "headRefName": "old", "baseRefName": "main", "mergeStateStatus": "CLEAN", "commits": list(jsonObject{"commit": jsonObject{"statusCheckRollup": checks}}),
	}
	var nodes []any
	for _, id := range ids {
		_, name, _ := strings.Cut(id, ":")
		nodes = append(nodes, jsonObject{"__typename": "RepositoryNode", "repository": jsonObject{"nameWithOwner": name}})
	}
	return jsonObject{
		"viewer": user, "nodes": nodes, "node": pull, "search": list(issue),
		"repository": jsonObject{
			"__typename": "Repository", "id": "repository:acme/app", "name": "app", "owner": user, "description": "The app", "hasIssuesEnabled": true, "viewerPermission": "WRITE",
			"defaultBranchRef": jsonObject{"name": "main"}, "issues": list(issue), "issue": issue, "issueOrPullRequest": issue, "pullRequests": list(pull), "pullRequest": pull,
		},
		"createPullRequest": jsonObject{"pullRequest": pull}, "createIssue": jsonObject{"issue": issue},
	}
}

// selectFields answers a selection from data, with null for what that lacks.
func selectFields(document *ast.QueryDocument, set ast.SelectionSet, data any) any {
	if list, ok := data.([]any); ok {
		selected := make([]any, len(list))
		for i := range list {
			selected[i] = selectFields(document, set, list[i])
		}
		return selected
	}
	object, ok := data.(jsonObject)
	if !ok {
		return data
	}
	selected := jsonObject{}
	include := func(kind string, fragment ast.SelectionSet) {
		if object["__typename"] == kind {
			maps.Copy(selected, selectFields(document, fragment, object).(jsonObject))
		}
	}
	for _, selection := range set {
		switch s := selection.(type) {
		case *ast.Field:
			selected[s.Alias] = selectFields(document, s.SelectionSet, object[s.Name])
		case *ast.InlineFragment:
			include(s.TypeCondition, s.SelectionSet)
		case *ast.FragmentSpread:
			include(document.Fragments.ForName(s.Name).TypeCondition, document.Fragments.ForName(s.Name).SelectionSet)
		}
	}
	return selected
}
