package login

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/agentvm/agentvm/launcher/jsonfile"
	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/policy/signin"
	"github.com/agentvm/agentvm/runtime/secrets/broker"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func write(t testing.TB, path, text string) {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(path), 0o700))
	must(t, os.WriteFile(path, []byte(text), 0o600))
}

func contents(t *testing.T, dir string) (all string) {
	t.Helper()
	must(t, filepath.WalkDir(dir, func(path string, _ os.DirEntry, err error) error {
		data, _ := os.ReadFile(path) // a directory has none
		all += string(data)
		return err
	}))
	return all
}

func jwt(claims string) string {
	return "e30." + base64.RawURLEncoding.EncodeToString([]byte(claims)) + ".real-signature"
}

var chatGPT = jwt(`{"exp": 4000000000, "email": "dev@example.com", "session": "real-claim", "https://api.openai.com/auth": {"chatgpt_account_id": "account-1"}}`)

type sample struct {
	flow         *signin.Flow
	text, access string
}

// The files are as the agents write them. Each secret has "real-" in it.
var samples = append([]sample{
	{signin.Claude, `{"claudeAiOauth":{"accessToken":"sk-ant-oat01-real-a","refreshToken":"real-refresh","expiresAt":4000000000000,"scopes":["user:inference"],"subscriptionType":"max"},"kept":1}`, "sk-ant-oat01-real-a"},
	{signin.ClaudeKey, `{"primaryApiKey":"sk-ant-api03-real-k","kept":1}`, "sk-ant-api03-real-k"},
	{signin.Codex, `{"auth_mode":"chatgpt","OPENAI_API_KEY":null,"tokens":{"id_token":"` + chatGPT + `","access_token":"` + chatGPT + `","refresh_token":"real-refresh","account_id":"account-1"},"kept":1}`, chatGPT},
	{signin.CodexKey, `{"auth_mode":"apikey","OPENAI_API_KEY":"sk-proj-real-k","kept":1}`, "sk-proj-real-k"},
	{signin.Gemini, `{"access_token":"ya29.real-a","refresh_token":"1//real-refresh","id_token":"` + chatGPT + `","expiry_date":4000000000000,"kept":1}`, "ya29.real-a"},
	{signin.GeminiKey, `{"gemini-cli-api-key":{"default-api-key":"{\"token\":{\"accessToken\":\"AIza-real-k\"}}"},"kept":1}`, "AIza-real-k"},
	{signin.Copilot, "// Managed automatically.\n" + `{"authTokens":{"https://github.com:dev:github":{"token":"gho_real-a"},"https://github.com:dev":{"token":"gho_real-a"}},
		"lastLoggedInUser":{"host":"https://github.com","login":"dev"},"kept":1}`, "gho_real-a"},
	{signin.OpenCodeOpenAI, `{"openai":{"type":"oauth","refresh":"real-refresh","access":"` + chatGPT + `","expires":4000000000000,"accountId":"account-1"},"kept":1}`, chatGPT},
	{signin.OpenCodeOpenAIKey, `{"openai":{"type":"api","key":"sk-real-key"},"kept":1}`, "sk-real-key"},
	{signin.OpenCodeCopilot, `{"github-copilot":{"type":"oauth","refresh":"gho_real-a","access":"gho_real-a","expires":0},"kept":1}`, "gho_real-a"},
	{signin.OpenCodeAnthropicKey, `{"anthropic":{"type":"api","key":"sk-ant-real-k"},"kept":1}`, "sk-ant-real-k"},
	{signin.OpenCodeGoogleKey, `{"google":{"type":"api","key":"AIza-real-k"},"kept":1}`, "AIza-real-k"},
	{signin.OpenCodeZenKey, `{"opencode":{"type":"api","key":"sk-real-key"},"kept":1}`, "sk-real-key"},
	{signin.OpenCodeOpenRouterKey, `{"openrouter":{"type":"api","key":"sk-or-v1-real-k"},"kept":1}`, "sk-or-v1-real-k"},
}, openCodeKeySamples()...)

