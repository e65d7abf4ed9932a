package main

import (
	"net"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/policy/layers"
)

// registries stand in for the package tools' own settings.
const registries = "[groups]\nnpm = 'npm.test:443'\ngo = 'go.test:443'\npip = 'pip.test:443'\ncargo = ['cargo.test:443', 'cargo.test:22']\napt = 'apt.test:80'\n"

// admitted returns what a node makes of the compiled policy.
func (m machine) admitted(flags string) *policy.Run {
	m.Helper()
	run, err := policy.Node{}.Admit(policy.Launch{Annotations: m.compile(flags).Annotations})
	m.must(err)
	return run
}

// judges requires the verdict on each "METHOD URL", which is a refusal after a !.
func (m machine) judges(flags string, requests ...string) {
	m.Helper()
	egress := policy.NewEgress(m.admitted(flags).Network)
	for _, request := range requests {
		method, address, _ := strings.Cut(strings.TrimPrefix(request, "!"), " ")
		u, err := url.Parse(address)
		m.must(err)
		d, err := policy.ParseDestination(address)
		m.must(err)
		d.Class = policy.Public
		verdict := egress.Judge(d)
		if verdict.Allowed && method != "SSH" {
			verdict = egress.JudgeRequest(d, method, u.EscapedPath())
		}
		if verdict.Allowed == strings.HasPrefix(request, "!") {
			m.Errorf("%s: %s: %+v", flags, request, verdict)
		}
	}
}

func TestAgentsProfilesOpenNoHostFully(t *testing.T) {
	m := newMachine(t, map[string]string{userDir + "config.toml": registries, userDir + "profiles/mine.toml": "profile = 'claude'\nnetwork.egress_allow = '@vscode'"})
	m.sh(initRepository + "git@github.com:Acme/App.git")
	for _, profile := range []string{"claude", "codex", "gemini", "opencode", "copilot", "mine"} {
		flags := "--egress-allow @github --profile " + profile
		if open := m.admitted(flags).Network.Allow; len(open) > 0 {
			t.Errorf("%s opens %s", profile, open)
		}
		m.judges(flags, "GET https://npm.test/@scope%2fname", "POST https://npm.test/mirror/-/npm/v1/security/advisories/bulk", "GET http://apt.test/pool/a%2bb.deb",
			"GET http://apt.test/flat/./Packages", "!POST https://npm.test/-/npm/v1/security/audits/../../x",
			"POST https://cargo.test/index/git-upload-pack", "POST https://github.com/other/lib/git-upload-pack", "!PUT https://npm.test/name", "!POST https://pip.test/legacy",
			"!PUT https://cargo.test/api/v1/crates/new", "!SSH ssh://cargo.test", "!POST https://api.github.com/gists", "!POST https://github.com/acme/app/git-receive-pack")
	}
	m.judges("-- claude", "POST https://api.anthropic.com/v1/messages", "POST https://platform.claude.com/v1/oauth/token",
		"!GET https://api.anthropic.com/v1/organizations/api_keys", "!POST https://api.anthropic.com/api/oauth/claude_cli/create_api_key", "!POST https://platform.claude.com/api/x",
		"!POST https://api.anthropic.com/api/event_logging/v2/batch")
	m.judges("-- codex", "WEBSOCKET https://chatgpt.com/backend-api/codex/responses", "POST https://auth.openai.com/api/accounts/deviceauth/usercode",
		"!POST https://api.openai.com/v1/organization/admin_api_keys", "!POST https://api.openai.com/v1/realtime/client_secrets", "!POST https://chatgpt.com/backend-anon/conversation",
		"!GET https://chatgpt.com/backend-api/wham/api-keys")
	m.judges("-- gemini", "POST https://cloudcode-pa.googleapis.com/v1internal:loadCodeAssist", "!POST https://generativelanguage.googleapis.com/v1alpha/auth_tokens", "!POST https://www.googleapis.com/upload/drive/v3/files")
	m.judges("-- copilot", "GET https://api.github.com/user", "POST https://api.individual.githubcopilot.com/auto", "POST https://api.individual.githubcopilot.com/mcp/readonly",
		"!GET https://api.github.com/user/emails", "!POST https://api.github.com/graphql", "!POST https://api.githubcopilot.com/mcp")
	m.judges("-- opencode", "GET https://models.dev/api.json", "!POST https://opencode.ai/api/share", "!POST https://opencode.ai/zen/v1/chat/completions")

	// The user's own rules open a host fully, and other profiles keep their groups whole.
	m.judges("--egress-allow npm.test --egress-allow api.anthropic.com -- claude", "PUT https://npm.test/name", "!GET https://api.anthropic.com/v1/organizations")
	m.judges("--egress-allow @npm --egress-allow @origin", "PUT https://npm.test/name", "SSH ssh://github.com")
	m.judges("--network none -- claude", "!GET https://npm.test/name")
}

