package box

import (
	"context"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/containerd/containerd/v2/contrib/seccomp"
	"github.com/containerd/containerd/v2/core/containers"
	"github.com/containerd/containerd/v2/pkg/namespaces"
	"github.com/containerd/containerd/v2/pkg/oci"
	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/agentvm/agentvm/internal/atomicfile"
	"github.com/agentvm/agentvm/launcher/inside"
	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/policy/compile"
)

// Runc is the runtime that does not isolate.
const Runc = "io.containerd.runc.v2"

// Spec describes a container.
type Spec struct {
	Runtime     string
	Annotations policy.Annotations
	// Env holds NAME=VALUE, of which the last for a name counts.
	Env []string
	// Secrets names those variables that later processes have only as placeholders, unless they bring a value.
	Secrets []string
	Dir     string
	User    specs.User
	Mounts  []Mount
	Devices []string
	// Privileged has every right inside a VM, and is not for runc.
	Privileged bool
	// Resources are limits, which can change. Zero is none.
	Resources policy.Resources
}

// Mount is a host's file or directory.
type Mount struct {
	Source, Destination string
	Writable            bool
}

// Labels returns those of anything that this user makes.
func Labels() map[string]string { return map[string]string{Label: strconv.Itoa(os.Getuid())} }

// Mine is containerd's filter for that.
func Mine() string { return `labels."` + Label + `"==` + Labels()[Label] }

// Hostname is that of every sandbox.
const Hostname = "agentvm"

// ociSpec gives the container no network namespace. The gateway then dials from the host's, which takes no CNI and no root.
func (e *Engine) ociSpec(ctx context.Context, id string, s Spec) (*specs.Spec, error) {
	hosts, err := e.hostsFile()
	if err != nil {
		return nil, err
	}
	mounts := append([]Mount{{Source: e.Inside, Destination: inside.Program}, {Source: hosts, Destination: "/etc/hosts"}}, s.Mounts...)
	if _, err := os.Stat("/etc/resolv.conf"); err == nil {
		mounts = append(mounts, Mount{Source: "/etc/resolv.conf", Destination: "/etc/resolv.conf"})
	}
	options := []oci.SpecOpts{
		oci.WithProcessArgs(inside.Program, inside.Init), oci.WithProcessCwd(s.Dir), oci.WithEnv(Merged(s.Env)), oci.WithHostname(Hostname),
		oci.WithHostNamespace(specs.NetworkNamespace), oci.WithNewPrivileges, oci.WithAnnotations(s.Annotations), oci.WithMounts(ociMounts(mounts)),
	}
	for _, path := range s.Devices {
		options = append(options, oci.WithLinuxDevice(path, "rw"))
	}
	if s.Runtime == compile.Runtime {
		options = append(options, oci.WithEnv([]string{policy.MarkerVariable + "=" + s.Annotations.Marker()}), oci.WithLinuxNamespace(specs.LinuxNamespace{Type: specs.CgroupNamespace}),
			oci.WithMounts([]specs.Mount{{Destination: "/sys/fs/cgroup", Type: "cgroup", Source: "cgroup", Options: []string{"nosuid", "noexec", "nodev", "ro"}}}))
	} else {
		options = append(options, seccomp.WithDefaultProfile())
	}
	if s.Runtime == Runc && e.Rootless {
		// It can have neither a cgroup nor a sysfs for the host's network.
		options = append(options, oci.WithCgroup(""), oci.WithoutMounts("/sys"))
		s.Resources = policy.Resources{}
	}
	if s.Privileged {
		options = append(options, oci.WithAllKnownCapabilities, oci.WithMaskedPaths(nil), oci.WithReadonlyPaths(nil),
			oci.WithWriteableSysfs, oci.WithWriteableCgroupfs, oci.WithAllDevicesAllowed)
	}
	spec, err := oci.GenerateSpec(namespaces.WithNamespace(ctx, e.DefaultNamespace()), nil, &containers.Container{ID: id}, options...)
	if err != nil {
		return nil, err
	}
	spec.Process.User, spec.Process.Rlimits = s.User, nil
	resources := limits(s.Resources)
	spec.Linux.Resources.CPU, spec.Linux.Resources.Memory = resources.CPU, resources.Memory
	return spec, nil
}

// hostsFile has none of the host's own names.
func (e *Engine) hostsFile() (string, error) {
	const text = "127.0.0.1 localhost " + Hostname + "\n::1 localhost\n"
	path := filepath.Join(e.Dir, "hosts")
	if have, err := os.ReadFile(path); err == nil && string(have) == text {
		return path, nil
	}
	return path, atomicfile.Write(path, []byte(text), 0o644)
}

// ociMounts puts parents first.
func ociMounts(mounts []Mount) (list []specs.Mount) {
	slices.SortStableFunc(mounts, func(a, b Mount) int { return strings.Compare(a.Destination, b.Destination) })
	for _, m := range mounts {
		mode := "ro"
		if m.Writable {
			mode = "rw"
		}
		list = append(list, specs.Mount{Destination: m.Destination, Type: "bind", Source: m.Source, Options: []string{"rbind", mode}})
	}
	return list
}

func limits(r policy.Resources) *specs.LinuxResources {
	const period = 100_000
	var l specs.LinuxResources
	if r.CPUs > 0 {
		l.CPU = &specs.LinuxCPU{Quota: new(int64(r.CPUs) * period), Period: new(uint64(period))}
	}
	if r.Memory > 0 {
		l.Memory = &specs.LinuxMemory{Limit: new(int64(r.Memory))}
	}
	return &l
}

// Merged returns variables by name, with the last value of each.
func Merged(lists ...[]string) (env []string) {
	last := map[string]string{}
	for _, entry := range slices.Concat(lists...) {
		name, _, _ := strings.Cut(entry, "=")
		last[name] = entry
	}
	for _, name := range slices.Sorted(maps.Keys(last)) {
		env = append(env, last[name])
	}
	return env
}

// Getenv returns a variable's last value.
func Getenv(env []string, name string) string {
	for _, entry := range slices.Backward(env) {
		if value, ok := strings.CutPrefix(entry, name+"="); ok {
			return value
		}
	}
	return ""
}

// WithPlaceholders returns env with the stable placeholders of some secrets in place of their values.
func WithPlaceholders(env, secrets []string) []string {
	env = slices.Clone(env)
	for i, entry := range env {
		name, text, _ := strings.Cut(entry, "=")
		if value, err := policy.SecretValue(text); err == nil && slices.Contains(secrets, name) {
			env[i] = name + "=" + policy.Placeholder(name, value)
		}
	}
	return env
}
