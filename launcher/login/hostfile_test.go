package login

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/agentvm/agentvm/launcher/jsonfile"
	"github.com/agentvm/agentvm/policy/signin"
	"github.com/agentvm/agentvm/runtime/secrets/broker"
)

// hostAgent does as an agent on the host does with its file: it reads and writes that in place, and waits in open(2).
type hostAgent struct {
	t    *testing.T
	view View
	flow *signin.Flow
	path string
}

func newHostAgent(t *testing.T, flow *signin.Flow) hostAgent {
	v, home := View{Store: Store(t.TempDir()), Agent: flow.Agent}, t.TempDir()
	v.HostFiles = HostFiles(flow.Agent, func(name string) string { return map[string]string{"HOME": home}[name] })
	a := hostAgent{t, v, flow, v.HostFiles[flow.Secret]}
	must(t, os.MkdirAll(filepath.Dir(a.path), 0o700))
	a.write(expiringIn(time.Hour))
	return a
}

func (a hostAgent) write(l Login) {
	o, _ := jsonfile.File{}.Parse(nil)
	formatOf(a.flow).write(o, l)
	text, _ := o.Bytes()
	if err := os.WriteFile(a.path, text, 0o600); err != nil {
		a.t.Error(err)
	}
}

func (a hostAgent) read() Login {
	data, _ := os.ReadFile(a.path)
	o, err := jsonfile.File{}.Parse(data)
	if err != nil {
		a.t.Errorf("the agent reads %q", data)
		return Login{}
	}
	return formatOf(a.flow).read(o)
}

// refreshInSandbox has a server refuse the first access token, and returns the one that the sandbox gets next.
func (a hostAgent) refreshInSandbox(server http.RoundTripper, inFlight time.Duration) string {
	b := newBroker(a.view, server, Never)
	b.inFlight = inFlight
	_, _ = b.Handle(a.t.Context(), a.flow, broker.Request{Operation: broker.Reject, Value: "access-0"})
	return get(a.t, b, a.flow)
}

// during is a token endpoint that first lets something else happen.
type during struct {
	rotating
	meanwhile func()
}

func (s *during) RoundTrip(r *http.Request) (*http.Response, error) {
	s.meanwhile()
	return s.rotating.RoundTrip(r)
}

func numbered(n int) Login {
	return Login{Tokens: signin.Tokens{Access: fmt.Sprint("access-", n), Refresh: fmt.Sprint("refresh-", n)}}
}

func TestAnAgentWithoutALockReadsItsFileOnlyAfterTheRefresh(t *testing.T) {
	for _, flow := range []*signin.Flow{signin.Codex, signin.OpenCodeOpenAI} {
		a := newHostAgent(t, flow)
		var readers sync.WaitGroup
		server := &during{meanwhile: func() {
			readers.Go(func() {
				if got := a.read().Refresh; got != "refresh-1" {
					t.Errorf("%s would spend %q", flow.Agent, got)
				}
			})
			readers.Go(func() {
				if logins, err := a.view.Logins(); len(logins) != 1 {
					t.Errorf("another agentvm finds %v, %v", logins, err)
				}
			})
			time.Sleep(2 * lockPoll)
		}}
		if got := a.refreshInSandbox(server, 0); got != "access-1" {
			t.Errorf("the sandbox gets %q", got)
		}
		readers.Wait()
	}
}

func TestARefreshThatTheAgentHasBegunIsAwaited(t *testing.T) {
	for _, flow := range []*signin.Flow{signin.Claude, signin.Codex, signin.OpenCodeOpenAI} {
		a, lock := newHostAgent(t, flow), ""
		if flow == signin.Claude {
			lock = filepath.Dir(a.path) + ".lock"
			must(t, os.Mkdir(lock, 0o700))
		}
		time.AfterFunc(2*lockPoll, func() {
			a.write(numbered(1))
			os.Remove(lock)
		})
		server := &during{meanwhile: func() { t.Errorf("%s: the token is spent twice", flow.Agent) }}
		if got := a.refreshInSandbox(server, time.Second); got != "access-1" || a.read().Refresh != "refresh-1" {
			t.Errorf("%s: the sandbox gets %q, and the agent has %+v", flow.Agent, got, a.read())
		}
	}
}

func TestASandboxThatLosesTheRaceTakesTheAgentsTokens(t *testing.T) {
	a := newHostAgent(t, signin.Codex)
	server := &during{rotating{issued: 1}, func() { time.AfterFunc(lockPoll, func() { a.write(numbered(1)) }) }}
	if got := a.refreshInSandbox(server, time.Second); got != "access-1" {
		t.Errorf("the sandbox gets %q", got)
	}
}

func TestClaudeCodesLocksAreHeldForARefresh(t *testing.T) {
	a := newHostAgent(t, signin.Claude)
	locks := []string{filepath.Dir(a.path) + "/.oauth_refresh.lock", filepath.Dir(a.path) + ".lock"}
	// They were left by a kill, and before the clock was set back.
	for i, age := range []time.Duration{time.Hour, -time.Hour} {
		must(t, os.Mkdir(locks[i], 0o700))
		must(t, os.Chtimes(locks[i], time.Now(), time.Now().Add(-age)))
	}
	expectLocks := func(held bool) {
		for _, lock := range locks {
			if info, err := os.Stat(lock); (err == nil && time.Since(info.ModTime()).Abs() < time.Minute) != held {
				t.Errorf("%s is held: %t", lock, !held)
			}
		}
	}
	if got := a.refreshInSandbox(&during{meanwhile: func() { expectLocks(true) }}, 0); got != "access-1" {
		t.Errorf("the sandbox gets %q", got)
	}
	expectLocks(false)
}

func TestASignInOnTheHostIsNotOverwritten(t *testing.T) {
	a := newHostAgent(t, signin.Claude)
	a.refreshInSandbox(&during{meanwhile: func() { a.write(numbered(7)) }}, 0)
	if text := contents(t, filepath.Dir(a.path)); !strings.Contains(text, "refresh-7") {
		t.Errorf("the agent has %s", text)
	}
}
