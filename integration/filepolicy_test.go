//go:build integration

package integration

import (
	"os"
	"strings"
	"testing"
)

// refused requires each line of a script to fail in a container.
func refused(t *testing.T, id, script string) {
	t.Helper()
	nerdctl(t, "exec", id, "sh", "-c", `echo "$0" | while read -r line; do if sh -ec "$line" > /dev/null 2>&1; then echo "$line"; fi; done`, strings.TrimSpace(script)).prints()
}

func TestEverySpellingOfADenyDenies(t *testing.T) {
	begin(t)
	for _, spelling := range []string{"s", "./s", "s/", "**/s", "${PWD}/s", "s/**", "[s]"} {
		t.Chdir(tree(t, map[string]string{"s/key": "secret", "open": "open\n", "agentvm.toml": "[filesystem]\nwrite = '.'\ndeny = '" + spelling + "'"}))
		execute(t, nil, "sh", "-c", `nerdctl run --rm --log-driver none $(agentvm compile --yes) -w "$PWD" `+busybox+` sh -c 'cat s/key; cat open'`).prints("open")
	}
	// An annotation has no file to start from.
	run(t, annotation("fs.deny", "s"), busybox, "true").fails("io.agentvm.fs.deny")
}

func TestDenyAndProtectHoldAgainstRoot(t *testing.T) {
	begin(t)
	dir := tree(t, map[string]string{".env": "secret", "a/keys/id": "secret", "b/lock": "kept\n", "sub/open": "open\n"})
	onHost(t, dir, "ln a/keys/id twin; ln b/lock lock-twin; ln -s a/keys alias").ok()
	id := hostile(t, "--name", "prober", "-v", dir+":/src", "-v", dir+"/a:/again", "-w", "/src",
		annotation("fs.deny", "**/.env,/src/a/keys,/etc/passwd-"), annotation("fs.protect", "/src/b/lock,/src/c/absent,/etc/group"))
	refused(t, id, `
		cat .env
		cat a/keys/id
		ls a/keys
		cat twin
		cat alias/id
		cat /again/keys/id
		ln -s .env /tmp/l; cat /src/sub/../.env
		ln .env hard
		mv .env moved
		mv a moved
		mv a/keys a/moved
		rm .env
		echo x > .env
		echo x > sub/.env
		chmod 777 .env
		echo x >> b/lock
		echo x >> lock-twin
		: > b/lock
		rm b/lock
		chmod 777 b/lock
		mv b/lock b/moved
		mv b moved
		ln b/lock hard
		echo x > /src/new; mv /src/new b/lock
		mkdir d; echo x > d/absent; mv d c
		ln -s d c
		mkdir c; echo x > c/absent
		echo x >> /etc/group
		mount -o remount,rw /src; echo x >> b/lock`)
	sh(t, id, "cat b/lock; mv sub renamed; cat renamed/open; mv renamed sub; grep -rs secret . /again; true").prints("kept", "open")

	// The host makes more, also in the place of files that the guest has seen.
	sh(t, id, "cat sub/open; ls sub").ok()
	onHost(t, dir, "echo secret > n; mv n .env; echo secret > sub/open; mv sub/open sub/.env").ok()
	refused(t, id, "cat .env\ncat sub/.env\ncat sub/open")
	onHost(t, dir, "cat a/keys/id b/lock; ls c").prints("secretkept")
	expectRecords(t, "prober", "blocked file /src/.env **/.env", "blocked file /src/b/lock /src/b/lock", "blocked file /again/keys/id /again/keys")
	if advice := cli(t, "audit", "--suggest", "prober").ok().stdout; !strings.Contains(advice, `# without deny = ["**/.env"]`) {
		t.Errorf("the suggestion is\n%s", advice)
	}
}

