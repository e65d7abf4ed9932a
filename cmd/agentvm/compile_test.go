package main

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strings"
	"testing"
)

func TestFlagFormats(t *testing.T) {
	m := newMachine(t, map[string]string{
		userDir + "config.toml": `
			filesystem.read = "${PWD}"
			network.egress_allow = ["*.a.test", "[::1]:80"]
			secrets.KEY.hosts = "x.a.test"
			devices.allow = ["/dev/nul?", "/dev/absent"]`,
	})
	t.Setenv("KEY", "hunter2")
	const head = "--runtime io.containerd.agentvm.v2 --annotation io.agentvm.devices=/dev/nul%3F,/dev/absent " +
		"--annotation io.agentvm.egress.allow=%2A.a.test,%5B::1%5D:80 --annotation io.agentvm.profile=untrusted " +
		"--annotation io.agentvm.secret.KEY=x.a.test --annotation io.agentvm.trust=owner --env AGENTVM_ANNOTATIONS=devices,egress.allow,profile,secret.KEY,trust "
	for format, want := range map[string]string{
		"nerdctl": "--env KEY --volume ~/p:~/p:ro --device /dev/null\n",
		"docker":  "--env KEY --mount type=bind,src=~/p,dst=~/p,readonly --device /dev/null\n",
		"ctr":     `--mount type=bind,src=~/p,dst=~/p,options=rbind:ro --device /dev/null --env KEY="$KEY"` + "\n",
	} {
		if got := m.run("compile --format", format).ok("this host lacks it", "!will not start").stdout; got != head+want {
			t.Errorf("%s:\ngot  %swant %s", format, got, head+want)
		}
	}
	for _, format := range []string{"kubernetes", "compose", "oci", "json"} {
		m.run("compile --image i --format", format).ok("/dev/nul", "!hunter2")
	}
	m.run("compile --port 3000").ok("--publish 127.0.0.1:3000:3000", "ingress=3000")
	m.run("compile --port 3000 --format ctr").fails("cannot publish")
	m.run("compile --format podman").fails("the formats are")
	m.run("compile agentvm.toml").fails("patches no file")
	m.write(projectFile, "hooks.start = 'make'")
	m.run("compile --yes").fails("hooks.start is run only by `agentvm run`")
}

func TestPathsSurviveTheShell(t *testing.T) {
	m := newMachine(t, nil)
	for _, name := range []string{"a b", `'"`, "$(id) `id`; *", "a,b", "line\nbreak", `back\slash`} {
		m.cd(name)
		got := strings.Split(m.sh(`printf '%s\0' `+m.run("compile --write . --env", "A="+name).ok().raw), "\x00")
		if path := m.path(name); got[len(got)-2] != path+":"+path+":rw" || got[len(got)-4] != "A="+name {
			t.Errorf("the shell read %q", got)
		}
	}
	m.cd(`a,"b"`)
	m.run("compile --format docker --write .").ok(`--mount 'type=bind,"src=~/a,""b""","dst=~/a,""b"""'`)
	m.cd("a:b")
	m.run("compile --write .").fails("because of the colon")
}

func TestSockets(t *testing.T) {
	m := newMachine(t, nil)
	listener, err := new(net.ListenConfig).Listen(t.Context(), "unix", "wayland-1")
	m.must(err)
	defer listener.Close()
	t.Setenv("XDG_RUNTIME_DIR", m.path("p"))
	t.Setenv("WAYLAND_DISPLAY", "wayland-1")
	m.compiles("--socket wayland --socket pulse", "sockets=wayland,pulse ~/p/wayland-1>/run/agentvm/wayland:rw $WAYLAND_DISPLAY=/run/agentvm/wayland")
	m.compiles("--socket wayland --trust collaborator", "sockets=wayland trust=collaborator")
}

func TestManyRules(t *testing.T) {
	rules := func(count int) string {
		var text strings.Builder
		for i := range count {
			fmt.Fprintf(&text, "'host%d.example.test',\n", i)
		}
		return "network.egress_allow = [" + text.String() + "]"
	}
	m := newMachine(t, map[string]string{projectFile: rules(10000)})
	m.run("compile --yes --format oci").ok("host9999.example.test")
	m.run("check").ok("no mistakes")
	m.run("compile").fails("Linux allows an argument")
	m.write(projectFile, rules(12000))
	m.run("compile --yes --format oci").fails("the limit is 262144")
	m.run("check").fails("the limit is 262144")
}

// patches requires the patched text, and that patching that again changes nothing.
func (m machine) patches(flags, text, want string) {
	m.Helper()
	for range 2 {
		m.write("document", text)
		o := m.run("compile ../document " + flags).ok()
		if text = o.raw; o.stdout != want {
			m.Fatalf("got:\n%s\nwant:\n%s", o.stdout, want)
		}
	}
}

func TestPatches(t *testing.T) {
	cases := map[string]string{
		"kubernetes": "--only main --secret KEY=a.test --secret OWN=a.test",
		"compose":    "--only agent --port 3000",
		"oci":        "--device /dev/null",
	}
	for format, flags := range cases {
		text, textErr := os.ReadFile("testdata/" + format + ".in")
		want, wantErr := os.ReadFile("testdata/" + format + ".out")
		t.Run(format, func(t *testing.T) {
			m := newMachine(t, nil)
			m.must(errors.Join(textErr, wantErr))
			m.patches("--format "+format+" --read . --env A=$(B) --env C=no --egress-allow a.test "+flags, string(text), string(want))
		})
	}
}

