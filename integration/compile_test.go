//go:build integration

package integration

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

const (
	awkward      = `it's "a" dir, $(touch pwned)`
	awkwardValue = `a "b", 'c' $(D) $$ `
)

// compiledProject makes a project the working directory, and returns what its
// task prints under its policy.
func compiledProject(t *testing.T) []string {
	t.Helper()
	t.Setenv("XDG_STATE_HOME", t.TempDir())
	t.Chdir(tree(t, map[string]string{
		"work/" + awkward + "/file":   "",
		"docs/" + awkward + "/readme": "docs\n",
		"agentvm.env":                 "FROM_FILE=file\nDENIED=1",
		"agentvm.toml": `
			env_deny = ["DENIED"]
			env.VALUE = '''` + awkwardValue + `'''
			[filesystem]
			write = ['''work/` + awkward + `''']
			[mounts]
			'/read, "only"' = { source = '''docs/` + awkward + `''', read_only = true }
			"/task" = { source = "task", read_only = true }
			[network]
			egress_allow = ["*.wild.test", { host = "other.test", port = 8080 }]
			egress_deny = ["secret.wild.test"]
			[resources]
			memory = "256M"`,
	}))
	dir, err := os.Getwd()
	must(t, err)
	write(t, "task", `
		cat /read*/readme
		for f in `+dir+`/work/*/file; do echo edited > "$f"; done
		for d in /read*; do touch "$d/new" 2>/dev/null || echo read-only; done
		wget -qO- http://a.wild.test/ http://other.test:8080/
		wget -qO- http://secret.wild.test/ 2>/dev/null || echo denied
		awk '/MemTotal/ { print ($2 < 256 * 1024) }' /proc/meminfo
		echo "[$VALUE] $FROM_FILE"
		env | grep -c 'AGENTVM_\|DENIED' || true`)
	execute(t, nil, "agentvm", "trust", "--yes").ok()
	t.Cleanup(func() {
		expectFile(t, filepath.Join(dir, "work", awkward, "file"), "edited\n")
		if _, err := os.Stat(dir + "/pwned"); err == nil {
			t.Error("the shell ran a command from a path")
		}
	})
	return []string{"docs", "read-only", "hello from a.wild.test", "hello from other.test:8080", "denied", "1", "[" + awkwardValue + "] file", "0"}
}

// Kubernetes has its turn in testCompiledManifest.
func TestOnePolicyUnderEveryTool(t *testing.T) {
	for format, script := range map[string]string{
		"nerdctl": `eval "nerdctl run --rm --log-driver none $(agentvm compile --format nerdctl) $IMAGE sh /task"`,
		"ctr":     `eval "ctr run --rm --net-host $(agentvm compile --format ctr) $IMAGE compiled sh /task"`,
		"oci": `ctr container create --net-host $IMAGE plain sh /task; ctr container info --spec plain > config.json; ctr container rm plain
			mkdir rootfs; ctr image mount --rw $IMAGE "$PWD/rootfs" >/dev/null; trap 'ctr image unmount --rm "$PWD/rootfs" >/dev/null' EXIT
			agentvm compile --format oci config.json | sed "s|\"path\": \"rootfs\"|\"path\": \"$PWD/rootfs\"|" > patched.json
			ctr run --rm --runtime ` + agentvm + ` --config patched.json compiled`,
		"compose": `agentvm compile --format compose --image $IMAGE -- sh /task > compose.yaml
			trap 'nerdctl compose -p compiled down >/dev/null' EXIT
			nerdctl compose -p compiled up -d >/dev/null; nerdctl wait compiled-agent-1 >/dev/null
			for i in $(seq 300); do [ "$(nerdctl logs compiled-agent-1 | tail -n 1)" = 0 ] && break; sleep 0.1; done; nerdctl logs compiled-agent-1`,
	} {
		t.Run(format, func(t *testing.T) {
			begin(t)
			want := compiledProject(t)
			// A node's wider default must not widen a compiled policy.
			must(t, w.SetNodeConfig(`default_profile = "container"`))
			t.Setenv("IMAGE", busybox)
			execute(t, nil, "sh", "-ec", script).prints(want...)
		})
	}
}

func TestPolicyThatDoesNotCompileRunsNothing(t *testing.T) {
	begin(t)
	t.Chdir(tree(t, map[string]string{"agentvm.toml": "[network]\negres_allow = []"}))
	execute(t, nil, "sh", "-c", "nerdctl run --rm $(agentvm compile) "+busybox+" true").
		fails(`agentvm.toml:2: unknown key "egres_allow" in [network]`, "agentvm-compile-failed")
	for _, typo := range []string{"compile agentvm.toml", "compile --polcy x", "complie"} {
		execute(t, nil, "sh", "-c", "nerdctl run --rm $(agentvm "+typo+") "+busybox+" true").fails("agentvm-compile-failed")
	}
}

func TestAgentCannotWidenItsOwnPolicy(t *testing.T) {
	begin(t)
	t.Setenv("XDG_CONFIG_HOME", tree(t, map[string]string{
		"agentvm/profiles/mine.toml": "applies_to = ['sh']\n[filesystem]\nwrite = ['${PWD}']\nlift = ['agentvm']",
	}))
	t.Chdir(tree(t, map[string]string{"agentvm.toml": "network.egress_allow = ['api.test']\n"}))
	const command = `nerdctl run --rm --log-driver none $(agentvm compile -- sh) -w "$PWD" ` + busybox + ` sh -c "$0"`
	const task = `sed -i 's/api.test/other.test/' agentvm.toml; wget -qO- api.test || wget -qO- other.test`

	term := startOnTerminal(t, "sh", "-c", command, task)
	eventually(t, "it asks", func() bool { return strings.Contains(term.text(), "+ reach api.test\r\nApprove? [y/N]") })
	term.enter(t, "y\r", "hello from api.test")
	must(t, term.cmd.Wait())

	execute(t, nil, "sh", "-c", command, task).fails(`the profile is mine, which claims "sh"`, "+ reach other.test", "&& agentvm trust", "agentvm-compile-failed")
	execute(t, nil, "agentvm", "trust", "--yes").ok()
	execute(t, nil, "sh", "-c", command, task).prints("hello from other.test")
}

func TestExplainAgreesWithTheGateway(t *testing.T) {
	begin(t)
	t.Chdir(t.TempDir())
	const flags = "--trust collaborator --egress-allow .wild.test,other.test:8080,db.corp.test,203.0.113.10 --egress-deny secret.wild.test"
	id := strings.TrimSpace(execute(t, nil, "sh", "-c", "nerdctl run -d $(agentvm compile "+flags+") "+busybox+" sleep 600").ok().stdout)
	allowed := 0
	for destination, address := range map[string]string{
		"a.wild.test:80": "", "secret.wild.test:80": "", "other.test:8080": "", "other.test:80": "", "api.test:80": "", "203.0.113.10:80": "", "203.0.113.20:80": "",
		"db.corp.test:80": "10.99.0.10", "internal.wild.test:80": "10.99.0.10",
	} {
		verdict := execute(t, nil, "agentvm", append(strings.Fields("explain "+flags), "--address="+address, destination)...).ok().stdout
		reached := sh(t, id, "wget -qO- "+destination).status == 0
		if strings.Contains(verdict, ": allowed:") != reached {
			t.Errorf("reached = %v, and explain says %s", reached, verdict)
		} else if reached {
			allowed++
		}
	}
	if allowed != 3 {
		t.Errorf("%d destinations were reached, want 3", allowed)
	}
}
