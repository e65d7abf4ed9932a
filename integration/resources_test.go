//go:build integration

package integration

import (
	"encoding/json"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/containerd/containerd/v2/core/events"
	"github.com/containerd/containerd/v2/pkg/cio"
	"github.com/opencontainers/cgroups"
	"github.com/opencontainers/cgroups/systemd"
	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/agentvm/agentvm/integration/world"
)

func number(t *testing.T, r result) int {
	t.Helper()
	n, err := strconv.Atoi(strings.TrimSpace(r.ok().stdout))
	must(t, err)
	return n
}

const printMemTotal = `awk '/MemTotal/ { print int($2 / 1024) }' /proc/meminfo`

func TestPauseMatchesRunc(t *testing.T) {
	begin(t)
	compareWithRunc(t, func(runtime string) result {
		dir := t.TempDir()
		id := strings.TrimSpace(nerdctl(t, "run", "-d", "--runtime", runtime, "-v", dir+":/v", busybox, "sh", "-c",
			"while :; do echo >> /v/ticks; sleep 0.05; done").ok().stdout)
		ticks := func() int {
			data, _ := os.ReadFile(dir + "/ticks")
			return len(data)
		}
		status := func() string { return nerdctl(t, "inspect", "-f", "{{.State.Status}}", id).stdout }
		eventually(t, "it runs", func() bool { return ticks() > 0 })
		nerdctl(t, "pause", id).ok()
		before, seen := ticks(), status()
		sh(t, id, "true").fails("paused")
		time.Sleep(time.Second)
		if after := ticks(); after != before {
			t.Errorf("under %s it ticked %d times while paused", runtime, after-before)
		}
		nerdctl(t, "unpause", id).ok()
		eventually(t, "it runs again", func() bool { return ticks() > before })
		seen += status()
		nerdctl(t, "pause", id).ok()
		nerdctl(t, "kill", id).ok()
		r := nerdctl(t, "wait", id)
		r.stdout += seen
		return r
	}).prints("137", "paused", "running")
}

func TestStatsAndTop(t *testing.T) {
	begin(t)
	id := box(t, agentvm, "-m", "256m", tools)
	sh(t, id, "probe hold-mib 100 > /tmp/out & until grep -q holding /tmp/out; do sleep 0.1; done; (while :; do :; done) > /dev/null 2>&1 &").ok()
	var stats struct{ MemUsage, CPUPerc, PIDs string }
	must(t, json.Unmarshal([]byte(nerdctl(t, "stats", "--no-stream", "--format", "json", id).ok().stdout), &stats))
	var used, cpu, pids float64
	_, err := fmt.Sscanf(stats.MemUsage+" "+stats.CPUPerc+" "+stats.PIDs, "%fMiB / 256MiB %f%% %f", &used, &cpu, &pids)
	if err != nil || used < 100 || used > 130 || cpu == 0 || pids < 3 {
		t.Errorf("got %+v (%v), want a little over 100 of 256 MiB, some CPU, and the guest's processes", stats, err)
	}
	// nerdctl runs the host's ps on the pids, where a guest's would name strangers.
	if lines := strings.Split(strings.TrimSpace(nerdctl(t, "top", id).ok().stdout), "\n"); len(lines) != 2 || !strings.Contains(lines[1], holderProcess) {
		t.Errorf("top shows %q, want only the holder", lines)
	}
}

func TestUpdateResizesTheVM(t *testing.T) {
	begin(t)
	id := box(t, agentvm, "-m", "128m", "--cpus", "0.5", busybox)
	expect := func(cpus, leastMiB, mostMiB int, limits ...string) {
		t.Helper()
		sh(t, id, "nproc; cd /sys/fs/cgroup; cat memory.max cpu.max").prints(append([]string{strconv.Itoa(cpus)}, limits...)...)
		eventually(t, fmt.Sprintf("the guest has %d to %d MiB", leastMiB, mostMiB), func() bool {
			total := number(t, sh(t, id, printMemTotal))
			return leastMiB <= total && total <= mostMiB
		})
	}
	expect(1, 128+64, 128+160, "134217728", "50000 100000")
	nerdctl(t, "update", "-m", "700m", "--memory-swap", "700m", "--cpus", "2", id).ok()
	expect(min(2, runtime.NumCPU()), 700+64, 700+160, "734003200", "200000 100000")
	sh(t, id, "dd if=/dev/zero of=/dev/null bs=400M count=1").ok()
	nerdctl(t, "update", "-m", "200m", "--cpus", "1", id).ok()
	expect(1, 200+64, 200+300, "209715200", "100000 100000")
}

