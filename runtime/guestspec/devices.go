package guestspec

import (
	"slices"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/agentvm/agentvm/policy"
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

// addDevices passes no host device. --privileged lists them all without meaning any.
func (p *Plan) addDevices(host *specs.Spec) error {
	for _, d := range host.Linux.Devices {
		if _, ok := guestDevices[deviceNumber{d.Major, d.Minor}]; ok && d.Type == "c" {
			p.Spec.Linux.Devices = append(p.Spec.Linux.Devices, d)
		} else if !Privileged(host) {
			return unsupported("the host device %s cannot be passed: devices are %v", d.Path, policy.ErrNotEnforced)
		}
	}
	return nil
}
