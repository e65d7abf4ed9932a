//go:build integration

package integration

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/integration/world"
)

const fileOperations = `
	exec 2>&1
	echo one > a; echo two >> a; ln a hard; ln -s a soft; ln -s /nowhere dangling
	mkdir -p d/e; mv a d/e/moved; cat hard; readlink soft; cat soft
	exec 3< hard; rm hard d/e/moved; cat <&3; stat -Lc '%s %h' /proc/self/fd/3; exec 3<&-
	truncate -s 1M sparse; printf x | dd of=sparse bs=1 seek=4096 conv=notrunc status=none; md5sum sparse
	mkfifo fifo; echo through > fifo & cat fifo; wait
	mkdir group; chown 5:6 group; chmod 2777 group; mkdir group/sub; touch group/file
	mkdir -m 1777 sticky; touch sticky/roots
	su -s /bin/sh nobody -c 'rm -f sticky/roots; touch sticky/own group/own; touch denied'
	(umask 077; touch private; mkdir privatedir)
	cp /bin/busybox setuid; chmod 4755 setuid; ./setuid 2>&1 | head -n 1
	touch -d '2001-02-03 04:05:06' dated; chown -h 7:8 dangling; stat -c %Y dated
	touch "$(printf 'new\nline \377')" "$(printf %0255d 0)" "$(printf %0256d 0)"
	rmdir d; mkdir d; mv dated d/e; mv d/e e
	mkdir many; (cd many; seq 3000 | xargs touch; ls | wc -l); rm -r many
	find . -mindepth 1 -print0 | sort -z | xargs -0 stat -c '%n %F %a %u:%g'`

func TestFileOperationsMatchRunc(t *testing.T) {
	for _, dir := range []string{"/volume", "/in-rootfs"} {
		t.Run(dir, func(t *testing.T) {
			begin(t)
			compareWithRunc(t, func(runtime string) result {
				volume := tree(t, nil)
				r := nerdctl(t, runArgs(runtime, containerProfile, "-v", volume+":/volume", "-w", dir, busybox, "sh", "-c", fileOperations)...).ok()
				r.stdout += execute(t, nil, "sh", "-c", `find "$0" -mindepth 1 -printf '%P %y %m %U:%G %l\n' | sort`, volume).ok().stdout
				return r
			})
		})
	}
}

func TestLinksInTheImageChangeSeparately(t *testing.T) {
	begin(t)
	compareWithRunc(t, func(runtime string) result {
		return nerdctl(t, runArgs(runtime, busybox, "sh", "-c",
			"ls -l /bin > /dev/null; chmod 700 /bin/vi; echo new > /bin/ed; stat -c %a /bin/vi /bin/ls; cat /bin/ed; cmp /bin/sh /bin/ls")...).ok()
	})
}

func TestReadOnlyHoldsAgainstGuestRoot(t *testing.T) {
	begin(t)
	dir := tree(t, map[string]string{"volume/file": "volume\n", "single": "single\n"})
	id := box(t, agentvm, "--privileged", "--read-only", "-v", dir+"/volume:/v:ro", "-v", dir+"/single:/single:ro", busybox)
	// The guest's own mount flags give the ordinary error. Then root goes round
	// them, by mounting the whole share itself.
	sh(t, id, `
		touch /v/new /single /new 2>&1 | grep -c 'Read-only'
		mount -t virtiofs agentvm /mnt
		for n in $(seq 20); do
			top=/mnt/$n
			[ -e $top ] || continue
			[ -d $top ] && set -- $top/file $top/etc/passwd || set -- $top
			for f; do
				[ -f $f ] || continue
				echo tried
				(echo x >> $f || chmod 777 $f || chown 1 $f || touch $f || truncate -s 0 $f || rm $f || mv $f $f.2) 2>/dev/null && grep -q -E 'volume|single|root:' $f && echo changed $f
			done
			mkdir $top/new 2>/dev/null && echo made $top/new
		done | sort -u`).prints("3", "tried")
	expectFile(t, dir+"/volume/file", "volume\n")
	expectFile(t, dir+"/single", "single\n")
	if got := list(t, fmt.Sprintf("/proc/%d/root", process(t, holderProcess).Pid)); slices.Contains(got, "v") {
		t.Errorf("the read-only rootfs was written to: %q", got)
	}
}

