//go:build integration

package integration

import (
	"errors"
	"os"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/integration/world"
)

// fileTools adds the real programs that the tests of locks, events and databases use.
const fileTools = "images.test/file-tools:latest"

var fileToolsImported sync.Once

func importFileTools(t *testing.T) {
	t.Helper()
	fileToolsImported.Do(func() {
		must(t, w.Import(t.Context(), world.ImageSpec{Name: fileTools, Programs: []string{"sqlite3", "inotifywait", "flock", "fscheck"}}))
	})
}

// await is a shell function that waits, for a bounded time, until its arguments succeed.
const await = `await() { for _ in $(seq 600); do "$@" >/dev/null 2>&1 && return; sleep 0.1; done; echo "gave up on $*"; exit 1; }
`

func TestFlock(t *testing.T) {
	begin(t)
	importFileTools(t)
	dir := tree(t, map[string]string{"lock": "", "other": "other\n"})
	lock, err := os.Open(dir + "/lock")
	must(t, err)
	defer lock.Close()
	host := func(how int) error { return unix.Flock(int(lock.Fd()), how|unix.LOCK_NB) }
	one, two := box(t, agentvm, "-m", "300m", "-v", dir+":/v", fileTools), box(t, agentvm, "-v", dir+":/v:ro", fileTools)
	// The shell of busybox would prefer its own flock.
	const prelude = await + "flock=/usr/local/bin/flock\n"

	must(t, host(unix.LOCK_SH))
	sh(t, one, prelude+`
		$flock -n -s /v/lock echo shared
		$flock -n /v/lock true || echo excluded
		$flock -w 0.5 /v/lock true || echo interrupted by its timer
		$flock /v/lock true & await test -e /proc/$!/fd/3; sleep 0.2
		kill -9 $!; wait $!; echo killed $?`).prints("shared", "excluded", "interrupted by its timer", "killed 137")

	// More wait than the server has threads for requests, and the guest's memory moves under them.
	sh(t, one, prelude+`
		for i in $(seq 34); do $flock /v/lock sh -c 'echo >> /v/turns' >/dev/null 2>&1 & done
		all() { [ $(ls -l /proc/[0-9]*/fd | grep -c /v/lock) = 34 ]; }; await all
		cat /v/other; ls /v`).prints("other", "lock", "other")
	nerdctl(t, "update", "-m", "900m", one).ok()
	nerdctl(t, "pause", one).ok()
	nerdctl(t, "unpause", one).ok()
	must(t, host(unix.LOCK_UN))
	sh(t, one, prelude+`
		all() { [ $(wc -l < /v/turns) = 34 ]; }; await all
		$flock /v/lock sh -c 'touch /v/held; sleep 3600' >/dev/null 2>&1 & await test -e /v/held`).prints()

	if err := host(unix.LOCK_SH); !errors.Is(err, unix.EWOULDBLOCK) {
		t.Errorf("while a guest has the lock, the host got %v", err)
	}
	sh(t, two, prelude+`
		$flock -n -s /v/lock true || echo excluded
		$flock /v/lock sh -c 'touch /got; sleep 3600' >/dev/null 2>&1 &`).prints("excluded")
	nerdctl(t, "kill", one).ok()
	sh(t, two, prelude+"await test -e /got; $flock /v/lock true >/dev/null 2>&1 &").prints()
	// The lock, and the wait for it, go with a VM that had no time to let go.
	must(t, unix.Kill(process(t, qemuProcess).Pid, unix.SIGKILL))
	eventually(t, "the host has the lock", func() bool { return host(unix.LOCK_EX) == nil })
}

func TestSQLiteAndSharedMappings(t *testing.T) {
	begin(t)
	importFileTools(t)
	dir := t.TempDir()
	run(t, "--cpus", "2", "-v", dir+":/v", "-w", "/v", fileTools, "sh", "-ec", `
		sqlite3 db 'pragma journal_mode=wal; create table t(writer, n, filler); create table total(n); insert into total values(0)'
		for writer in 1 2 3; do
			for n in $(seq 60); do
				echo "begin immediate; insert into t values($writer, $n, randomblob(3000)); update total set n = n + 1; commit;"
				echo "select 'torn' from total where n != (select count(*) from t);"
			done | sqlite3 -bail -cmd '.timeout 300000' -cmd '.output /dev/null' -cmd 'pragma mmap_size=10000000; pragma wal_autocheckpoint=50' -cmd '.output' db &
		done
		wait
		sqlite3 db 'pragma integrity_check; select n from total'
		fscheck -test.run SharedMapping -dir /v`).prints("wal", "ok", "180", "PASS")
	execute(t, nil, "sqlite3", dir+"/db", "pragma integrity_check; select count(*) from t").prints("ok", "180")
}
