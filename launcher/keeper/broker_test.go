package keeper

import (
	"errors"
	"net"
	"os"
	"path/filepath"
	"testing"

	"github.com/agentvm/agentvm/launcher/login"
	"github.com/agentvm/agentvm/launcher/project"
	"github.com/agentvm/agentvm/runtime/secrets/broker"
)

// ssh starts a keeper again, and knows only the sandbox's state.
func TestAKeeperThatWasStartedAgainBreaksNoSession(t *testing.T) {
	dir := t.TempDir()
	file := filepath.Join(dir, "credentials.json")
	b := newSecretBroker(project.Place(dir))
	gateway, shim := net.Pipe()
	defer gateway.Close()
	call, err := broker.NewClient(gateway)
	if err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(file, []byte(`{"claudeAiOauth": {"accessToken": "an-access-token"}}`), 0o600); err != nil {
		t.Fatal(err)
	}
	if err := b.listen(t.Context()); err != nil {
		t.Fatal(err)
	}
	go func() {
		_ = broker.Relay(shim, func() (net.Conn, error) { // a failure leaves the calls unanswered
			return atSocket(BrokerDir(b.place), broker.SocketName, func(network string, to *net.UnixAddr) (net.Conn, error) { return net.DialUnix(network, nil, to) })
		})
	}()
	logins := &login.Config{View: login.View{Store: login.Store(dir), Agent: "claude", HostFiles: map[string]string{"CLAUDE_LOGIN": file}}}
	b.configure(Request{Logins: logins})
	if reply, err := call(t.Context(), broker.Request{Operation: broker.Get, Secret: "CLAUDE_LOGIN"}); reply.Credential.Value != "an-access-token" {
		t.Errorf("the login is %+v, %v", reply, err)
	}
	if _, err := call(t.Context(), broker.Request{Operation: broker.Get, Secret: "GH_TOKEN"}); !errors.Is(err, broker.ErrUnreachable) {
		t.Errorf("the gateway is not left its last value: %v", err)
	}
	b.configure(Request{Secrets: &Secrets{}})
	b.configure(Request{Logins: logins})
	if _, err := call(t.Context(), broker.Request{Operation: broker.Get, Secret: "CLAUDE_LOGIN"}); err == nil || errors.Is(err, broker.ErrUnreachable) {
		t.Errorf("a joining session has replaced the logins: %v", err)
	}
}