func openCodeKeySamples() (all []sample) {
	for _, flow := range signin.OpenCodeKeys {
		all = append(all, sample{flow, `{"` + flow.Provider + `":{"type":"api","key":"a-real-key"},"kept":1}`, "a-real-key"})
	}
	return all
}

func (s sample) plant(t *testing.T, h Home) {
	file, stored := h.file(formatOf(s.flow)), []byte(s.text)
	if file.Cipher != nil {
		stored, _ = file.Cipher.Encrypt(stored)
	}
	write(t, file.String(), string(stored))
}

func newView(t *testing.T, agent string) (View, Home) {
	h := Home{Name: "app", Dir: t.TempDir()}
	return View{Store: Store(t.TempDir()), Agent: agent, Homes: []string{h.Name}, Shared: true}, h
}

func TestEachLoginMovesOutOfAHome(t *testing.T) {
	if len(samples) != len(signin.All) {
		t.Errorf("%d flows have %d samples", len(signin.All), len(samples))
	}
	for _, sample := range samples {
		for variant, save := range map[string]func(string) string{
			"clean":        func(text string) string { return text },
			"BOM and CRLF": func(text string) string { return "\ufeff" + strings.ReplaceAll(text+"\n", "\n", "\r\n") },
		} {
			t.Run(sample.flow.Secret+"/"+variant, func(t *testing.T) {
				v, h := newView(t, sample.flow.Agent)
				file, saved := h.file(formatOf(sample.flow)), sample
				saved.text = save(sample.text)
				saved.plant(t, h)
				if moved, err := v.Store.Migrate(t.Context(), h); err != nil || len(moved) != 1 || moved[0] != sample.flow {
					t.Fatalf("moved %v, %v", moved, err)
				}
				logins, err := v.Logins()
				if err != nil || len(logins) != 1 || logins[0].Access != sample.access {
					t.Fatalf("the store has %+v, %v", logins, err)
				}
				placed := h.Place(v.Agent, logins, nil)
				o, err := file.Read()
				must(t, err)
				placeholder := formatOf(sample.flow).read(o).Access
				if len(placed.Env) > 0 {
					_, placeholder, _ = strings.Cut(placed.Env[0], "=")
				}
				claims, _ := signin.ClaimsOf(placeholder)
				if all := contents(t, h.Dir); strings.Contains(all, "real-") || claims["session"] != nil || !policy.IsPlaceholder(sample.flow.Secret, placeholder) ||
					o.Get("kept").Int() != 1 || len(placed.Warnings) > 0 {
					t.Errorf("the home has %s, and %+v", all, placed)
				}

				// After a logout the agent must offer to sign in.
				if count, err := v.Store.Logout(t.Context(), v.Agent); count != 1 || err != nil {
					t.Errorf("removed %d, %v", count, err)
				}
				if h.Place(v.Agent, nil, nil); strings.Contains(contents(t, h.Dir), "agentvm") {
					t.Errorf("the home still has %s", contents(t, h.Dir))
				}
			})
		}
	}
}

func TestAHomeIsMigratedOnce(t *testing.T) {
	v, h := newView(t, "codex")
	// A placeholder of one VM, which an earlier release left, is no key.
	write(t, h.Dir+"/"+codexFile, `{"OPENAI_API_KEY": "sk-proj-ABCDEFGH234567ABCDEFGH"}`)
	for range 2 {
		if moved, err := v.Store.Migrate(t.Context(), h); len(moved) > 0 || err != nil {
			t.Errorf("moved %v, %v", moved, err)
		}
		write(t, h.Dir+"/"+codexFile, `{"OPENAI_API_KEY": "sk-proj-a-strangers"}`)
	}
	placed := h.Place("codex", nil, nil)
	if added, err := v.Collect(t.Context(), h, placed, Asked, time.Time{}); len(placed.Warnings) != 1 || len(added) > 0 || err != nil {
		t.Errorf("a planted key gave %+v, %v, %v", placed, added, err)
	}
	write(t, h.Dir+"/"+codexFile, `{"OPENAI_API_KEY": "sk-proj-typed-by-the-user"}`)
	if added, err := v.Collect(t.Context(), h, placed, Asked, time.Time{}); len(added) != 1 || err != nil || strings.Contains(contents(t, h.Dir), "typed") {
		t.Errorf("a typed key gave %v, %v, and left %s", added, err, contents(t, h.Dir))
	}
}

