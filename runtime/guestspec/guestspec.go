// Package guestspec turns a launcher's OCI spec into the one that the guest runs.
//
// It copies from an allow-list. Hooks, annotations and host paths never reach
// the guest, nor does a field that is newer than this code. What a VM cannot
// give is refused by name.
package guestspec

import (
	"fmt"
	"slices"
	"strings"

	"github.com/containerd/errdefs"
	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/agentvm/agentvm/policy"
)

// Plan is a guest's spec, and the host files that it needs. The caller exports
// the rootfs and each volume, and fills in their places in the guest.
type Plan struct {
	Spec    *specs.Spec
	Volumes []Volume
	Devices []Device
	// Join names the containers whose namespaces this one shares.
	Join map[specs.LinuxNamespaceType]string

	pod Pod
}

// ociVersion is the newest that every supported crun accepts.
const ociVersion = "1.0.2"

// Translate does not change host.
func Translate(host *specs.Spec, pod Pod) (*Plan, error) {
	p := &Plan{pod: pod, Join: map[specs.LinuxNamespaceType]string{}, Spec: &specs.Spec{
		Version:    ociVersion,
		Process:    Process(host.Process),
		Root:       &specs.Root{Readonly: host.Root.Readonly},
		Hostname:   host.Hostname,
		Domainname: host.Domainname,
		Linux: &specs.Linux{
			Sysctl:        host.Linux.Sysctl,
			Resources:     Resources(host.Linux.Resources),
			Seccomp:       host.Linux.Seccomp,
			MaskedPaths:   host.Linux.MaskedPaths,
			ReadonlyPaths: host.Linux.ReadonlyPaths,
			Personality:   host.Linux.Personality,
		},
	}}
	for _, step := range []func(*specs.Spec) error{refuseHostFeatures, p.addNamespaces, p.addDevices, p.addMounts} {
		if err := step(host); err != nil {
			return nil, err
		}
	}
	return p, nil
}

// Process returns the guest's form of a container's process, or of an exec.
// AppArmor and SELinux labels name the host's policies, and are left out.
func Process(host *specs.Process) *specs.Process {
	isMarker := func(entry string) bool { return strings.HasPrefix(entry, policy.MarkerVariable+"=") }
	return &specs.Process{
		Terminal:        host.Terminal,
		ConsoleSize:     host.ConsoleSize,
		User:            host.User,
		Args:            host.Args,
		CommandLine:     host.CommandLine, // marks the exec of `agentvm cp`
		Env:             slices.DeleteFunc(slices.Clone(host.Env), isMarker),
		Cwd:             host.Cwd,
		Capabilities:    host.Capabilities,
		Rlimits:         host.Rlimits,
		NoNewPrivileges: host.NoNewPrivileges,
		OOMScoreAdj:     host.OOMScoreAdj,
	}
}

// Resources keeps the limits that mean the same in the guest's cgroup v2. The
// rest name the host's CPUs, disks and huge pages. Device rules are set once, at the start.
func Resources(host *specs.LinuxResources) *specs.LinuxResources {
	if host == nil {
		return nil
	}
	guest := &specs.LinuxResources{Pids: host.Pids, Unified: host.Unified}
	if m := host.Memory; m != nil {
		guest.Memory = &specs.LinuxMemory{Limit: m.Limit, Reservation: m.Reservation}
	}
	if c := host.CPU; c != nil {
		guest.CPU = &specs.LinuxCPU{Shares: c.Shares, Quota: c.Quota, Period: c.Period}
	}
	return guest
}

// unsupported is an error that containerd passes on as it is. "Not implemented"
// would make it try again with an older API.
func unsupported(format string, args ...any) error {
	return fmt.Errorf("%s: %w", fmt.Sprintf(format, args...), errdefs.ErrInvalidArgument)
}

func refuseHostFeatures(host *specs.Spec) error {
	switch {
	case host.Hooks != nil && len(host.Hooks.CreateContainer)+len(host.Hooks.StartContainer) > 0:
		return unsupported("createContainer and startContainer hooks run in a container's namespaces, which are inside the VM")
	case host.Linux.Seccomp != nil && host.Linux.Seccomp.ListenerPath != "":
		return unsupported("a seccomp listener on the host cannot serve a process in a VM")
	case len(host.Linux.NetDevices) > 0:
		return unsupported("a host network device cannot be moved into a VM")
	case len(host.Linux.TimeOffsets) > 0:
		return unsupported("time namespace offsets are not supported")
	}
	return nil
}