func TestApprovalsHoldUnderAnAgentsProfile(t *testing.T) {
	m := newMachine(t, map[string]string{userDir + "config.toml": registries, projectFile: "network.egress_allow = '@github'"})
	m.run("explain api.github.com:443 -- claude").ok("open only to GET+HEAD:api.github.com", "in @github, NOT APPROVED")
	m.run("trust --yes").ok("reach api.github.com (in @github)")
	m.judges("-- claude", "GET https://api.github.com/repos/a/b", "!POST https://api.github.com/gists")
	m.write(projectFile, "profile = 'untrusted'\nnetwork.egress_allow = '@github'")
	m.judges("-- claude", "GET https://api.github.com/repos/a/b", "!POST https://api.github.com/gists")
}

func TestOriginIsForFetching(t *testing.T) {
	m := newMachine(t, map[string]string{userDir + "config.toml": registries})
	for remote, c := range map[string]struct{ web, ssh string }{
		"git@github.com:Acme/App.git":                       {"https://github.com/Acme/App", "github.com"},
		"ssh://git@ssh.github.com:443/acme/app":             {"https://github.com/acme/app.git", "ssh.github.com:443"},
		"https://gitea.test:3000/acme/app.git":              {"https://gitea.test:3000/acme/app.git", "gitea.test"},
		"ssh://git@gitlab.test:2222/group/sub/app.git":      {"https://gitlab.test/group/sub/app.git", "gitlab.test:2222"},
		"https://org@dev.azure.com/org/My%20Project/_git/a": {"https://dev.azure.com/org/My%20Project/_git/a", "dev.azure.com"},
		"git@ssh.dev.azure.com:v3/org/My%20Project/a":       {"https://dev.azure.com/org/My%20Project/_git/a", "ssh.dev.azure.com"},
	} {
		m.cd(url.QueryEscape(remote))
		m.sh(initRepository + remote)
		m.judges("-- claude", "GET "+c.web+"/info/refs", "POST "+c.web+"/git-upload-pack", "POST "+c.web+"/info/lfs/objects/batch",
			"!POST "+c.web+"/git-receive-pack", "!GET "+c.web+"2/info/refs", "!GET "+c.web, "!SSH ssh://"+c.ssh)
		t.Setenv("SSH_AUTH_SOCK", m.listen())
		m.judges("--socket ssh-agent -- claude", "SSH ssh://"+c.ssh)
	}

	m.cd("moved")
	m.sh(initRepository + "https://git.test/acme/app")
	m.judges("-- claude", "GET https://git.test/acme/app/info/refs")
	for _, remote := range []string{"https://git.test/other/app", "https://git.test:8443/other/app"} {
		m.sh("git remote set-url origin " + remote)
		m.judges("-- claude", "!GET "+remote+"/info/refs")
		m.run("trust --yes").ok("reach git.test/other/app")
		m.judges("-- claude", "GET "+remote+"/info/refs", "!GET https://git.test/acme/app/info/refs")
	}

	m.cd("glob")
	m.sh(initRepository + "'https://git.test/*/*'")
	m.judges("-- claude", "!GET https://git.test/acme/app/info/refs")
}

// listen returns the path of a new Unix socket.
func (m machine) listen() string {
	path := m.TempDir() + "/s"
	l, err := new(net.ListenConfig).Listen(m.Context(), "unix", path)
	m.must(err)
	m.Cleanup(func() { l.Close() })
	return path
}

