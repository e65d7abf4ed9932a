package main

import (
	"os"
	"slices"
	"strings"
	"testing"
)

const initRepository = "git init -q . && git remote add origin "

func TestLayers(t *testing.T) {
	layer := func(n, more string) string {
		return "network.egress_allow = 'l" + n + ".test'\nresources.cpus = " + n + "\nenv.WHO = '" + n + "'\n" + more
	}
	m := newMachine(t, map[string]string{
		userDir + "profiles/mine.toml":               layer("1", "network.egress_deny = 'l7.test'"),
		userDir + "config.toml":                      layer("2", "profile = 'mine'\nfilesystem.read = 'data'"),
		userDir + "data/file":                        "",
		userDir + "env":                              "USER_FILE=u\nBOTH=user",
		userDir + "repos/forge.test/a/b/config.json": `{"network": {"egress-allow": "l3.test"}, "resources": {"cpus": 3}}`,
		projectFile:                                  layer("4", "filesystem.write = '.'"),
		"p/agentvm.env":                              "BOTH=project",
		"p/sub/agentvm.yaml":                         "network: {egress-allow: l5.test}\nresources: {cpus: 5}\nenv: {ASKED: '${ASKED}'}",
	})
	m.sh(initRepository + "git@forge.test:a/b.git")
	m.cd("p/sub")
	t.Setenv("ASKED", "yes")
	t.Setenv("UNASKED", "no")
	m.run("trust --yes").ok()
	const rest = " ~/.config/agentvm/data:ro ~/p:rw $ASKED=yes $BOTH=project $USER_FILE=u $WHO=4"
	m.compiles("", "egress.allow=l1.test,l2.test,l3.test,l4.test,l5.test egress.deny=l7.test resources.cpus=5"+rest)
	t.Setenv("AGENTVM_NETWORK_EGRESS_ALLOW", "l6.test, l6.test")
	t.Setenv("AGENTVM_RESOURCES_CPUS", "6")
	m.compiles("", "egress.allow=l1.test,l2.test,l3.test,l4.test,l5.test,l6.test egress.deny=l7.test resources.cpus=6"+rest)
	m.compiles("--cpus 7 --network none --egress-allow l7.test", "egress.allow=l7.test egress.deny=l7.test network=none resources.cpus=7"+rest)

	m.run("explain --egress-allow l7.test").ok(
		"profile mine user ~/.config/agentvm/config.toml:4", "l1.test profile ~/.config/agentvm/profiles/mine.toml:1",
		"l3.test repository ~/.config/agentvm/repos/forge.test/a/b/config.json:1", "l5.test project ~/p/sub/agentvm.yaml:1",
		"resources.cpus 6 variable AGENTVM_RESOURCES_CPUS", "l7.test flag --egress-allow", "filesystem.setuid false bundled profile untrusted:",
		"env.BOTH (set) project ~/p/agentvm.env:1")
	m.run("explain --egress-allow l7.test l7.test:443").ok("blocked: denied by l7.test (profile ~/.config/agentvm/profiles/mine.toml:4)")
	m.run("config paths").ok("repository config exists ~/.config/agentvm/repos/forge.test/a/b/config.json", "project config exists ~/p/sub/agentvm.yaml")
}

func TestNoneBelowAClass(t *testing.T) {
	m := newMachine(t, map[string]string{userDir + "config.toml": "profile = 'ai-agent'\nnetwork.profile = 'none'"})
	m.compiles("", "network=none profile=ai-agent")
	m.compiles("--network private", "fs.setuid=false fs.writable_submounts=false network=private resources.cpus=4 resources.memory=4G")
}

func TestXDGCountsWhenAbsolute(t *testing.T) {
	m := newMachine(t, map[string]string{
		userDir + "config.toml": "resources.cpus = 1", "p/relative/agentvm/config.toml": "resources.cpus = 2", "other/agentvm/config.toml": "resources.cpus = 3",
	})
	t.Setenv("XDG_CONFIG_HOME", "relative")
	m.compiles("", "resources.cpus=1")
	t.Setenv("XDG_CONFIG_HOME", m.path("other"))
	m.compiles("", "resources.cpus=3")
}

