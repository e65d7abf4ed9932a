package vmm

import (
	"errors"
	"fmt"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/guest-agent/api"
	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/runtime/hostdev"
	"github.com/agentvm/agentvm/runtime/jail"
	"github.com/agentvm/agentvm/runtime/printable"
)

// bay is where a VM takes the host's devices. QEMU's jail gets a node for each as it is
// plugged in, under a name made of numbers. Nothing is unplugged, since a guest could refuse.
// The VM's Plug methods must not run concurrently.
type bay struct {
	dev   *jail.Dev
	slots Slots
	taken map[api.Slot]bool
}

// deviceOptions are the arguments of device_add.
type deviceOptions struct {
	Driver string `json:"driver"`
	Bus    string `json:"bus"`

	Drive        string `json:"drive,omitempty"`
	LogicalSize  int    `json:"logical_block_size,omitempty"`
	PhysicalSize int    `json:"physical_block_size,omitempty"`
	// WriteError is "report", because by default a full disk halts the VM.
	WriteError string `json:"werror,omitempty"`

	Evdev string `json:"evdev,omitempty"`
	Sysfs string `json:"sysfsdev,omitempty"`
}

// blockOptions are the arguments of blockdev-add.
type blockOptions struct {
	Driver   string        `json:"driver"`
	Name     string        `json:"node-name,omitempty"`
	ReadOnly bool          `json:"read-only"`
	Discard  string        `json:"discard"`
	Cache    blockCache    `json:"cache"`
	File     *blockOptions `json:"file,omitempty"`
	Filename string        `json:"filename,omitempty"`
	Locking  string        `json:"locking,omitempty"`
}

type blockCache struct {
	Direct bool `json:"direct"`
}

// PlugDisk adds a virtio disk. It is always raw: a guest could write the header of a
// format that names other files.
func (vm *VM) PlugDisk(d hostdev.Device, disk hostdev.Disk) (api.Slot, error) {
	return vm.plug(hostdev.Windows{}, func(slot api.Slot) error {
		name := slotID(slot)
		file := blockOptions{Driver: "host_device", ReadOnly: disk.ReadOnly, Discard: "unmap", Cache: blockCache{Direct: true}}
		raw := file
		raw.Driver, raw.Name, raw.File = "raw", name+"-disk", &file
		file.Filename, file.Locking = "/dev/"+name, "off"
		return vm.withNode(jailNode(name, d.Number, disk.ReadOnly), func() error {
			if err := vm.command("blockdev-add", raw); err != nil {
				return err
			}
			err := vm.command("device_add", deviceOptions{
				Driver: "virtio-blk-pci", Bus: name, Drive: raw.Name, LogicalSize: disk.SectorSize, PhysicalSize: disk.SectorSize, WriteError: "report",
			})
			if err != nil {
				return errors.Join(err, vm.command("blockdev-del", map[string]string{"node-name": raw.Name}))
			}
			return nil
		})
	})
}

// PlugInput adds an event device. QEMU grabs it, so the host hears nothing from it meanwhile.
func (vm *VM) PlugInput(d hostdev.Device) (api.Slot, error) {
	return vm.plug(hostdev.Windows{}, func(slot api.Slot) error {
		name := slotID(slot)
		return vm.withNode(jailNode(name, d.Number, false), func() error {
			return vm.command("device_add", deviceOptions{Driver: "virtio-input-host-pci", Bus: name, Evdev: "/dev/" + name})
		})
	})
}

// lockedSlack is for the memory that QEMU maps for a guest besides its RAM.
const lockedSlack = policy.GiB

// PlugFunction adds one function of an IOMMU group.
func (vm *VM) PlugFunction(d hostdev.Device, f hostdev.Function) (api.Slot, error) {
	return vm.plug(f.Windows, func(slot api.Slot) error {
		// The device may write anywhere in the guest's memory, so VFIO pins it all.
		most := uint64(vm.mostMemory + lockedSlack)
		if err := unix.Prlimit(vm.process.Pid(), unix.RLIMIT_MEMLOCK, &unix.Rlimit{Cur: most, Max: most}, nil); err != nil {
			return fmt.Errorf("let QEMU lock the guest's memory, which takes CAP_SYS_RESOURCE: %w", err)
		}
		// Of sysfs QEMU needs only a directory named for the function, with a link named for the group.
		group := strconv.Itoa(d.Group)
		if err := vm.bay.dev.Link(f.Address+"/iommu_group", "../vfio/"+group); err != nil {
			return err
		}
		return vm.withNode(jailNode("vfio/vfio", hostdev.VFIOContainer, false), func() error {
			return vm.withNode(jailNode("vfio/"+group, d.Number, false), func() error {
				return vm.command("device_add", deviceOptions{Driver: "vfio-pci", Bus: slotID(slot), Sysfs: "/dev/" + f.Address})
			})
		})
	})
}

func (vm *VM) plug(need hostdev.Windows, add func(api.Slot) error) (api.Slot, error) {
	slot, err := vm.bay.slots.smallest(need, vm.bay.taken)
	if err == nil {
		err = add(slot)
	}
	if err == nil {
		vm.bay.taken[slot] = true
	}
	return slot, err
}

func jailNode(name string, n hostdev.Number, readOnly bool) jail.Node {
	return jail.Node{Name: name, Block: n.Block, Major: n.Major, Minor: n.Minor, ReadOnly: readOnly}
}

// withNode shows QEMU a node for as long as open takes. Its numbers could later be another device's.
func (vm *VM) withNode(n jail.Node, open func() error) error {
	if err := vm.bay.dev.Add(n); err != nil {
		return fmt.Errorf("make a node in QEMU's jail: %w", err)
	}
	return errors.Join(open(), vm.bay.dev.Remove(n.Name)) // independent: the node goes either way
}

func (vm *VM) command(name string, arguments any) error {
	if _, err := execute[struct{}](vm.monitor, name, arguments); err != nil {
		return fmt.Errorf("QEMU: %s", printable.Line(err.Error()))
	}
	return nil
}
