package vmm

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/agentvm/agentvm/guest-agent/api"
	"github.com/agentvm/agentvm/runtime/hostdev"
	"github.com/agentvm/agentvm/runtime/node"
)

// The descriptors that QEMU inherits.
const (
	monitorFD = 3 + iota
	consoleFD
	controlFD
	shareFD
	networkFD
	firstBankFD
)

// args returns QEMU's command line. Only numbers and constants go into options:
// sockets are descriptors, and the guest's files have fixed names in the jail.
func (m machine) args(common [api.Banks]bool) []string {
	return slices.Concat([]string{
		m.Files.QEMU,
		"-sandbox", "on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny",
		"-nodefaults", "-no-user-config", "-display", "none",
		// Wait for the monitor, and end when the guest does.
		"-S", "-no-reboot",
		"-chardev", socket("monitor", monitorFD) + ",server=on,wait=off", "-mon", "monitor,mode=control",
	}, m.machineArgs(), m.memoryArgs(common), []string{
		// Emulation cannot hot-plug CPUs, so all are there and the spare ones are offline.
		"-smp", strconv.Itoa(m.Limit.CPUs),
		"-kernel", jailKernel, "-initrd", jailImage,
		"-chardev", socket("console", consoleFD), "-serial", "chardev:console",

		"-device", "virtio-serial-pci,max_ports=2",
		"-chardev", socket("control", controlFD),
		"-device", "virtserialport,chardev=control,name=" + api.ControlPort,

		// QEMU neither saves nor loads a VM that has the share's device, so that is plugged in.
		"-chardev", socket("share", shareFD),
		"-device", rootPort(api.ShareSlot, hostdev.Windows{Plain: leastWindow, Prefetchable: leastWindow}),

		"-netdev", fmt.Sprintf("socket,id=net,fd=%d", networkFD),
		"-device", fmt.Sprintf("virtio-net-pci,netdev=net,romfile=,mac=%s,host_mtu=%d", api.GuestMAC, api.MTU),

		"-device", "virtio-rng-pci",
		"-device", "virtio-balloon-pci,free-page-reporting=on",
	}, m.Slots.args())
}

func socket(id string, fd int) string { return fmt.Sprintf("socket,id=%s,fd=%d", id, fd) }

func (Config) kernelArgs() string { return archKernelArgs + " quiet panic=-1 " + memoryKernelArgs }

// shareOptions are the arguments of device_add for the share.
type shareOptions struct {
	deviceOptions
	Chardev   string `json:"chardev"`
	Tag       string `json:"tag"`
	QueueSize int    `json:"queue-size"`
}

var shareDevice = shareOptions{deviceOptions{Driver: "vhost-user-fs-pci", Bus: slotID(api.ShareSlot)}, "share", api.ShareTag, 1024}

// BareArgs are QEMU's arguments for the same processor and chipset, with only a console. They are the benchmarks' baseline.
func BareArgs(accelerator node.Accelerator, kernel, image string) []string {
	c := Config{Accelerator: accelerator}
	return append(c.machineArgs(), "-nodefaults", "-display", "none", "-no-reboot", "-serial", "null",
		"-kernel", kernel, "-initrd", image, "-append", c.kernelArgs()+c.clockArgs())
}