func TestCodexGetsAVariablesPlaceholderInItsFile(t *testing.T) {
	_, h := newView(t, "codex")
	placeholder := policy.Placeholder("OPENAI_API_KEY", "sk-proj-")
	if h.Place("codex", nil, []string{"OPENAI_API_KEY=" + placeholder}); !strings.Contains(contents(t, h.Dir), placeholder) {
		t.Errorf("the home has %q", contents(t, h.Dir))
	}
	if h.Place("codex", nil, nil); contents(t, h.Dir) != "" {
		t.Errorf("without the variable, the home has %q", contents(t, h.Dir))
	}
}

func TestAHostileHomeLeadsNowhere(t *testing.T) {
	outside := t.TempDir()
	write(t, outside+"/.credentials.json", samples[0].text)
	for name, plant := range map[string]func(dir string) error{
		"a link to a directory": func(dir string) error { return os.Symlink(outside, dir) },
		"a link to a file": func(dir string) error {
			if err := os.Mkdir(dir, 0o700); err != nil {
				return err
			}
			return os.Symlink(outside+"/.credentials.json", dir+"/.credentials.json")
		},
		"a FIFO": func(dir string) error {
			if err := os.Mkdir(dir, 0o700); err != nil {
				return err
			}
			return syscall.Mkfifo(dir+"/.credentials.json", 0o600)
		},
		"deep nesting": func(dir string) error {
			if err := os.Mkdir(dir, 0o700); err != nil {
				return err
			}
			return os.WriteFile(dir+"/.credentials.json", bytes.Repeat([]byte(`{"a":`), 1<<20), 0o600)
		},
	} {
		v, h := newView(t, "claude")
		must(t, plant(h.Dir+"/.claude"))
		moved, err := v.Store.Migrate(t.Context(), h)
		placed := h.Place("claude", []Found{{Flow: signin.Claude, Login: Login{Tokens: signin.Tokens{Access: "an-access-token"}}}}, nil)
		if len(moved) > 0 || err != nil || len(placed.Warnings) != 1 || contents(t, outside) != samples[0].text {
			t.Errorf("%s: moved %v, %v; %+v", name, moved, err, placed)
		}
	}
}

// Whatever a sandbox leaves in an agent's file, placing a login there neither fails badly nor writes a real token.
func FuzzHomeFile(f *testing.F) {
	for i, sample := range samples {
		f.Add(uint8(i), sample.text)
	}
	h := Home{Dir: f.TempDir()}
	f.Fuzz(func(t *testing.T, which uint8, text string) {
		format := formats[int(which)%len(formats)]
		if format.cipher != nil || strings.Contains(text, "hosts-own") {
			return
		}
		write(t, h.Dir+"/"+format.file, text)
		defer os.Remove(h.Dir + "/" + format.file)
		h.Place(format.flow.Agent, []Found{{Flow: format.flow, Login: Login{Tokens: signin.Tokens{Access: "hosts-own-a", Refresh: "hosts-own-r"}}}}, nil)
		if data, _ := os.ReadFile(h.Dir + "/" + format.file); bytes.Contains(data, []byte("hosts-own")) {
			t.Errorf("the file has %s", data)
		}
	})
}

// rotating is a token endpoint whose refresh tokens each work once.
type rotating struct {
	mu     sync.Mutex
	issued int
	// status, if it is set, is that of every answer.
	status int
	secret string
}

