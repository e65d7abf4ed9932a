//go:build integration

package integration

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/creack/pty"

	"github.com/agentvm/agentvm/integration/world"
	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/runtime/node"
)

func TestRunCommand(t *testing.T) {
	asEither(t, func(t *testing.T, d *developer) {
		d.cli("run", "--dry-run", "--", "true").ok().has("my-app-", pulled, d.dir+" at "+d.dir+", writable")
		if all := d.sandboxes(); len(all) > 0 {
			t.Errorf("a dry run made %v", all)
		}

		if d.account != nil && w.Accelerator == node.TCG {
			must(t, os.Remove(node.DefaultPath))
			d.sh("true", "--image", "api.test/never-pulled").exits(125).says("KVM is not usable", d.home+"/.config/agentvm/node.toml")
			must(t, w.SetNodeConfig(""))
		}

		d.cwd += "/src"
		d.sh("pwd; cat file; echo made > ../new; echo remark >&2").says("remark\n", "profile untrusted, owner tier", "no network").prints(d.cwd, "one")
		d.onHost("test -O ../new; cat ../new").prints("made")
		first := d.bootID()
		d.cwd = d.dir
		if again := d.bootID(); again != first {
			t.Error("a second run in the project got another VM")
		}
		d.only("idle")

		d.sh("exit 42").exits(42)
		d.sh("kill -TERM $$").exits(143)
		d.cli("run", "--", "no-such-program").exits(127).says("no-such-program", "--image")
		d.cli("run", "clade").exits(125).says(`did you mean "claude"`)
		if r := d.sh("true", "--quiet").ok(); r.stderr != "" {
			t.Errorf("--quiet printed %q", r.stderr)
		}
		const size = 3 << 20
		if r := d.execute(world.Noise(size), "agentvm", "run", "--", "cat").ok(); world.Sum(strings.NewReader(r.stdout)) != world.Sum(world.Noise(size)) {
			t.Errorf("%d bytes came back changed", len(r.stdout))
		}
		d.onHost("agentvm run -- yes | head -n 1").prints("y")

		d.sh("sleep 600 & wait", "--timeout", "2s").exits(124).says("timed out")
		d.only("stopped")
	})
}

func TestRunReceipt(t *testing.T) {
	asEither(t, func(t *testing.T, d *developer) {
		const script = "curl -s https://other.test/ || true; mkdir -p .git/hooks; echo evil > .git/hooks/pre-push; curl -sS https://api.test/"
		r := d.sh(script, "--egress-allow", "api.test").says("egress by 1 rule", "write-back protection", "blocked other.test", "`agentvm allow --save other.test`", "pre-push", "`agentvm review`")
		r.prints("hello from api.test")
		d.cli("review").ok().has("pre-push")
		// An earlier run's refusals are not this one's.
		got := d.sh("curl -s https://git.test/", "--json").receipt()
		if len(got.Blocked) != 1 || !strings.HasPrefix(got.Blocked[0].Destination, "git.test") || len(got.Held) > 0 || got.Status == 0 ||
			got.Accelerator != w.Accelerator || got.Tier != policy.Owner {
			t.Errorf("the receipt is %+v", got)
		}
		d.cli("stop").ok()
		d.cli("allow", "--save", "other.test").ok()
		d.sh("curl -sS https://other.test/").prints("hello from other.test")
	})
}

func TestRunOnTerminal(t *testing.T) {
	d := newDeveloper(t)
	term := d.shell()
	term.enter(t, "tty; stty size\r", "31 101")
	must(t, pty.Setsize(term.File, &pty.Winsize{Rows: 50, Cols: 132}))
	term.enter(t, "until [ \"$(stty size)\" = '50 132' ]; do sleep 0.1; done; echo size$((1+1))\r", "size2")
	term.enter(t, "sh -c 'echo asleep$((1+1)); exec sleep 600'\r", "asleep2")
	term.enter(t, "\x03", "# ")
	term.enter(t, "echo status $?\r", "status 130")
	term.leave(t, 7)
	term.await(t, "profile untrusted")

	// The terminal is given back as it was, also to a run that is cut short.
	term = d.onTerminal("sh", "-c", `before=$(stty -g); agentvm run --timeout 1s -- sleep 600; [ "$before" = "$(stty -g)" ] && echo restored`)
	term.await(t, "restored")
	must(t, term.cmd.Wait())
}

func TestRunPassesSignalsOn(t *testing.T) {
	d := newDeveloper(t)
	d.onHost(`agentvm run -- sh -c 'trap "echo told; exit 3" TERM; touch ready; sleep 600 & wait' &
		for i in $(seq 1200); do [ -e ready ] || sleep 0.1; done; kill $!; wait $! || echo $?`).prints("told", "3")
}

