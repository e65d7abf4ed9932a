//go:build conformance

package integration

import (
	"context"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/agentvm/agentvm/integration/world"
)

const readyLabel = `{.metadata.labels.agentvm\.io/ready}`

// installerImage follows deploy/Dockerfile. Each tag differs by one file, and so is a release of its own.
func installerImage(t *testing.T, tag string) world.ImageSpec {
	spec := world.ImageSpec{Name: "installer", Files: map[string]string{"/agentvm/release/tag": tag}}
	dockerfile, err := os.ReadFile("../deploy/Dockerfile")
	if err != nil {
		t.Error(err)
	}
	for line := range strings.Lines(string(dockerfile)) {
		switch words := append(strings.Fields(line), ""); words[0] {
		case "COPY":
			data, err := os.ReadFile(filepath.Join("..", words[1]))
			if err != nil {
				t.Error(err)
			}
			spec.Files[words[2]] = string(data)
		case "ENTRYPOINT":
			spec.Config = ocispec.ImageConfig{Entrypoint: []string{strings.Trim(words[1], `["]`)}}
		}
	}
	return spec
}

// serveRestarts stands in for systemd, which the world lacks. It returns the
// command that restarts containerd.
func serveRestarts(t *testing.T) string {
	t.Helper()
	dir := t.TempDir()
	must(t, syscall.Mkfifo(dir+"/restart", 0o600))
	requests, err := os.OpenFile(dir+"/restart", os.O_RDWR, 0)
	must(t, err)
	t.Cleanup(func() { requests.Close() })
	go func() {
		for {
			if _, err := requests.Read(make([]byte, 1)); err != nil {
				return
			}
			// Only the installed shim may be found.
			err := w.RestartContainerd(context.WithoutCancel(t.Context()),
				world.Containerd{KeepConfig: true, Path: w.Output + "/tools/bin:/usr/sbin:/usr/bin:/sbin:/bin"})
			if err != nil {
				t.Error(err)
			}
			if err := os.WriteFile(dir+"/done", nil, 0o600); err != nil {
				t.Error(err)
			}
		}
	}()
	return "cd " + dir + "; rm -f done; echo > restart; until [ -e done ]; do sleep 0.1; done"
}

func rollOut(t *testing.T, args ...string) {
	t.Helper()
	kubectl(t, append([]string{"-n", "kube-system", "set", args[0], "daemonset/agentvm-installer"}, args[1:]...)...).ok()
	awaitInstaller(t)
}

func awaitInstaller(t *testing.T) {
	t.Helper()
	if kubectl(t, "-n", "kube-system", "rollout", "status", "daemonset/agentvm-installer", "--timeout", "4m").status != 0 {
		t.Fatalf("the installer did not finish: %s%s", kubectl(t, "-n", "kube-system", "logs", "daemonset/agentvm-installer"), kubectl(t, "get", "pods,events", "-A"))
	}
}