// A guest cannot unplug the memory that it has booted with.
func TestUpdateShrinksBelowBootMemory(t *testing.T) {
	begin(t)
	id := box(t, agentvm, "-m", "400m", busybox)
	nerdctl(t, "update", "-m", "200m", id).ok()
	eventually(t, "the guest has under 350 MiB", func() bool { return number(t, sh(t, id, printMemTotal)) < 350 })
	nerdctl(t, "update", "-m", "400m", id).ok()
	sh(t, id, "dd if=/dev/zero of=/dev/null bs=380M count=1").ok()
}

func TestSizeWithoutLimits(t *testing.T) {
	begin(t)
	for _, c := range []struct {
		config, flag string
		mebibytes    int
	}{
		{"", "--quiet", 2048},
		{"vm.memory = '512M'", "--quiet", 512},
		{"vm.memory = '512M'", annotation("resources.memory", "1G"), 1024},
	} {
		must(t, w.SetNodeConfig(c.config))
		// The total leaves out the kernel, and its descriptors of pages.
		if got := number(t, run(t, c.flag, busybox, "sh", "-c", printMemTotal)); got > c.mebibytes || got < c.mebibytes-c.mebibytes/64-24 {
			t.Errorf("with %q and %s the guest has %d MiB, want nearly %d", c.config, c.flag, got, c.mebibytes)
		}
	}
}

func awaitTopic(t *testing.T, s session, published <-chan *events.Envelope) string {
	t.Helper()
	select {
	case envelope := <-published:
		return envelope.Topic
	case <-s.ctx.Done():
		t.Fatal("no event came")
		return ""
	}
}

func TestMemoryHog(t *testing.T) {
	begin(t)
	compareWithRunc(t, func(runtime string) result {
		return nerdctl(t, runArgs(runtime, "-m", "128m", "--memory-swap", "128m", busybox, "sh", "-c", "tail /dev/zero; echo $?; exec tail /dev/zero")...)
	})

	// The event comes while the container lives on, and before its exit when it does not.
	s := connect(t)
	published, _ := s.Subscribe(s.ctx, `topic=="/tasks/oom"`, `topic=="/tasks/exit"`)
	dir := t.TempDir()
	task, err := s.container(agentvm, "tail /dev/zero; until [ -e /v/go ]; do sleep 0.1; done; exec tail /dev/zero", func(spec *specs.Spec) {
		withVolume(dir)(spec)
		spec.Linux.Resources.Memory = &specs.LinuxMemory{Limit: new(int64(128 << 20))}
	}).NewTask(s.ctx, cio.NullIO)
	must(t, err)
	must(t, task.Start(s.ctx))
	topics := awaitTopic(t, s, published)
	write(t, dir+"/go", "")
	if topics += awaitTopic(t, s, published) + awaitTopic(t, s, published); topics != "/tasks/oom/tasks/oom/tasks/exit" {
		t.Errorf("the events were %s", topics)
	}
}

func TestLargeWriteUnderASmallLimit(t *testing.T) {
	begin(t)
	dir := t.TempDir()
	run(t, "-m", "256m", "-v", dir+":/v", busybox, "dd", "if=/dev/zero", "of=/v/file", "bs=1M", "count=4096").ok()
	execute(t, nil, "stat", "-c", "%s", dir+"/file").prints("4294967296")
}

func TestFreedMemoryReturnsToTheHost(t *testing.T) {
	begin(t)
	id := box(t, agentvm, tools)
	qemu := process(t, qemuProcess)
	sh(t, id, "probe hold-mib 1536 > /tmp/out & until grep -q holding /tmp/out; do sleep 0.1; done").ok()
	if held := qemu.GuestMemory(); held < 1536<<20 {
		t.Fatalf("the guest holds only %d MiB", held>>20)
	}
	sh(t, id, "kill $(pidof probe)").ok()
	eventually(t, "the guest holds under 300 MiB", func() bool { return qemu.GuestMemory() < 300<<20 })
}