func TestGitSeesNoChangeInDeniedFiles(t *testing.T) {
	importGit(t)
	begin(t)
	dir := repository(t, map[string]string{".env": "secret", "keys/id": "secret"}, "echo secret > .env.local; sleep 1; git status")
	run(t, "-v", dir+":/src", "-w", "/src", annotation("fs.deny", "/src/.env*,/src/keys"), annotation("fs.protect", "/src/absent"), withGit,
		"sh", "-c", "echo two > file; git status --short; git add -A && git commit -qm two").prints(" M file")
	onHost(t, dir, "git show --format= --name-status; git status --short; LC_ALL=C ls -A").prints("M\tfile", "?? .env.local", ".env", ".env.local", ".git", "file", "keys")
}

func TestExecuteList(t *testing.T) {
	begin(t)
	const program = "#!/bin/sh\necho ran\n"
	dir, other := tree(t, map[string]string{"bin/a": program, "b": program}), tree(t, map[string]string{"c": program})
	onHost(t, dir, "chmod +x bin/a b "+other+"/c").ok()
	volumes := []string{"-v", dir + ":/src", "-v", other + ":/other"}
	run(t, append(volumes, busybox, "sh", "-c", "/src/b; /other/c")...).prints("ran", "ran")
	id := hostile(t, append(volumes, annotation("fs.execute", "/src/bin"))...)
	sh(t, id, "/src/bin/a; grep ' /other ' /proc/mounts | grep -o noexec; mount -o remount,bind,exec /other").prints("ran", "noexec")
	refused(t, id, "/src/b\n/other/c")
	expectRecords(t, id, "blocked file /other/c")
}

func TestQuotas(t *testing.T) {
	begin(t)
	dir, single := tree(t, map[string]string{"old": strings.Repeat("x", 12<<20)}), tree(t, map[string]string{"file": "start\n"})
	id := hostile(t, "-v", dir+":/src", "-v", single+"/file:/single",
		annotation("fs.quota", "8M"), annotation("resources.disk_size", "128M"), annotation("resources.tmp_size", "4M"))
	const fill = `fill() { dd if=/dev/zero bs=128k count=1600 2>&1 >> $1 | grep -o 'Disk quota\|No space'; echo $(( ($(stat -c %s $1) + 1048575) >> 20 )); }; `
	sh(t, id, fill+"fill /src/a; fill /tmp/a; fill /a; rm /a; fill /single; head -n 1 /single").prints("Disk quota", "8", "No space", "4", "No space", "128", "No space", "128", "start")
	refused(t, id, `
		head -c 2000000 /dev/zero > /src/b
		fallocate -l 20M /src/c
		truncate -s 1G /src/d; dd if=/dev/zero of=/src/d bs=1M count=2 conv=notrunc
		for i in $(seq 400); do mkdir /src/dir$i; done
		exec 3< /src/a; rm /src/a; head -c 2000000 /dev/zero > /src/e`)
	// What the host had is not counted, and room comes back.
	sh(t, id, "rm -r /src/dir* /src/[b-e]; dd if=/dev/zero of=/src/old bs=1M count=12 conv=notrunc 2> /dev/null").ok()
	eventually(t, "there is room", func() bool { return sh(t, id, "head -c 6000000 /dev/zero > /src/f").status == 0 })
	expectRecords(t, id, "blocked file /src/a filesystem.quota", "blocked file /single resources.disk_size", "blocked file /tmp/a resources.tmp_size")
}

func TestNewFilesBelongToTheProjectsOwner(t *testing.T) {
	importGit(t)
	begin(t)
	for _, user := range []string{"0:0", "4321:4321"} {
		dir := repository(t, nil, "chown -R 1000:1001 .")
		must(t, os.Chmod(dir, 0o700))
		run(t, "-u", user, "-v", dir+":/src", "-w", "/src", annotation("fs.keep_owner", "true"), withGit, "sh", "-ec",
			"git status --short; mkdir d; echo x > d/new; ln -s d l; echo x > .envrc; git add -A; git commit -qm two; chown -R "+user+" d; stat -c %u:%g d/new").prints(user)
		cli(t, "review", "--apply", "all", dir).ok()
		onHost(t, dir, "find . -printf '%U:%G\n' | sort -u; cat .envrc").prints("1000:1001", "x")
	}
}