// TestConformanceKubernetes applies the files in deploy/ as they are, except for
// the command that restarts containerd.
func TestConformanceKubernetes(t *testing.T) {
	must(t, w.StartRegistry(t.Context(), func(repository, tag string) world.ImageSpec {
		if path.Base(repository) == "agentvm-installer" {
			return installerImage(t, tag)
		}
		return standIn(repository, tag)
	}))
	restartContainerd(t, world.Containerd{CRI: true})
	begin(t)
	original, err := os.ReadFile(world.ContainerdConfig)
	must(t, err)
	must(t, os.RemoveAll("/etc/agentvm/config.toml"))
	restart := serveRestarts(t)
	startCluster(t)

	kubectl(t, "-n", "kube-system", "create", "configmap", "agentvm-node-config",
		"--from-literal", "config.toml=accelerator = '"+string(w.Accelerator)+"'\nvm.boot_timeout = '2m'\ntrust.collaborator.ceiling = 'cluster'",
		"--from-literal", "cluster.toml=network = { profile = 'public', egress_allow = '"+world.PrivateAddress+"', ingress = '*' }\nsecrets.'*'.hosts = '*:*'").ok()
	daemonSet, err := os.ReadFile("../deploy/daemonset.yaml")
	must(t, err)
	// A restart that has no effect must leave the node as it was, and without its label.
	apply(t, strings.Replace(string(daemonSet), "systemctl restart containerd", `"true"`, 1))
	patiently(t, "the installer refuses to try again", func() bool {
		return strings.Contains(kubectl(t, "-n", "kube-system", "logs", "daemonset/agentvm-installer").stdout, "failed with this config before")
	})
	expectFile(t, world.ContainerdConfig, string(original))
	if got := field(t, "node/"+nodeName, readyLabel); got != "" {
		t.Errorf("the node's label is %q", got)
	}
	apply(t, strings.Replace(string(daemonSet), "systemctl restart containerd", `"`+restart+`"`, 1))
	must(t, os.Remove("/run/agentvm-rejected-config.toml"))
	kubectl(t, "apply", "-f", "../deploy/runtimeclass.yaml", "-f", "../deploy/tiers.yaml").ok()
	awaitInstaller(t)
	if got := field(t, "node/"+nodeName, readyLabel); got != "true" {
		t.Fatalf("the node's label is %q", got)
	}

	t.Run("job", testExampleJob)
	t.Run("refusals", testPodRefusals)
	t.Run("tiers", testTiers)
	t.Run("compiled", testCompiledManifest)
	t.Run("secrets", testPodSecrets)
	t.Run("overhead", testOverhead)
	t.Run("pod", testPod)

	t.Run("upgrade", func(t *testing.T) {
		before, _ := os.Readlink("/opt/agentvm/current")
		qemu := process(t, qemuProcess)
		rollOut(t, "image", "installer=registry.example/agentvm-installer:next")
		expectFile(t, "/opt/agentvm/current/tag", "next")
		if after, _ := os.Readlink("/opt/agentvm/current"); after == before || process(t, qemuProcess) != qemu {
			t.Errorf("the release went from %s to %s, and must change under a pod that keeps running", before, after)
		}
		inPod(t, "main", "echo alive").prints("alive")
		testExampleJob(t)
	})

	kubectl(t, "-n", "kube-system", "set", "env", "daemonset/agentvm-installer", "ACTION=uninstall").ok()
	patiently(t, "the label is gone", func() bool { return field(t, "node/"+nodeName, readyLabel) == "" })
	// It waits for the pod, which still needs its runtime.
	inPod(t, "main", "echo alive").prints("alive")
	kubectl(t, "delete", "pods", "--all").ok()
	awaitInstaller(t)
	expectFile(t, world.ContainerdConfig, string(original))
	execute(t, nil, "find", "/opt", "/etc/agentvm", "-path", "*/agentvm/*", "-o", "-path", "/opt/agentvm").prints()

	kubectl(t, "delete", "--cascade=foreground", "-f", "../deploy/daemonset.yaml", "-f", "../deploy/runtimeclass.yaml", "-f", "../deploy/tiers.yaml").ok()
	patiently(t, "kubelet has removed its pods", func() bool {
		return !slices.ContainsFunc(w.Leftovers(), func(s string) bool { return strings.Contains(s, "/pod") || strings.HasPrefix(s, "/run/") })
	})
}

func testExampleJob(t *testing.T) {
	kubectl(t, "apply", "-f", "../deploy/job.yaml").ok()
	patiently(t, "the job is done", func() bool { return field(t, "job/agentvm-example", "{.status.succeeded}{.status.failed}") != "" })
	lines := strings.Split(kubectl(t, "logs", "job/agentvm-example").ok().stdout, "\n")
	if len(lines) != 4 || !strings.HasSuffix(lines[0], "-agentvm") || lines[1] != "allowed: hello from api.example.com" || !strings.Contains(lines[2], "bad address") {
		t.Errorf("the job printed %q", lines)
	}
	kubectl(t, "delete", "--cascade=foreground", "-f", "../deploy/job.yaml").ok()
}

