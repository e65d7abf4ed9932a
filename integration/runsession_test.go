//go:build integration

package integration

import (
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/agentvm/agentvm/integration/world"
)

func TestRunSessionsShareAVM(t *testing.T) {
	asEither(t, func(t *testing.T, d *developer) {
		d.configure("session.idle_timeout = '3s'")
		var starts sync.WaitGroup
		boots := make([]result, 3)
		for i := range boots {
			starts.Go(func() { boots[i] = d.sh("cat /proc/sys/kernel/random/boot_id") })
		}
		starts.Wait()
		if first := boots[0].ok().stdout; boots[1].ok().stdout != first || boots[2].ok().stdout != first {
			t.Errorf("runs that began together got several VMs: %s", boots)
		}

		// A second terminal needs none of the first one's flags.
		d.write("~/more.toml", "env.GREETING = 'hello'")
		d.env = append(d.env, "AGENTVM_NETWORK_EGRESS_DENY=other.test")
		term := d.shell("--egress-allow", "api.test,other.test", "--policy", d.home+"/more.toml")
		d.env = d.env[:len(d.env)-1]
		term.enter(t, "sleep 600 & sleep 6; echo awake$((1+1))\r", "awake2")
		d.sh("pidof sleep | wc -w; echo $GREETING; curl -sS https://api.test/; curl -s https://other.test/ || echo denied").prints("1", "hello", "hello from api.test", "denied")
		d.only("busy")
		d.cli("rm").fails("in use", "--force")
		term.leave(t, 0)
		eventually(t, "the idle sandbox has stopped", func() bool { return d.sandboxes()[0].Status == "stopped" })

		// Nor does a session that was killed keep it.
		term = d.shell()
		must(t, term.cmd.Process.Kill())
		_ = term.cmd.Wait()
		eventually(t, "the abandoned sandbox has stopped", func() bool { return d.sandboxes()[0].Status == "stopped" })
	})
}

func TestRunChangesASandbox(t *testing.T) {
	d := newDeveloper(t)
	d.configure("resources = { cpus = 1, memory = '1G' }\nnetwork.egress_allow = 'api.test'")
	term, first := d.shell(), d.bootID()
	const look = `nproc; awk '/MemTotal/ { print int($2 / 1048576 + 0.5) }' /proc/meminfo; curl -s https://api.test/ || true; curl -s https://other.test/ || true`
	d.sh(look).prints("1", "1", "hello from api.test")
	term.enter(t, "httpd -p 127.0.0.1:8000 -h src; echo up$((1+1))\r", "up2")

	const larger = "ports = '18000:8000'\nresources = { cpus = 2, memory = '3G' }\nnetwork.egress_allow = 'other.test'\n"
	d.configure(larger)
	d.sh(look).says("127.0.0.1:18000").prints("2", "3", "hello from other.test")
	d.onHost("curl -sS http://127.0.0.1:18000/file").prints("one")

	// Without a terminal, and with no more than Enter in one, a new VM waits.
	d.configure(larger + "env.NEW = 'yes'")
	d.sh("echo ${NEW:-no}").says("keeps its old variables").prints("no")
	asked := d.onTerminal("agentvm", "run", "--", "sh", "-c", "echo new=${NEW:-no}")
	asked.await(t, "Do that now? [y/N]")
	asked.enter(t, "\r", "new=no")
	must(t, asked.cmd.Wait())
	if d.bootID() != first {
		t.Error("the VM was replaced under a session")
	}
	d.sh("touch ran", "--deny", "**/*.pem").exits(125).says("lacks filesystem.deny", "--worktree")
	asked = d.onTerminal("agentvm", "run", "--", "sh", "-c", "echo new=${NEW:-no}")
	asked.await(t, "Do that now? [y/N]")
	asked.enter(t, "y\r", "new=yes")
	must(t, asked.cmd.Wait())
	if term.cmd.Wait() == nil {
		t.Error("the session that was ended reported success")
	}

	// With nobody in it, there is nothing to ask.
	d.configure("")
	d.sh("echo ${NEW:-no}; curl -s https://other.test/ || echo closed").prints("no", "closed")
	d.onHost("curl -sS http://127.0.0.1:18000/file").fails("onnect")
}

