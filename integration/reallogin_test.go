//go:build conformance

package integration

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"al.essio.dev/pkg/shellescape"

	"github.com/agentvm/agentvm/integration/world"
)

// pane is a command in tmux, which is a whole terminal: it answers queries, and has a screen.
type pane struct {
	d      *developer
	socket string
}

func (d *developer) inTmux(args ...string) *pane {
	d.t.Helper()
	p := &pane{d, strings.TrimSpace(d.onHost("mktemp -u /tmp/tmux-XXXXXX").ok().stdout)}
	p.tmux("new-session", "-d", "-x", "140", "-y", "45", shellescape.QuoteCommand(args)+`; echo "ended with $?"; exec sleep 3600`).ok()
	d.t.Cleanup(p.close)
	return p
}

func (p *pane) tmux(args ...string) result {
	return p.d.execute(nil, append([]string{"tmux", "-u", "-S", p.socket}, args...)...)
}

func (p *pane) close() { p.tmux("kill-server") }

// await returns the screen once it shows the text.
func (p *pane) await(text string) (screen string) {
	p.d.t.Helper()
	err := world.Eventually(p.d.t.Context(), patience, func() error {
		time.Sleep(time.Second)
		if screen = p.tmux("capture-pane", "-pJ").stdout; !strings.Contains(screen, text) && !strings.Contains(screen, "ended with") {
			return fmt.Errorf("it does not show %q", text)
		}
		return nil
	})
	if err != nil || !strings.Contains(screen, text) {
		p.d.t.Fatalf("the screen does not show %q:\n%s", text, strings.TrimSpace(screen))
	}
	return screen
}

// enter types a line. Agents take keys that come at once for a paste, so Enter comes when the text shows.
func (p *pane) enter(line string) {
	p.d.t.Helper()
	if line != "" {
		p.tmux("send-keys", "-l", line).ok()
		p.await(line[:min(len(line), 12)])
		time.Sleep(3 * time.Second)
	}
	p.tmux("send-keys", "Enter").ok()
}

// prompts are on each agent's screen once it takes a task.
var prompts = map[string]string{
	"claude": "bypass permissions on", "codex": "Ask Codex to do anything", "gemini": "Type your message", "opencode": "Ask anything", "copilot": "/ commands",
}

// expectPrompt requires an agent to open at its prompt with no key pressed, and returns its pane.
func (d *developer) expectPrompt(agent string, args ...string) *pane {
	d.t.Helper()
	p := d.inTmux(append([]string{"agentvm", "run", agent, "--"}, args...)...)
	p.await(prompts[agent])
	return p
}

func (d *developer) expectEditAtPrompt(p *pane) {
	d.t.Helper()
	p.enter("Write the greeting.")
	p.await(lastWords)
	expectFile(d.t, filepath.Join(d.dir, editedFile), editedText)
	must(d.t, os.Remove(filepath.Join(d.dir, editedFile)))
}

// withoutRoot returns a developer who has a private containerd, and a real agent.
func withoutRoot(t *testing.T, agent string) *developer {
	d := newRootlessDeveloper(t)
	d.withAgent(agent)
	return d
}

// answers serves fixed JSON by path, and all else through next.
func answers(byPath map[string]string, next http.Handler) http.Handler {
	return http.HandlerFunc(func(out http.ResponseWriter, r *http.Request) {
		if text, ok := byPath[r.URL.Path]; ok {
			out.Header().Set("Content-Type", "application/json")
			fmt.Fprint(out, text)
		} else {
			next.ServeHTTP(out, r)
		}
	})
}

func (d *developer) host(name string, h http.Handler) { d.t.Cleanup(w.Internet.Host(name, h)) }

func (d *developer) model(answer func([]byte, string) []string) http.Handler {
	return &provider{t: d.t, answer: answer, dir: d.dir}
}

