// Package doctor checks whether a host can run agentvm, with the very checks
// that a start would make, and says how to fix what it lacks.
package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/agentvm/agentvm/runtime/disk"
	"github.com/agentvm/agentvm/runtime/node"
	"github.com/agentvm/agentvm/runtime/share"
	"github.com/agentvm/agentvm/runtime/vmm"
)

const shimBinary = "containerd-shim-agentvm-v2"

// Options say where to look.
type Options struct {
	// Config is the node config. Empty means the usual one.
	Config string
	// Address is containerd's socket. Empty means the one that the commands would use.
	Address string
}

// Examine runs every check. It changes nothing, and starts no VM.
func Examine(ctx context.Context, o Options) Report {
	var r Report
	config := r.checkConfig(o.Config)
	if config.Accelerator == node.TCG {
		r.note("accelerator", Warning, "", emulationWarning(config))
	} else {
		r.note("accelerator", Missing, "KVM", config.CheckAccelerator())
	}
	r.note("host kernel", Missing, "has the mount API", share.CheckKernel())
	qemu, err := checkQEMU(ctx, config)
	r.note("QEMU", Missing, qemu, err)

	shim, err := findShim()
	r.note("shim", Missing, shim, err)
	kernel, err := config.FindKernel(shim)
	r.note("guest kernel", Missing, kernel, err)
	image, err := config.FindImage(shim)
	r.note("guest image", Missing, image, err)

	r.checkDaemon(ctx, o.Address)
	nerdctl, err := findProgram("nerdctl", "install it to use `nerdctl run`; ctr works without it")
	r.note("nerdctl", Warning, nerdctl, err)
	cni, err := findCNI()
	r.note("CNI plugins", Warning, cni, err)
	iptables, err := findProgram("iptables", "install it (Debian: iptables) for nerdctl's bridge network")
	r.note("iptables", Warning, iptables, err)
	mkfs, err := disk.FindMkfs()
	r.note("mkfs.ext4", Warning, mkfs, err)
	return r
}

// checkConfig falls back to the defaults, so that the other checks can go on.
func (r *Report) checkConfig(path string) node.Config {
	config, err := node.Load(path)
	if err == nil {
		err = config.Check()
	}
	details := config.Path
	if _, statErr := os.Stat(config.Path); statErr != nil {
		details = "none at " + config.Path + ", so the defaults apply"
	}
	r.note("node config", Missing, details, err)
	if err != nil {
		config, _ = node.Parse(cmp.Or(path, node.DefaultPath), nil) // an empty file is valid
	}
	return config
}

func emulationWarning(config node.Config) error {
	advice := "KVM works here, so remove accelerator from " + config.Path
	if err := node.CheckKVM(); err != nil {
		advice = "KVM is not usable: " + err.Error()
	}
	return errors.New("emulation (TCG), which is no security boundary; " + advice)
}

func checkQEMU(ctx context.Context, config node.Config) (string, error) {
	path, err := config.FindQEMU()
	if err != nil {
		return "", err
	}
	output, err := exec.CommandContext(ctx, path, "--version").Output()
	var v vmm.Version
	if err == nil {
		_, err = fmt.Sscanf(string(output), "QEMU emulator version %d.%d", &v.Major, &v.Minor)
	}
	if err != nil {
		return "", fmt.Errorf("%s does not give its version: %w; reinstall QEMU", path, err)
	}
	return fmt.Sprintf("%s at %s", v, path), v.Check()
}

// findShim returns the shim that containerd would find with this PATH. Failing
// that, it still returns where the guest's files can be looked for.
func findShim() (string, error) {
	path, err := findProgram(shimBinary, "run `make install`, with PREFIX/bin on containerd's PATH")
	if err == nil {
		return filepath.EvalSymlinks(path)
	}
	self, _ := os.Executable()
	return self, err
}

func findProgram(name, fix string) (string, error) {
	for _, candidate := range []string{name, "/usr/sbin/" + name} {
		if path, err := exec.LookPath(candidate); err == nil {
			return path, nil
		}
	}
	return "", fmt.Errorf("%s is not on PATH; %s", name, fix)
}

func findCNI() (string, error) {
	dirs := append(filepath.SplitList(os.Getenv("CNI_PATH")), "/opt/cni/bin", "/usr/local/libexec/cni", "/usr/libexec/cni", "/usr/lib/cni")
	for _, dir := range dirs {
		if _, err := os.Stat(filepath.Join(dir, "bridge")); err == nil {
			return dir, nil
		}
	}
	return "", fmt.Errorf("no bridge plugin in %s; install them (Debian: containernetworking-plugins), or use --net host", strings.Join(dirs, ", "))
}
