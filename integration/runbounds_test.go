//go:build integration

package integration

import (
	"strings"
	"testing"
)

func TestARunStaysInItsProject(t *testing.T) {
	d := newDeveloper(t)
	d.onHost("git init -q inner; git init -q ../a").ok()
	inner := d.dir + "/inner"
	d.cwd = inner
	d.sh("rm .git/HEAD").ok()
	d.sh("test ! -e ../src/file").ok()
	running := d.only("idle").Name

	for _, d.cwd = range []string{d.dir, d.home + "/a"} {
		d.cli("allow", "api.test").fails("no sandbox is running for this project", running)
		d.cli("cp", ":/etc/hosts", "copied").fails("no sandbox is running for this project")
		if r := d.cli("audit"); strings.Contains(r.stdout, running) {
			t.Errorf("another project's log is shown: %s", r)
		}
	}
	d.cli("allow", "--save", "api.test").ok().has("Saved in")
	d.cwd = inner
	d.sh("curl -s api.test || echo closed").prints("closed")
	d.cli("audit").ok().has(running)
	d.cli("allow", "api.test").ok().has(running)

	const sets, reads = "\x1b]52;c;aGk=\a", "\x1b]52;c;?\a"
	d.write("inner/printed", sets+reads+"\x1b[1mend")
	if got := d.sh("cat printed").ok().stdout; got != sets+reads+"\x1b[1mend" {
		t.Errorf("a pipe got %q", got)
	}
	for command, wantSet := range map[string]bool{
		"agentvm run -- cat printed": false, "agentvm run -- sh -c 'cat printed >&2' > /dev/null": false, "agentvm run --clipboard -- cat printed": true,
	} {
		term := d.onTerminal("sh", "-c", command)
		term.await(t, "\x1b[1mend")
		must(t, term.cmd.Wait())
		if got := term.text(); strings.Contains(got, sets) != wantSet || strings.Contains(got, reads) {
			t.Errorf("%s: the terminal got %q", command, got)
		}
	}
}