// A sandbox that began with no egress at all can be given some.
func TestRunOpensAClosedSandbox(t *testing.T) {
	d := newDeveloper(t)
	first := d.bootID()
	d.sh("curl -sS https://api.test/", "--egress-allow", "api.test").prints("hello from api.test")
	d.sh("curl -s https://api.test/ || echo closed").prints("closed")
	if d.bootID() != first {
		t.Error("a change of egress replaced the VM")
	}
}

func TestRunKeepsTheHome(t *testing.T) {
	asEither(t, func(t *testing.T, d *developer) {
		const look = "cat ~/note /scratch 2>/dev/null || true"
		d.sh("echo home > ~/note; mkdir -p ~/go/mod; chmod 500 ~/go; echo root > /scratch").ok()
		d.cli("stop").ok()
		d.sh(look).prints("home", "root")
		d.serveImages(func(string, string) world.ImageSpec {
			return world.ImageSpec{Files: map[string]string{"/release": "newer\n"}}
		})
		d.sh(look+"; cat /release", "--rebuild").prints("home", "newer")

		d.cli("prune").ok().has("Nothing")
		d.cli("stop").ok()
		d.onHost("sleep 2; agentvm prune --older-than 1s --dry-run").ok().has("Would remove the sandbox", pulled)
		d.only("stopped")
		d.cli("prune", "--older-than", "1s").ok().has("Removed the sandbox", "Removed the image "+pulled)
		home := d.only("removed").Home
		d.sh(look).prints("home")
		d.cli("rm").ok()
		expectFile(t, home+"/note", "home\n")

		d.cli("home", "reset").fails("--yes")
		d.cli("home", "reset", "--yes").ok()
		d.sh(look + "; echo empty").prints("empty")
	})
}

func TestRunPrunesAfterThirtyDays(t *testing.T) {
	d := newDeveloper(t)
	d.sh("echo home > ~/note").ok()
	d.cli("stop").ok()
	old := d.only("stopped")
	age := func(days int) {
		then := time.Now().AddDate(0, 0, -days).UTC().Format(time.RFC3339)
		d.onHost(`cd ~/.local/state/agentvm; sed -i 's/"used": "[^"]*"/"used": "` + then + `"/' sandboxes/` + old.Name + ".json; touch -d " + then + " pruned").ok()
	}
	d.onHost("mkdir ~/other").ok()
	d.cwd = d.home + "/other"
	for _, c := range []struct {
		days int
		want string
	}{{29, "stopped"}, {31, "removed"}} {
		age(c.days)
		d.sh("pwd").prints(d.cwd)
		if got := d.sandboxes()[0]; got.Status != c.want {
			t.Errorf("after %d days: %+v", c.days, got)
		}
	}
	expectFile(t, old.Home+"/note", "home\n")
}

func TestRunFurnishesTheSandbox(t *testing.T) {
	d := newDeveloper(t)
	d.write("~/dotfiles/vimrc", "set number\n")
	d.configure("home.'.vimrc' = '~/dotfiles/vimrc'")
	d.write("agentvm.toml", "hooks.start = ['echo started >> ~/starts', 'test -e /run/agentvm/inside']")
	d.sh("true").exits(125).says("echo started", "not approved")
	d.sh("cat ~/.vimrc ~/starts; git config user.name; echo mine >> ~/.vimrc", "--yes").prints("set number", "started", `Dev "D" Eloper`)
	d.cli("stop").ok()
	d.sh("cat ~/.vimrc ~/starts").prints("set number", "mine", "started", "started")
	d.write("~/dotfiles/vimrc", "set list\n")
	d.sh("cat ~/.vimrc; git config user.name || echo nobody", "--copy-settings=false").prints("set list", "nobody")

	d.write("agentvm.toml", `hooks.start = 'printf "\033[2Jbroken\n"; exit 3'`)
	if r := d.sh("touch ran", "--yes", "--quiet").exits(125).says("broken", "exit status 3"); strings.Contains(r.stderr, "\x1b") {
		t.Errorf("a hook's output reached the terminal as it was: %q", r.stderr)
	}
	d.only("stopped")

	d.write("agentvm.toml", "hooks.start = 'touch hanging; sleep 600'")
	d.onHost("agentvm run --yes -- true & for i in $(seq 1200); do [ -e hanging ] || sleep 0.1; done; agentvm stop -q; wait $! || echo $?").prints("125")

	d.write("agentvm.toml", "home.stolen = '~/dotfiles'")
	d.sh("true", "--yes", "--trust", "collaborator").exits(125).says("outside the checkout")
}
