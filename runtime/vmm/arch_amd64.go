package vmm

import (
	"fmt"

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

// kernelArgs skips probes for hardware that the machine lacks. A reboot is a
// triple fault, which needs no device.
func (c Config) kernelArgs() string {
	args := "console=ttyS0 reboot=t no_timer_check tsc=reliable pci=lastbus=0"
	if c.Accelerator == node.TCG {
		// An emulated guest reads the host's counter and nothing tells it the rate.
		// Its own measurement fails on a busy host, and its clock then races.
		args += fmt.Sprintf(" tsc_early_khz=%d", tscKHz())
	}
	return args
}
