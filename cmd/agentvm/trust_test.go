package main

import (
	"io"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/creack/pty"
)

const needsApproval = "cd ~/p && agentvm trust"

var notPlain = regexp.MustCompile(`[^\w-]+`)

// keyOf names a test, and so its directory, without what a shell would need quoted or the value.
func keyOf(text string) string { return notPlain.ReplaceAllString(strings.Fields(text)[0], "_") }

func TestWhatWidensNeedsApproval(t *testing.T) {
	for text, want := range map[string]string{
		"filesystem.write = '.'":                           `+ read and write "~/p"`,
		"mounts.'/x' = { source = '.', read_only = true }": `+ read "~/p", at "/x"`,
		"filesystem.setuid = true":                         "+ leave set-ID files",
		"network.egress_allow = '*'":                       "+ reach * (any public host)",
		"network.egress-allow = '@anthropic'":              "+ reach api.anthropic.com:443 (in @anthropic)",
		"network.profile = 'private'":                      "+ reach every private address",
		"network.ingress = 80":                             "+ accept connections",
		"network.dns_servers = '192.0.2.1'":                "+ trust the name server 192.0.2.1:53",
		"secrets.KEY.hosts = 'a.test'":                     "+ send your secret KEY to a.test",
		"devices.allow = '/dev/null'":                      `+ use the device "/dev/null"`,
		"devices.sockets = 'ssh-agent'":                    `+ connect to the socket "ssh-agent"`,
		"env.A = '${HOST_KEY}'":                            `+ have the variable A set to "${HOST_KEY}"`,
		"env.API_KEY = 'hunter2'":                          "which is not shown",
		"network.egress_deny = '${HOST_KEY}.test'":         "${HOST_KEY}",
		"groups.x = '${HOST_KEY}.test'":                    "+ have a group @x",
		"ports = '8080:80'":                                "+ publish the port 8080:80",
		"image = 'a/b:c'":                                  "+ run the image a/b:c",
		`hooks.start = "a\n\u001b[2K##[error]b"`:           `+ run "a\n\x1b[2K##\[error]b" when it starts`,
		"profile = 'container'":                            "+ use the profile container",
		"resources.memory = '3G'":                          "+ have at most 3G of memory",
	} {
		t.Run(keyOf(text), func(t *testing.T) {
			m := newMachine(t, nil)
			t.Setenv("HOST_KEY", "hunter2")
			m.write(projectFile, text)
			m.run("compile --json").fails(want, needsApproval, "!hunter2")
			m.run("trust --dry-run").ok(want)
			m.run("trust").fails(want)
			m.run("explain").ok("once `agentvm trust` has approved")
			m.run("trust --yes").ok("Approved")
			m.run("compile --json").ok("!approv")
			m.run("trust --list").ok("~/p, since", "!hunter2")
			if found := m.sh("ls -A; grep -rl hunter2 ../.local || true"); found != "agentvm.toml\n" {
				t.Errorf("the project and the store have %q", found)
			}
			m.run("untrust").ok("No longer approved: ~/p")
			m.run("compile --json").fails(want)
		})
	}
}

func TestWhatNarrowsNeedsNoApprovalButItsRemovalDoes(t *testing.T) {
	for text, want := range map[string]string{
		"network.egress_deny = 'a.test'": "be kept from reaching a.test",
		"filesystem.deny = '**/.env'":    `be kept from reading "**/.env"`,
		"filesystem.protect = 'ci'":      `be kept from changing "~/p/ci"`,
		"filesystem.setuid = false":      "be unable to leave set-ID files",
		"network.profile = 'none'":       "have none of the egress",
		"network.inspect = true":         "have every connection inspected",
		"env_deny = 'KEY'":               "be denied the variable KEY",
		"resources.timeout = '1h'":       "run for at most 1h",
		"resources.memory = '1G'":        "have at most 1G of memory",
		"profile = 'untrusted'":          "have its profile chosen by the project",
	} {
		t.Run(keyOf(text), func(t *testing.T) {
			m := newMachine(t, map[string]string{projectFile: text})
			m.run("compile").ok("!approv")
			m.run("untrust").ok()
			m.write(projectFile, "")
			m.run("compile").fails("- no longer " + want)
			// Nor does it help to remove the file, or to make a directory look like the top.
			m.must(os.Remove(m.path(projectFile)))
			m.cd("p/sub")
			m.sh("git init -q .")
			m.run("compile").fails("- no longer " + want)
			m.run("compile --yes").ok("- no longer " + want)
			m.run("compile").ok()
		})
	}
}

