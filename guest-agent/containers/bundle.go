package containers

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/guest-agent/boot"
)

// bundle is a container's directory in the guest.
type bundle string

const bundleDir = "/run/containers"

func bundleOf(container string) bundle { return bundle(filepath.Join(bundleDir, container)) }

func (b bundle) path(name string) string { return filepath.Join(string(b), name) }

// write finishes the spec with what only the guest can do, and saves it for crun.
func (b bundle) write(spec *specs.Spec) error {
	if err := os.MkdirAll(string(b), 0o700); err != nil {
		return err
	}
	spec.Linux.CgroupsPath = cgroupOf(filepath.Base(string(b))).name()
	spec.Linux.Personality = cmp.Or(spec.Linux.Personality, &specs.LinuxPersonality{Domain: specs.PerLinux})
	if err := b.coverReadOnlyRoot(spec.Root); err != nil {
		return err
	}
	if err := applyNetworkSysctls(spec.Linux.Sysctl); err != nil {
		return err
	}
	return writeJSON(b.path("config.json"), spec)
}

// coverReadOnlyRoot gives crun somewhere to make mount points, since the host
// never lets the guest write to a read-only rootfs. crun then makes the cover
// read-only too.
func (b bundle) coverReadOnlyRoot(root *specs.Root) error {
	if !root.Readonly {
		return nil
	}
	var top unix.Stat_t
	if err := unix.Stat(root.Path, &top); err != nil {
		return err
	}
	upper, work := b.path("upper"), b.path("work")
	if err := os.Mkdir(work, 0o700); err != nil {
		return err
	}
	if err := os.Mkdir(upper, 0o700); err != nil {
		return err
	}
	if err := unix.Chown(upper, int(top.Uid), int(top.Gid)); err != nil {
		return err
	}
	if err := unix.Chmod(upper, top.Mode&^unix.S_IFMT); err != nil {
		return err
	}
	options := fmt.Sprintf("lowerdir=%s,upperdir=%s,workdir=%s", root.Path, upper, work)
	root.Path = b.path("rootfs")
	return boot.Mount("overlay", root.Path, "overlay", 0, options)
}

// applyNetworkSysctls takes over the settings that crun refuses to make in a
// network namespace that it did not create.
func applyNetworkSysctls(sysctls map[string]string) error {
	for name, value := range sysctls {
		if !strings.HasPrefix(name, "net.") {
			continue
		}
		if err := os.WriteFile(filepath.Join("/proc/sys", strings.ReplaceAll(name, ".", "/")), []byte(value), 0); err != nil {
			return fmt.Errorf("sysctl %s: %w", name, err)
		}
		delete(sysctls, name)
	}
	return nil
}

func (b bundle) remove() {
	mounts, _ := filepath.Glob(b.path(diskPrefix + "*")) // the pattern is valid
	for _, path := range append(mounts, b.path("rootfs")) {
		// Nothing may be removed through a mount that stays.
		if err := unix.Unmount(path, unix.MNT_DETACH); err != nil && !errors.Is(err, unix.ENOENT) && !errors.Is(err, unix.EINVAL) {
			return
		}
	}
	_ = os.RemoveAll(string(b))
}

func writeJSON[T any](path string, value T) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return os.WriteFile(path, data, 0o600)
}
