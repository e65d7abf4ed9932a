//go:build integration

package integration

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"
)

func TestProcessMatchesRunc(t *testing.T) {
	begin(t)
	compareWithRunc(t, func(runtime string) result {
		return nerdctl(t, runArgs(runtime, "-u", "1234:5678", "-w", "/tmp", "-e", "TEXT=a 'b'\n$c", "--hostname", "box", busybox, "sh", "-c", `
			id; pwd; hostname; umask; echo $$; env | sort
			grep -E '^(Cap|NoNewPrivs|Seccomp:)' /proc/self/status
			ls /dev | grep -v core
			echo ok > /dev/stderr && echo reopened > /dev/stdout
			exit 3`)...)
	}).fails("ok")
}

func TestCommandThatCannotRun(t *testing.T) {
	begin(t)
	run(t, busybox, "no-such-command").fails("no-such-command", "not found")
	run(t, busybox, "/etc/passwd").fails("/etc/passwd")
	expectNothingLeft(t)

	id := box(t, agentvm, busybox)
	nerdctl(t, "exec", id, "no-such-command").fails("no-such-command")
	sh(t, id, "echo still alive").prints("still alive")
}

func TestExec(t *testing.T) {
	begin(t)
	compareWithRunc(t, func(runtime string) result {
		id := box(t, runtime, "-e", "FROM_RUN=1", busybox)
		sh(t, id, "echo shared > /tmp/file").ok()
		return nerdctl(t, "exec", "-u", "33", "-w", "/etc", "-e", "FROM_EXEC=2", id, "sh", "-c",
			`id; pwd; echo $FROM_RUN $FROM_EXEC; cat /tmp/file /proc/1/comm; echo to stderr >&2; exit 42`)
	}).fails("to stderr", "42")
}

func TestExecLeavesBackgroundProcess(t *testing.T) {
	begin(t)
	const script = "sleep 300 & echo started"
	oracle, id, underRunc := box(t, runc, busybox), box(t, agentvm, busybox), make(chan result, 1)
	go func() { underRunc <- sh(t, oracle, script) }()
	sh(t, id, script).prints("started")
	sh(t, id, "pidof sleep | wc -w").prints("2")
	// Under runc, nerdctl waits for as long as the sleep holds the pipe.
	if len(underRunc) > 0 {
		t.Error("it returned sooner under runc")
	}
	nerdctl(t, "kill", oracle).ok()
	<-underRunc
}

func TestSignals(t *testing.T) {
	begin(t)
	id := strings.TrimSpace(nerdctl(t, "run", "-d", "--runtime", agentvm, busybox, "sh", "-c",
		`trap 'echo usr1' USR1; trap 'exit 9' TERM; echo ready; while :; do sleep 0.1; done`).ok().stdout)
	logged := func(want string) func() bool {
		return func() bool { return nerdctl(t, "logs", id).stdout == want }
	}
	eventually(t, "it is ready", logged("ready\n"))
	ctr(t, "tasks", "kill", "--signal", "USR1", id).ok()
	eventually(t, "it has the signal", logged("ready\nusr1\n"))
	nerdctl(t, "stop", id).ok()
	nerdctl(t, "inspect", "-f", "{{.State.Status}} {{.State.ExitCode}}", id).prints("exited 9")

	id = box(t, agentvm, busybox)
	nerdctl(t, "kill", id).ok()
	nerdctl(t, "wait", id).prints("137")
}

func TestStopAndStartKeepTheRootfs(t *testing.T) {
	begin(t)
	id := box(t, agentvm, annotation("egress.allow", "api.test"), busybox)
	sh(t, id, "echo kept > /file").ok()
	nerdctl(t, "stop", "-t", "0", id).ok()
	nerdctl(t, "start", id).ok()
	sh(t, id, "cat /file; wget -qO- http://api.test/").prints("kept", "hello from api.test")

	nerdctl(t, "commit", "--pause=false", id, "images.test/committed").ok()
	nerdctl(t, runArgs(runc, "images.test/committed", "cat", "/file")...).prints("kept")
}

func TestTaskPidIsAHolder(t *testing.T) {
	begin(t)
	id := box(t, agentvm, busybox)
	holder := process(t, holderProcess)
	nerdctl(t, "inspect", "-f", "{{.State.Pid}}", id).prints(strconv.Itoa(holder.Pid))

	address := strings.TrimSpace(nerdctl(t, "inspect", "-f", "{{.NetworkSettings.IPAddress}}", id).ok().stdout)
	sh(t, id, "echo from the guest > /marker; ip -4 -o address show eth0 | awk '{ print $4 }'").prints(address + "/24")
	expectFile(t, fmt.Sprintf("/proc/%d/root/marker", holder.Pid), "from the guest\n")

	must(t, syscall.Kill(holder.Pid, syscall.SIGKILL))
	nerdctl(t, "wait", id).prints("137")
}

func TestGuestHasTheHostsTime(t *testing.T) {
	begin(t)
	before := time.Now().Unix()
	guest, err := strconv.ParseInt(strings.TrimSpace(run(t, busybox, "date", "+%s").ok().stdout), 10, 64)
	must(t, err)
	if after := time.Now().Unix(); guest < before || guest > after {
		t.Errorf("the guest's time is %d, want %d to %d", guest, before, after)
	}
}

func TestHostDetailsStayOutOfTheGuest(t *testing.T) {
	begin(t)
	// nerdctl copies its whole environment into the spec's hooks.
	t.Setenv("LAUNCHER_ONLY", "launcher-canary-5b1f")
	volume := filepath.Join(t.TempDir(), "host-path-canary-77aa")
	must(t, os.Mkdir(volume, 0o755))
	box(t, agentvm, "-v", volume+":/v", "-e", "GIVEN=given-canary-3c9d", "--annotation", "x=annotation-canary-e04b", "-m", "64m", busybox)
	memory := guestMemory(t)
	for canary, want := range map[string]bool{"given-canary-3c9d": true, "launcher-canary-": false, "host-path-canary-": false, "annotation-canary-": false} {
		if bytes.Contains(memory, []byte(canary)) != want {
			t.Errorf("%q is in the guest's memory: %v", canary, !want)
		}
	}
}

// crun itself runs at a fixed address.
func TestAddressesAreRandomAsUnderRunc(t *testing.T) {
	begin(t)
	const script = "cat /proc/self/personality; for i in 1 2 3; do grep stack /proc/self/maps; done | sort -u | wc -l"
	run(t, busybox, "sh", "-c", script).prints("00000000", "3")
	sh(t, box(t, agentvm, busybox), script).prints("00000000", "3")
}
