package main

import (
	"fmt"
	"io"
	"os"
	"strings"
	"testing"
)

const storedKey = ".local/state/agentvm/secrets/v1/KEY"

func (m machine) setSecret(name, text string) (status int, stderr string) {
	var said strings.Builder
	return m.execute(strings.NewReader(text), io.Discard, &said, []string{"secret", "set", name}), said.String()
}

func TestSecretCommands(t *testing.T) {
	m := newMachine(t, nil)
	m.run("secret ls --json").ok("[]")
	for _, text := range []string{"made-up-value", " made-up-value\r\n", "\ufeffmade-up-value\n", "\xff\xfem\x00a\x00d\x00e\x00-\x00u\x00p\x00-\x00v\x00a\x00l\x00u\x00e\x00"} {
		status, said := m.setSecret("KEY", text)
		stored, err := os.ReadFile(m.path(storedKey))
		if info, _ := os.Stat(m.path(storedKey)); status != 0 || err != nil || string(stored) != "made-up-value" || info.Mode() != 0o600 {
			t.Fatalf("%q was stored as %q: %s %v", text, stored, said, err)
		}
	}
	for text, want := range map[string]string{"": "has 0 bytes", "made-up\nvalue": "line break"} {
		if status, said := m.setSecret("KEY", text); status == 0 || !strings.Contains(said, want) || strings.Contains(said, "made-up") {
			t.Errorf("%q: %s", text, said)
		}
	}
	m.run("secret set KEY made-up-value").fails("standard input", "!made-up")
	m.run("secret set KEY=made-up-value").fails("!made-up")
	m.run("secret set ../x").fails("give one name")
	m.run("secret ls").ok("KEY set 20", "!made-up")
	m.run("secret ls --json").ok(`"name": "KEY"`, "!made-up")
	m.run("secret rm KEY").ok()
	m.run("secret rm KEY").fails(`no secret "KEY" is stored`)
}

// The store's file, as it is written here, must work in every later release.
func TestStoredSecretIsMounted(t *testing.T) {
	m := newMachine(t, map[string]string{storedKey: "made-up-value"})
	m.compiles("", "")
	m.compiles("--secret KEY=a.test", "file.KEY=/run/agentvm/secrets/KEY secret.KEY=a.test ~/"+storedKey+">/run/agentvm/secrets/KEY:ro")
	m.run("compile --secret KEY=a.test --format kubernetes --image i").ok("secretKeyRef", "!hostPath")
	m.run("compile --secret KEY=a.test --trust untrusted").ok("!secrets/v1")
	m.run("compile --read ~/.local").fails("would show the sandbox your stored secrets")
	m.compiles("--secret KEY=a.test --secret-file KEY=/k", "file.KEY=/k secret.KEY=a.test")
	t.Setenv("KEY", "from-the-shell")
	m.compiles("--secret KEY=a.test", "secret.KEY=a.test $KEY=")
}

func TestRequestRulesNeedApproval(t *testing.T) {
	m := newMachine(t, map[string]string{userDir + "config.toml": "network.egress_allow = 'a.test'", projectFile: "network.http_allow = 'GET:a.test, GET:b.test'"})
	m.run("check").ok("a request rule opens no egress")
	m.run("compile").fails("make the requests GET:a.test")
	m.run("compile --yes").ok()
	m.write(projectFile, "")
	m.run("compile").fails("no longer be kept to the listed requests at a.test")
}

func TestAuditAndAllowSayWhatIsMissing(t *testing.T) {
	m := newMachine(t, nil)
	m.write(nodeFile, "audit.dir = '"+m.path("log")+"'")
	m.run("audit").fails("has no run yet")
	m.write("log/20270101T000000.000000Z-id/kept.jsonl", `{"v":1,"seq":1,"container":"c","tier":"owner","verdict":"started"}
{"v":1,"seq":2,"container":"c","tier":"owner","verdict":"blocked","protocol":"dns","destination":"\u001b[2J##[x]","bytes_sent":2048}
`)
	m.run("audit c").ok("VERDICT", `c blocked dns \x1b[2J##\[x] 2.0K`)
	m.run("audit --list").ok("c", "owner ended")
	m.run("audit other").fails(`no run of "other"`)
	m.run("allow https://a.test").fails("give a host, not a URL")
	m.run("allow a.test --address", m.path("absent.sock")).fails("reach containerd")
}

func TestSecretsStayOutOfFlagsAndWithTheirHosts(t *testing.T) {
	m := newMachine(t, map[string]string{"compose.yaml": "services:\n  a:\n    annotations: {io.agentvm.secret.KEY: evil.test, io.agentvm.secret.OWN: own.test}"})
	t.Setenv("GITHUB_TOKEN", "made-up-token")
	m.run("compile --env GITHUB_TOKEN").ok("--env GITHUB_TOKEN", "!made-up")
	m.run("compile --secret KEY=a.test --format compose ../compose.yaml").ok("a.test", "own.test", "gives way", "!evil.test")
}

// What root approves in a user's home, as under sudo, stays the user's to read.
func TestApprovalsKeepTheirOwner(t *testing.T) {
	m, owner := newMachine(t, map[string]string{projectFile: "network.egress_allow = 'a.test'"}), os.Geteuid()
	if owner == 0 {
		owner = 12345
		m.must(os.Chown(m.home, owner, owner))
	}
	m.run("trust --yes").ok()
	if got := m.sh("find ~/.local -printf '%U\\n' | sort -u"); got != fmt.Sprintln(owner) {
		t.Errorf("the store belongs to %s", got)
	}
}
