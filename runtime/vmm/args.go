package vmm

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/agentvm/agentvm/guest-agent/api"
)

// The descriptors that QEMU inherits.
const (
	monitorFD = 3 + iota
	consoleFD
	controlFD
	shareFD
	networkFD
)

// args returns QEMU's command line. Only numbers and constants go into options:
// sockets are descriptors, and the guest's files have fixed names in the jail.
func (c Config) args() []string {
	return slices.Concat([]string{
		c.Files.QEMU,
		"-sandbox", "on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny",
		"-nodefaults", "-no-user-config", "-display", "none",
		// Wait for the monitor, and end when the guest does.
		"-S", "-no-reboot",
		"-chardev", socket("monitor", monitorFD) + ",server=on,wait=off", "-mon", "monitor,mode=control",
	}, c.machineArgs(), c.memoryArgs(), []string{
		// Emulation cannot hot-plug CPUs, so all are there and the spare ones are offline.
		"-smp", strconv.Itoa(c.Limit.CPUs),
		"-kernel", jailKernel, "-initrd", jailImage,
		"-append", fmt.Sprintf("%s quiet panic=-1 maxcpus=%d %s", c.kernelArgs(), c.Resources.CPUs, memoryKernelArgs),
		"-chardev", socket("console", consoleFD), "-serial", "chardev:console",

		"-device", "virtio-serial-pci,max_ports=2",
		"-chardev", socket("control", controlFD),
		"-device", "virtserialport,chardev=control,name=" + api.ControlPort,

		"-chardev", socket("share", shareFD),
		"-device", "vhost-user-fs-pci,chardev=share,queue-size=1024,tag=" + api.ShareTag,

		"-netdev", fmt.Sprintf("socket,id=net,fd=%d", networkFD),
		"-device", fmt.Sprintf("virtio-net-pci,netdev=net,romfile=,mac=%s,host_mtu=%d", api.GuestMAC, api.MTU),

		"-device", "virtio-rng-pci",
		"-device", "virtio-balloon-pci,free-page-reporting=on",
	}, c.Slots.args())
}

func socket(id string, fd int) string { return fmt.Sprintf("socket,id=%s,fd=%d", id, fd) }
