package node

import (
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/runtime/audit"
)

func TestParse(t *testing.T) {
	got, err := Parse("/n/config.toml", []byte("\ufeffaccelerator = ' TCG'\r\ndefault_profile = 'team'\r\n[vm]\r\nmemory = '1g'\r\nboot_timeout = '1m'"))
	want := Config{
		Node: policy.Node{
			Path: "/n/config.toml", Profiles: policy.Profiles{"/n/profiles"}, DefaultProfile: "team", DefaultTier: policy.Collaborator,
			Ceilings: map[policy.Tier]string{policy.Untrusted: policy.Refuse}, GitHub: map[string]policy.Tier{"a": policy.Collaborator, "b[bot]": policy.Owner},
			Environments: map[policy.Tier]policy.Environment{policy.Owner: policy.InRunc},
		},
		Accelerator: TCG, Resources: policy.Resources{CPUs: 1, Memory: policy.GiB}, BootTimeout: policy.Duration(time.Minute), HeldDir: "/var/lib/agentvm/held", Audit: audit.Config{Dir: "/var/log/agentvm", RunSize: 32 * policy.MiB, TotalSize: 512 * policy.MiB}, DiskSize: 64 * policy.GiB,
		Templates: true, TemplateDir: "/var/cache/agentvm/templates",
		Undo: Undo{Dir: "/var/lib/agentvm/undo", MaxAge: policy.Duration(14 * 24 * time.Hour), TotalSize: 10 * policy.GiB},
	}
	if err == nil {
		got, err = got.With("options", []byte("[trust]\ndefault = 'Collaborator'\nuntrusted.ceiling = 'refuse'\ncollaborator.github = ['@A']\nowner.environment = 'Runc'\nowner.github = ['a', 'b[bot]']"))
	}
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v; want %+v", got, err, want)
	}
	if got, err := Parse("c", nil); err != nil || got.Accelerator != KVM {
		t.Errorf("an empty config gives %+v, %v; want KVM", got, err)
	}
}

func TestMistakes(t *testing.T) {
	for text, want := range map[string]string{
		"accelerator = 'auto'":             `c:1: accelerator: "auto" is not "kvm" or "tcg"`,
		"[vm]\naccelerator = 'tcg'":        "it belongs above the first table",
		"vm.kernel = 'vmlinux'":            "not an absolute path",
		"vm.boot_timeout = 30":             "not a duration",
		"trust.default = 'root'":           "not owner, collaborator or untrusted",
		"trust.untrustd.ceiling = 'x'":     `did you mean "untrusted"`,
		"audit.run_size = 5":               "not a size",
		"proxy.url = 'p.test:3128'":        "write it as http://",
		"proxy.url = 'http://u:pw@p.test'": "proxy.credentials_file",
		"proxy.direct = 'a.test'":          "has no url",
		"proxy.direct = 'a.test:22'":       "without a port",
	} {
		if _, err := Parse("c", []byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got the error %v, want %q", text, err, want)
		}
	}
	if _, err := Load(t.TempDir() + "/absent.toml"); err == nil {
		t.Error("a config that a handler names may not be missing")
	}
}

func TestHasVirtualisation(t *testing.T) {
	for cpuinfo, want := range map[string]bool{
		"processor\t: 0\nflags\t\t: fpu svm sse\n":        true,
		"flags\t\t: fpu svm_lock hypervisor\nbugs: vmx\n": false,
	} {
		if got := hasVirtualisation(strings.NewReader(cpuinfo)); got != want {
			t.Errorf("%q: got %v, want %v", cpuinfo, got, want)
		}
	}
}
