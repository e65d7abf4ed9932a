//go:build integration

package integration

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/agentvm/agentvm/integration/world"
)

// The shell functions with which a sandbox does as Claude Code does.
const likeClaude = `file=~/.claude/.credentials.json
token() { sed -n "s/.*\"$1\": *\"\([^\"]*\)\".*/\1/p" ${2:-$file}; }
grant() { curl -sS -H 'Content-Type: application/json' -d "{\"client_id\": \"client\", $1}" https://platform.claude.com/v1/oauth/token; }
sign_in() { grant '"grant_type": "authorization_code", "code": "` + signInCode + `"'; }
refresh() { grant "\"grant_type\": \"refresh_token\", \"refresh_token\": \"${1:-$(token refreshToken)}\""; }
ask() { curl -sS -o ~/answer -w '%{http_code}\n' -H "Authorization: Bearer ${1:-$(token accessToken)}" https://api.anthropic.com/echo; }
`

// withClaudeLogin gives the developer a stand-in for Claude Code, which signs in or runs its last argument, and the servers that it uses.
func (d *developer) withClaudeLogin() *oauthServer {
	d.serveImages(func(string, string) world.ImageSpec {
		image := developersImage(d.t)
		image.Files["/bin/claude"] = "#!/bin/sh\n" + likeClaude + `shift; if [ "$*" = 'auth login' ]; then sign_in; else eval "$1"; fi`
		return image
	})
	d.configure("image = 'images.test/claude:latest'")
	server := newOAuthServer(d.t, opaqueTokens("sk-ant-oat01-"))
	d.t.Cleanup(w.Internet.Host("platform.claude.com", server))
	d.t.Cleanup(w.Internet.Host("api.anthropic.com", server.protect(&site{})))
	return server
}

func (d *developer) asClaude(script string, flags ...string) result {
	d.t.Helper()
	return d.cli(append(append([]string{"run", "claude"}, flags...), "--", script)...)
}

// inProject returns the developer in another project of theirs.
func (d *developer) inProject(name string) *developer {
	d.onHost("git init -q ~/" + name).ok()
	other := *d
	other.dir, other.cwd = filepath.Join(d.home, name), filepath.Join(d.home, name)
	return &other
}

// expectOnlyInStore searches the one running guest's memory, the homes, and all that agentvm has written but its store of logins.
func (d *developer) expectOnlyInStore(tokens []string) {
	d.t.Helper()
	found := traces(d.t)
	tops := []string{d.home + "/.local/share/agentvm/homes", d.home + "/.local/state/agentvm", "/run/agentvm/sandboxes"}
	if d.account != nil {
		tops[2], found["the private containerd's log"] = d.account.runtimeDir+"/agentvm/sandboxes", []byte(d.account.log())
	}
	for _, top := range tops {
		must(d.t, filepath.WalkDir(top, func(path string, entry fs.DirEntry, err error) error {
			if err == nil && entry.Type().IsRegular() && !strings.Contains(path, "/state/agentvm/logins/") {
				found[path], _ = os.ReadFile(path) // it may have gone
			}
			return nil
		}))
	}
	if !bytes.Contains(found["the guest's memory"], []byte("agentvm")) {
		d.t.Error("the dump of the guest's memory lacks even a placeholder")
	}
	for place, data := range found {
		for _, token := range tokens {
			if bytes.Contains(data, []byte(token[len(token)-20:])) {
				d.t.Errorf("%s holds the token %s", place, token)
			}
		}
	}
}

func (s *oauthServer) expectCounts(signIns, refreshes int) {
	s.t.Helper()
	if gotSignIns, gotRefreshes := s.counts(); gotSignIns != signIns || gotRefreshes != refreshes {
		s.t.Errorf("the server has seen %d sign-ins and %d refreshes, want %d and %d", gotSignIns, gotRefreshes, signIns, refreshes)
	}
}