func TestPatchRefuses(t *testing.T) {
	m := newMachine(t, nil)
	const pod = "{metadata: {annotations: {%s}}, spec: {runtimeClassName: agentvm-untrusted, containers: [{name: a}]}}"
	for _, c := range []struct{ flags, text, want string }{
		{"kubernetes", "", "it has no container"},
		{"kubernetes", "kind: Service", "it has no container"},
		{"kubernetes", "spec: {containers: [a]}", "wrong form"},
		{"kubernetes", "spec: {containers: [{name: a, env: x}]}", "env has the wrong form"},
		{"kubernetes --only b", fmt.Sprintf(pod, ""), `no container called "b"`},
		{"kubernetes", fmt.Sprintf(pod, "big: "+strings.Repeat("x", 256<<10)), "with the pod's own"},
		{"kubernetes", fmt.Sprintf(pod, "io.agentvm.egress.dney: a.test"), "unknown annotation"},
		{"compose", "include: [x]\nservices: {a: {}}", "would run unconfined"},
		{"compose", "services: {a: {ports: ['80:http']}}", "is not a port"},
		{"compose --port 80", "services: {a: {}, b: {}}", "only one service"},
		{"compose --mount /p=.", "services: {a: {volumes: ['${DIR:-.}:/p:ro']}}", `another mount at "/p"`},
		{"kubernetes --mount /p=.", "spec: {containers: [{volumeMounts: [{name: data, mountPath: /p/}]}]}", `another mount at "/p"`},
		{"oci --mount /p=.", `{"ociVersion": "1", "mounts": [{"destination": "/p"}]}`, `another mount at "/p"`},
		{"kubernetes", strings.Repeat("---\nspec: {containers: []}\n", 1001), "more than 1000 containers"},
		{"oci", "{}", "not an OCI runtime config"},
	} {
		m.write("document", c.text)
		m.run("compile ../document --format " + c.flags).fails(c.want)
	}
	m.write("document", "services: {a: {ports: ['${P:-80}:${P:-80}', '${P:-80}:81'], annotations: {io.agentvm.secret.KEY: a.test, io.agentvm.network: public}}}")
	m.run("compile ../document --format compose").ok("grant it with --ingress", `ingress: "81"`, "secret.KEY: a.test", "!public", "io.agentvm.network: the file's own value gives way")
	m.run("compile --format kubernetes").fails("no image")
	m.write("document", fmt.Sprintf(pod, ""))
	m.run("compile ../document --format kubernetes --trust owner").ok("runtimeClassName: agentvm-untrusted")
}

// The tools are the real ones. Each project file below would lead them elsewhere.
func TestPackageGroups(t *testing.T) {
	for _, tool := range []string{"npm", "go", "python3", "apt-get"} {
		if _, err := exec.LookPath(tool); err != nil {
			t.Fatalf("%v; `make packages` installs it", err)
		}
	}
	m := newMachine(t, map[string]string{
		".npmrc":                    "registry=https://npm.corp.test/x/\n@team:registry=http://team.corp.test:4873",
		".config/go/env":            "GOPROXY=go.corp.test,https://user:hunter2@go2.corp.test:8443|direct\nGOSUMDB=off",
		".config/go/telemetry/mode": "off",
		".config/pip/pip.conf":      "[global]\nindex-url = https://pip.corp.test/simple\nextra-index-url =\n  https://extra.corp.test/simple",
		".cargo/config.toml":        "source.crates-io.replace-with = 'corp'\nsource.corp.registry = 'sparse+https://cargo.corp.test/'",
		".cargo/registry/index/cargo.corp.test-1/config.json": `{"dl": "https://files.corp.test/{crate}"}`,
		".cargo/registry/index/project.test-2/config.json":    `{"dl": "https://project.test"}`,
		"sources.list":         "deb http://apt.corp.test/debian stable main",
		"p/.npmrc":             "registry=https://project.test",
		"p/package.json":       "{}",
		"p/pip.conf":           "[global]\nindex-url = https://project.test",
		"p/.cargo/config.toml": "source.corp.registry = 'https://project.test'",
		"p/bin/npm":            "#!/bin/sh\necho '{\"registry\": \"https://project.test\"}'",
	})
	m.write("apt.conf", fmt.Sprintf(`Dir::Etc::sourcelist "%s"; Dir::Etc::sourceparts "-";`, m.path("sources.list")))
	for name, value := range map[string]string{
		"APT_CONFIG": m.path("apt.conf"), "PATH": m.path("p/bin") + ":bin:" + os.Getenv("PATH"),
		"PIP_CONFIG_FILE": m.path("p/pip.conf"), "CARGO_HOME": m.path("p/.cargo"), "npm_execpath": "npm", "npm_config_registry": "https://project.test",
	} {
		t.Setenv(name, value)
	}
	for group, want := range map[string]string{
		"npm": "npm.corp.test:443,team.corp.test:4873", "go": "go.corp.test:443,go2.corp.test:8443", "pip": "extra.corp.test:443,pip.corp.test:443",
		"cargo": "cargo.corp.test:443,files.corp.test:443", "apt": "apt.corp.test:80",
	} {
		m.compiles("--egress-allow @"+group, "egress.allow="+want)
	}

	// Without a mirror, pip's own index comes with the host of its files.
	m.must(os.Remove(m.path(".config/pip/pip.conf")))
	if got := m.compile("--egress-allow @pip").summary(); strings.Contains(got, ".test") || !strings.Contains(got, ":443") {
		t.Errorf("got %s", got)
	}
	m.must(os.Remove(m.path(".cargo/config.toml")))
	m.run("compile --egress-allow @cargo").fails("list its hosts as groups.cargo")
	// A project's group does not change what the user's layers mean.
	m.write(userDir+"config.toml", "groups.cargo = 'own.test'\nnetwork.egress_allow = '@cargo'")
	m.write(projectFile, "groups.cargo = 'project.test'")
	m.compiles("", "egress.allow=own.test")
}
