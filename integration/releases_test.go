//go:build integration

package integration

import (
	"cmp"
	"fmt"
	"strings"
	"testing"

	"github.com/opencontainers/cgroups/systemd"

	"github.com/agentvm/agentvm/integration/world"
)

func TestContainerdReleases(t *testing.T) {
	for _, release := range []string{"1.7", "2.1", ""} {
		t.Run(cmp.Or(release, "current"), func(t *testing.T) {
			c := world.Containerd{Release: release, CRI: true, Handlers: deployedHandler(t)}
			must(t, w.StartRegistry(t.Context(), standIn))
			restartContainerd(t, c)
			begin(t)
			must(t, w.Import(t.Context(), world.ImageSpec{Name: busybox}))
			if version := ctr(t, "version").ok().stdout; !strings.Contains(version, "Server:\n  Version:  "+release) {
				t.Fatalf("containerd is not %s: %s", release, version)
			}
			expectMainJob(t)
			expectPodSurvivesRestart(t, c)
		})
	}
}

// expectPodSurvivesRestart runs a pod through CRI, and restarts containerd under it.
func expectPodSurvivesRestart(t *testing.T, c world.Containerd) {
	t.Helper()
	t.Setenv("CONTAINER_RUNTIME_ENDPOINT", criEndpoint)
	crictl := func(args ...string) result {
		t.Helper()
		return execute(t, nil, "crictl", append([]string{"--timeout", "2m"}, args...)...)
	}
	parent := "/" + w.Namespace
	if systemd.IsRunningSystemd() {
		parent = "system.slice" // in the nested test host
	}
	dir := tree(t, map[string]string{
		"pod.json": fmt.Sprintf(`{"metadata": {"name": "p", "namespace": "n", "uid": "u"}, "log_directory": %q,
			"annotations": {"io.agentvm.egress.allow": "api.test,db.corp.test"}, "linux": {"cgroup_parent": %q}}`, t.TempDir(), parent),
		"container.json": `{"metadata": {"name": "c"}, "image": {"image": "images.test/busybox"}, "command": ["sleep", "600"],
			"linux": {"resources": {"memory_limit_in_bytes": 67108864}}}`,
	})
	eventually(t, "CRI is ready", func() bool { return crictl("pull", "images.test/busybox").status == 0 })
	defer func() { crictl("rmp", "-fa").ok() }()
	// Each release has its own way to pass a handler's options, which must never get lost.
	id := strings.TrimSpace(crictl("run", "--runtime", "agentvm-owner", dir+"/container.json", dir+"/pod.json").ok().stdout)
	must(t, w.RestartContainerd(t.Context(), c))
	eventually(t, "CRI has recovered", func() bool { return crictl("ps", "-q").stdout == id+"\n" })

	crictl("exec", id, "sh", "-c", "wget -qO- api.test db.corp.test; wget -qO- other.test 2>/dev/null || cat /sys/fs/cgroup/memory.max").
		prints("hello from api.test", "hello from db.corp.test", "67108864")
	stats := crictl("stats", "-o", "json", id).ok().stdout
	if !strings.Contains(stats, `"usageCoreNanoSeconds"`) || !strings.Contains(stats, `"workingSetBytes"`) {
		t.Errorf("the stats lack CPU or memory: %s", stats)
	}
}