func TestMistakesBlockTheRun(t *testing.T) {
	for name, c := range map[string]struct {
		files          map[string]string
		variable, want string
	}{
		"any layer":       {files: map[string]string{userDir + "config.yaml": "\nnetwrk: {}"}, want: "config.yaml:2"},
		"two formats":     {files: map[string]string{projectFile: "", "p/agentvm.json": ""}, want: "has both agentvm.toml and agentvm.json"},
		"letter case":     {files: map[string]string{"p/AgentVM.toml": ""}, want: "rename it to agentvm.toml"},
		"too large":       {files: map[string]string{projectFile: strings.Repeat("#", 1<<20+1)}, want: "larger than the limit"},
		"unset variable":  {files: map[string]string{projectFile: "filesystem.read = '${NOPE}'"}, want: `"NOPE" is not set`},
		"absent path":     {files: map[string]string{projectFile: "filesystem.write = 'absent'"}, want: "no such file"},
		"security key":    {files: map[string]string{projectFile: "[trust]"}, want: "only from the node config, /etc/agentvm/config.toml"},
		"claim":           {files: map[string]string{projectFile: "applies_to = 'x'"}, want: "belongs in a profile"},
		"action":          {variable: "AGENTVM_YES", want: "only a flag"},
		"accelerator":     {variable: "AGENTVM_ACCELERATOR", want: "only from the node config"},
		"short variable":  {variable: "AGENTVM_EGRESS_DENY", want: `did you mean "AGENTVM_NETWORK_EGRESS_DENY"`},
		"typo":            {variable: "AGENTVM_NETWORK_EGRES_DENY", want: `did you mean "AGENTVM_NETWORK_EGRESS_DENY"`},
		"variable's type": {variable: "AGENTVM_RESOURCES_MEMORY", want: `"1" is not a size`},
	} {
		t.Run(name, func(t *testing.T) {
			m := newMachine(t, c.files)
			if c.variable != "" {
				t.Setenv(c.variable, "1")
			}
			m.run("compile --yes").fails(c.want)
			m.run("check").fails(c.want)
			m.run("config paths").ok()
		})
	}
}

func TestProjectFileMustBeTheProjects(t *testing.T) {
	m := newMachine(t, map[string]string{"credentials": "KEY=hunter2"})
	m.link("p/agentvm.env", "../credentials")
	m.run("compile --yes").fails("cannot be opened within ~/p", "!hunter2")
	m.sh("rm agentvm.env; mkfifo agentvm.toml")
	m.run("compile --yes").fails("not a regular file")
}

func TestMounts(t *testing.T) {
	m := newMachine(t, map[string]string{
		"p/src/f": "", "data/out/f": "", "notes": "",
		userDir + "profiles/x.toml": "filesystem.read = '~/absent'",
		projectFile: `
			filesystem = { read = [".", "src", "~/notes", "${DATA}"], write = ["./", "${DATA}/out"], deny = ["~/data/key", "~/cache/*/key"] }
			mounts = { "/cache" = "~/cache/a", "/data" = { source = "~/data", read_only = true } }`,
	})
	t.Setenv("DATA", m.path("data"))
	m.compiles("--yes --profile x", "fs.deny=~/data/key,~/cache/*/key,/data/key,/cache/key "+
		"~/cache/a>/cache:rw ~/data>/data:ro ~/data:ro ~/data/out:rw ~/notes:ro ~/p:rw")
	m.sh("test -d ../cache/a")
	for path, want := range map[string]string{
		"src/new": "writable", "~/data/x": "read-only", "~/data/out/x": "writable", "/data/key/x": "denied", "/cache/key": "denied",
		"~/cache/a/x": "writable", "/etc/passwd": "not mounted",
	} {
		m.run("explain", path).ok(path + ": " + want + ":")
	}
}

func TestEachSpellingOfADeny(t *testing.T) {
	m := newMachine(t, map[string]string{"p/s/key": ""})
	m.link("p/alias", "s")
	for _, spelling := range []string{"s", "./s", "s/", "**/s", m.path("p/s"), "${PWD}/s", "alias", "s/*"} {
		m.write(projectFile, "filesystem = { write = '.', deny = '"+spelling+"' }")
		m.run("explain s/key").ok("s/key: denied")
		m.run("explain alias/key").ok("alias/key: denied")
		m.run("explain ./sibling").ok("writable")
	}
}

