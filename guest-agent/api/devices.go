package api

import (
	"fmt"

	"github.com/opencontainers/runtime-spec/specs-go"
)

// DeviceKind is the form in which a host's device reaches the guest.
type DeviceKind string

// The kinds of device.
const (
	BlockDevice DeviceKind = "block"
	InputDevice DeviceKind = "input"
	PCIDevice   DeviceKind = "pci"
)

// Slot numbers the PCIe root ports into which devices are plugged.
type Slot int

// ShareSlot takes the file server's device, and comes after any that a host's device can get.
const ShareSlot Slot = 32

// Address returns the port's device and function on the root bus. Those below are QEMU's to give out.
func (s Slot) Address() string { return fmt.Sprintf("%02x.%d", 0x10+int(s)/8, s%8) }

// Device is a container's use of what is plugged into a slot.
type Device struct {
	Kind DeviceKind
	Slot Slot
	// Node has the container's path, owner and mode. The guest fills in its own numbers,
	// and for a PCI device the paths that its driver chose.
	Node specs.LinuxDevice
	// Access is for the device cgroup.
	Access string
}

// ModuleDir holds the node's kernel modules in the guest's image, named in the order to load them.
const ModuleDir = "/agentvm-modules"
