package node

import (
	"strings"
	"testing"
	"time"

	"github.com/agentvm/agentvm/policy"
)

func TestParse(t *testing.T) {
	got, err := Parse("/n/config.toml", []byte("\ufeffaccelerator = ' TCG'\r\ndefault_profile = 'team'\r\n[vm]\r\nmemory = '1g'\r\nboot_timeout = '1m'"))
	want := Config{
		Path: "/n/config.toml", Accelerator: TCG, Profiles: policy.Profiles{Dir: "/n/profiles", Default: "team"},
		Resources: policy.Resources{CPUs: 1, Memory: policy.GiB}, BootTimeout: time.Minute, DiskSize: 64 * policy.GiB,
	}
	if err != nil || got != want {
		t.Errorf("got %+v, %v; want %+v", got, err, want)
	}
	if got, err := Parse("c", nil); err != nil || got.Accelerator != KVM {
		t.Errorf("an empty config gives %+v, %v; want KVM", got, err)
	}
}

func TestMistakes(t *testing.T) {
	for text, want := range map[string]string{
		"accelerator = 'auto'":      `c:1: accelerator: "auto" is not "kvm" or "tcg"`,
		"[vm]\naccelerator = 'tcg'": "it belongs above the first table",
		"vm.kernel = 'vmlinux'":     "not an absolute path",
		"vm.boot_timeout = 30":      "not a duration",
		"[audit]":                   "not enforced",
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