func TestHomeAndRootAreNoAccident(t *testing.T) {
	m := newMachine(t, map[string]string{userDir + "profiles/here.toml": "filesystem.write = '${PWD}'"})
	m.compiles("--profile here", "~/p:rw")
	m.run("compile --write ..").fails("whole home directory")
	m.run("compile --write ~").ok("lets the sandbox change your own settings and approvals")
	m.run("compile --write ~/.config").fails("could grant itself anything")
	m.run("compile --write ~/.local").fails("could grant itself anything")
	for dir, want := range map[string]string{m.home: "whole home directory", m.path(".."): "whole home directory", "/": "root directory"} {
		t.Chdir(dir)
		m.run("compile --profile here").fails(want)
		m.run("compile --read", dir).fails(want)
	}
}

func TestLinkInTheProjectDoesNotSteerTheUsersGrant(t *testing.T) {
	m := newMachine(t, map[string]string{".ssh/key": "", userDir + "config.toml": "filesystem.read = '${PWD}/docs'"})
	m.link("p/docs", "../.ssh")
	m.run("compile").fails("~/p/docs is a link, where a sandbox can have made it")
	m.compiles("--write .", "~/p:rw")
	// Nor does one that stays inside, or that the user's own link leads to.
	m.link("p/docs", ".")
	m.link("own", "p/docs")
	m.cd("elsewhere")
	m.run("compile --write ../own").fails("~/p/docs is a link")

	m.link("p/sub", "../.ssh")
	t.Chdir(m.path("p/sub"))
	m.run("compile --write .").fails("by way of the link ~/p/sub", "cd -P")
}

func TestRepositorySettingsArePinned(t *testing.T) {
	m := newMachine(t, map[string]string{
		userDir + "repos/forge.test/plain/config.toml":  "network = { egress_allow = 'plain.test', egress_deny = 'x.test' }",
		userDir + "repos/forge.test/mighty/config.toml": "network = { egress_allow = 'mighty.test', egress_deny = 'y.test' }",
		userDir + "repos/forge.test/third/config.toml":  "groups.github = '10.0.0.0/8'\nresources = { timeout = '5m', cpus = 9 }",
		userDir + "repos/forge.test/mighty/env":         "KEY=1",
	})
	const plain, edited = "egress.allow=plain.test egress.deny=x.test", "egress.allow=plain.test egress.deny=x.test,y.test"
	m.sh(initRepository + "https://forge.test/plain.git; git -c user.name=n -c user.email=e commit -q --allow-empty -m first")
	m.compiles("", plain)
	m.cd("clone")
	m.sh(initRepository + "git@forge.test:plain")
	m.compiles("", plain)

	m.cd("p")
	m.sh("git remote set-url origin https://forge.test/mighty; git worktree add -q ../elsewhere")
	m.run("compile --yes").ok("pinned to forge.test/plain, and its origin is now forge.test/mighty")
	m.compiles("--yes", edited)
	m.cd("elsewhere")
	m.compiles("", edited)
	m.cd("p/nested")
	m.sh(initRepository + "https://forge.test/mighty")
	m.compiles("", edited)
	m.cd("clone")
	m.sh("rm -rf .git")
	m.compiles("", plain)

	// A directory that a sandbox had is not believed when it turns into a checkout.
	m.cd("scratch")
	m.compiles("--write .", "~/scratch:rw")
	m.sh(initRepository + "https://forge.test/mighty")
	m.compiles("", "egress.deny=y.test")

	m.sh("git remote set-url origin https://forge.test/third")
	m.run("compile --egress-allow @github").ok("timeout=5m", "!10.0.0.0", "!cpus")

	// A .git file does not borrow another checkout's pin, and a worktree keeps its own.
	m.cd("mighty")
	m.sh(initRepository + "https://forge.test/mighty")
	m.run("compile").ok("mighty.test")
	for dir, want := range map[string]string{"elsewhere": edited, "scratch": "egress.deny=y.test"} {
		m.cd(dir)
		m.sh("rm -rf .git; echo 'gitdir: ../mighty/.git' > .git")
		m.compiles("", want)
	}

	m.cd("p")
	m.run("trust").fails(`have your settings for "forge.test/mighty", in place of those for "forge.test/plain"`)
	m.run("trust --yes").ok()
	m.compiles("", "egress.allow=mighty.test egress.deny=y.test $KEY=1")
}

