package node

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// Files are what a VM boots from, with links resolved.
type Files struct {
	QEMU, Kernel, Image string
	// Modules are as the config names them.
	Modules []string
}

// Files finds QEMU and the guest's files for the running binary.
func (c Config) Files() (Files, error) {
	self, err := os.Executable()
	if err != nil {
		return Files{}, err
	}
	qemu, qemuErr := c.FindQEMU()
	kernel, kernelErr := c.FindKernel(self)
	image, imageErr := c.FindImage(self)
	return Files{QEMU: qemu, Kernel: kernel, Image: image, Modules: c.Modules}, errors.Join(qemuErr, kernelErr, imageErr)
}

// FindQEMU returns the QEMU that the config names, or else the one on PATH.
func (c Config) FindQEMU() (string, error) {
	path, err := exec.LookPath(cmp.Or(c.QEMU, qemuBinary))
	if err != nil {
		return "", fmt.Errorf("QEMU is missing: %w; install it (Debian: %s), or set qemu under [vm] in %s", err, qemuPackage, c.Path)
	}
	return filepath.EvalSymlinks(path)
}

// FindKernel returns the guest kernel that goes with the given agentvm binary.
func (c Config) FindKernel(binary string) (string, error) {
	return c.guestFile("kernel", cmp.Or(c.Kernel, InstalledBeside(binary, "vmlinux")))
}

// FindImage returns the guest image that goes with the given agentvm binary.
func (c Config) FindImage(binary string) (string, error) {
	return c.guestFile("image", cmp.Or(c.Image, InstalledBeside(binary, "guest.cpio")))
}

// InstalledBeside returns the path of a file that is installed with a program of agentvm's.
func InstalledBeside(binary, name string) string {
	return filepath.Join(filepath.Dir(binary), "..", "share", "agentvm", name)
}

func (c Config) guestFile(key, path string) (string, error) {
	resolved, err := filepath.EvalSymlinks(path)
	if err != nil {
		return "", fmt.Errorf("the guest %s is missing: no file at %s; run `make install`, or set %[1]s under [vm] in %[3]s", key, path, c.Path)
	}
	if info, err := os.Stat(resolved); err != nil || !info.Mode().IsRegular() || info.Mode()&0o004 == 0 {
		return "", fmt.Errorf("the guest %s at %s must be a file that all can read, because QEMU runs unprivileged; run `chmod a+r` on it", key, path)
	}
	return resolved, nil
}
