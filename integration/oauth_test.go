//go:build integration

package integration

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

// oauthServer rotates refresh tokens strictly: each works once and ends its access token, and a second use ends the login.
type oauthServer struct {
	t *testing.T
	// newAccess makes an access token that expires at a time.
	newAccess func(expires time.Time) string
	// lasting is set for a server whose access tokens never expire, and that has no refresh tokens.
	lasting bool
	// afterRefresh, if it is set, runs when a refresh token has been spent and the answer is not yet sent.
	afterRefresh func()

	mu       sync.Mutex
	lifetime time.Duration
	// access holds when each valid token expires, and refresh the access token of each refresh token that is not spent.
	access  map[string]time.Time
	refresh map[string]string
	// issued are all tokens so far.
	issued             []string
	signIns, refreshes int
}

const signInCode = "made-up-code"

func newOAuthServer(t *testing.T, newAccess func(time.Time) string) *oauthServer {
	return &oauthServer{t: t, newAccess: newAccess, lifetime: time.Hour, access: map[string]time.Time{}, refresh: map[string]string{}}
}

func opaqueTokens(prefix string) func(time.Time) string {
	return func(time.Time) string { return madeUpKey(prefix) }
}

// chatGPTToken is a JSON Web Token, as OpenAI's are.
func chatGPTToken(expires time.Time) string {
	claims := fmt.Sprintf(`{"email":"dev@example.com","exp":%d,"https://api.openai.com/auth":{"chatgpt_account_id":"account-1","chatgpt_plan_type":"pro"}}`, expires.Unix())
	encode := base64.RawURLEncoding.EncodeToString
	return encode([]byte(`{"alg":"RS256"}`)) + "." + encode([]byte(claims)) + "." + madeUpKey("")
}

// issue returns a new login's tokens.
func (s *oauthServer) issue() (access, refresh string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.issueLocked()
}

func (s *oauthServer) issueLocked() (access, refresh string) {
	access, refresh = s.newAccess(time.Now().Add(s.lifetime)), madeUpKey("")
	s.access[access], s.refresh[refresh], s.issued = time.Now().Add(s.lifetime), access, append(s.issued, access, refresh)
	return access, refresh
}

func (s *oauthServer) setLifetime(d time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lifetime = d
}

// expire ends all access tokens early. With revoke, it ends the refresh tokens too.
func (s *oauthServer) expire(revoke bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if clear(s.access); revoke {
		for token := range s.refresh {
			s.refresh[token] = ""
		}
	}
}

func (s *oauthServer) counts() (signIns, refreshes int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.signIns, s.refreshes
}

func (s *oauthServer) tokens() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.issued)
}

func (s *oauthServer) ServeHTTP(out http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	var asked struct {
		Grant   string `json:"grant_type"`
		Refresh string `json:"refresh_token"`
		Client  string `json:"client_id"`
	}
	if form, _ := url.ParseQuery(string(body)); json.Unmarshal(body, &asked) != nil {
		asked.Grant, asked.Refresh, asked.Client = form.Get("grant_type"), form.Get("refresh_token"), form.Get("client_id")
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	out.Header().Set("Content-Type", "application/json")
	switch old, known := s.refresh[asked.Refresh]; {
	case asked.Client == "":
		s.t.Errorf("a request for tokens names no client: %s", body)
	case asked.Grant != "refresh_token":
		s.signIns++
	case old == "":
		if !known {
			s.t.Errorf("the refresh token %s is spent or unknown", asked.Refresh)
		}
		out.WriteHeader(http.StatusBadRequest)
		fmt.Fprint(out, `{"error": "invalid_grant"}`)
		return
	default:
		s.refreshes++
		delete(s.refresh, asked.Refresh)
		if delete(s.access, old); s.afterRefresh != nil {
			s.mu.Unlock()
			s.afterRefresh()
			s.mu.Lock()
		}
	}
	access, refresh := s.issueLocked()
	if s.lasting {
		fmt.Fprintf(out, `{"access_token": %q, "token_type": "bearer", "scope": "repo"}`, access)
		return
	}
	id := chatGPTToken(time.Now().Add(time.Hour))
	s.issued = append(s.issued, id)
	fmt.Fprintf(out, `{"access_token": %q, "refresh_token": %q, "id_token": %q, "expires_in": %.0f, "token_type": "Bearer", "scope": "user:inference user:profile"}`,
		access, refresh, id, s.lifetime.Seconds())
}

// protect serves only the requests that have a valid access token.
func (s *oauthServer) protect(api http.Handler) http.Handler {
	return http.HandlerFunc(func(out http.ResponseWriter, r *http.Request) {
		_, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
		s.mu.Lock()
		expires := s.access[token]
		s.mu.Unlock()
		if time.Now().Before(expires) {
			api.ServeHTTP(out, r)
			return
		}
		out.Header().Set("Content-Type", "application/json")
		out.WriteHeader(http.StatusUnauthorized)
		fmt.Fprint(out, `{"type": "error", "error": {"type": "authentication_error", "message": "OAuth token has expired."}}`)
	})
}
