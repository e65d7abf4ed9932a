package sandbox

import (
	"errors"
	"os"
	"slices"

	"github.com/containerd/log"

	"github.com/agentvm/agentvm/guest-agent/api"
	"github.com/agentvm/agentvm/runtime/hostdev"
	"github.com/agentvm/agentvm/runtime/vmm"
)

// pluggedDevice stays with the VM until that ends, for any of the pod's containers that is passed it.
type pluggedDevice struct {
	number   hostdev.Number
	instance string
	readOnly bool
	// slots has one for each PCI function that is in, or else one.
	slots []api.Slot
	claim *os.File
}

func (s *Sandbox) plug(d hostDevice) ([]api.Slot, error) {
	i := slices.IndexFunc(s.plugged, func(p *pluggedDevice) bool {
		return p.number == d.host.Number && p.instance == d.host.Instance && (d.readOnly() || !p.readOnly)
	})
	if i < 0 {
		i, s.plugged = len(s.plugged), append(s.plugged, &pluggedDevice{number: d.host.Number, instance: d.host.Instance, readOnly: d.readOnly()})
	}
	p := s.plugged[i]
	if len(p.slots) == 0 {
		p.readOnly = d.readOnly() // an earlier try may have failed
	}
	for len(p.slots) < max(len(d.host.Functions), 1) {
		slot, err := p.plugNext(s.vm, d.host)
		if err != nil {
			return nil, err
		}
		p.slots = append(p.slots, slot)
		log.G(s.life).WithField("read-only", p.readOnly).Infof("the guest has the %s device %q", d.host.Kind, d.host.Path)
	}
	return p.slots, nil
}

func (p *pluggedDevice) plugNext(vm *vmm.VM, d hostdev.Device) (api.Slot, error) {
	if d.Kind == api.InputDevice {
		if err := d.CheckSame(); err != nil {
			return 0, err
		}
		return vm.PlugInput(d)
	}
	if d.Kind == api.PCIDevice {
		return vm.PlugFunction(d, d.Functions[len(p.slots)])
	}
	disk, err := d.OpenDisk(p.readOnly)
	if err != nil {
		return 0, err
	}
	slot, err := vm.PlugDisk(d, disk)
	if err != nil {
		return 0, errors.Join(err, disk.Claim.Close())
	}
	p.claim = disk.Claim
	return slot, nil
}

// releaseDevices is for when QEMU has ended.
func (s *Sandbox) releaseDevices() {
	for _, p := range s.plugged {
		p.claim.Close()
	}
}