func TestBareCheckout(t *testing.T) {
	for name, clone := range map[string]string{
		"beside":  "git clone -q --bare ../source .bare; echo 'gitdir: ./.bare' > .git",
		"dot git": "git clone -q --bare ../source .git",
		"itself":  "git clone -q --bare ../source .",
	} {
		t.Run(name, func(t *testing.T) {
			m := newMachine(t, map[string]string{"source/agentvm.toml": "network.egress_allow = 'worktree.test'"})
			m.sh("cd ../source; git init -q .; git add .; git -c user.name=n -c user.email=e commit -q -m first")
			m.sh(clone + "; git worktree add -q work; git worktree add -q ../outside")
			m.write(projectFile, "network.egress_allow = 'root.test'")
			m.cd("p/work")
			m.run("compile --yes").ok("~/p/work/agentvm.toml: ignored, because it is in a worktree of the bare checkout ~/p")
			m.compiles("", "egress.allow=root.test")
			m.cd("outside")
			m.compiles("--yes", "egress.allow=worktree.test")
		})
	}
}

func TestProfiles(t *testing.T) {
	m := newMachine(t, map[string]string{
		userDir + "profiles/one.toml":       "# The first.\napplies_to = ['agent', 'both']\nprofile = 'network-client'\nresources.cpus = 1",
		userDir + "profiles/two.yaml":       "applies-to: [~/bin/tool, both]\nresources: {cpus: 2}",
		userDir + "profiles/untrusted.toml": "applies_to = 'agent'\nnetwork.profile = 'public'",
		userDir + "config.toml":             "profile = 'container'",
		"../node/profiles/site.toml":        "resources.cpus = 3",
		"bin/tool":                          "",
	})
	m.run("profile list").ok("solitary bundled", "one ~/.config/agentvm/profiles/one.toml agent both The first", "site", "untrusted.toml: ignored")
	m.run("compile -- /opt/agent -x").ok(`the profile is one, which claims "/opt/agent"`, "untrusted.toml: ignored")
	m.compiles("-- agent", "profile=network-client resources.cpus=1")
	m.compiles("-- ../bin/tool", "resources.cpus=2")
	m.compiles("-- /opt/tool", "profile=container")
	m.compiles("-- tool", "profile=container")
	t.Setenv("PATH", m.path("bin")+":"+os.Getenv("PATH"))
	m.compiles("-- tool", "resources.cpus=2")
	m.run("compile -- both").fails("one (~/.config/agentvm/profiles/one.toml:2) and two (~/.config/agentvm/profiles/two.yaml:1)")
	m.run("check").ok(`"both" is also claimed`)
	m.write(userDir+"profiles/My Agent.toml", "")
	m.run("compile -- agent").fails("profiles/My Agent.toml", "rename the file")
	m.must(os.Remove(m.path(userDir + "profiles/My Agent.toml")))
	m.run("compile --profile site -- both").ok("the profile is site, by --profile", "resources.cpus=3")

	m.write(userDir+"profiles/one.toml", "applies_to = ['agent'")
	m.run("compile -- agent").fails("cannot tell which profile claims", "one.toml:1")
	m.run("compile").ok("a profile cannot be used", "one.toml:1")
	m.run("profile list").fails("one.toml:1", "two.yaml")
	m.run("check").fails("one.toml:1: error")
}