func serveClaudeAccount(d *developer) *oauthServer {
	s := newOAuthServer(d.t, opaqueTokens("sk-ant-oat01-"))
	d.host("platform.claude.com", answers(map[string]string{"/v1/oauth/hello": "{}"}, s))
	d.host("api.anthropic.com", answers(map[string]string{"/api/hello": "{}"}, s.protect(answers(map[string]string{
		"/api/oauth/profile": `{"account": {"uuid": "a", "email": "dev@example.com"}, "organization": {"uuid": "o", "organization_type": "claude_max"}}`,
	}, d.model(answerAsAnthropic)))))
	return s
}

func serveChatGPTAccount(d *developer) *oauthServer {
	s := newOAuthServer(d.t, chatGPTToken)
	d.host("auth.openai.com", answers(map[string]string{
		"/api/accounts/deviceauth/usercode": `{"device_auth_id": "device", "user_code": "ABCD", "interval": "1"}`,
		"/api/accounts/deviceauth/token":    `{"authorization_code": "code", "code_verifier": "verifier", "code_challenge": "challenge"}`,
	}, s))
	model := d.model(answerAsOpenAI)
	d.host("chatgpt.com", s.protect(answers(map[string]string{
		"/backend-api/wham/accounts/check": `{"accounts": [{"id": "account-1", "plan_type": "pro", "structure": "personal", "workspace_backend_origin": "https://chatgpt.com",
			"account_routing_override": "NO_CONSTRAINT"}], "account_ordering": ["account-1"], "default_account_id": "account-1"}`,
	}, http.HandlerFunc(func(out http.ResponseWriter, r *http.Request) {
		r.URL.Path = strings.Replace(r.URL.Path, "/backend-api/codex/", "/v1/", 1)
		model.ServeHTTP(out, r)
	}))))
	return s
}

func serveGoogleAccount(d *developer) *oauthServer {
	s := newOAuthServer(d.t, opaqueTokens("ya29."))
	info := s.protect(answers(map[string]string{"/tokeninfo": `{"expires_in": "3000", "scope": "all"}`, "/oauth2/v2/userinfo": `{"email": "dev@example.com"}`}, http.NotFoundHandler()))
	tokens := http.NewServeMux()
	tokens.Handle("/token", s)
	tokens.Handle("/", info)
	d.host("oauth2.googleapis.com", tokens)
	d.host("www.googleapis.com", info)
	d.host("cloudcode-pa.googleapis.com", s.protect(answers(map[string]string{
		"/v1internal:loadCodeAssist": `{"currentTier": {"id": "standard-tier"}, "cloudaicompanionProject": "project"}`,
	}, d.model(func(request []byte, file string) []string {
		return []string{`{"response":` + answerAsGoogle(request, file)[0] + `}`}
	}))))
	return s
}

func serveGitHubAccount(d *developer) *oauthServer {
	s := newOAuthServer(d.t, opaqueTokens("gho_"))
	s.lasting = true
	d.host("github.com", answers(map[string]string{
		"/login/device/code": `{"device_code": "device", "user_code": "ABCD", "verification_uri": "https://github.com/login/device", "interval": 1, "expires_in": 900}`,
	}, s))
	d.host("api.github.com", s.protect(answers(map[string]string{
		"/copilot_internal/user": `{"login": "dev", "chat_enabled": true, "copilot_plan": "individual", "endpoints": {"api": "https://api.githubcopilot.com"}}`,
	}, http.NotFoundHandler())))
	return s
}