func (s *rotating) RoundTrip(r *http.Request) (*http.Response, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	body, _ := io.ReadAll(r.Body)
	asked := map[string]string{}
	if form, _ := url.ParseQuery(string(body)); json.Unmarshal(body, &asked) != nil {
		asked["refresh_token"], asked["client_secret"] = form.Get("refresh_token"), form.Get("client_secret")
	}
	status, text := http.StatusBadRequest, `{"error": "invalid_grant"}`
	switch {
	case s.status != 0:
		status, text = s.status, "busy"
	case asked["client_secret"] != s.secret:
		text = `{"error": "invalid_client"}`
	case asked["refresh_token"] == fmt.Sprint("refresh-", s.issued):
		s.issued++
		status, text = http.StatusOK, fmt.Sprintf(`{"access_token": "access-%[1]d", "refresh_token": "refresh-%[1]d", "expires_in": 3600}`, s.issued)
	}
	return &http.Response{StatusCode: status, Body: io.NopCloser(strings.NewReader(text))}, nil
}

func newBroker(v View, server http.RoundTripper, permission Permission) *Broker {
	b := NewBroker(func() Permission { return permission })
	b.transport = func(Route) (http.RoundTripper, error) { return server, nil }
	b.inFlight = 200 * time.Millisecond
	b.Configure(Config{View: v})
	return b
}

func expiringIn(d time.Duration) Login {
	return Login{Tokens: signin.Tokens{Access: "access-0", Refresh: "refresh-0", Expires: time.Now().Add(d)}}
}

func get(t *testing.T, b *Broker, flow *signin.Flow) string {
	reply, err := b.Handle(t.Context(), flow, broker.Request{Operation: broker.Get})
	if err != nil {
		return err.Error()
	}
	return reply.Credential.Value
}

func TestSandboxesSpendARefreshTokenOnce(t *testing.T) {
	v, _ := newView(t, "claude")
	must(t, v.Store.entry(shared, signin.Claude).save(expiringIn(-time.Hour)))
	server := &rotating{}
	var sandboxes sync.WaitGroup
	for range 8 {
		b := newBroker(v, server, Never)
		for range 4 {
			sandboxes.Go(func() {
				if got := get(t, b, signin.Claude); got != "access-1" {
					t.Errorf("got %q", got)
				}
			})
		}
	}
	sandboxes.Wait()
}

func TestRefreshThatFails(t *testing.T) {
	for name, c := range map[string]struct {
		left   time.Duration
		server *rotating
		want   string
		kept   bool
	}{
		"a busy server, with time left": {time.Minute, &rotating{status: 503}, "access-0", true},
		"a busy server":                 {-time.Minute, &rotating{status: 503}, "status 503", true},
		"a spent token":                 {-time.Minute, &rotating{issued: 1}, "agentvm login claude", false},
	} {
		v, _ := newView(t, "claude")
		must(t, v.Store.entry(shared, signin.Claude).save(expiringIn(c.left)))
		got := get(t, newBroker(v, c.server, Never), signin.Claude)
		if logins, err := v.Logins(); !strings.Contains(got, c.want) || err != nil || len(logins) > 0 != c.kept {
			t.Errorf("%s: got %q, and then %v, %v", name, got, logins, err)
		}
	}
}

func TestAGuestCannotForceEndlessRefreshes(t *testing.T) {
	v, _ := newView(t, "claude")
	must(t, v.Store.entry(shared, signin.Claude).save(expiringIn(time.Hour)))
	server := &rotating{}
	b := newBroker(v, server, Never)
	for range 50 {
		_, err := b.Handle(t.Context(), signin.Claude, broker.Request{Operation: broker.Reject, Value: get(t, b, signin.Claude)})
		must(t, err)
	}
	if got := get(t, b, signin.Claude); server.issued == 0 || server.issued > 10 || got != fmt.Sprint("access-", server.issued) {
		t.Errorf("%d refreshes, and then %q", server.issued, got)
	}
}