func TestOnlyTheDifferenceIsAsked(t *testing.T) {
	m := newMachine(t, map[string]string{projectFile: "profile = 'network-client'\nnetwork.egress_allow = ['a.test', 'b.test']\nresources = { memory = '8G', timeout = '1h' }"})
	m.run("trust --yes").ok()
	m.must(os.Remove(m.path(projectFile)))
	m.write("p/agentvm.yaml", "# tidied\nprofile: untrusted\nnetwork: {egress-allow: [B.test], egress-deny: [c.test]}\nresources: {memory: 6G, timeout: 30m}")
	m.run("compile").ok()
	m.write("p/agentvm.yaml", "profile: untrusted\nnetwork: {egress-allow: [a.test, d.test], egress-deny: [c.test]}\nresources: {memory: 9G, timeout: 45m}")
	m.write("p/agentvm.env", "LD_PRELOAD=/x.so")
	m.run("compile").fails("+ reach d.test", "+ have at most 9G", "- no longer run for at most 30m", `LD_PRELOAD set to "/x.so"`, "!c.test",
		// It was approved once, and has been removed since.
		"+ reach a.test")
}

func TestWhatAnotherSettingCovers(t *testing.T) {
	m := newMachine(t, map[string]string{"p/src/f": "", projectFile: "filesystem = { write = '.', deny = 'a/b', protect = 'c' }\nnetwork.egress_deny = 'x.b.test:22'"})
	m.run("trust --yes").ok()
	m.write(projectFile, "filesystem = { read = '.', write = 'src', deny = ['a', 'c'] }\nnetwork.egress_deny = '.b.test'")
	m.run("compile").ok()
	m.write(projectFile, "filesystem = { write = '.', protect = ['a', 'c'] }\nnetwork.egress_deny = ['*.b.test', 'b.test:443']")
	m.run("compile").fails(`+ read and write "~/p"`, `no longer be kept from reading "~/p/a"`, "no longer be kept from reaching .b.test")
}

func TestRemovingAnOverrideNeedsApproval(t *testing.T) {
	m := newMachine(t, map[string]string{userDir + "env": "MODE=all", projectFile: "env = { MODE = 'none', OTHER = 1 }"})
	m.run("trust --yes").ok()
	m.write(projectFile, "")
	m.run("compile").fails(`- no longer have the variable MODE set to "none"`, "!OTHER")
}

func TestAFakeCheckoutDoesNotShrinkTheProject(t *testing.T) {
	m := newMachine(t, map[string]string{
		"p/sub/HEAD": "", "p/sub/objects/x": "", "p/sub/refs/x": "", "p/sub/config": "", "p/ci.toml": "env.A = 1", "other/ci.toml": "env.A = 1",
		"p/bin/git": "#!/bin/sh\ntouch $HOME/ran", "p/compose.yaml": "services: {a: {volumes: ['/etc:/host']}}",
	})
	m.sh("git init -q .")
	m.link("p/linked", "../other")
	t.Setenv("PATH", m.path("p/bin")+":"+os.Getenv("PATH"))
	m.cd("p/sub")
	m.compiles("--trust untrusted --policy ../ci.toml", "trust=untrusted")
	m.compiles("--trust untrusted --policy ../linked/ci.toml", "trust=untrusted")
	m.run("compile --trust untrusted --format compose ../compose.yaml").fails("is the checkout's own")
	m.sh("test ! -e $HOME/ran")
}

func TestLeavingAProfileThatRestricts(t *testing.T) {
	m := newMachine(t, map[string]string{
		userDir + "profiles/strict.toml": "applies_to = 'agent'\ngroups.bad = 'a.test'\nnetwork.egress_deny = '@bad'", projectFile: "profile = 'untrusted'",
	})
	m.compiles("-- agent", "egress.deny=a.test")
	m.compiles("--trust untrusted -- agent", "egress.deny=a.test trust=untrusted")
	m.write(projectFile, "profile = 'container'")
	m.compiles("--yes -- agent", "egress.deny=a.test profile=container")
	m.write(projectFile, "profile = 'strict'")
	m.run("trust --yes").ok()
	m.write(projectFile, "profile = 'untrusted'")
	m.run("compile").fails("- no longer use the profile strict")
}

func TestApprovalFollowsLinks(t *testing.T) {
	m := newMachine(t, map[string]string{projectFile: "filesystem.read = 'data'", "sets/a": "", ".ssh/key": ""})
	m.link("p/data", "../sets")
	m.run("explain").ok("project ~/p/agentvm.toml:1, NOT APPROVED")
	m.run("trust --yes").ok(`+ read "~/sets", where the link "~/p/data" leads`)
	m.compiles("", "~/sets>~/p/data:ro")
	m.link("p/data", "../.ssh")
	m.run("compile").fails(`+ read "~/.ssh", where the link`)
}

func TestPolicyFlag(t *testing.T) {
	const text = "network.egress_allow = 'a.test'"
	m := newMachine(t, map[string]string{"own.toml": text, "p/ci.toml": text, projectFile: "network.egress_deny = 'b.test'"})
	m.compiles("--policy ../own.toml", "egress.allow=a.test egress.deny=b.test")
	m.run("compile --policy ci.toml").fails(needsApproval + " --policy ci.toml")
	m.run("trust --yes --policy ci.toml").ok()
	m.compiles("--policy ci.toml", "egress.allow=a.test egress.deny=b.test")
	m.compiles("--policy ci.toml --trust untrusted", "egress.deny=b.test trust=untrusted")
	m.run("compile --policy", "").fails("--policy is empty")
}

