package guestspec

import (
	"cmp"
	"fmt"
	"os"
	"slices"

	"github.com/opencontainers/runtime-spec/specs-go"
)

// Pod maps the host pid of each of the pod's other containers to its id.
type Pod map[int]string

// owner returns the container that a namespace's path leads to.
func (pod Pod) owner(ns specs.LinuxNamespace) (string, bool) {
	for pid, id := range pod {
		if ns.Path == fmt.Sprintf("/proc/%d/ns/%s", pid, ns.Type) {
			return id, true
		}
	}
	return "", false
}

// Namespace returns the spec's namespace of a type. Without one, the container
// shares the host's.
func Namespace(spec *specs.Spec, kind specs.LinuxNamespaceType) (specs.LinuxNamespace, bool) {
	i := slices.IndexFunc(spec.Linux.Namespaces, func(ns specs.LinuxNamespace) bool { return ns.Type == kind })
	if i < 0 {
		return specs.LinuxNamespace{}, false
	}
	return spec.Linux.Namespaces[i], true
}

// addNamespaces gives the container its own or its pod's of each, except for the
// network: the VM is the pod's network namespace.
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
		ns, _ := Namespace(host, kind)
		if id, ok := p.pod.owner(ns); ok {
			p.Join[kind] = id
		} else if ns.Path != "" {
			return unsupported("the %s namespace %s is outside the VM", kind, ns.Path)
		}
		p.Spec.Linux.Namespaces = append(p.Spec.Linux.Namespaces, specs.LinuxNamespace{Type: kind})
	}
	if _, ok := Namespace(host, specs.UTSNamespace); ok && (host.Hostname != "" || p.Join[specs.UTSNamespace] != "") {
		return nil
	}
	// A namespace that is the host's, or a plain copy of it, has the host's name.
	name, err := os.Hostname()
	p.Spec.Hostname = cmp.Or(host.Hostname, name)
	return err
}