func TestShownProfileIsAFileToCopy(t *testing.T) {
	m := newMachine(t, nil)
	t.Setenv("OPENAI_API_KEY", "made-up")
	values := func(profile string) (lines []string) {
		for line := range strings.Lines(m.run("explain --json --profile", profile).ok().stdout) {
			if strings.Contains(line, `"key"`) || strings.Contains(line, `"value"`) {
				lines = append(lines, line)
			}
		}
		return slices.Sorted(slices.Values(lines[2:])) // after the profile's name
	}
	for _, name := range strings.Fields("untrusted network-client ai-agent solitary desktop-app native-game container") {
		m.write(userDir+"profiles/copy.toml", m.run("profile show", name).ok("# ").raw)
		m.run("check", m.path(userDir+"profiles/copy.toml")).ok("!never match")
		got, want := values("copy"), values(name)
		if !slices.Equal(got, want) {
			t.Errorf("a copy of %s has %q, want %q", name, got, want)
		}
	}
	m.compiles("--profile solitary --env GITHUB_TOKEN=made-up", "profile=solitary secret.OPENAI_API_KEY=api.openai.com:443 $OPENAI_API_KEY=")
}

func TestInit(t *testing.T) {
	m := newMachine(t, nil)
	m.sh("git init -q .")
	m.cd("p/sub")
	m.run("init --dry-run").ok("[filesystem]")
	m.run("init --profile nonesuch").fails("unknown profile")
	m.run("init --profile ai-agent").ok("Wrote ~/p/agentvm.toml")
	m.run("init").fails("exists already")
	m.compiles("--yes", "profile=ai-agent ~/p:rw")
	m.run("check").ok("no mistakes")
}

func TestCheckFindsRulesThatNeverMatch(t *testing.T) {
	m := newMachine(t, map[string]string{
		"p/hidden/f":            "",
		userDir + "config.toml": "network.egress_allow = 'dropped.test'\nfilesystem.deny = '.env'",
		projectFile: `[network]
			profile = "none"
			egress_allow = ["a.b.test", "224.0.0.1", "fine.test", "@github"]
			egress_deny = [".b.test", "api.github.com"]
			[secrets.KEY]
			hosts = ["closed.test", "fine.test"]
			[filesystem]
			read = "hidden"
			deny = "hidden"`,
	})
	m.run("check").ok(
		`config.toml:1: warning: network.egress_allow "dropped.test" can never match: network none at ~/p/agentvm.toml:2 drops it`,
		`config.toml:2: warning: filesystem.deny "~/.config/agentvm/.env" is in none of the policy's mounts`,
		`agentvm.toml:3: warning: network.egress_allow "a.b.test" can never match: it is denied by .b.test`,
		`"224.0.0.1" can never match: the address is unroutable`, `"closed.test" can never match: a secret opens no egress`,
		`agentvm.toml:8: warning: filesystem.read "~/p/hidden" can never match`,
		"wait for `agentvm trust`", "!fine.test", "!github")
	m.write("draft.yaml", "applies_to: [x]\nimag: a\nports: [0]")
	m.run("check --json ../draft.yaml").fails(`"line": 2`, `did you mean \"image\"`, `"line": 3`, "errors: 2")
}

func TestExplainDestinations(t *testing.T) {
	m := newMachine(t, map[string]string{userDir + "config.toml": "groups.corp = ['.corp.test', '10.1.0.0/16']\nnetwork.egress_allow = ['@corp', '@github']"})
	for args, want := range map[string]string{
		"a.corp.test:443":                     "allowed: allowed by .corp.test (user ~/.config/agentvm/config.toml:2, in @corp)",
		"https://API.github.com/x":            "allowed",
		"a.corp.test:22":                      "blocked: no rule allows it",
		"--udp a.corp.test:443":               "blocked",
		"--address 10.2.0.1 a.corp.test":      "blocked: .corp.test does not reach a private address",
		"10.1.2.3:22":                         "allowed",
		"--trust collaborator 10.1.2.3:22":    "blocked: the policy allows it, but the collaborator tier's ceiling does not",
		"--address 10.1.2.3 unlisted.test:22": "blocked",
	} {
		m.run("explain " + args).ok(": " + want)
	}
	m.run("explain --inspect new.py").ok("new.py:443: blocked", "write ./new.py for a path")
	m.run("explain *.corp.test:443").fails("one host and one port")
}

func TestCompletion(t *testing.T) {
	m := newMachine(t, map[string]string{userDir + "profiles/mine.toml": ""})
	m.run("__complete compile --profile", "").ok("mine\n", "solitary\n")
	m.run("__complete compile --format", "").ok("kubernetes\n")
	m.run("completion bash").ok("__start_agentvm")
}
