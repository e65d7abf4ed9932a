//go:build integration

package integration

import (
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"strings"
	"testing"

	"golang.org/x/crypto/ssh"

	"github.com/agentvm/agentvm/integration/world"
)

func TestRunOverSSH(t *testing.T) {
	asEither(t, func(t *testing.T, d *developer) {
		const own = "Host *\n  ForwardAgent yes\n"
		d.write("~/.ssh/config", own)
		d.cli("ssh-config").ok()
		d.cli("ssh-config").ok()
		first := d.bootID()
		// OpenSSH finds a user's config by /etc/passwd.
		config := "-F" + d.home + "/.ssh/config"
		d.execute(nil, "ssh", config, "my-app.agentvm", "cat /proc/sys/kernel/random/boot_id; pwd; exit 3").exits(3).has(first, d.dir)
		// This is how VS Code starts its server.
		d.execute(strings.NewReader("httpd -p 127.0.0.1:8000 -h src; echo started\n"), "ssh", config, "-T", "my-app.agentvm", "sh").prints("started")
		d.onHost(`head -c 3000000 /dev/urandom > ~/sent; cd; printf 'put sent\nget sent back\n' | sftp -q -b - ` + config + ` my-app.agentvm >&2
			cmp sent back; scp ` + config + ` my-app.agentvm:sent copied; cmp sent copied`).ok()

		listening := execute(t, nil, "ss", "-Hltn").stdout
		term := d.onTerminal("ssh", config, "my-app.agentvm")
		term.await(t, "# ")
		term.enter(t, "stty size\r", "31 101")
		if now := execute(t, nil, "ss", "-Hltn").stdout; now != listening {
			t.Errorf("a port was opened:\n%s", now)
		}
		d.only("busy")
		term.leave(t, 5)

		server := httptest.NewServer(http.HandlerFunc(world.Pages))
		defer server.Close()
		term = d.onTerminal("ssh", config, "-L18001:localhost:8000", "-D18002", "-R9000:"+server.Listener.Addr().String(), "my-app.agentvm")
		term.await(t, "# ")
		d.onHost("curl -sS http://127.0.0.1:18001/file; curl -sS --socks5-hostname 127.0.0.1:18002 http://localhost:8000/file").prints("one", "one")
		d.onHost("curl -sS --socks5-hostname 127.0.0.1:18002 http://api.test/").fails()
		term.enter(t, "curl -sS http://127.0.0.1:9000/\r", "hello from 127.0.0.1:9000")
		term.leave(t, 0)

		// It starts one that has stopped, from anywhere.
		d.cli("stop").ok()
		d.onHost("cd /; ssh " + config + " my-app.agentvm cat src/file").prints("one")
		d.cli("ssh-config", "--undo").ok()
		expectFile(t, d.home+"/.ssh/config", own)
	})
}

func TestRunLetsEditorsDownload(t *testing.T) {
	d := newDeveloper(t)
	for group, host := range map[string]string{"@vscode": "update.code.visualstudio.com", "@jetbrains": "download.jetbrains.com"} {
		t.Cleanup(w.Internet.Move(host, world.APIAddress))
		fetch := "curl -ks https://" + host + "/ || echo closed"
		d.sh(fetch).prints("closed")
		d.sh(fetch, "--egress-allow", group).prints("hello from " + host)
	}
}

func TestRunPublishesPorts(t *testing.T) {
	asEither(t, func(_ *testing.T, d *developer) {
		d.sh("httpd -p 127.0.0.1:3000 -h src; head -c 5000000 /dev/urandom > src/large").ok()
		d.cli("port", "3000", "18080:3000").ok().has("127.0.0.1:3000", "127.0.0.1:18080")
		d.onHost("curl -sS http://localhost:3000/file; curl -sS http://127.0.0.1:18080/large | cmp - src/large").prints("one")
		d.onHost("curl -sS http://" + world.NodeAddress + ":3000/file").fails("onnect")
		d.cli("port", "--close", "3000").prints("127.0.0.1:18080 leads to the sandbox's port 3000")
		d.onHost("curl -sS http://127.0.0.1:3000/file").fails("onnect")

		taken := httptest.NewServer(nil)
		defer taken.Close()
		d.cli("port", fmt.Sprint(taken.Listener.Addr().(*net.TCPAddr).Port, ":3000")).fails("address already in use")
		d.cli("stop").ok()
		d.onHost("curl -sS http://127.0.0.1:18080/file").fails("onnect")
		d.cli("port", "3000").fails("not running")
	})
}

func TestRunPushes(t *testing.T) {
	asEither(t, func(t *testing.T, d *developer) {
		served, token := t.TempDir(), madeUpKey("ghp_")
		onHost(t, served, "git init -q --bare -b main acme/app.git").ok()
		t.Cleanup(w.Internet.Host("github.com", forge(t, served, token)))
		d.configure("network.egress_allow = '@origin'")
		d.onHost("git remote add origin https://github.com/acme/app.git").ok()
		d.env = append(d.env, "GITHUB_TOKEN="+token)
		d.sh("git push -q origin main").fails("--secret GITHUB_TOKEN=github.com")
		if r := d.sh("git push -q origin main; env", "--secret", "GITHUB_TOKEN=github.com").ok(); strings.Contains(r.stdout, token) {
			t.Error("the sandbox has the token")
		}

		socket := d.home + "/agent"
		agent := d.command("ssh-agent", "-D", "-a", socket)
		startServer(t, exec.CommandContext(t.Context(), agent[0], agent[1:]...), socket)
		d.env = append(d.env, "SSH_AUTH_SOCK="+socket)
		key, _, _, _, err := ssh.ParseAuthorizedKey([]byte(d.onHost("ssh-keygen -qt ed25519 -N '' -f ~/key; ssh-add -q ~/key; cat ~/key.pub").ok().stdout))
		must(t, err)
		serveForgeOverSSH(t, served, key)
		const push = "git push -q git@github.com:acme/app.git main:over-ssh"
		d.sh(push).fails("--socket ssh-agent")
		d.sh(push, "--socket", "ssh-agent").ok()
		onHost(t, served, "git -C acme/app.git branch --format='%(refname:short) %(subject)'").prints("main one", "over-ssh one")

		// The origin that counts is the one that the user has seen.
		d.onHost("git remote set-url origin https://other.test/acme/app.git").ok()
		d.sh("curl -s https://other.test/ || echo closed").says("agentvm trust").prints("closed")
		d.cli("trust", "--yes").ok()
		d.sh("curl -s https://other.test/").prints("hello from other.test")
	})
}
