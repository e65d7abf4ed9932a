//go:build conformance

package integration

import (
	"context"
	"encoding/json"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/agentvm/agentvm/integration/world"
)

// meaninglessInAVM are the specs that agentvm must fail. docs/compatibility.md gives the reasons.
var meaninglessInAVM = []string{
	"runtime should support HostPID",
	"runtime should support HostIpc is true",
	"runtime should support HostNetwork is true",
	"mount with 'rshared' should support propagation from host to container and vice versa",
}

type specReport struct {
	ContainerHierarchyTexts []string
	LeafNodeText, State     string
	Failure                 struct{ Message string }
}

// critest returns the report of each spec, by its full name.
func critest(t *testing.T, handler string) map[string]specReport {
	t.Helper()
	path := filepath.Join(t.TempDir(), "report.json")
	cmd := exec.CommandContext(t.Context(), "critest", "--runtime-endpoint", criEndpoint, "--image-endpoint", criEndpoint,
		"--runtime-handler", handler, "--ginkgo.json-report", path, "--ginkgo.seed", "1", "--ginkgo.focus", os.Getenv("CRITEST_FOCUS"))
	output, _ := cmd.CombinedOutput() // the report says what failed
	var suites []struct{ SpecReports []specReport }
	data, err := os.ReadFile(path)
	if err != nil || json.Unmarshal(data, &suites) != nil || len(suites) == 0 {
		t.Fatalf("critest wrote no report: %s", output)
	}
	specs, states := map[string]specReport{}, map[string]int{}
	for _, spec := range suites[0].SpecReports {
		if spec.LeafNodeText != "" {
			specs[strings.Join(append(spec.ContainerHierarchyTexts, spec.LeafNodeText), " / ")] = spec
			states[spec.State]++
		}
	}
	t.Logf("%s: %v", handler, states)
	// A spec that fails early can leave its pod.
	_, err = world.Run(context.WithoutCancel(t.Context()), "crictl", "--runtime-endpoint", criEndpoint, "--timeout", "2m", "rmp", "-fa")
	must(t, err)
	return specs
}

func TestConformanceCRI(t *testing.T) {
	must(t, w.StartRegistry(t.Context(), standIn))
	restartContainerd(t, world.Containerd{CRI: true, Handlers: deployedHandler(t)})
	begin(t)
	must(t, w.SetNodeConfig("default_profile = 'container'\ntrust.default = 'owner'"))
	docs, err := os.ReadFile("../docs/compatibility.md")
	must(t, err)

	// critest names no parent for its pods' cgroups, so they go where CRI's default says.
	const criCgroup = "k8s.io"
	before := world.CgroupsBelow(criCgroup)
	if len(before) == 0 {
		defer world.RemoveCgroups(criCgroup)
	}
	oracle, ours := critest(t, "runc"), critest(t, "agentvm")
	for _, cgroup := range world.CgroupsBelow(criCgroup) {
		if filepath.Base(cgroup) != criCgroup && !slices.Contains(before, cgroup) {
			t.Errorf("left behind: %s", cgroup)
		}
	}
	compared := 0
	for _, name := range slices.Sorted(maps.Keys(oracle)) {
		want, got := oracle[name], ours[name]
		if want.State == "failed" {
			t.Logf("fails under runc, and %s here: %s %.100q", got.State, want.LeafNodeText, want.Failure.Message)
		}
		if want.State != "passed" {
			continue
		}
		compared++
		switch excepted := slices.Contains(meaninglessInAVM, want.LeafNodeText); {
		case excepted && !strings.Contains(string(docs), want.LeafNodeText):
			t.Errorf("docs/compatibility.md gives no reason for %q", want.LeafNodeText)
		case excepted == (got.State == "passed"):
			t.Errorf("%s: %s, and listed as an exception = %v\n%.1000s", name, got.State, excepted, got.Failure.Message)
		}
	}
	// A broken set-up fails under both, and must not pass for agreement.
	if compared < 105 {
		t.Errorf("runc passed only %d specs", compared)
	}
}
