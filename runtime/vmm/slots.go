package vmm

import (
	"fmt"
	"math/bits"

	"github.com/agentvm/agentvm/guest-agent/api"
	"github.com/agentvm/agentvm/runtime/hostdev"
)

const (
	// maxSlots bounds the slots for virtio devices, and also those for PCI functions.
	maxSlots = 16
	// spareSlots are for devices that the host gets after the VM has booted.
	spareSlots = 2
	// leastWindow holds any virtio device.
	leastWindow = 2 << 20
)

// Slots are the PCIe root ports of a VM, by the address space that each keeps free. They
// cannot be added later, and each slows the boot.
type Slots []hostdev.Windows

// SlotsFor returns room for the devices that a VM may be given.
func SlotsFor(devices []hostdev.Device) Slots {
	var pci Slots
	virtio := spareSlots
	for _, d := range devices {
		if d.Kind != api.PCIDevice {
			virtio++
		}
		for _, f := range d.Functions {
			pci = append(pci, hostdev.Windows{Plain: window(f.Plain), Prefetchable: window(f.Prefetchable)})
		}
	}
	var slots Slots
	for range min(virtio, maxSlots) {
		slots = append(slots, hostdev.Windows{Plain: leastWindow, Prefetchable: leastWindow})
	}
	return append(slots, pci[:min(len(pci), maxSlots)]...)
}

// window is twice the next power of two. Registers must be aligned to their size, and
// the firmware does not align an empty window.
func window(size uint64) uint64 { return 2 << bits.Len64(max(size, leastWindow)-1) }

func slotID(slot api.Slot) string { return fmt.Sprintf("slot%d", slot) }

// rootPort keeps no I/O ports, which PCIe devices must do without, and of which there are few.
func rootPort(slot api.Slot, w hostdev.Windows) string {
	return fmt.Sprintf("pcie-root-port,id=%s,addr=%s,multifunction=on,chassis=%d,io-reserve=0,mem-reserve=%d,pref64-reserve=%d",
		slotID(slot), slot.Address(), slot+1, w.Plain, w.Prefetchable)
}

func (slots Slots) args() (args []string) {
	for i, w := range slots {
		args = append(args, "-device", rootPort(api.Slot(i), w))
	}
	return args
}

// smallest returns the smallest slot that is free, and holds need.
func (slots Slots) smallest(need hostdev.Windows, taken map[api.Slot]bool) (best api.Slot, err error) {
	best = -1
	size := func(s api.Slot) uint64 { return slots[s].Plain + slots[s].Prefetchable }
	for i, w := range slots {
		slot := api.Slot(i)
		if !taken[slot] && w.Plain >= need.Plain && w.Prefetchable >= need.Prefetchable && (best < 0 || size(slot) < size(best)) {
			best = slot
		}
	}
	if best < 0 {
		return 0, fmt.Errorf("none of the VM's %d slots is left for it; they were made for the granted devices that the host had when the sandbox started", len(slots))
	}
	return best, nil
}
