package vmm

import (
	"os"
	"path/filepath"
	"slices"

	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/runtime/jail"
	"github.com/agentvm/agentvm/runtime/node"
)

// Where QEMU finds the guest's files in its jail.
const (
	jailKernel = "/guest/kernel"
	jailImage  = "/guest/image"
)

// systemPaths hold a distribution's libraries, QEMU's modules and firmware, and
// the size of a huge page, which virtio-mem asks for.
var systemPaths = []string{
	"/usr", "/bin", "/lib", "/lib64", "/etc/ld.so.cache", "/etc/alternatives", "/sys/kernel/mm/transparent_hugepage/hpage_pmd_size",
}

// confinement shows QEMU its own installation, read-only, and no other file. It can only
// take its memory by a path, which is what its own descriptors are shown for.
func (c Config) confinement(args []string) jail.Confinement {
	needed := slices.Clone(systemPaths)
	// A QEMU with a prefix of its own keeps the rest beside its bin directory.
	if prefix := filepath.Dir(filepath.Dir(c.Files.QEMU)); !slices.Contains(needed, prefix) {
		needed = append(needed, c.Files.QEMU, filepath.Join(prefix, "lib"), filepath.Join(prefix, "lib64"), filepath.Join(prefix, "share", "qemu"))
	}
	binds := []jail.Bind{{Source: c.Files.Kernel, Target: jailKernel}, {Source: c.Files.Image, Target: jailImage}}
	for _, path := range needed {
		shown := slices.ContainsFunc(binds, func(b jail.Bind) bool {
			return policy.Within(b.Target, path)
		})
		if _, err := os.Stat(path); err == nil && !shown {
			binds = append(binds, jail.Bind{Source: path, Target: path})
		}
	}
	devices := []string{"/dev/null", "/dev/urandom"}
	if c.Accelerator == node.KVM {
		devices = append(devices, node.KVMDevice)
	}
	return jail.Confinement{
		User: jail.OwnUser(), Binds: binds, Devices: devices, LateDevices: len(c.Slots) > 0, OwnDescriptors: true, Exec: args,
		// An emulator starts no quicker with huge pages, and leaves several nearly empty.
		SmallPages: c.Accelerator == node.TCG,
	}
}