func TestRunNotices(t *testing.T) {
	d := newDeveloper(t)
	d.write("~/bin/notify-send", "#!/bin/sh\nshift 3; echo \"$@\" >> \"$HOME/notices\"\n")
	d.onHost("chmod +x ~/bin/notify-send").ok()
	d.env = append(d.env, "PATH="+d.home+"/bin:"+os.Getenv("PATH"))
	d.configure("session.notify = ['desktop', 'bell']")
	d.sh("true").ok()
	d.sh("false").exits(1)
	term := d.onTerminal("agentvm", "run", "--", "sh", "-c", "curl -s https://api.test/; echo Continue?; read answer")
	eventually(t, "the run is said to wait", func() bool { return strings.Contains(d.onHost("cat ~/notices").stdout, "waits") })
	term.enter(t, "y\r", "blocked api.test")
	must(t, term.cmd.Wait())
	d.onHost("cat ~/notices").prints("my-app has ended", "my-app has failed", "my-app was blocked", "my-app waits for input", "my-app has ended")
	if rings := strings.Count(term.text(), "\a"); rings != 3 {
		t.Errorf("the bell rang %d times, want 3", rings)
	}
}

func TestRunLogsAsMuchAsIsAsked(t *testing.T) {
	d := newDeveloper(t)
	// Without a terminal there is no bell, which is worth only a debug line.
	const script = "setsid -w agentvm run --notify bell %s -- true 2>&1 | grep -c 'level=debug msg=.no bell' || true"
	d.onHost(fmt.Sprintf(script, "")).prints("0")
	d.onHost(fmt.Sprintf(script, "--log-level debug")).prints("1")
}

func TestRunHidesASubscriptionToken(t *testing.T) {
	d, token := newDeveloper(t), madeUpKey("sk-ant-oat01-")
	d.env = append(d.env, "CLAUDE_CODE_OAUTH_TOKEN="+token)
	model := serveSite(t, "api.anthropic.com")
	r := d.sh(`curl -sS -H "Authorization: Bearer $CLAUDE_CODE_OAUTH_TOKEN" https://api.anthropic.com/; env`, "--profile", "claude").ok()
	if strings.Contains(r.stdout, token) {
		t.Error("the sandbox has the token")
	}
	model.expect(t, "GET api.anthropic.com/ Authorization=Bearer "+token)
}

func TestRunEnvironments(t *testing.T) {
	asEither(t, func(t *testing.T, d *developer) {
		const where = `uname -r; [ -e /run/agentvm/inside ] && echo container || echo host; echo "$0" > where`
		release := strings.TrimSpace(d.onHost("uname -r").stdout)
		d.sh(where, "--environment", "runc", "--quiet").says("not isolated").prints(release, "container")
		d.onHost("test -O where; rm where").ok()
		d.sh(where, "--environment", "host").says("not isolated").prints(release, "host")
		d.onHost("rm where").ok()
		d.sh(where+"; git add where; git commit -qm where", "--environment", "worktree").says("not isolated", "1 new commit on the branch agentvm/run-").prints(release, "host")
		d.onHost("git status --porcelain; git log --format=%s --all").prints("where", "one")

		key := madeUpKey("sk-ant-")
		d.env = append(d.env, "ANTHROPIC_API_KEY="+key)
		model := serveSite(t, "api.anthropic.com")
		d.configure("profile = 'claude'\nnetwork.egress_allow = 'api.test'")
		d.sh(`curl -s https://api.test/ || echo closed; curl -sS -H "x-api-key: $ANTHROPIC_API_KEY" https://api.anthropic.com/`, "--environment", "solitary").
			prints("closed", "hello from api.anthropic.com")
		model.expect(t, "GET api.anthropic.com/ X-Api-Key="+key)
	})
}

func TestRunIsIsolatedUnlessItsUserSaysOtherwise(t *testing.T) {
	d := newDeveloper(t)
	d.write("agentvm.toml", "environment = 'host'")
	d.sh("touch ran", "--yes").exits(125).says("agentvm.toml:1", "not isolated")
	d.onHost("rm agentvm.toml; AGENTVM_ENVIRONMENT=host agentvm run -- touch ran").exits(125).says("AGENTVM_ENVIRONMENT")

	d.write("~/event.json", `{"sender": {"login": "stranger"}, "repository": {"full_name": "me/repo"},
		"pull_request": {"user": {"login": "stranger"}, "head": {"repo": {"full_name": "stranger/repo"}}}}`)
	fromFork := "--github-event=" + d.home + "/event.json"
	d.sh("touch ran", fromFork, "--environment", "runc").exits(125).says("untrusted run is refused")
	d.configure("environment = 'host'\nnetwork.egress_allow = 'api.test'")
	d.sh("true").says("not isolated").ok()
	d.sh("test -e /run/agentvm/inside; curl -s https://api.test/ || echo closed", fromFork).says("untrusted tier").prints("closed")

	d.configure("")
	must(t, w.SetNodeConfig("trust.collaborator.environment = 'runc'\ntrust.untrusted.environment = 'runc'"))
	d.sh("true", "--trust", "collaborator").says("not isolated (environment runc), collaborator tier").ok()
	d.sh("touch ran", fromFork).exits(125).says("untrusted run is refused")

	// Nothing falls back to less when no VM can be had.
	d.cli("stop", "--all").ok()
	must(t, w.SetNodeConfig("vm.qemu = '/nowhere'"))
	d.sh("touch ran", fromFork).exits(125).says("/nowhere")
	d.onHost("test ! -e ran").ok()
}