// Each agent signs in once, opens at its prompt before and after a stop, and works on after its token has expired.
func TestRealLogins(t *testing.T) {
	for _, c := range []struct {
		agent           string
		serve           func(*developer) *oauthServer
		loginArgs, args []string
		signIn          func(*pane)
	}{
		{agent: "claude", serve: serveClaudeAccount, signIn: func(p *pane) {
			p.enter(signInCode + "#" + regexp.MustCompile(`authorize\?(?:\S*state=)?([\w-]+)`).FindStringSubmatch(p.await("Paste code"))[1])
		}},
		{agent: "codex", serve: serveChatGPTAccount},
		{agent: "opencode", serve: serveChatGPTAccount, loginArgs: []string{"--provider", "openai", "--method", "ChatGPT Pro/Plus (headless)"}},
		{agent: "gemini", serve: serveGoogleAccount, args: []string{"-m", "gemini-2.5-pro"}, signIn: func(p *pane) {
			p.await("Enter the authorization code")
			p.enter(signInCode)
		}},
		{agent: "copilot", serve: serveGitHubAccount},
	} {
		t.Run(c.agent, func(t *testing.T) {
			d := withoutRoot(t, c.agent)
			server := c.serve(d)
			p := d.inTmux(append([]string{"agentvm", "login", c.agent, "--"}, c.loginArgs...)...)
			if c.signIn != nil {
				c.signIn(p)
			}
			p.await("Signed " + c.agent + " in for every project")
			p.await("ended with 0")

			d.expectPrompt(c.agent, c.args...)
			d.cli("stop").ok()
			if server.lasting {
				models := serveSite(t, "api.githubcopilot.com")
				d.expectPrompt(c.agent, c.args...)
				eventually(t, "Copilot's service has the token", func() bool { return strings.Contains(strings.Join(models.take(), "\n"), server.tokens()[0]) })
			} else {
				p = d.expectPrompt(c.agent, c.args...)
				d.expireLogins(server)
				d.expectEditAtPrompt(p)
				server.expectCounts(1, 1)
			}
			d.expectOnlyInStore(server.tokens())
		})
	}
}

// expireLogins lets the time of every access token run out, at the server and in the host's store.
func (d *developer) expireLogins(server *oauthServer) {
	d.onHost(`sed -i 's/"expires": *"[^"]*"/"expires": "2020-01-01T00:00:00Z"/; /"renewed"/s/"20../"2019/' ~/.local/state/agentvm/logins/shared/*.json`).ok()
	server.expire(false)
}

// With a key in a variable, each agent opens at its prompt on the first day, and with another key on the second.
func TestRealKeys(t *testing.T) {
	for _, c := range []struct {
		agent, host, variable, prefix, header, scheme string
		answer                                        func([]byte, string) []string
		args                                          []string
	}{
		{"claude", "api.anthropic.com", "ANTHROPIC_API_KEY", "sk-ant-api03-", "X-Api-Key", "", answerAsAnthropic, nil},
		{"codex", "api.openai.com", "OPENAI_API_KEY", "sk-proj-", "Authorization", "Bearer ", answerAsOpenAI, nil},
		{"gemini", "generativelanguage.googleapis.com", "GEMINI_API_KEY", "AIza", "X-Goog-Api-Key", "", answerAsGoogle, []string{"-m", "gemini-2.5-pro"}},
	} {
		t.Run(c.agent, func(t *testing.T) {
			d := withoutRoot(t, c.agent)
			useKey := func(key string) {
				d.setenv(c.variable, key)
				d.host(c.host, &provider{t: t, header: c.header, value: c.scheme + key, answer: c.answer, dir: d.dir})
			}
			useKey(madeUpKey(c.prefix))
			d.expectPrompt(c.agent, c.args...)
			if c.agent == "codex" {
				d.cli("run", "codex", "--", "exec", "Write the greeting.").ok().has(lastWords)
				d.sh("rm " + editedFile + "; printenv OPENAI_API_KEY | codex login --with-api-key").ok()
			}
			d.cli("stop").ok()
			useKey(madeUpKey(c.prefix) + "longer")
			d.expectEditAtPrompt(d.expectPrompt(c.agent, c.args...))
		})
	}
}

