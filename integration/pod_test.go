//go:build conformance

package integration

import (
	"os/exec"
	"strings"
	"testing"
)

func inPod(t *testing.T, container, script string) result {
	t.Helper()
	return kubectl(t, "exec", "whole", "-c", container, "--", "sh", "-c", script)
}

// testPod leaves the pod of testdata/pod.yaml running.
func testPod(t *testing.T) {
	kubectl(t, "apply", "-f", "testdata/pod.yaml").ok()
	patiently(t, "the pod is ready, and its hog restarted", func() bool {
		return field(t, "pod/whole", `{.status.conditions[?(@.type=="Ready")].status} {.status.containerStatuses[0].restartCount}`) == "True 1"
	})
	process(t, qemuProcess)
	for name, check := range map[string]func(*testing.T){
		"states": testPodStates, "sharing": testPodSharing, "network": testPodNetwork, "live volumes": testPodVolumes, "streams": testPodStreams,
	} {
		t.Run(name, check)
	}
}

func testPodStates(t *testing.T) {
	for path, want := range map[string]string{
		`{.status.containerStatuses[?(@.name=="hog")].lastState.terminated['reason','exitCode']}`: "OOMKilled 137",
		`{.status.containerStatuses[?(@.name=="main")].restartCount}`:                             "0",
		`{.status.initContainerStatuses[*].restartCount}`:                                         "0 0",
		`{.status.initContainerStatuses[0].state.terminated.message}`:                             "why\n",
	} {
		if got := field(t, "pod/whole", path); got != want {
			t.Errorf("%s is %q, want %q", path, got, want)
		}
	}
	// The VM has grown with each container that joined it.
	if total := number(t, inPod(t, "main", printMemTotal)); total < 512+64 || total > 1024 {
		t.Errorf("the guest has %d MiB for limits of 512", total)
	}
}

func testPodSharing(t *testing.T) {
	const namespaces = "for kind in net ipc uts pid; do readlink /proc/self/ns/$kind; done; cat /proc/sys/kernel/random/boot_id"
	if main, sidecar := inPod(t, "main", namespaces).ok(), inPod(t, "sidecar", namespaces).ok(); main.stdout != sidecar.stdout {
		t.Errorf("two containers have different namespaces:\n%s\n%s", main.stdout, sidecar.stdout)
	}
	inPod(t, "main", `
		hostname; cat /part/file /dev/shm/file; tr '\0' ' ' < /proc/1/cmdline | cut -d' ' -f2
		(probe unix-get /scratch/part/socket; probe unix-get /part/socket) | grep -c 'hello to'
		touch /scratch/new 2>/dev/null || echo read-only
		cut -f1 /proc/sys/net/ipv4/ip_local_port_range`).prints("whole", "prepared", "shared", "pause", "2", "read-only", "40000")
	inPod(t, "hog", "echo $(($(stat -f -c '%b * %S' /dev/shm) >> 20))").prints("100")
}

func testPodNetwork(t *testing.T) {
	inPod(t, "main", "wget -qO- 127.0.0.1:81 api.test db; wget -qO- other.test || echo blocked").
		prints("hello to 127.0.0.1", "hello from api.test", "hello from db", "blocked")
	pod := field(t, "pod/whole", "{.status.podIP}")
	if granted, other := get(t, pod+":80"), get(t, pod+":81"); granted != "hello to 10.6.0.1" || other != "refused" {
		t.Errorf("the pod's ports answer %q and %q", granted, other)
	}
	forward := exec.CommandContext(t.Context(), "kubectl", "port-forward", "whole", "8181:81")
	must(t, forward.Start())
	defer func() { _, _ = forward.Process.Kill(), forward.Wait() }()
	awaitPage(t, "127.0.0.1:8181", "hello to 127.0.0.1")
}

func testPodVolumes(t *testing.T) {
	const show = "for f in /settings/value /credentials/value /projected/value /projected/name; do cat $f; echo; done"
	inPod(t, "main", show).prints("first", "first", "first", "whole")
	kubectl(t, "patch", "configmap", "settings", "-p", `{"data": {"value": "second"}}`).ok()
	kubectl(t, "patch", "secret", "credentials", "-p", `{"stringData": {"value": "third"}}`).ok()
	patiently(t, "the volumes change", func() bool { return inPod(t, "main", show).stdout == "second\nthird\nsecond\nwhole\n" })
}

func testPodStreams(t *testing.T) {
	kubectl(t, "logs", "whole", "-c", "sidecar").prints("httpd is listening", "httpd is listening", "httpd is listening")

	dir := tree(t, map[string]string{"in/file": strings.Repeat("line\n", 100000)})
	kubectl(t, "cp", "-c", "main", dir+"/in", "whole:/tmp/copied").ok()
	kubectl(t, "cp", "-c", "main", "whole:/tmp/copied", dir+"/out").ok()
	execute(t, nil, "cmp", dir+"/in/file", dir+"/out/file").ok()

	attached := startOnTerminal(t, "kubectl", "attach", "-i", "whole", "-c", "main")
	attached.enter(t, "echo attached$((1+1))\r", "attached2")
	_, _ = attached.cmd.Process.Kill(), attached.cmd.Wait()

	shell := startOnTerminal(t, "kubectl", "exec", "-it", "whole", "-c", "main", "--", "sh")
	shell.enter(t, "", "/ # ")
	shell.enter(t, "until [ \"$(stty size)\" = '31 101' ]; do sleep 0.1; done; echo size$((1+1)); exit\r", "size2")
	must(t, shell.cmd.Wait())
}
