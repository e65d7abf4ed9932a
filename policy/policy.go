// Package policy says what a sandbox may do. It reads policy files, turns them
// into OCI annotations and back, lays a policy over its profile, and judges
// network destinations.
//
// It enforces nothing, and imports nothing else of agentvm's, so that the
// command line and the runtime come to the same verdicts.
package policy

import (
	"cmp"
	"slices"
)

// Policy is one layer of settings: a file, a profile or a set of annotations.
// The zero value grants nothing.
type Policy struct {
	// Profile names the layer below this one.
	Profile    string
	Filesystem Filesystem
	Network    Network
	Resources  Resources
}

// Filesystem holds the file grants.
type Filesystem struct {
	// Read and Write are host paths as they were written. They become the
	// launcher's mounts, and never annotations. See [File.Mounts].
	Read, Write []string
	// Setuid lets the guest leave set-ID files and file capabilities in
	// volumes. Nil leaves it to the layer below.
	Setuid *bool
	// WritableSubmounts leaves the mounts below a read-only volume as they are on
	// the host, which is what runc does. Nil leaves it to the layer below.
	WritableSubmounts *bool
}

// Network holds the network grants.
type Network struct {
	// None drops the egress grants of the layers below.
	None bool
	// Classes are reachable on every port.
	Classes     []Class
	Allow, Deny []Rule
	// Ingress is the ports that peers may reach.
	Ingress []PortRange
}

// Resources size the VM. Zero leaves a value to the layer below.
type Resources struct {
	CPUs   int
	Memory Size
}

// AllowsSetuid reports whether some layer turned Setuid on.
func (f Filesystem) AllowsSetuid() bool { return f.Setuid != nil && *f.Setuid }

// AllowsWritableSubmounts reports whether some layer turned WritableSubmounts on.
func (f Filesystem) AllowsWritableSubmounts() bool {
	return f.WritableSubmounts != nil && *f.WritableSubmounts
}

// over lays p over base: grants add up, denies stay, and p's scalars win.
func (p Policy) over(base Policy) Policy {
	if p.Network.None {
		base.Network.Classes, base.Network.Allow = nil, nil
	}
	return Policy{
		Profile: p.Profile,
		Filesystem: Filesystem{
			Read:   slices.Concat(base.Filesystem.Read, p.Filesystem.Read),
			Write:  slices.Concat(base.Filesystem.Write, p.Filesystem.Write),
			Setuid: cmp.Or(p.Filesystem.Setuid, base.Filesystem.Setuid),

			WritableSubmounts: cmp.Or(p.Filesystem.WritableSubmounts, base.Filesystem.WritableSubmounts),
		},
		Network: Network{
			Classes: slices.Concat(base.Network.Classes, p.Network.Classes),
			Allow:   slices.Concat(base.Network.Allow, p.Network.Allow),
			Deny:    slices.Concat(base.Network.Deny, p.Network.Deny),
			Ingress: slices.Concat(base.Network.Ingress, p.Network.Ingress),
		},
		Resources: Resources{
			CPUs:   cmp.Or(p.Resources.CPUs, base.Resources.CPUs),
			Memory: cmp.Or(p.Resources.Memory, base.Resources.Memory),
		},
	}
}
