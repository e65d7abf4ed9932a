package guestspec

import (
	"maps"
	"path"
	"slices"

	"github.com/opencontainers/runtime-spec/specs-go"
)

// Volume is a host directory or file that the launcher mounts.
type Volume struct {
	// Index is its place in the guest's mounts, where the source is left empty and "ro" left out.
	Index int
	// Source is the host's path, as the spec gives it.
	Source      string
	Destination string
	ReadOnly    bool
	// Recursive includes the mounts below Source, and AllReadOnly makes those read-only too.
	Recursive, AllReadOnly bool
	// FollowsHost shows the mounts that the host makes below Source later.
	FollowsHost bool
}

// guestFileSystems are made by the guest's kernel, and hold nothing of the host.
var guestFileSystems = []string{"proc", "sysfs", "tmpfs", "devpts", "mqueue", "cgroup", "cgroup2"}

// bindFlags are the options of a bind mount that the guest applies as they are.
var bindFlags = []string{"nosuid", "suid", "nodev", "dev", "noexec", "exec"}

func (p *Plan) addMounts(host *specs.Spec) error {
	for _, m := range host.Mounts {
		switch {
		case len(m.UIDMappings)+len(m.GIDMappings) > 0 || slices.Contains(m.Options, "idmap") || slices.Contains(m.Options, "ridmap"):
			return unsupported("the mount at %s is ID-mapped, which is not supported", m.Destination)
		case m.Type == "bind" || slices.Contains(m.Options, "bind") || slices.Contains(m.Options, "rbind"):
			if err := p.addBind(m); err != nil {
				return err
			}
		case slices.Contains(guestFileSystems, m.Type):
			p.Spec.Mounts = append(p.Spec.Mounts, specs.Mount{Destination: m.Destination, Type: m.Type, Source: m.Type, Options: m.Options})
		default:
			return unsupported("the mount at %s has the type %q; mount it on the host, and bind that", m.Destination, m.Type)
		}
	}
	return nil
}

func (p *Plan) addBind(m specs.Mount) error {
	v := Volume{Index: len(p.Spec.Mounts), Source: m.Source, Destination: path.Join("/", m.Destination)}
	guest := specs.Mount{Destination: m.Destination, Type: "bind", Options: []string{"rbind"}}
	for _, option := range m.Options {
		switch option {
		case "ro", "rro":
			v.ReadOnly, v.AllReadOnly = true, v.AllReadOnly || option == "rro"
		case "rw", "rrw":
			v.ReadOnly, v.AllReadOnly = false, false
		case "slave", "rslave":
			v.FollowsHost = true
		case "rbind":
			v.Recursive = true
		case "shared", "rshared":
			return unsupported("the mount at %s asks for %s propagation, and mounts in a VM cannot reach the host", m.Destination, option)
		}
		if slices.Contains(bindFlags, option) {
			guest.Options = append(guest.Options, option)
		}
	}
	// Binding /dev/null over a file is a common way to hide it.
	if slices.Contains(slices.Collect(maps.Values(guestDevices)), m.Source) {
		guest.Source = m.Source
	} else {
		p.Volumes = append(p.Volumes, v)
	}
	p.Spec.Mounts = append(p.Spec.Mounts, guest)
	return nil
}
