package guestspec

import (
	"slices"

	"github.com/opencontainers/runtime-spec/specs-go"
)

// Namespace returns the spec's namespace of a type. Without one, the container
// shares the host's.
func Namespace(spec *specs.Spec, kind specs.LinuxNamespaceType) (specs.LinuxNamespace, bool) {
	i := slices.IndexFunc(spec.Linux.Namespaces, func(ns specs.LinuxNamespace) bool { return ns.Type == kind })
	if i < 0 {
		return specs.LinuxNamespace{}, false
	}
	return spec.Linux.Namespaces[i], true
}

// addNamespaces gives the container its own of each, except for the network:
// the VM is the pod's network namespace.
func (p *Plan) addNamespaces(host *specs.Spec) error {
	if _, ok := Namespace(host, specs.UserNamespace); ok {
		return unsupported("user namespaces are not supported; the VM already keeps the container's users from the host's")
	}
	for _, kind := range []specs.LinuxNamespaceType{specs.PIDNamespace, specs.IPCNamespace} {
		if _, ok := Namespace(host, kind); !ok {
			return unsupported("the host's %s namespace cannot be shared with a VM", kind)
		}
	}
	for _, kind := range []specs.LinuxNamespaceType{
		specs.MountNamespace, specs.PIDNamespace, specs.IPCNamespace, specs.UTSNamespace, specs.CgroupNamespace,
	} {
		if ns, _ := Namespace(host, kind); ns.Path != "" {
			return unsupported("the %s namespace %s is outside the VM", kind, ns.Path)
		}
		p.Spec.Linux.Namespaces = append(p.Spec.Linux.Namespaces, specs.LinuxNamespace{Type: kind})
	}
	return nil
}
