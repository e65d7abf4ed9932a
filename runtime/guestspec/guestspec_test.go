package guestspec

import (
	"encoding/json"
	"reflect"
	"strings"
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"
)

func hostSpec() *specs.Spec {
	return &specs.Spec{
		Root:        &specs.Root{Path: "/HOST/rootfs"},
		Annotations: map[string]string{"a": "HOST"},
		Hooks:       &specs.Hooks{CreateRuntime: []specs.Hook{{Path: "/HOST/hook", Env: []string{"KEY=HOST"}}}},
		Process:     &specs.Process{Args: []string{"sh"}, Env: []string{"A=1", "AGENTVM_ANNOTATIONS=HOST"}, ApparmorProfile: "HOST", SelinuxLabel: "HOST"},
		Mounts: []specs.Mount{
			{Destination: "/proc", Type: "proc", Source: "/HOST/proc"},
			{Destination: "/src/", Type: "none", Source: "/HOST/src", Options: []string{"rbind", "rw", "ro", "noexec", "rprivate"}},
			{Destination: "/f", Type: "bind", Source: "/HOST/f"},
		},
		Linux: &specs.Linux{
			CgroupsPath: "/HOST/cgroup", MountLabel: "HOST",
			Resources: &specs.LinuxResources{CPU: &specs.LinuxCPU{Cpus: "HOST"}},
			Namespaces: []specs.LinuxNamespace{
				{Type: specs.PIDNamespace}, {Type: specs.IPCNamespace}, {Type: specs.TimeNamespace}, {Type: specs.NetworkNamespace, Path: "/HOST/net"},
			},
		},
	}
}

func TestNothingOfTheHostReachesTheGuest(t *testing.T) {
	host := hostSpec()
	plan, err := Translate(host, nil)
	if err != nil {
		t.Fatal(err)
	}
	if text, err := json.Marshal(plan.Spec); err != nil || strings.Contains(string(text), "HOST") {
		t.Errorf("the guest's spec is %s, %v", text, err)
	}
	if !reflect.DeepEqual(host, hostSpec()) {
		t.Error("the host's spec was changed")
	}
	want := []Volume{
		{Index: 1, Source: "/HOST/src", Destination: "/src", ReadOnly: true, Recursive: true},
		{Index: 2, Source: "/HOST/f", Destination: "/f"},
	}
	if !reflect.DeepEqual(plan.Volumes, want) {
		t.Errorf("got the volumes %+v, want %+v", plan.Volumes, want)
	}
	if got, want := plan.Spec.Mounts[1].Options, []string{"rbind", "noexec"}; !reflect.DeepEqual(got, want) {
		t.Errorf("got the options %q, want %q", got, want)
	}
}

func TestJoinsOnlyItsOwnPod(t *testing.T) {
	host := hostSpec()
	host.Linux.Namespaces[1].Path = "/proc/42/ns/ipc"
	plan, err := Translate(host, Pod{42: "pause"})
	if want := (map[specs.LinuxNamespaceType]string{specs.IPCNamespace: "pause"}); err != nil || !reflect.DeepEqual(plan.Join, want) {
		t.Errorf("got %+v, %v; want %v", plan, err, want)
	}
}

var hostDisk = specs.LinuxDevice{Path: "/dev/sda", Type: "b", Major: 8}

func TestPrivilegedPassesNoHostDevice(t *testing.T) {
	host, fuse := hostSpec(), specs.LinuxDevice{Path: "/dev/fuse", Type: "c", Major: 10, Minor: 229}
	host.Linux.Devices = []specs.LinuxDevice{hostDisk, fuse}
	host.Linux.Resources.Devices = []specs.LinuxDeviceCgroup{{Allow: true, Access: "rwm"}}
	if plan, err := Translate(host, nil); err != nil || len(plan.Devices) > 0 || !reflect.DeepEqual(plan.Spec.Linux.Devices, []specs.LinuxDevice{fuse}) {
		t.Errorf("got %+v, %v; want only the guest's own device", plan, err)
	}
}

func TestRefusedByName(t *testing.T) {
	for want, edit := range map[string]func(*specs.Spec){
		"/dev/pipe":       func(s *specs.Spec) { s.Linux.Devices = []specs.LinuxDevice{{Path: "/dev/pipe", Type: "p"}} },
		"host's pid":      func(s *specs.Spec) { s.Linux.Namespaces = s.Linux.Namespaces[1:] },
		"/proc/1/ns/ipc":  func(s *specs.Spec) { s.Linux.Namespaces[1].Path = "/proc/1/ns/ipc" },
		"user namespaces": func(s *specs.Spec) { s.Linux.Namespaces[2].Type = specs.UserNamespace },
		`"nfs"`:           func(s *specs.Spec) { s.Mounts[0].Type = "nfs" },
		"ID-mapped":       func(s *specs.Spec) { s.Mounts[2].Options = []string{"idmap"} },
		"createContainer": func(s *specs.Spec) { s.Hooks.CreateContainer = s.Hooks.CreateRuntime },
		"seccomp":         func(s *specs.Spec) { s.Linux.Seccomp = &specs.LinuxSeccomp{ListenerPath: "/s"} },
	} {
		host := hostSpec()
		edit(host)
		if _, err := Translate(host, nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got the error %v, want %q", err, want)
		}
	}
}
