package node

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// KVMDevice is the node through which QEMU reaches KVM.
const KVMDevice = "/dev/kvm"

// From the kernel's KVM API.
const (
	kvmGetAPIVersion = 0xae00
	kvmAPIVersion    = 12
)

// CheckAccelerator fails if the config asks for KVM and KVM cannot run a guest here.
func (c Config) CheckAccelerator() error {
	if c.Accelerator != KVM {
		return nil
	}
	if err := CheckKVM(); err != nil {
		return fmt.Errorf("KVM is not usable: %w. To try agentvm under emulation, which is no security boundary, "+
			"put accelerator = \"tcg\" in %s", err, c.editablePath())
	}
	return nil
}

// CheckKVM says why KVM cannot run a guest here, and what would fix it.
func CheckKVM() error {
	// Some hosts have a /dev/kvm that makes VMs in software, and in which an
	// ordinary kernel hangs. The CPU's flags tell them apart.
	cpuinfo, err := os.Open("/proc/cpuinfo")
	if err != nil {
		return err
	}
	defer cpuinfo.Close()
	if !hasVirtualisation(cpuinfo) {
		return fmt.Errorf("the CPU shows no %s flag; turn on virtualisation in the firmware, "+
			"or nested virtualisation if this machine is a VM", strings.Join(virtualisationFlags, " or "))
	}
	device, err := os.OpenFile(KVMDevice, os.O_RDWR, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%w; load the kvm_intel or kvm_amd module", err)
	}
	if err != nil {
		return fmt.Errorf("%w; run as root, or join the group that owns it", err)
	}
	defer device.Close()
	if version, err := unix.IoctlRetInt(int(device.Fd()), kvmGetAPIVersion); err != nil || version != kvmAPIVersion {
		return fmt.Errorf("%s does not answer as KVM does; check what is mounted there", KVMDevice)
	}
	return nil
}

func hasVirtualisation(cpuinfo io.Reader) bool {
	for lines := bufio.NewScanner(cpuinfo); lines.Scan(); {
		if fields := strings.Fields(lines.Text()); len(fields) > 0 && fields[0] == "flags" {
			return slices.ContainsFunc(fields, func(flag string) bool { return slices.Contains(virtualisationFlags, flag) })
		}
	}
	return false
}
