//go:build integration

package integration

import (
	"fmt"
	"strings"
	"testing"
)

// outlastCache is longer than the guest caches a directory's name.
const outlastCache = "; sleep 1.1"

func TestMountsInTheProjectHoldWhenTheHostReplacesTheirMountPoints(t *testing.T) {
	asEither(t, func(_ *testing.T, d *developer) {
		const remake = `mkdir -p .venv web/deps; echo host | tee .venv/file web/deps/file web/single`
		d.onHost(`mkdir ~/venv ~/deps; : > ~/single; ` + remake).ok()
		flags := []string{"--mount", d.dir + "/.venv=" + d.home + "/venv", "--mount", d.dir + "/web/deps=" + d.home + "/deps", "--mount", d.dir + "/web/single=" + d.home + "/single"}
		const id = "cat /proc/sys/kernel/random/boot_id"
		first := d.sh(id, flags...).ok().stdout
		for i, script := range []string{"rm -r .venv web", "rm -r .venv web; " + remake, "mv .venv old-venv; mv web old-web; " + remake} {
			d.onHost("[ -e web ] || { " + remake + "; }; " + script + outlastCache).ok()
			d.sh(fmt.Sprintf("ls -R > /dev/null; echo %d | tee .venv/file web/deps/file web/single > web/own; %s", i, id), flags...).prints(strings.TrimSpace(first))
			d.onHost("cat ~/venv/file ~/deps/file ~/single web/own | uniq").prints(fmt.Sprint(i))
			if i > 0 {
				d.onHost("cat .venv/file web/deps/file web/single | uniq").prints("host")
			} else {
				d.onHost("rm -r web").ok()
			}
		}
	})
}

// A watcher has the host's changes replayed in the guest's kernel.
func TestMountsInAWatchedVolumeHold(t *testing.T) {
	begin(t)
	importFileTools(t)
	dir, inner, logs := tree(t, map[string]string{"web/deps/file": "host\n"}), tree(t, map[string]string{"file": "inner\n"}), tree(t, nil)
	id := box(t, agentvm, "-v", dir+":/v", "-v", inner+":/v/web/deps", "--tmpfs", "/v/tmp", "-v", logs+":/logs", fileTools)
	sh(t, id, "echo tmpfs > /v/tmp/file").ok()
	watch(t, id, logs, "events", "-r /v")
	for i, script := range []string{"rm -r web/deps tmp; mkdir web/deps tmp", "mv web old; mv tmp old; mkdir -p web/deps", "rm -r web"} {
		mark := fmt.Sprint("mark", i)
		eventually(t, "the watcher hears of the host's changes", func() bool {
			onHost(t, dir, script+"; touch "+mark).ok()
			script = "true"
			return onHost(t, logs, "grep -q "+mark+" events").status == 0
		})
		sh(t, id, "sleep 1.1; cat /v/web/deps/file /v/tmp/file").prints("inner", "tmpfs")
	}
}

func TestARunGetsTheSourcesThatTheHostHasNow(t *testing.T) {
	d := newDeveloper(t)
	d.onHost("mkdir ~/data; echo old | tee ~/data/file ~/single").ok()
	flags := []string{"--mount", "/data=" + d.home + "/data", "--mount", "/single=" + d.home + "/single"}
	const read = "cat src/file /data/file /single"
	const remakeProject = `cd ..; cp -a "My App" copy; rm -r "My App"; mv copy "My App"; echo new > "My App/src/file"`
	d.sh(read, flags...).prints("one", "old", "old")
	d.onHost("echo new > ~/draft; mv ~/draft ~/single").ok()
	d.sh(read, flags...).prints("one", "old", "new")
	d.onHost("rm -r ~/data; mkdir ~/data; echo new > ~/data/file").ok()
	d.sh(read, flags...).prints("one", "new", "new")
	d.onHost(remakeProject).ok()
	d.sh(read, flags...).prints("new", "new", "new")

	shell := d.shell(flags...)
	d.onHost(remakeProject).ok()
	d.sh(read, flags...).fails(d.dir + " has been replaced since the sandbox started")
	shell.leave(t, 0)
	d.sh(read, flags...).prints("new", "new", "new")
}
