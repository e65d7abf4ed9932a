//go:build integration

package integration

import (
	"bytes"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"github.com/agentvm/agentvm/policy"
	limits "github.com/agentvm/agentvm/runtime/gateway/forge"
)

// Every request of gh's everyday commands is one that a limited token is sent with. This needs no VM, so it can try many.
func TestGHStaysWithinARepository(t *testing.T) {
	g, dir := &mockGitHub{}, t.TempDir()
	scope, _ := policy.ParseRepositories([]string{"github.com/acme/app"})
	ask := func(body []byte) ([]byte, error) {
		answer := httptest.NewRecorder()
		g.serveAPI(answer, httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/graphql", bytes.NewReader(body)))
		return io.ReadAll(answer.Body)
	}
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(out http.ResponseWriter, r *http.Request) {
		d, err := policy.ParseDestination(r.Host)
		if err == nil {
			err = limits.Scope(scope).Judge(limits.Request{Request: r, To: d, Ask: ask})
		}
		if err != nil {
			body, _ := io.ReadAll(r.Body)
			t.Errorf("%s %s: %v\n%s", r.Method, r.URL, err, body)
			return
		}
		g.serveAPI(out, r)
	}))
	socket, err := new(net.ListenConfig).Listen(t.Context(), "unix", dir+"/s")
	must(t, errors.Join(err, server.Listener.Close()))
	server.Listener = socket
	server.Start()
	defer server.Close()
	must(t, os.WriteFile(dir+"/config.yml", []byte("http_unix_socket: "+dir+"/s\n"), 0o600))
	onHost(t, dir, "git init -q -b main; git remote add origin https://github.com/acme/app").ok()

	for _, command := range []string{
		"repo view", "repo view --json name,owner,parent,defaultBranchRef,languages,latestRelease,licenseInfo,issues", "label list", "release list", "run list",
		"pr create -H topic -t title -b body", "pr list", "pr list --author @me", "pr view 2 --comments", "pr diff 2", "pr checks 2", "pr status",
		"pr view 2 --json files,commits,reviews,latestReviews,reviewRequests,statusCheckRollup,headRepository,mergedBy,assignees,labels,milestone",
		"pr comment 2 -b text", "pr review 2 --approve", "pr edit 2 -t title", "pr ready 2 --undo", "pr merge 2 --squash", "pr close 2",
		"issue create -t title -b body", "issue list", "issue list --search bug", "issue status", "issue view 1 --comments", "issue comment 1 -b text",
		"issue edit 1 -t title", "issue close 1",
	} {
		gh := []string{"-C", dir, "HOME=" + dir, "GH_CONFIG_DIR=" + dir, "GH_TOKEN=made-up", "GH_NO_UPDATE_NOTIFIER=1", "GH_TELEMETRY=false", "gh"}
		if r := execute(t, nil, "env", append(gh, strings.Fields(command)...)...); r.status != 0 {
			t.Error(r)
		}
	}
	g.expect(t, "createPullRequest", "addPullRequestReview", "updatePullRequest", "mergePullRequest", "createIssue", "addComment", "updateIssue", "closeIssue")
}