func TestSingleFileVolume(t *testing.T) {
	begin(t)
	dir := tree(t, map[string]string{"file": "first\n", "sibling": "hidden\n"})
	id := box(t, agentvm, "--privileged", "-v", dir+"/file:/etc/app/file", "-v", "/dev/null:/etc/group", busybox)
	sh(t, id, `cat /etc/app/file /etc/group; ls /etc/app; echo second >> /etc/app/file
		mount -t virtiofs agentvm /mnt; for n in $(seq 20); do cat /mnt/$n/sibling /mnt/$n/../sibling; done 2>/dev/null || true`,
	).prints("first", "file")
	expectFile(t, dir+"/file", "first\nsecond\n")
	write(t, dir+"/file", "the host wrote something longer\n")
	sh(t, id, "cat /etc/app/file").prints("the host wrote something longer")
}

func TestLinksDoNotLeadOutOfAVolume(t *testing.T) {
	begin(t)
	dir := tree(t, map[string]string{"volume/inside": "", "secret": "secret\n"})
	must(t, os.Symlink(dir+"/secret", dir+"/volume/absolute"))
	must(t, os.Symlink("../secret", dir+"/volume/relative"))
	must(t, unix.Mknod(dir+"/volume/zero", unix.S_IFCHR|0o666, int(unix.Mkdev(1, 5))))
	run(t, "--privileged", "-v", dir+"/volume:/v", busybox, "sh", "-c", `
		cat /v/absolute /v/relative /v/../secret || echo unreadable
		chmod 777 /v/absolute; echo x > /v/relative; chown -h 9 /v/absolute
		mknod /v/disk b 254 0 || echo no device`).prints("unreadable", "no device")
	expectFile(t, dir+"/secret", "secret\n")
	if info, err := os.Stat(dir + "/secret"); err != nil || info.Mode() != 0o644 || info.Sys().(*syscall.Stat_t).Uid != 0 {
		t.Errorf("the file outside has changed: %v, %v", info, err)
	}
}

func TestLinkLeftAtAnotherVolumesSource(t *testing.T) {
	begin(t)
	dir := tree(t, map[string]string{"project/cache/.keep": "", "project/other/file": "inside\n", "secret/file": "outside\n"})
	flags := []string{"-v", dir + "/project:/src", "-v", dir + "/project/cache:/cache", busybox, "sh", "-c"}
	run(t, append(flags, "rm -r /src/cache; ln -s other /src/cache")...).ok()
	run(t, append(flags, "cat /cache/file; ln -sfn "+dir+"/secret /src/cache")...).prints("inside")
	run(t, append(flags, "cat /cache/file")...).fails("is a link out of")
}

func TestNoSetuidFilesInVolumesByDefault(t *testing.T) {
	begin(t)
	dir := tree(t, map[string]string{"existing": ""})
	must(t, unix.Chmod(dir+"/existing", 0o4755))
	run(t, "-v", dir+":/v", busybox, "sh", "-c",
		"cp /bin/sh /v/new; chmod 6755 /v/new; cat /bin/sh > /v/existing; mkdir -m 2775 /v/dir; chmod 4755 /bin/ls; stat -c %a /bin/ls").prints("4755")
	execute(t, nil, "stat", "-c", "%a", dir+"/new", dir+"/existing", dir+"/dir").prints("755", "755", "2775")
}

func TestNextOpenSeesTheHostsChange(t *testing.T) {
	begin(t)
	dir := tree(t, map[string]string{"file": "first\n"})
	s := connect(t)
	guest := s.shell(agentvm, dir)
	for i, change := range []func(text string){
		func(text string) { write(t, dir+"/file", text) },
		func(text string) {
			write(t, dir+"/new", text)
			must(t, os.Rename(dir+"/new", dir+"/file"))
		},
	} {
		for j, length := range []int{5000, 10, 10, 9000} {
			guest.ask("cat /v/file")
			text := strings.Repeat(fmt.Sprint(4*i+j), length)
			change(text + "\n")
			if got := guest.ask("cat /v/file"); got != text {
				t.Errorf("change %d: read %d bytes that start %.5q, want %d and %.5q", i, len(got), got, len(text), text)
			}
		}
	}
}

