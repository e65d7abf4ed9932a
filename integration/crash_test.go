//go:build integration

package integration

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/containerd/containerd/v2/pkg/cio"

	"github.com/agentvm/agentvm/integration/world"
)

func TestPartIsKilled(t *testing.T) {
	for _, name := range []string{qemuProcess, shareProcess, gatewayProcess, shimProcess} {
		t.Run(name, func(t *testing.T) {
			begin(t)
			id := box(t, agentvm, busybox)
			s := connect(t)
			container, err := s.LoadContainer(s.ctx, id)
			must(t, err)
			task, err := container.Task(s.ctx, nil)
			must(t, err)
			exited, err := task.Wait(s.ctx)
			must(t, err)

			must(t, syscall.Kill(process(t, name).Pid, syscall.SIGKILL))
			select {
			case status := <-exited:
				if status.ExitCode() == 0 {
					t.Errorf("the wait ended with %v, want a failure", status)
				}
			case <-time.After(15 * time.Second):
				t.Error("the wait did not end")
			}
			nerdctl(t, "rm", id).ok()
		})
	}
}

func TestPartIsKilledDuringBoot(t *testing.T) {
	for _, name := range []string{qemuProcess, shareProcess, gatewayProcess, shimProcess} {
		t.Run(name, func(t *testing.T) {
			begin(t)
			done := make(chan result)
			go func() { done <- run(t, busybox, "sleep", "600") }()
			process(t, gatewayProcess)
			must(t, syscall.Kill(process(t, name).Pid, syscall.SIGKILL))
			(<-done).fails()
		})
	}
}

// containerd removes the bundle of a failed create while its delete call is starting.
func TestShimDiesDuringBootAndTheBundleIsGone(t *testing.T) {
	begin(t)
	done := make(chan result)
	go func() { done <- run(t, "--name", "doomed", busybox, "sleep", "600") }()
	process(t, gatewayProcess)
	must(t, syscall.Kill(process(t, qemuProcess).Pid, syscall.SIGSTOP))
	shim := process(t, shimProcess)
	must(t, os.Remove(fmt.Sprintf("/proc/%d/cwd/config.json", shim.Pid)))
	must(t, syscall.Kill(shim.Pid, syscall.SIGKILL))
	(<-done).fails()
	expectNothingLeft(t)
}

func TestClientGivesUpDuringBoot(t *testing.T) {
	begin(t)
	client := exec.CommandContext(t.Context(), "nerdctl", runArgs(agentvm, busybox, "sleep", "600")...)
	must(t, client.Start())
	// A stopped QEMU boots for as long as it is let.
	process(t, gatewayProcess)
	must(t, syscall.Kill(process(t, qemuProcess).Pid, syscall.SIGSTOP))
	must(t, client.Process.Signal(syscall.SIGINT))
	if client.Wait() == nil {
		t.Error("nerdctl succeeded")
	}
	expectNothingLeft(t)
}

func TestGuestThatIgnoresKill(t *testing.T) {
	begin(t)
	id := box(t, agentvm, busybox)
	must(t, syscall.Kill(process(t, qemuProcess).Pid, syscall.SIGSTOP))
	nerdctl(t, "kill", id).ok()
	nerdctl(t, "wait", id).prints("137")
}

// A guest could claim an exit, and go on using its volumes and its network.
func TestVMEndsWithItsLastContainer(t *testing.T) {
	begin(t)
	id := box(t, agentvm, busybox)
	nerdctl(t, "kill", id).ok()
	nerdctl(t, "wait", id).prints("137")
	for _, p := range w.Processes() {
		if p.Name == qemuProcess || strings.HasPrefix(p.Name, "agentvm-") {
			t.Errorf("%s is still running", p.Name)
		}
	}
}

func TestGuestKernelPanics(t *testing.T) {
	begin(t)
	r := run(t, "--privileged", annotation("resources.memory", "128M"), busybox, "sh", "-c",
		"echo 2 > /proc/sys/vm/panic_on_oom; tail /dev/zero")
	if r.status != 137 {
		t.Errorf("%s\nwant status 137", r)
	}
	eventually(t, "the log has the console", func() bool { return strings.Contains(w.Log(), "Kernel panic") })
}

func TestContainerdRestarts(t *testing.T) {
	begin(t)
	id := strings.TrimSpace(nerdctl(t, "run", "-d", "--runtime", agentvm, busybox, "sh", "-c",
		`trap 'exit 4' TERM; while :; do echo $((i += 1)); sleep 0.1; done`).ok().stdout)
	qemu := process(t, qemuProcess)
	must(t, w.RestartContainerd(t.Context(), world.Containerd{}))

	logged := len(nerdctl(t, "logs", id).stdout)
	eventually(t, "the log grows", func() bool { return len(nerdctl(t, "logs", id).stdout) > logged })
	sh(t, id, "echo exec works").prints("exec works")
	if now := process(t, qemuProcess); now != qemu {
		t.Errorf("QEMU is %v, and was %v", now, qemu)
	}
	nerdctl(t, "stop", id).ok()
	nerdctl(t, "wait", id).prints("4")
}

func TestShimDiesWhileContainerdIsDown(t *testing.T) {
	begin(t)
	s := connect(t)
	task, err := s.container(agentvm, "sleep 600", nil).NewTask(s.ctx, cio.NullIO)
	must(t, err)
	must(t, task.Start(s.ctx))
	must(t, w.StopContainerd())
	must(t, syscall.Kill(process(t, shimProcess).Pid, syscall.SIGKILL))
	must(t, w.StartContainerd(t.Context(), world.Containerd{}))
	expectNothingLeft(t)
}
