package main

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/agentvm/agentvm/launcher/agent"
	"github.com/agentvm/agentvm/launcher/session"
	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/policy/signin"
)

// wished returns what a node makes of the sandbox that `agentvm run` asks for.
func (m machine) wished(words string) *policy.Run {
	m.Helper()
	var shown struct{ Annotations map[string]string }
	m.must(json.Unmarshal([]byte(m.run("run --dry-run --json "+words).ok().stdout), &shown))
	run, err := policy.Node{}.Admit(policy.Launch{Annotations: shown.Annotations})
	m.must(err)
	return run
}

func secretOf(run *policy.Run, flow *signin.Flow) policy.Secret {
	for _, s := range run.Secrets {
		if s.Name == flow.Secret {
			return s
		}
	}
	return policy.Secret{}
}

// At any other, a sign-in would leave the real tokens in the sandbox.
func TestOnlyInterceptedTokenEndpointsAreOpen(t *testing.T) {
	cases := map[string]string{"claude --env-deny CLAUDE_LOGIN": "", "opencode --env-deny OPENCODE_OPENAI_LOGIN": "", "copilot --cpus 1": "GH_HOST=acme.ghe.com"}
	for _, name := range agent.Names() {
		cases[name] = ""
	}
	for words, variables := range cases {
		t.Run(words, func(t *testing.T) {
			run := exporting(t, variables, nil).wished(words)
			egress, intercepted := policy.NewEgress(run.Network), map[string]bool{}
			for _, flow := range signin.All {
				for _, endpoint := range flow.Endpoints {
					intercepted[endpoint] = intercepted[endpoint] || secretOf(run, flow).Name != ""
				}
			}
			for endpoint, want := range intercepted {
				host, path, _ := strings.Cut(endpoint, "/")
				d, _ := policy.ParseDestination(host)
				d.Class = policy.Public
				if open := egress.Judge(d).Allowed && egress.JudgeRequest(d, "POST", "/"+path).Allowed; open != want {
					t.Errorf("%s: open = %v, intercepted = %v", endpoint, open, want)
				}
			}
		})
	}
}

func TestAStoredKeyDoesNotFallBackToTheDefaultProvider(t *testing.T) {
	m := exporting(t, "", map[string]string{
		openCodeFile:                      `{"provider": {"anthropic": {"options": {"baseURL": "https://gateway.test/v1"}}}}`,
		".local/share/opencode/auth.json": `{"anthropic": {"type": "api", "key": "` + madeUpKey + `"}, "openai": {"type": "api", "key": "` + madeUpKey + `"}}`,
	})
	for _, words := range []string{"opencode", "opencode --environment solitary"} {
		run := m.wished(words)
		if s := secretOf(run, signin.OpenCodeAnthropicKey); len(s.Hosts) > 0 || secretOf(run, signin.OpenCodeOpenAIKey).Name == "" {
			t.Errorf("%s: the secrets are %+v", words, run.Secrets)
		}
	}
	run := m.wished("opencode --secret OPENCODE_ANTHROPIC_KEY_LOGIN=gateway.test")
	if s := secretOf(run, signin.OpenCodeAnthropicKey); len(s.Hosts) != 1 || s.Hosts[0].String() != "gateway.test" || s.Header != "X-Api-Key" {
		t.Errorf("once it is named for the gateway, the key is %+v", s)
	}
}

// wishToSignIn returns the sandbox that `agentvm login claude` would ask for in the working directory.
func (m machine) wishToSignIn() (w *session.Wish, err error) {
	r, root := &runner{}, rootCommand()
	cmd := r.command(&cobra.Command{Use: "wish"})
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		claude, _ := agent.Find("claude")
		m.must(r.prepare(cmd))
		r.request.Flags, r.request.SigningIn = signInFlags(claude), true
		w, err = r.wish(cmd, claude.Name)
		return nil
	}
	root.AddCommand(cmd)
	root.SetArgs([]string{"wish", "--node-config=" + m.path(nodeFile)})
	m.must(root.Execute())
	return w, err
}

func TestLoginReachesTheDefaultProviderWithoutAGatewaysKey(t *testing.T) {
	m := exporting(t, withGatewayKey, nil)
	w, err := m.wishToSignIn()
	m.must(err)
	if spec := fmt.Sprint(w.Spec); !strings.Contains(spec, "platform.claude.com:443/v1/oauth/token") || strings.Contains(spec, "gateway.test") || strings.Contains(spec, madeUpKey) {
		t.Errorf("the sandbox is %s", spec)
	}
}

func TestLoginNeverTakesAProjectsSandbox(t *testing.T) {
	m := exporting(t, "", nil)
	m.sh(initRepository + "https://github.com/acme/app")
	m.cd("p/run/login-claude")
	if _, err := m.wishToSignIn(); err == nil || !strings.Contains(err.Error(), "outside any project") {
		t.Errorf("got %v", err)
	}
}

func TestALoginThatDoesNotFollowABaseURLIsNamed(t *testing.T) {
	m := exporting(t, "ANTHROPIC_BASE_URL=https://gateway.test", map[string]string{".claude/.credentials.json": `{"claudeAiOauth": {"accessToken": "` + madeUpKey + `"}}`})
	m.run("run --dry-run claude").ok("--secret CLAUDE_LOGIN=HOST", "!secret.CLAUDE_LOGIN")
	m.run("run --dry-run claude --secret CLAUDE_LOGIN=gateway.test").ok("secret.CLAUDE_LOGIN gateway.test\n", "!does not follow")
	t.Setenv("ANTHROPIC_API_KEY", madeUpKey)
	m.run("run --dry-run claude").ok("!CLAUDE_LOGIN")
}

func TestASecretWithoutAValueIsNamed(t *testing.T) {
	m := newMachine(t, nil)
	const run = "run --dry-run --secret CORP_TOKEN=api.test -- true"
	m.run(run).ok("the secret CORP_TOKEN has no value")
	t.Setenv("CORP_TOKEN", "a-made-up-token")
	m.run(run).ok("!has no value")
}