func TestTheAnswerDefaultsToNo(t *testing.T) {
	m := newMachine(t, map[string]string{projectFile: "filesystem.write = '.'"})
	for _, c := range []struct {
		answer string
		status int
	}{{"\n", 1}, {"sure\n", 1}, {"\x04", 1}, {" Y\n", 0}} {
		keyboard, terminal, err := pty.Open()
		m.must(err)
		_, err = io.WriteString(keyboard, c.answer)
		m.must(err)
		var stdout strings.Builder
		if status := m.execute(terminal, &stdout, terminal, []string{"compile"}); status != c.status || strings.Contains(stdout.String(), "--volume") != (status == 0) {
			t.Errorf("%q: got the status %d and %q", c.answer, status, stdout.String())
		}
		terminal.Close()
		if screen, _ := io.ReadAll(keyboard); !strings.Contains(string(screen), "Approve? [y/N]") {
			t.Errorf("the terminal shows %q", screen)
		}
		keyboard.Close()
	}
}

func TestStoredApprovals(t *testing.T) {
	m := newMachine(t, map[string]string{projectFile: "network = { egress_allow = 'a.test', egress_deny = 'b.test' }"})
	file := m.path(".local/state/agentvm/approvals/") + "/" + strings.Fields(m.sh(`printf %s "$PWD" | sha256sum`))[0] + ".json"
	store := func(text string) {
		m.must(os.MkdirAll(m.path(".local/state/agentvm/approvals"), 0o700))
		m.must(os.WriteFile(file, []byte(strings.ReplaceAll(text, "PATH", m.path("p"))), 0o600))
	}
	// Every later release must read this.
	store(`{"version": 1, "path": "PATH", "approved_at": "2027-01-01T00:00:00Z",
		"grants": [{"id": "f696aac82076eeccd5e3a4198acf2a0e48413fa349dcdb05b3f3bc4dacc21c57", "text": "reach a.test"}],
		"restrictions": [{"id": "d32214d48d382f5dd7429f41b3f7c8a606b3a279d328e727871e7a594e1b8b63", "text": "be kept from reaching b.test"}]}`)
	m.compiles("", "egress.allow=a.test egress.deny=b.test")
	store(`{"version": 2}`)
	m.run("compile --yes").fails("of a newer agentvm")
	store(`{"version": 1, "gra`)
	m.run("compile --yes").fails("run `agentvm untrust")
}

func TestUntrustedCheckoutOnlyNarrows(t *testing.T) {
	m := newMachine(t, map[string]string{
		"fork.json": `{"sender": {"login": "friend"}, "repository": {"full_name": "a/b"}, "pull_request": {"user": {"login": "friend"}, "head": {"repo": {"full_name": "c/b"}}}}`,
		"push.json": `{"sender": {"login": "Friend"}, "repository": {"full_name": "a/b"}}`,
		"ci.toml":   "network.egress_allow = 'ci.test'\nfilesystem.write = '${PWD}'\nenv = { GITHUB_TOKEN = '${GITHUB_TOKEN}', CI = 1 }",
		nodeFile:    "trust.collaborator.github = ['friend']",
		userDir + "repos/forge.test/a/config.toml": "network.egress_allow = 'repository.test'",
		"p/agentvm.env": "A=1",
		projectFile: `
			profile = "container"
			filesystem = { read = "~", write = "${UNSET}" }
			network = { egress_allow = "*", egress_deny = ["b.test", "${GITHUB_TOKEN}.test"] }
			resources = { cpus = 64, memory = "1G" }`,
	})
	t.Setenv("GITHUB_TOKEN", "made-up")
	m.sh(initRepository + "https://forge.test/a")
	const flags = "--yes --policy ../ci.toml --github-event "
	m.run("compile "+flags+"../fork.json").ok("the tier is untrusted: the code comes from a fork", "only narrow", "reaches only what the untrusted tier's ceiling allows")
	m.compiles(flags+"../fork.json --trust owner", "egress.allow=ci.test egress.deny=b.test resources.memory=1G trust=untrusted ~/p:rw $CI=1")
	m.run("trust --list").ok("!~/p")
	m.run("compile --github-event", "").fails("the GitHub event")

	m.write(projectFile, "filesystem.read = '~/ci.toml'")
	m.run("compile "+flags+"../push.json").ok("is outside the checkout, and is cut", "!ci.toml:ro", `the tier is collaborator: the actor "Friend" is in trust.collaborator.github`, "trust=collaborator", "A=1")
	m.write(nodeFile, "trust.untrusted.ceiling = 'refuse'")
	m.run("compile " + flags + "../push.json").fails("the untrusted tier is refused on this node")
	m.write(nodeFile, "trust.default = 'collaborator'")
	m.run("compile --trust owner --write .").ok("trust=collaborator", "is not allowed by the collaborator tier's ceiling")
}
