package vmm

import (
	"fmt"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/runtime/node"
)

// machineArgs chooses q35, because microvm cannot hot-plug.
func (c Config) machineArgs() []string {
	args := []string{"-machine", "q35,sata=off,smbus=off,usb=off,vmport=off,smm=off,i8042=off"}
	if c.Accelerator == node.TCG {
		// Five-level paging only slows emulation down, as does copying by the byte. A start fills
		// half of the translation cache. What is in that is kept by a guest that has gone idle.
		return append(args, "-accel", "tcg,tb-size=64", "-cpu", "max,-la57,-erms,-fsrm,-svm")
	}
	// Nested virtualisation would show a guest much more of the host's KVM.
	return append(args, "-accel", "kvm", "-cpu", "host,-vmx,-svm,pmu=off")
}

// archKernelArgs skips probes for hardware that the machine lacks. A reboot is a
// triple fault, which needs no device. The event that is masked tells of PCI hot-plug.
const archKernelArgs = "console=ttyS0 reboot=t no_timer_check tsc=reliable pci=lastbus=0 acpi_mask_gpe=0x01"

// clockArgs tells an emulated guest the rate of the host's counter, which it reads.
// Its own measurement fails on a busy host, and its clock then races.
func (c Config) clockArgs() string {
	if c.Accelerator != node.TCG {
		return ""
	}
	return fmt.Sprintf(" tsc_early_khz=%d", tscKHz())
}

const (
	codeStart, codeBytes = 16 * policy.MiB, 10 * policy.MiB
	// QEMU puts the image just below the firmware's tables, at the top of memory.
	firmwareBytes = 160 << 10
	hugePage      = 2 * policy.MiB
)

// layOut expects the kernel's descriptors of its pages, which take 1/64 of memory, in whole
// huge pages below the image. The kernel's code is common only under emulation: a guest could
// tell from the processor's cache which of it another runs, and under KVM that would matter.
func (c Config) layOut() banks {
	boot := c.bootMemory()
	top, descriptors := min(c.imageSize()+firmwareBytes, boot/2).RoundUp(hugePage), boot/64
	return banks{
		{size: codeStart},
		{size: codeBytes, mayBeCommon: c.Accelerator == node.TCG},
		{size: boot - codeStart - codeBytes - descriptors - top},
		{size: descriptors, mayBeCommon: true},
		{size: top},
	}
}
