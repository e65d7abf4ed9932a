package forge

import (
	"errors"
	"net/http"
	"net/url"
	"strings"

	"github.com/agentvm/agentvm/policy"
)

// api is one place at which a forge serves an API.
type api struct {
	// service names its host as [policy.Repository.Service] does, and is empty for the forge's own. root is its path.
	service, root string
	// graphQL is set if root is GitHub's GraphQL endpoint. The other fields are then unused.
	graphQL bool
	// repositories is the path, below root, that a repository's name follows. With encoded, that name is one part.
	repositories string
	encoded      bool
	// own are allowed below a repository, and general below root.
	own, general policy.Endpoints
	// searches is set for GitHub's, whose search of issues can be limited to a repository.
	searches bool
	// checkWrite, if it is set, judges what a request that is no GET or HEAD carries.
	checkWrite func(*http.Request) error
}

// The lists leave out keys, hooks, secrets, variables, collaborators, protections, mirrors, transfers
// and forks, and any change to the repository itself, which is how it is made public or deleted.
var (
	gitHubOwn = policy.MustEndpoints(
		"GET+HEAD /$ /pulls /issues /commits /branches /tags /contents /readme /compare /git /labels /milestones /releases /statuses /comments /assignees /copilot_internal",
		"GET+HEAD /check-runs /check-suites /actions/runs /actions/jobs /actions/workflows /actions/artifacts /languages /license /topics /contributors /tarball /zipball",
		"POST+PUT+PATCH+DELETE /pulls /issues$ /issues/*$ /issues/comments /issues/*/comments /issues/*/labels /issues/*/assignees /issues/*/reactions /issues/*/lock",
		"POST+PUT+PATCH+DELETE /labels /milestones /releases /git /contents /comments /commits/*/comments",
		"POST /merges$ /statuses /actions/runs/*/rerun$ /actions/runs/*/rerun-failed-jobs$ /actions/runs/*/cancel$ /actions/jobs/*/rerun$ /actions/workflows/*/dispatches$",
	)
	gitHubGeneral = policy.MustEndpoints("GET+HEAD /$ /user$ /meta$ /rate_limit$")
	gitHubUploads = policy.MustEndpoints("POST /releases/*/assets$")

	gitLabOwn = policy.MustEndpoints(
		"GET+HEAD /$ /merge_requests /issues /repository /labels /milestones /releases /packages /pipelines$ /pipelines/*$ /pipelines/*/jobs$ /jobs",
		"POST+PUT+DELETE /merge_requests$ /merge_requests/*$ /merge_requests/*/notes /merge_requests/*/discussions /merge_requests/*/merge$ /merge_requests/*/rebase$",
		"POST+PUT+DELETE /issues$ /issues/*$ /issues/*/notes /issues/*/discussions /labels /releases /repository/branches$ /repository/tags$",
		"POST /pipeline$ /pipelines/*/retry$ /pipelines/*/cancel$ /jobs/*/retry$",
	)
	giteaOwn = policy.MustEndpoints(
		"GET+HEAD /$ /pulls /issues /commits /branches /tags /contents /raw /compare /git /labels /milestones /releases /statuses /archive",
		"POST+PUT+PATCH+DELETE /pulls /issues$ /issues/*$ /issues/comments /issues/*/comments /issues/*/labels /labels /milestones /releases /contents",
	)
	bitbucketOwn = policy.MustEndpoints(
		"GET+HEAD /$ /pullrequests /issues /commit /commits /refs /src /diff /diffstat /pipelines",
		"POST+PUT+DELETE /pullrequests /issues$ /issues/*$ /issues/*/comments",
	)
	ownAccount = policy.MustEndpoints("GET+HEAD /user$ /version$")
)

// apis are tried in turn, so a longer root comes before a shorter one at the same host.
var apis = []api{
	{service: "api", root: "/graphql", graphQL: true},
	{service: "api", root: "/2.0", repositories: "/repositories", own: bitbucketOwn, general: ownAccount},
	{service: "api", repositories: "/repos", own: gitHubOwn, general: gitHubGeneral, searches: true},
	{service: "uploads", repositories: "/repos", own: gitHubUploads},
	{root: "/api/graphql", graphQL: true},
	{root: "/api/v3", repositories: "/repos", own: gitHubOwn, general: gitHubGeneral, searches: true},
	{root: "/api/uploads", repositories: "/repos", own: gitHubUploads},
	{root: "/api/v4", repositories: "/projects", encoded: true, own: gitLabOwn, general: ownAccount, checkWrite: checkGitLabWrite},
	{root: "/api/v1", repositories: "/repos", own: giteaOwn, general: ownAccount},
}

// cutRoot returns what a path has below a root. It reads the path as leniently as a grant does.
func cutRoot(path, root string) (rest string, ok bool) {
	for strings.Contains(path, "//") {
		path = strings.ReplaceAll(path, "//", "/")
	}
	if root == "" {
		return path, true
	}
	parts, rest, ok := cutParts(path, strings.Count(root, "/"))
	return rest, ok && policy.FoldPath("/"+strings.Join(parts, "/")) == root
}

// locate returns a request's path below the API's root, and the repositories that the API serves.
func (a api) locate(s Scope, r Request) (rest string, here Scope, ok bool) {
	if rest, ok = cutRoot(r.URL.EscapedPath(), a.root); ok {
		here = s.at(r.To, a.service)
	}
	return rest, here, len(here) > 0
}

// cutRepository returns what a path has after the name of one of the repositories.
func (a api) cutRepository(s Scope, path string) (rest string, ok bool) {
	path, ok = cutRoot(path, a.repositories)
	n := 2
	if a.encoded {
		n = 1
	}
	parts, rest, whole := cutParts(path, n)
	if ok && whole && a.encoded {
		parts = strings.Split(parts[0], "/")
	}
	return rest, ok && whole && s.covers(parts)
}

func (a api) judge(s Scope, r Request, path string) error {
	if a.graphQL {
		if path != "/" || r.Method != http.MethodPost || r.URL.RawQuery != "" {
			return errors.New("a GraphQL request must be a POST without a query string")
		}
		return s.judgeGraphQL(r)
	}
	reads := r.Method == http.MethodGet || r.Method == http.MethodHead
	rest, isOwn := a.cutRepository(s, path)
	switch {
	case a.searches && reads && path == "/search/issues":
		query, err := url.ParseQuery(r.URL.RawQuery)
		if err != nil || len(query["q"]) != 1 || strings.Contains(strings.ToLower(r.URL.RawQuery), "q%5b") || strings.Contains(r.URL.RawQuery, "q[") {
			return ErrOutside
		}
		return s.judgeSearch(query.Get("q"))
	case a.general.Has(r.Method, path):
		return nil
	case !isOwn || !a.own.Has(r.Method, rest):
		return ErrOutside
	case !reads && a.checkWrite != nil:
		return a.checkWrite(r.Request)
	}
	return nil
}