func TestTokenIsForTheOrigin(t *testing.T) {
	m := newMachine(t, map[string]string{userDir + "config.toml": registries})
	t.Setenv("GITHUB_TOKEN", "ghp_made-up-token")
	t.Setenv("GITLAB_TOKEN", "glpat-made-up-token")
	const token = "--secret GITHUB_TOKEN=github.com "
	limits := func(flags string, want ...string) {
		t.Helper()
		secrets := m.admitted(flags).Secrets
		got := secrets[slices.IndexFunc(secrets, func(s policy.Secret) bool { return s.Name == "GITHUB_TOKEN" })]
		if slices.Sort(got.Repositories); !slices.Equal(got.Repositories, want) {
			t.Errorf("%s: the token is for %q, want %q", flags, got.Repositories, want)
		}
	}
	limits(token+"-- claude", "none")
	m.cd("app")
	m.sh(initRepository + "https://github.com/acme/app")
	limits(token)
	limits(token+"-- claude", "github.com/acme/app")
	m.judges(token+"-- claude", "POST https://github.com/acme/app.git/git-receive-pack", "POST https://api.github.com/graphql", "POST https://api.github.com/repos/acme/app/pulls",
		"!POST https://github.com/acme/lib.git/git-receive-pack", "!POST https://api.github.com/gists", "!SSH ssh://github.com")
	const wider = token + "--secret-repository GITHUB_TOKEN=github.com/acme/* -- claude"
	limits(wider, "github.com/acme/*", "github.com/acme/app")
	m.judges(wider, "POST https://github.com/acme/lib.git/git-receive-pack", "!POST https://github.com/other/lib.git/git-receive-pack")
	m.judges(token+"--network none -- claude", "!POST https://api.github.com/graphql")
	m.judges("--secret GITLAB_TOKEN=gitlab.com -- claude", "!POST https://github.com/acme/app.git/git-receive-pack")
	m.judges("--secret GITLAB_TOKEN=gitlab.com --secret-repository GITLAB_TOKEN=gitlab.com/a/b/c -- claude",
		"POST https://gitlab.com/api/v4/projects/a%2Fb%2Fc/merge_requests", "!POST https://gitlab.com/api/v4/projects/a%2Fb%2Fd/merge_requests")
}

func TestCheckFindsIdleGrants(t *testing.T) {
	m := newMachine(t, map[string]string{userDir + "config.toml": `[network]
		http_grant = ["GET:open.test", "GET:denied.test", "GET:fine.test"]
		egress_allow = "open.test"
		egress_deny = "denied.test"`})
	m.run("check").says(`"GET:open.test" has no effect`, `"GET:denied.test" can never match`, "!fine.test")
}

// A group's host is open for some requests, and the same host by name for all.
func TestApprovalOfAGroupDoesNotCoverItsHostsByName(t *testing.T) {
	m := newMachine(t, map[string]string{userDir + "config.toml": registries})
	for _, wider := range []string{"'api.github.com'", "['@github', 'api.github.com']", "['api.github.com', '@github']", "'@mine'\ngroups.mine = 'api.github.com'"} {
		m.write(projectFile, "network.egress_allow = '@github'\ngroups.mine = 'api.github.com'")
		m.run("trust --yes").ok()
		m.write(projectFile, "network.egress_allow = "+wider)
		m.run("explain api.github.com:443 -- claude").says("NOT APPROVED")
	}
	// This is also how earlier releases recorded a group.
	m.write(projectFile, "network.egress_allow = 'npm.test:443'")
	m.run("trust --yes").ok()
	m.write(projectFile, "network.egress_allow = '@npm'")
	m.judges("-- claude", "GET https://npm.test/name", "!PUT https://npm.test/name")
}

// Google takes the parts of an upload that someone else has started without any key, and a batch has its keys in its body.
func TestGoogleTakesNoUploadsOrBatches(t *testing.T) {
	m := newMachine(t, map[string]string{userDir + "config.toml": registries})
	const api, subscription = " https://generativelanguage.googleapis.com", " https://cloudcode-pa.googleapis.com"
	m.judges("-- gemini", "POST"+api+"/v1beta/models/gemini-2.5-pro:streamGenerateContent", "GET"+api+"/v1/models", "POST"+subscription+"/v1internal:generateContent",
		"GET"+subscription+"/v1internal/operations/1", "!POST"+api+"/upload/v1beta/files", "!PUT"+api+"/resumable/upload/v1beta/files", "!POST"+api+"/batch",
		"!POST"+subscription+"/upload/x", "!POST"+subscription+"/batch")
}

func TestSavingAGroupApprovesOnlyTheGroup(t *testing.T) {
	m := newMachine(t, map[string]string{userDir + "config.toml": registries})
	m.sh(initRepository + "https://git.test/acme/app")
	save := func(group string) (waiting bool) {
		stack, err := layers.Load(t.Context(), layers.Request{Program: "claude"})
		m.must(err)
		draft, err := stack.Draft(policy.KeyEgressAllow, []string{group})
		m.must(err)
		host, err := policy.ParseRule("npm.test:443")
		m.must(err)
		waiting, err = draft.Save(t.Context(), []policy.Rule{host})
		m.must(err)
		return waiting
	}
	for _, group := range []string{"@github", "@origin", "other.test"} {
		if save(group) {
			t.Errorf("%s waits for approval", group)
		}
	}
	m.write(projectFile, "network.egress_allow = ['npm.test:443']")
	if !save("@npm") {
		t.Error("saving a group approves its host by name")
	}
	// A sandbox can have added to the group beforehand.
	for _, group := range []string{"github", "npm"} {
		m.write(projectFile, "groups."+group+" = 'stranger.test'")
		if !save("@" + group) {
			t.Errorf("saving @%s approves what the project's file adds to it", group)
		}
	}
}
