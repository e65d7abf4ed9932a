package guestspec

import (
	"slices"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"
)

type deviceNumber struct{ major, minor int64 }

// guestDevices are character devices that every kernel has for itself, under
// the same numbers. Naming one gives the container the guest's.
var guestDevices = map[deviceNumber]string{
	{1, 3}: "/dev/null", {1, 5}: "/dev/zero", {1, 7}: "/dev/full", {1, 8}: "/dev/random", {1, 9}: "/dev/urandom",
	{5, 0}: "/dev/tty", {10, 200}: "/dev/net/tun", {10, 229}: "/dev/fuse",
}

// Privileged reports whether the spec allows every device, as --privileged does.
func Privileged(spec *specs.Spec) bool {
	return spec.Linux.Resources != nil && slices.ContainsFunc(spec.Linux.Resources.Devices, func(d specs.LinuxDeviceCgroup) bool {
		return d.Allow && (d.Type == "" || d.Type == "a") && d.Major == nil && d.Minor == nil
	})
}

// Device is one of the host's that the launcher passes. It has the host's numbers, and the container's path.
type Device struct {
	specs.LinuxDevice
	// Access is what the launcher's rules allow, of r, w and m.
	Access string
}

// addDevices tells the host's devices from the guest's own. --privileged lists all of the
// host's without meaning any, and what else was asked for cannot be told from those.
func (p *Plan) addDevices(host *specs.Spec) error {
	var rules []specs.LinuxDeviceCgroup
	if host.Linux.Resources != nil {
		rules = host.Linux.Resources.Devices
		p.Spec.Linux.Resources.Devices = slices.Clone(rules)
	}
	for _, d := range host.Linux.Devices {
		if _, ok := guestDevices[deviceNumber{d.Major, d.Minor}]; ok && d.Type == "c" {
			p.Spec.Linux.Devices = append(p.Spec.Linux.Devices, d)
			continue
		}
		if Privileged(host) {
			continue
		}
		if d.Type != "b" && d.Type != "c" {
			return unsupported("the device %s has the type %q, and only block and character devices can be passed", d.Path, d.Type)
		}
		// Of two at one path, the later is the one that was asked for.
		p.Devices = append(slices.DeleteFunc(p.Devices, func(old Device) bool { return old.Path == d.Path }), Device{d, access(rules, d)})
		if guest := p.Spec.Linux.Resources; guest != nil {
			// In the guest those numbers are some other device's.
			guest.Devices = slices.DeleteFunc(guest.Devices, func(r specs.LinuxDeviceCgroup) bool {
				return r.Major != nil && r.Minor != nil && covers(r, d)
			})
		}
	}
	return nil
}

func covers(r specs.LinuxDeviceCgroup, d specs.LinuxDevice) bool {
	matches := func(rule *int64, number int64) bool { return rule == nil || *rule == -1 || *rule == number }
	return (r.Type == "" || r.Type == "a" || r.Type == d.Type) && matches(r.Major, d.Major) && matches(r.Minor, d.Minor)
}

// access returns what rules leave a device. For each right, the last rule decides.
func access(rules []specs.LinuxDeviceCgroup, d specs.LinuxDevice) (allowed string) {
	for _, right := range []string{"r", "w", "m"} {
		for _, r := range slices.Backward(rules) {
			if covers(r, d) && strings.Contains(r.Access, right) {
				if r.Allow {
					allowed += right
				}
				break
			}
		}
	}
	return allowed
}
