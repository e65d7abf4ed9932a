//go:build integration

package integration

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func onlyMatch(t *testing.T, pattern string) string {
	t.Helper()
	found, err := filepath.Glob(pattern)
	if err != nil || len(found) != 1 {
		t.Fatalf("%s matches %q, %v", pattern, found, err)
	}
	return found[0]
}

func TestHeldChangesOutlastAFullDiskAndADamagedRecord(t *testing.T) {
	begin(t)
	store, first, second := tree(t, nil), tree(t, nil), tree(t, nil)
	must(t, unix.Mount("tmpfs", store, "tmpfs", 0, "size=1m"))
	t.Cleanup(func() { must(t, unix.Unmount(store, unix.MNT_DETACH)) })
	must(t, w.SetNodeConfig(fmt.Sprintf("held.dir = %q", store)))
	in := func(dir, script string) result {
		return run(t, "-v", dir+":/src", "-w", "/src", annotation("profile", "ai-agent"), busybox, "sh", "-ec", script)
	}

	_ = os.WriteFile(store+"/filler", make([]byte, 2<<20), 0o600) // as much as fits
	in(first, "true").fails("held.dir", "no space left")
	cli(t, "review", "--all").prints("Nothing is held.")
	must(t, os.Remove(store+"/filler"))
	in(first, "echo first > .envrc").ok()

	// The last release left an empty one.
	record := onlyMatch(t, store+"/*/project.json")
	write(t, record, "")
	in(second, "echo second > .envrc").ok()
	cli(t, "review", "--all", second).ok().says(record + " is damaged").has("+second")
	expectHeld(t, first, ".envrc")
	in(first, "cat .envrc").prints("first")
	if r := cli(t, "review", "--all", "--apply", "all", second).ok(); r.stderr != "" {
		t.Error(r)
	}
	expectFile(t, first+"/.envrc", "first\n")
}

func TestKillingReviewLeavesNoDraft(t *testing.T) {
	begin(t)
	const count = 30
	files := map[string]string{}
	for i := range count {
		files[fmt.Sprintf(".github/workflows/%02d.yml", i)] = "old\n"
	}
	dir := tree(t, files)
	// Drafts can wait outside the project only on its own mount.
	must(t, w.SetNodeConfig(fmt.Sprintf("held.dir = %q", tree(t, nil))))
	run(t, "-v", dir+":/src", annotation("profile", "ai-agent"), busybox, "sh", "-ec", `for f in /src/.github/workflows/*; do seq 30000 > $f; done`).ok()
	watch, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	must(t, err)
	defer unix.Close(watch)
	_, err = unix.InotifyAddWatch(watch, dir+"/.github/workflows", unix.IN_CREATE|unix.IN_MOVED_TO)
	must(t, err)

	// Each kill comes as soon as any name appears.
	for events, kills := make([]byte, 64<<10), 0; kills < 10 && len(heldIn(t, dir)) > 0; kills++ {
		_, _ = unix.Read(watch, events) // those of the last round
		review := exec.CommandContext(t.Context(), "agentvm", "review", "--apply", "all", dir)
		must(t, review.Start())
		for ready := 0; ready <= 0; {
			if ready, err = unix.Poll([]unix.PollFd{{Fd: int32(watch), Events: unix.POLLIN}}, 60_000); err == nil && ready == 0 {
				t.Fatal("review applies nothing")
			}
		}
		_ = review.Process.Kill() // it may have finished
		_ = review.Wait()
		onHost(t, dir, `find . -type f | wc -l; for f in .github/workflows/*; do tail -n 1 $f | grep -vx -e old -e 30000 || true; done`).prints(fmt.Sprint(count))
	}
	cli(t, "review", "--apply", "all", dir).ok()
	onHost(t, dir, "tail -qn 1 .github/workflows/* | uniq").prints("30000")
}

func TestDamagedRecordsBlockNoCommand(t *testing.T) {
	asEither(t, func(t *testing.T, d *developer) {
		d.sh("echo kept > ~/file").ok()
		name := d.only("idle").Name
		record := onlyMatch(t, d.home+"/.local/state/agentvm/sandboxes/*.json")
		d.write("~"+strings.TrimPrefix(record, d.home), "")
		for _, command := range []string{"ls", "prune"} {
			d.cli(command).ok().says(record + " is damaged")
		}
		d.cli("stop", "--all").ok().has("Stopped " + name)
		d.sh("cat ~/file").ok().says("is written again").prints("kept")
		d.only("idle")
	})
}

// The file server refuses a guest the names of the host's drafts, and the copier runs in the guest.
func TestCopyReplacesFilesInAGuardedProject(t *testing.T) {
	begin(t)
	dir, source := tree(t, map[string]string{"file": "old\n", ".envrc": "old\n"}), tree(t, map[string]string{"file": "new\n", ".envrc": "new\n"})
	must(t, os.Symlink("file", source+"/link"))
	id := box(t, agentvm, "-v", dir+":/src", annotation("profile", "ai-agent"), busybox)
	cli(t, "cp", source+"/.", id+":/src").ok()
	onHost(t, dir, "LC_ALL=C ls -A; cat link .envrc").prints(".envrc", "file", "link", "new", "old")
	expectHeld(t, dir, ".envrc")
}

func TestSSHIsNotPointedAtAFileThatWasNeverWritten(t *testing.T) {
	d := newDeveloper(t)
	d.write("~/.ssh/config", "Host mine\n")
	d.cli("ssh-config").ok()
	file := strings.Split(d.onHost("cat ~/.ssh/config").ok().stdout, `"`)[1]
	d.cli("ssh-config", "--undo").ok()
	must(t, os.Mkdir(file, 0o700)) // no file can replace it
	d.cli("ssh-config").fails(file)
	expectFile(t, d.home+"/.ssh/config", "Host mine\n")
}