func TestLogin(t *testing.T) {
	asEither(t, func(t *testing.T, d *developer) {
		server := d.withClaudeLogin()
		d.asClaude("sign_in").says("may not sign in by itself", "agentvm login claude").has("access_denied")
		server.expectCounts(0, 0)

		d.cli("login", "claude").ok().has("sk-ant-oat01-agentvm", "Signed claude in for every project (Claude).")
		d.only("idle") // the sandbox of the login is gone
		d.asClaude("ask; refresh >/dev/null; ask; cat ~/answer $file >&2").says("1 secret hidden", "Bearer sk-ant-oat01-agentvm").prints("200", "200")
		server.expectCounts(1, 0)

		// A server can end a token early. The agent's second try then works.
		server.expire(false)
		server.setLifetime(3 * time.Second)
		d.asClaude("ask; ask").prints("401", "200")
		server.expectCounts(1, 1)

		// Neither a stranger's token nor the sandbox's own is a way to another account.
		access, refresh := server.issue()
		d.asClaude(fmt.Sprintf("ask %s; refresh %s; sign_in; grant '\"grant_type\": \"exchange\"'", access, refresh)).
			has("403", "its refresh token is not this sandbox's", "may not sign in by itself", "would give the sandbox a credential of its own")
		strangers := len(server.tokens())

		// Two projects at once, across several expiries. The server fails the test if a refresh token is used twice.
		other := d.inProject("other")
		var both sync.WaitGroup
		for _, in := range []*developer{d, other} {
			both.Go(func() {
				// The other sandbox can refresh while a request is on its way, so this tries twice, as agents do.
				in.asClaude(`for i in 1 2 3 4 5 6 7 8; do [ "$(ask)" = 200 ] || [ "$(ask)" = 200 ] || cat ~/answer; sleep 0.7; done`).prints()
			})
		}
		both.Wait()
		if signIns, refreshes := server.counts(); signIns != 1 || refreshes < 3 {
			t.Errorf("the server has seen %d sign-ins and %d refreshes", signIns, refreshes)
		}
		other.cli("stop").ok()
		tokens := server.tokens()
		d.expectOnlyInStore(append(tokens[:strangers-2:strangers-2], tokens[strangers:]...))

		server.setLifetime(time.Hour)
		time.Sleep(3 * time.Second)
		d.cli("stop").ok()
		d.asClaude("ask").prints("200")
		d.asClaude("ask", "--environment", "solitary").prints("200")
		d.asClaude("ask || true", "--environment", "solitary", "--network", "none").prints("000")
		d.asClaude("test ! -e $file", "--trust", "untrusted").ok()

		server.expire(true)
		d.asClaude("ask; ask; cat ~/answer").has("401\n403\n", "expired or was revoked", "agentvm login claude")
		d.asClaude("test ! -e $file").ok()

		// With no credential left, the agent can sign in on a terminal, for all projects.
		term := d.onTerminal("agentvm", "run", "claude", "--", "sign_in; sign_in")
		term.await(t, "signed in (Claude)")
		term.await(t, "may not sign in by itself")
		must(t, term.cmd.Wait())
		other.asClaude("ask").prints("200")
		d.cli("logout", "claude").prints("Signed claude out.")
		other.asClaude("test ! -e $file").ok()
	})
}

func claudeCredentials(access, refresh string, expires time.Time) string {
	return fmt.Sprintf(`{"claudeAiOauth": {"accessToken": %q, "refreshToken": %q, "expiresAt": %d, "scopes": ["user:inference"], "subscriptionType": "max"}, "other": 1}`,
		access, refresh, expires.UnixMilli())
}

func TestLoginsThatExistKeepWorking(t *testing.T) {
	asEither(t, func(t *testing.T, d *developer) {
		server := d.withClaudeLogin()
		// A home as the last release left it.
		var planned struct{ Home string }
		must(t, json.Unmarshal([]byte(d.cli("run", "claude", "--dry-run", "--json").ok().stdout), &planned))
		inHome := "~/" + strings.TrimPrefix(planned.Home, d.home+"/") + "/.claude/.credentials.json"
		access, refresh := server.issue()
		d.write(inHome, claudeCredentials(access, refresh, time.Now().Add(-time.Hour)))
		d.asClaude("ask; token subscriptionType").says("has moved from the sandbox's home to the host").prints("200", "max")
		server.expectCounts(0, 1)
		d.expectOnlyInStore(server.tokens())
		d.asClaude("ask", "--worktree", "side").prints("200")

		// What a sandbox leaves in its home from now on could be a stranger's.
		other := d.inProject("other")
		planted, _ := server.issue()
		other.asClaude("test ! -e $file && mkdir -p ~/.claude && echo '" + claudeCredentials(planted, "", time.Now().Add(time.Hour)) + "' > $file").ok()
		other.cli("stop").ok()
		other.asClaude("! grep Token $file && ask " + planted).says("entered in the sandbox is not in use").prints("403")

		// The agent's own login on the host is refreshed in place, so that it goes on working there.
		access, refresh = server.issue()
		d.write("~/.claude/.credentials.json", claudeCredentials(access, refresh, time.Now().Add(-time.Hour)))
		other.asClaude("ask").prints("200")
		server.expectCounts(0, 2)
		d.onHost(likeClaude+`ask; grep -c '"other": 1' $file`).prints("200", "1")
		other.asClaude("token accessToken", "--copy-settings=false").prints()
	})
}
