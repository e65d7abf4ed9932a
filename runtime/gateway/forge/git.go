package forge

import (
	"net/http"
	"strings"

	"github.com/agentvm/agentvm/policy"
)

// gitEndpoints follow a repository's path at its own host.
var gitEndpoints = policy.MustEndpoints(
	"GET+HEAD /info/refs$ /info/lfs /gitlab-lfs/objects /archive /raw /releases/download",
	"POST /git-upload-pack$ /git-receive-pack$ /info/lfs/objects/batch$ /info/lfs/locks /info/lfs/verify$",
	"PUT /info/lfs/objects /gitlab-lfs/objects",
)

var downloads = policy.MustEndpoints("GET+HEAD /")

// cutEnd returns what a request's path has before an end, whatever its letter case, encoding and extra slashes.
func cutEnd(r *http.Request, end string) (base string, ok bool) {
	parts := strings.FieldsFunc(r.URL.Path, func(c rune) bool { return c == '/' })
	sent := strings.FieldsFunc(r.URL.EscapedPath(), func(c rune) bool { return c == '/' })
	n := strings.Count(end, "/")
	if len(parts) < n || !strings.EqualFold("/"+strings.Join(parts[len(parts)-n:], "/"), end) {
		return "", false
	}
	return "/" + strings.Join(sent[:max(len(sent)-n, 0)], "/"), true
}

// Intent is what a request means to do at a git server.
type Intent struct {
	// Push is set for a request that prepares a push. It is the path to which git would send that push.
	Push string
	// Reads is set for a request that changes nothing, and so can go without a token.
	Reads bool
	// Batch is set for a request to the batch API of Git LFS.
	Batch bool
}

// NeedsBody reports whether [IntentOf] reads the request's body.
func NeedsBody(r *http.Request) bool {
	_, ok := cutEnd(r, policy.LFSBatchPath)
	return ok && r.Method == http.MethodPost
}

// IntentOf classifies a request. It replaces the body of an LFS batch with one that has only the known fields.
func IntentOf(r *http.Request) (Intent, error) {
	const receivePack = "git-receive-pack"
	if base, ok := cutEnd(r, "/info/refs"); ok && r.URL.Query().Get("service") == receivePack {
		return Intent{Push: base + "/" + receivePack}, nil
	}
	if NeedsBody(r) {
		uploads, err := readBatch(r)
		if base, _ := cutEnd(r, policy.LFSBatchPath); uploads {
			return Intent{Batch: true, Push: base + "/" + receivePack}, err
		}
		return Intent{Batch: true, Reads: true}, err
	}
	_, fetches := cutEnd(r, "/git-upload-pack")
	return Intent{Reads: r.Method == http.MethodGet || r.Method == http.MethodHead || fetches && r.Method == http.MethodPost}, nil
}
