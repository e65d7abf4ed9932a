package vmm

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/agentvm/agentvm/guest-agent/api"
	"github.com/agentvm/agentvm/policy"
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
	memory := c.Resources.Memory / policy.MiB
	return slices.Concat([]string{
		c.Files.QEMU,
		"-sandbox", "on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny",
		"-nodefaults", "-no-user-config", "-display", "none",
		// Wait for the monitor, and end when the guest does.
		"-S", "-no-reboot",
		"-chardev", socket("monitor", monitorFD) + ",server=on,wait=off", "-mon", "monitor,mode=control",
	}, c.machineArgs(), []string{
		"-smp", strconv.Itoa(c.Resources.CPUs),
		"-m", fmt.Sprintf("%dM", memory),
		// The file server maps the guest's memory.
		"-object", fmt.Sprintf("memory-backend-memfd,id=ram,size=%dM,share=on", memory),
		"-machine", "memory-backend=ram",
		"-kernel", jailKernel, "-initrd", jailImage,
		// By default only free runs of 2 MiB go back to the host. Order 4 is 64 KiB.
		"-append", c.kernelArgs() + " quiet panic=-1 page_reporting.page_reporting_order=4",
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
	})
}

func socket(id string, fd int) string { return fmt.Sprintf("socket,id=%s,fd=%d", id, fd) }
