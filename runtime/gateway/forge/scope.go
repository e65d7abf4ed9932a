// Package forge limits a forge's token to some repositories, for git, Git LFS and the forge's API.
// It also keeps track of the transfers that Git LFS servers hand out. It parses guest bytes, and runs in the jailed gateway.
package forge

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/agentvm/agentvm/policy"
)

// Scope is the repositories that a token is for.
type Scope []policy.Repository

// ErrOutside is the error for a request that the scope does not cover.
var ErrOutside = errors.New("this request is for another repository, or for settings or an account")

// Request is one of the guest's. Judging it can replace its body with an equivalent one.
type Request struct {
	*http.Request
	To policy.Destination
	// Ask sends a GraphQL request to the same URL with the same token, and returns the response's body.
	Ask func(body []byte) ([]byte, error)
}

// Judge returns nil if the token may be sent with the request.
func (s Scope) Judge(r Request) error {
	path := r.URL.EscapedPath()
	if strings.Contains(path, "//") {
		return ErrOutside
	}
	for _, api := range apis {
		if rest, here, ok := api.locate(s, r); ok {
			return api.judge(here, r, rest)
		}
	}
	switch {
	case s.at(r.To, "").has(gitEndpoints, r.Method, path):
	case s.at(r.To, "raw").has(downloads, r.Method, path), s.at(r.To, "codeload").has(downloads, r.Method, path):
	case strings.HasSuffix(r.To.Name.String(), ".pkg.github.com") && downloads.Has(r.Method, path):
		// GitHub's package registries get the token only if the user has named them as its hosts.
	default:
		return ErrOutside
	}
	return nil
}

// UsesAPI reports whether a request is for GraphQL, or for the API of one of the repositories.
// A token's grants open more of those than [Scope.Judge] allows.
func (s Scope) UsesAPI(r Request) bool {
	return slices.ContainsFunc(apis, func(a api) bool {
		rest, here, ok := a.locate(s, r)
		if !ok {
			return false
		}
		_, isOwn := a.cutRepository(here, rest)
		return isOwn || a.graphQL
	})
}

// at returns the repositories whose forge has a service at d. The empty name is for the forge's own host.
func (s Scope) at(d policy.Destination, service string) Scope {
	return slices.DeleteFunc(slices.Clone(s), func(r policy.Repository) bool {
		host, exists := r.Host(), true
		if service != "" {
			host, exists = r.Service(service)
		}
		return !exists || !policy.NewHosts([]policy.Rule{host}).Cover(d)
	})
}

func (s Scope) covers(parts []string) bool {
	return slices.ContainsFunc(s, func(r policy.Repository) bool { return r.Matches(parts) })
}

// maxPathParts is how far into a path a repository's name can reach.
const maxPathParts = 32

// has reports whether a path is that of one of the repositories, followed by one of the endpoints.
func (s Scope) has(endpoints policy.Endpoints, method, path string) bool {
	for n := 1; n <= maxPathParts && len(s) > 0; n++ {
		if parts, rest, ok := cutParts(path, n); ok && s.covers(parts) && endpoints.Has(method, rest) {
			return true
		}
	}
	return false
}

// cutParts returns the first n parts of a path, decoded, and the rest as it was sent.
func cutParts(path string, n int) (parts []string, rest string, ok bool) {
	parts = strings.SplitN(strings.TrimPrefix(path, "/"), "/", n+1)
	if len(parts) < n {
		return nil, "", false
	}
	parts, rest = parts[:n], "/"+strings.Join(parts[n:], "")
	for i := range parts {
		var err error
		if parts[i], err = url.PathUnescape(parts[i]); err != nil {
			return nil, "", false
		}
	}
	return parts, rest, true
}

// String lists the repositories for a message.
func (s Scope) String() string {
	switch len(s) {
	case 0:
		return "no repository"
	case 1:
		return s[0].String()
	}
	return fmt.Sprintf("%s and %d more", s[0], len(s)-1)
}
