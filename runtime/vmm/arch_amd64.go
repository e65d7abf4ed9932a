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
		// Five-level paging only slows emulation down. Booting fills 66 MiB of
		// translation cache if it may, which an idle guest would then keep.
		return append(args, "-accel", "tcg,tb-size=24", "-cpu", "max,-la57,-svm")
	}
	// Nested virtualisation would show a guest much more of the host's KVM.
	return append(args, "-accel", "kvm", "-cpu", "host,-vmx,-svm,pmu=off")
}

// archKernelArgs skips probes for hardware that the machine lacks. A reboot is a
// triple fault, which needs no device.
const archKernelArgs = "console=ttyS0 reboot=t no_timer_check tsc=reliable pci=lastbus=0"

// clockArgs tells an emulated guest the rate of the host's counter, which it reads.
// Its own measurement fails on a busy host, and its clock then races.
func (c Config) clockArgs() string {
	if c.Accelerator != node.TCG {
		return ""
	}
	return fmt.Sprintf(" tsc_early_khz=%d", tscKHz())
}

const (
	// QEMU puts the image just below the firmware's tables, at the top of memory.
	firmwareBytes = 160 << 10
	hugePage      = 2 * policy.MiB
)

// banksFor expects the descriptors in whole huge pages below the image. The guest tells whether they are.
func banksFor(boot, image policy.Size) banks {
	above, descriptors := min(image+firmwareBytes, boot/2).RoundUp(hugePage), boot/64
	return banks{boot - descriptors - above, descriptors, above}
}
