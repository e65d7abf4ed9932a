//go:build integration

package integration

import (
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/integration/world"
)

func TestCopy(t *testing.T) {
	begin(t)
	dir := tree(t, map[string]string{"tree/a": "a\n", "tree/sub/b": "b\n", "project/.keep": "", "secret": "the host's\n", "victim/.keep": "", "single": "old\n"})
	t.Chdir(dir)
	must(t, os.Symlink("sub/b", "tree/link"))
	must(t, unix.Chmod("tree/a", 0o4755))
	must(t, unix.Mkfifo("tree/fifo", 0o644))
	execute(t, world.Noise(3<<20), "dd", "of=tree/large").ok()
	id := box(t, agentvm, "--name", "agent", "-u", "33:33", "--tmpfs", "/scratch:mode=1777", "-v", dir+"/project:/src", "-v", dir+"/single:/single", "-v", dir+"/tree:/ro:ro", busybox)
	root := func(script string) result { return nerdctl(t, "exec", "-u", "0", id, "sh", "-ec", script) }

	// A tmpfs exists only in the guest.
	if r := cli(t, "cp", "tree", "agent:/scratch").ok(); r.stderr != "agentvm: skipped \"fifo\"\n" {
		t.Errorf("the FIFO is not mentioned: %s", r)
	}
	cli(t, "cp", "tree/sub/.", "agent:scratch/contents").ok()
	cli(t, "cp", "tree/a", ":/single").ok()
	expectFile(t, "single", "a\n")
	cli(t, "cp", "tree/a", "agent:/scratch/absent/").fails("the source is no directory")
	cli(t, "cp", "tree/large", "agent:/ro").fails("read-only file system")
	cli(t, "cp", "absent", "agent:/scratch").fails("copy absent to", "no such file")
	cli(t, "cp", "tree", "victim").fails("exactly one of the two")
	root(`cd /scratch; stat -c '%n %a %u:%g' tree/a tree/sub contents/b; cat tree/link
		chmod 6755 tree/a; mknod tree/null c 1 3
		ln -s `+dir+`/secret to-secret; ln -s `+dir+` to-host; ln -s `+dir+`/victim /src/planted; mkdir /src/tree; ln -s `+dir+`/secret /src/tree/a
		rm -r /bin`).prints("tree/a 755 33:33", "tree/sub 755 33:33", "contents/b 644 33:33", "b")

	// From here on the container has no program at all.
	cli(t, "cp", "agent:/scratch/tree", "back").ok()
	execute(t, nil, "sh", "-c", `cmp tree/large back/large && find back -printf '%p %y %m %U\n' | sort`).prints(
		"back d 755 0", "back/a f 755 0", "back/large f 644 0", "back/link l 777 0", "back/sub d 755 0", "back/sub/b f 644 0")
	cli(t, "cp", "agent:/scratch/tree/sub/b", ".").ok()
	expectFile(t, "b", "b\n")
	cli(t, "cp", "agent:/absent", ".").fails("in the sandbox: no such file")
	cli(t, "cp", "--max-mib", "1", "agent:/scratch/tree", "partial").fails(`"large": the copy is too large; raise --max-mib`)

	// The guest's links mean the guest's files, and those that it left on the host are not followed.
	cli(t, "cp", "agent:/scratch/to-host/secret", "stolen").fails("no such file")
	cli(t, "cp", "tree/a", "agent:/scratch/to-host/victim/a").fails("no such file")
	cli(t, "cp", "tree/a", "agent:/scratch/to-secret").ok()
	cli(t, "cp", "agent:/scratch/tree", "project/planted").fails("is a link that the sandbox could have made")
	cli(t, "cp", "project/planted/", "agent:/scratch").fails("is a link that the sandbox could have made")
	cli(t, "cp", "agent:/scratch/tree/.", "project").fails("would get round `agentvm review`")
	cli(t, "cp", "agent:/scratch/to-host", "link").fails("it is a link to")
	cli(t, "cp", "agent:/scratch", "all").ok()
	execute(t, nil, "find", "all", "-type", "l").prints("all/tree/link")
	cli(t, "cp", "tree/large", ":/single").ok()
	cli(t, "cp", "single", ":/single").ok()
	execute(t, nil, "cmp", "single", "tree/large").ok()
	cli(t, "cp", "agent:/scratch/tree", "project").ok()
	expectFile(t, "project/tree/a", "a\n")
	expectFile(t, "secret", "the host's\n")
	execute(t, nil, "ls", "-A", "victim").prints(".keep")
}