// simplePod sleeps. annotations, spec and container are more fields for each.
func simplePod(name, annotations, spec, container string) string {
	return fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: %s, annotations: {%s}}, spec: {
		runtimeClassName: agentvm, terminationGracePeriodSeconds: 0, %s
		containers: [{name: c, image: "busybox:1", command: [sleep, "3600"], %s}]}}`, name, annotations, spec, container)
}

func testPodRefusals(t *testing.T) {
	for want, manifest := range map[string]string{
		"host's pid namespace":                              simplePod("pid", "", "hostPID: true,", ""),
		"host's ipc namespace":                              simplePod("ipc", "", "hostIPC: true,", ""),
		"host's network is not allowed by the collaborator": simplePod("net", "", "hostNetwork: true,", ""),
		`host path "/etc" is not allowed`:                   simplePod("path", "", "volumes: [{name: v, hostPath: {path: /etc}}],", "volumeMounts: [{name: v, mountPath: /v}]"),
		"subPath of a host path is not allowed":             simplePod("subpath", "", "volumes: [{name: v, hostPath: {path: /etc}}],", "volumeMounts: [{name: v, mountPath: /v, subPath: agentvm}]"),
		"unknown annotation":                                simplePod("typo", "io.agentvm.egres.allow: a.test", "", ""),
		"it did not arrive":                                 simplePod("lost", "", "", "env: [{name: AGENTVM_ANNOTATIONS, value: egress.deny}]"),
	} {
		apply(t, "---\n"+strings.ReplaceAll(manifest, "\t", " "))
		patiently(t, "an event says "+want, func() bool {
			return strings.Contains(strings.ReplaceAll(kubectl(t, "get", "events").stdout, `\"`, `"`), want)
		})
		kubectl(t, "delete", "pods", "--all").ok()
	}
}

// testOverhead fills a container to near its limit. The pod's cgroup, which
// kubelet limits to that plus the RuntimeClass's overhead, must hold it.
func testOverhead(t *testing.T) {
	patiently(t, "the earlier pods are gone", func() bool {
		return !slices.ContainsFunc(w.Processes(), func(p world.Process) bool { return p.Name == qemuProcess })
	})
	const limit, held = 512, 480
	manifest := simplePod("full", "", "", fmt.Sprintf(`resources: {limits: {memory: %dMi, cpu: "1"}}`, limit))
	apply(t, "---\n"+strings.NewReplacer("\t", " ", "busybox:1", "probe:1", `sleep, "3600"`, fmt.Sprintf(`probe, hold-mib, "%d"`, held)).Replace(manifest))
	patiently(t, "it holds its memory", func() bool { return kubectl(t, "logs", "full").stdout == "holding\n" })
	used, err := strconv.Atoi(hostCgroupValue(t, process(t, qemuProcess), "memory.current", "memory.usage_in_bytes"))
	must(t, err)
	overhead, err := strconv.Atoi(strings.TrimSuffix(field(t, "pod/full", "{.spec.overhead.memory}"), "Mi"))
	must(t, err)
	measured := used>>20 - held
	if t.Logf("the sandbox takes %d MiB beyond what its container holds", measured); measured > overhead {
		t.Errorf("that is more than the RuntimeClass's %d", overhead)
	}
	kubectl(t, "delete", "pod", "full").ok()

	// No fixed overhead holds the page tables of a large VM, so that must fit itself to the pod.
	apply(t, "---\n"+strings.ReplaceAll(simplePod("large", "", "", "resources: {limits: {memory: 12Gi}, requests: {memory: 1Gi}}"), "\t", " "))
	patiently(t, "it runs", func() bool { return field(t, "pod/large", "{.status.phase}") == "Running" })
	if total := number(t, kubectl(t, "exec", "large", "--", "sh", "-c", printMemTotal)); total > 12<<10+overhead-measured || total < 12<<10-64 {
		t.Errorf("the guest has %d MiB under a limit of 12 GiB", total)
	}
	kubectl(t, "delete", "pod", "large").ok()
}