func TestGeminiTellsTheHostItsClient(t *testing.T) {
	v, h := newView(t, "gemini")
	onHost := t.TempDir()
	v.HostFiles = HostFiles("gemini", func(name string) string { return map[string]string{"HOME": onHost}[name] })
	write(t, onHost+"/dotfiles/creds", `{"access_token": "access-0", "refresh_token": "refresh-0", "expiry_date": 1000, "kept": 1}`)
	must(t, os.Mkdir(onHost+"/.gemini", 0o700))
	must(t, os.Symlink("../dotfiles/creds", onHost+"/.gemini/oauth_creds.json"))
	logins, err := v.Logins()
	must(t, err)
	h.Place("gemini", logins, nil)
	if o, err := h.file(formatOf(signin.Gemini)).Read(); err != nil || o.Get("expiry_date").Int() != 1 {
		t.Errorf("the guest is not led to refresh: %s, %v", contents(t, h.Dir), err)
	}
	b := newBroker(v, &rotating{secret: "right"}, Never)
	for _, secret := range []string{"wrong", "right"} {
		reply, err := b.Handle(t.Context(), signin.Gemini, broker.Request{Operation: broker.Refresh, Client: signin.Client{ID: "id", Secret: secret}})
		if (err == nil) != (secret == "right") || err == nil && !policy.IsPlaceholder(signin.Gemini.Secret, reply.Tokens.Access) {
			t.Errorf("with the %s client: %+v, %v", secret, reply, err)
		}
	}
	if o, err := jsonfile.At(onHost + "/dotfiles/creds").Read(); err != nil || o.Get("refresh_token").Str != "refresh-1" || o.Get("kept").Int() != 1 {
		t.Errorf("the host's file is %s, %v", contents(t, onHost), err)
	}
}

func TestWhoMaySignIn(t *testing.T) {
	for _, c := range []struct {
		permission Permission
		signedIn   bool
		// want says where the new login is.
		want string
	}{
		{Never, false, ""}, {FirstForProject, false, "app"}, {FirstForAll, false, "all"}, {Asked, false, "all"},
		{Never, true, ""}, {FirstForProject, true, ""}, {FirstForAll, true, ""}, {Asked, true, "all"},
	} {
		v, h := newView(t, "claude")
		if c.signedIn {
			must(t, v.Store.entry(h.Name, signin.ClaudeKey).save(Login{Tokens: signin.Tokens{Access: "an-older-key"}}))
		}
		b := newBroker(v, nil, c.permission)
		_, err := b.Handle(t.Context(), signin.Claude, broker.Request{Operation: broker.SignIn, Tokens: signin.Tokens{Access: "a-new-token"}})
		elsewhere := v
		elsewhere.Homes = []string{"other"}
		got := ""
		if get(t, b, signin.Claude) == "a-new-token" {
			got = map[bool]string{false: "app", true: "all"}[get(t, newBroker(elsewhere, nil, Never), signin.Claude) == "a-new-token"]
		}
		if got != c.want || (err == nil) != (got != "") {
			t.Errorf("%+v: got %q, %v", c, got, err)
		}
	}
}

// Later releases must read this.
func TestStoredLogin(t *testing.T) {
	v, _ := newView(t, "claude")
	path := string(v.Store) + "/shared/CLAUDE_LOGIN.json"
	write(t, path, `{"version": 1, "access": "access-0", "refresh": "refresh-0", "scope": "a b", "expires": "2100-01-01T00:00:00Z",
		"client": {"id": "client"}, "details": {"subscriptionType": "max"}, "added": "2027-01-01T00:00:00Z"}`)
	if l, err := v.Logins(); err != nil || len(l) != 1 || l[0].Refresh != "refresh-0" || l[0].Client.ID != "client" || l[0].Details["subscriptionType"] != "max" || l[0].Expires.Year() != 2100 {
		t.Errorf("got %+v, %v", l, err)
	}
	for text, want := range map[string]string{`{"version": 2}`: "newer agentvm", `{"access": "access-0"`: "is damaged"} {
		write(t, path, text)
		if _, err := v.Logins(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v", text, err)
		}
	}
}