// The real agent on the host wants the same expired login while a sandbox's refresh is at the server.
func TestRealAgentsRefreshInTurnsWithASandbox(t *testing.T) {
	const task = "Write the greeting."
	for _, c := range []struct {
		agent, file, api string
		serve            func(*developer) *oauthServer
		login            func(access, refresh string) string
		args             []string
	}{
		{"claude", ".claude/.credentials.json", "api.anthropic.com/api/oauth/profile", serveClaudeAccount, func(access, refresh string) string {
			return claudeCredentials(access, refresh, time.Now().Add(-time.Hour))
		}, []string{"-p", task, "--allowedTools", "Write,Bash"}},
		{"codex", ".codex/auth.json", "chatgpt.com/backend-api/wham/accounts/check", serveChatGPTAccount, func(access, refresh string) string {
			return fmt.Sprintf(`{"auth_mode": "chatgpt", "last_refresh": "2020-01-01T00:00:00Z",
				"tokens": {"id_token": %q, "access_token": %[1]q, "refresh_token": %q, "account_id": "account-1"}}`, access, refresh)
		}, []string{"exec", "--dangerously-bypass-approvals-and-sandbox", task}},
		{"opencode", ".local/share/opencode/auth.json", "chatgpt.com/backend-api/wham/accounts/check", serveChatGPTAccount, func(access, refresh string) string {
			return fmt.Sprintf(`{"openai": {"type": "oauth", "access": %q, "refresh": %q, "expires": 1000, "accountId": "account-1"}}`, access, refresh)
		}, []string{"run", task}},
	} {
		t.Run(c.agent, func(t *testing.T) {
			d := newDeveloper(t)
			server, spent := c.serve(d), make(chan struct{})
			server.setLifetime(-time.Hour)
			d.write("~/"+c.file, c.login(server.issue()))
			server.setLifetime(time.Hour)
			server.afterRefresh = sync.OnceFunc(func() {
				close(spent)
				time.Sleep(8 * time.Second)
			})
			inSandbox := make(chan result, 1)
			go func() {
				inSandbox <- d.sh(`curl -fsS -o /dev/null -H "Authorization: Bearer $(sed -n 's/.*"access\(Token\|_token\)\?": *"\([^"]*\)".*/\2/p' ~/`+c.file+`)" https://`+c.api, "--profile", c.agent)
			}()
			select {
			case <-spent:
			case r := <-inSandbox:
				t.Fatalf("the sandbox did not refresh: %s", r.stderr)
			}
			const roots = "=/etc/ssl/certs/ca-certificates.crt"
			d.execute(nil, append([]string{"env", "NODE_EXTRA_CA_CERTS" + roots, "SSL_CERT_FILE" + roots, filepath.Join(w.Output, "tools/agents/.bin", c.agent)}, c.args...)...).ok().has(lastWords)
			(<-inSandbox).ok()
			server.expectCounts(0, 1)
		})
	}
}

func TestRealCodexKeepsNoKeyThatIsTypedIn(t *testing.T) {
	d, key := newDeveloper(t), madeUpKey("sk-proj-")
	vendor, err := filepath.EvalSymlinks(filepath.Join(w.Output, "tools/agents/@openai/codex-linux-x64/vendor/x86_64-unknown-linux-musl/bin"))
	must(t, err)
	d.serveImages(func(string, string) world.ImageSpec {
		image := developersImage(t)
		image.Files["/bin/codex"] = "#!/bin/sh\nexec /opt/codex/codex \"$@\"\n"
		return image
	})
	d.configure("image = 'images.test/codex:latest'")
	mount := "--mount=/opt/codex=" + vendor
	d.setenv("OPENAI_API_KEY", madeUpKey("sk-proj-"))
	d.host("api.openai.com", &provider{t: t, header: "Authorization", value: "Bearer " + key, answer: answerAsOpenAI, dir: d.dir})
	// In a shell, the sandbox has not been asked to sign in.
	d.execute(strings.NewReader(key+"\n"), "agentvm", "run", mount, "--profile", "codex", "--", "sh", "-c", "codex login --with-api-key").ok().says("has moved to the host")
	term := d.onTerminal("agentvm", "run", "codex", mount, "--", "login", "status")
	term.await(t, "Use it for this project? [y/N]")
	term.enter(t, "y\r", "API key configured")
	must(t, term.cmd.Wait())
	d.sh("codex exec --dangerously-bypass-approvals-and-sandbox 'Write the greeting.'", mount, "--profile", "codex").ok().has(lastWords)
	d.expectOnlyInStore([]string{key})
}