func TestMountsBelowAVolume(t *testing.T) {
	begin(t)
	dir := tree(t, map[string]string{"one/.keep": "", "two/.keep": ""})
	for _, name := range []string{"one", "two"} {
		must(t, unix.Mount("tmpfs", filepath.Join(dir, name), "tmpfs", 0, ""))
		t.Cleanup(func() { must(t, unix.Unmount(filepath.Join(dir, name), 0)) })
		write(t, filepath.Join(dir, name, "file"), name+"\n")
	}
	// The two files have the same inode number on the host, and cp must not take them for one.
	run(t, "-v", dir+":/rw", "-v", dir+":/ro:ro", busybox, "sh", "-c",
		"cat /ro/two/file; cp /rw/one/file /rw/two/file; touch /ro/one/new || echo read-only").prints("two", "read-only")
	expectFile(t, dir+"/two/file", "one\n")
}

func TestMoreFilesThanDescriptors(t *testing.T) {
	begin(t)
	dir := t.TempDir()
	// On a disk, making and removing the files would take longer than the test.
	must(t, unix.Mount("tmpfs", dir, "tmpfs", 0, "nr_inodes=0"))
	t.Cleanup(func() { must(t, unix.Unmount(dir, unix.MNT_DETACH)) })
	const count, descriptors = 200000, 20000
	for i := range count {
		write(t, fmt.Sprintf("%s/%d/%d", dir, i%100, i), "")
	}
	id := box(t, agentvm, "-v", dir+":/v", busybox)
	server := process(t, shareProcess).Pid
	var limit unix.Rlimit
	must(t, unix.Prlimit(server, unix.RLIMIT_NOFILE, nil, &limit))
	limit.Cur, limit.Max = min(limit.Cur, descriptors), min(limit.Max, descriptors)
	must(t, unix.Prlimit(server, unix.RLIMIT_NOFILE, &limit, nil))
	// The working directory loses its descriptor, and is then renamed.
	sh(t, id, "cd /v/7; find /v -type f -size 0 2>&1 | grep -c '^/v/'; mv /v/7 /v/renamed; ls | wc -l").prints(fmt.Sprint(count), "2000")
}

func TestLargeFile(t *testing.T) {
	begin(t)
	const size = 64 << 20
	dir := t.TempDir()
	execute(t, world.Noise(size), "dd", "of="+dir+"/in").ok()
	run(t, "-v", dir+":/v", busybox, "sh", "-ec", "cp /v/in /copy; dd if=/copy of=/v/out bs=1M conv=fsync; sync").ok()
	execute(t, nil, "cmp", dir+"/in", dir+"/out").ok()
}

func TestGit(t *testing.T) {
	begin(t)
	dir := tree(t, map[string]string{"a": "a\n"})
	execute(t, nil, "chown", "-R", "1000:1000", dir).ok()
	run(t, "-u", "1000:1000", "-v", dir+":/src", "-w", "/src", tools, "sh", "-ec", `
		git init -q -b main; git config user.name n; git config user.email e@example.test
		git add -A; git commit -qm one; git checkout -qb other; echo b > b; git add b; git commit -qm two
		git checkout -q main; git merge -q other; git repack -adq; git status --short; git log --format=%s`).prints("two", "one")
	execute(t, nil, "git", "--git-dir", dir+"/.git", "fsck").ok()
	execute(t, nil, "find", dir, "!", "-uid", "1000").prints()
}

func TestHandlesOnALargeDirectoryWithAHeldFileTakeLittleMemory(t *testing.T) {
	begin(t)
	importFileTools(t)
	dir := tree(t, nil)
	onHost(t, dir, "seq 20000 | xargs touch").ok()
	id := box(t, agentvm, "-v", dir+":/v", fileTools)
	peak := func() (kibibytes int) {
		_, err := fmt.Sscanf(process(t, shareProcess).Field("status", "VmHWM"), "%d kB", &kibibytes)
		must(t, err)
		return kibibytes
	}
	sh(t, id, "echo held > /v/.envrc; ls -A /v | wc -l").prints("20001")
	expectHeld(t, dir, ".envrc")
	before := peak()
	nerdctl(t, "exec", id, "fscheck", "-dir", "/v", "-test.run", "ManyDirectoryHandles").prints("PASS")
	if t.Logf("the file server's peak went from %d to %d KiB", before, peak()); peak() > before+32<<10 {
		t.Fail()
	}
}
