//go:build integration

package integration

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/agentvm/agentvm/integration/world"
)

// repeat calls f for 0 to count-1, that many at a time.
func repeat(count, atOnce int, f func(i int)) {
	var (
		next    atomic.Int64
		workers sync.WaitGroup
	)
	for range atOnce {
		workers.Go(func() {
			for i := int(next.Add(1)) - 1; i < count; i = int(next.Add(1)) - 1 {
				f(i)
			}
		})
	}
	workers.Wait()
}

// The two cases share a test because one only waits while the other works.
func TestOutputIsAlwaysWholeBesideAnIdleExec(t *testing.T) {
	begin(t)
	idle := startOnTerminal(t, "nerdctl", "exec", "-it", box(t, agentvm, busybox), "sh")
	idle.enter(t, "", "/ # ")
	longEnough := time.After(150 * time.Second)

	var want strings.Builder
	for i := range 200000 {
		fmt.Fprintln(&want, i+1)
	}
	repeat(50, 2, func(i int) {
		if r := run(t, "--net", "none", busybox, "sh", "-c", "seq 200000 & seq 200000 >&2; wait"); r.stdout != want.String() || r.stderr != want.String() {
			t.Errorf("run %d: got %d and %d bytes, want %d on each stream", i, len(r.stdout), len(r.stderr), want.Len())
		}
	})

	<-longEnough
	idle.enter(t, "echo awake$((1+1)); exit\r", "awake2")
	must(t, idle.cmd.Wait())
}

// partOf returns one of the processes of the sandbox whose cgroup has the given name.
func partOf(id, name string) (world.Process, bool) {
	processes := w.Processes()
	i := slices.IndexFunc(processes, func(p world.Process) bool { return p.Name == name && strings.Contains(p.Read("cgroup"), "/"+id+"\n") })
	if i < 0 {
		return world.Process{}, false
	}
	return processes[i], true
}

// TestSoak kills a random part of about half of its sandboxes, at a random moment.
// The others must not notice, and nothing may be left of any.
func TestSoak(t *testing.T) {
	begin(t)
	// Ten guests that boot at once on two emulated cores take their time.
	must(t, w.SetNodeConfig("vm.boot_timeout = '5m'"))
	var killed, usualRun atomic.Int64
	usualRun.Store(int64(time.Second))
	repeat(200, 10, func(i int) {
		r, id := rand.New(rand.NewPCG(4, uint64(i))), fmt.Sprint("soak-", i)
		victims := []string{shimProcess, qemuProcess, shareProcess, gatewayProcess, holderProcess}
		var struck atomic.Bool
		if victim := r.IntN(2 * len(victims)); victim < len(victims) {
			defer time.AfterFunc(time.Duration(r.Int64N(usualRun.Load())), func() {
				if p, ok := partOf(id, victims[victim]); ok {
					struck.Store(true)
					killed.Add(1)
					_ = syscall.Kill(p.Pid, syscall.SIGKILL) // it may just have ended
				}
			}).Stop()
		}
		start := time.Now()
		result := ctr(t, "run", "--rm", "--net-host", "--runtime", agentvm, "--annotation", "io.agentvm.egress.allow=api.test", busybox, id,
			"sh", "-c", "echo $0 > /file; cat /file; wget -qO- api.test; exit 3", id)
		if !struck.Load() {
			usualRun.Store(int64(time.Since(start)))
		}
		if whole := result.stdout == id+"\nhello from api.test\n"; result.status == 0 || !struck.Load() && (result.status != 3 || !whole) {
			t.Errorf("killed = %v: %s", struck.Load(), result)
		}
	})
	if t.Logf("%d of 200 sandboxes lost a part", killed.Load()); killed.Load() < 10 {
		t.Error("too few were killed to show anything")
	}
}