// hostCgroupValue reads a file of the process's cgroup, under its v2 name or its v1 name.
func hostCgroupValue(t *testing.T, p world.Process, v2, v1 string) string {
	t.Helper()
	paths, err := cgroups.ParseCgroupFile(fmt.Sprintf("/proc/%d/cgroup", p.Pid))
	must(t, err)
	controller, _, _ := strings.Cut(v1, ".")
	path := "/sys/fs/cgroup/" + controller + paths[controller] + "/" + v1
	if cgroups.IsCgroup2UnifiedMode() {
		path = "/sys/fs/cgroup" + paths[""] + "/" + v2
	}
	data, err := os.ReadFile(path)
	must(t, err)
	first, _, _ := strings.Cut(strings.TrimSpace(string(data)), " ")
	return first
}

// The nested test host runs this too, on both versions of cgroups and with systemd.
func TestHostCgroup(t *testing.T) {
	drivers := []string{"cgroupfs"}
	if systemd.IsRunningSystemd() {
		drivers = append(drivers, "systemd")
	}
	for _, driver := range drivers {
		t.Run(fmt.Sprintf("%s,v2=%v", driver, cgroups.IsCgroup2UnifiedMode()), func(t *testing.T) {
			for _, crash := range []bool{false, true} {
				t.Run(fmt.Sprint("crash=", crash), func(t *testing.T) {
					begin(t)
					expectHostCgroup(t, driver)
					if crash {
						must(t, syscall.Kill(process(t, shimProcess).Pid, syscall.SIGKILL))
					}
				})
			}
		})
	}
}

func expectHostCgroup(t *testing.T, driver string) {
	t.Helper()
	// nerdctl itself refuses systemd on v1.
	flags := []string{"run", "-d", "--null-io", "--runtime", agentvm, "--memory-limit", "134217728", "--cpus", "1", "--cpuset-cpus", "0"}
	want := "/" + w.Namespace + "/limited"
	if driver == "systemd" {
		flags, want = append(flags, "--cgroup", "system.slice:nerdctl:limited"), "/system.slice/nerdctl-limited.scope"
	}
	ctr(t, append(flags, busybox, "limited", "sleep", "3600")...).ok()
	t.Cleanup(func() {
		ctr(t, "tasks", "rm", "-f", "limited")
		ctr(t, "containers", "rm", "limited").ok()
	})
	for _, name := range []string{shimProcess, qemuProcess, shareProcess, gatewayProcess, holderProcess} {
		for line := range strings.Lines(process(t, name).Read("cgroup")) {
			if !strings.HasSuffix(line, ":"+want+"\n") && !strings.Contains(line, ":misc:") {
				t.Errorf("%s is in %q, want %s", name, line, want)
			}
		}
	}
	qemu := process(t, qemuProcess)
	memory, err := strconv.Atoi(hostCgroupValue(t, qemu, "memory.max", "memory.limit_in_bytes"))
	if quota := hostCgroupValue(t, qemu, "cpu.max", "cpu.cfs_quota_us"); err != nil || memory < 256<<20 || memory > 1<<30 || quota != "200000" {
		t.Errorf("the sandbox may use %d bytes (%v) and %s µs", memory, err, quota)
	}
	// On a host with one CPU, only the cgroup's own setting tells.
	if got, set := qemu.Field("status", "Cpus_allowed_list"), hostCgroupValue(t, qemu, "cpuset.cpus", "cpuset.cpus"); got != "0" || set != "0" {
		t.Errorf("QEMU may run on CPUs %s, and its cgroup names %q", got, set)
	}
}

func TestGuestClockFollowsTheHost(t *testing.T) {
	begin(t)
	id := box(t, agentvm, "--privileged", busybox)
	// To the shim this looks as it does when the host's clock jumps, or the host sleeps.
	sh(t, id, "date -s 2001-01-01 +%Y 2>&1").prints("2001")
	eventually(t, "the guest has the host's time", func() bool {
		before := time.Now().Unix()
		guest := int64(number(t, sh(t, id, "date +%s")))
		return before-1 <= guest && guest <= time.Now().Unix()
	})
}
