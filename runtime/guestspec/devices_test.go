package guestspec

import (
	"reflect"
	"testing"

	"github.com/opencontainers/runtime-spec/specs-go"
)

func TestDeviceAccess(t *testing.T) {
	type rule = specs.LinuxDeviceCgroup
	denyAll := rule{Access: "rwm"}
	own := func(allow bool, access string) rule {
		return rule{Allow: allow, Type: "b", Major: &hostDisk.Major, Minor: &hostDisk.Minor, Access: access}
	}
	for want, rules := range map[string][]rule{
		"rw": {denyAll, own(true, "rw")},
		"rm": {denyAll, own(true, "rwm"), own(false, "w")},
		"":   {own(true, "rwm"), denyAll},
	} {
		host := hostSpec()
		host.Linux.Devices, host.Linux.Resources.Devices = []specs.LinuxDevice{hostDisk}, rules
		plan, err := Translate(host, nil)
		if err != nil || !reflect.DeepEqual(plan.Devices, []Device{{hostDisk, want}}) {
			t.Fatalf("got %+v, %v; want the access %q", plan, err, want)
		}
		if guest := plan.Spec.Linux; len(guest.Devices) > 0 || !reflect.DeepEqual(guest.Resources.Devices, []rule{denyAll}) {
			t.Errorf("the host's numbers reach the guest: %+v, %+v", guest.Devices, guest.Resources.Devices)
		}
	}
}
