package world

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"
)

// mountPrivateTrees hides the machine's own container tools' files, and catches
// what the world's would write.
func mountPrivateTrees() error {
	type mount struct {
		fstype, target string
		flags          uintptr
	}
	for _, m := range []mount{
		{"", "/", unix.MS_REC | unix.MS_PRIVATE},
		{"proc", "/proc", 0},
		{"tmpfs", "/run", 0},
		{"overlay", "/etc", 0},
		{"overlay", "/var/lib", 0},
		{"overlay", "/var/log", 0},
		{"overlay", "/var/cache", 0},
		{"overlay", "/opt", 0},
		{"tmpfs", "/etc/agentvm", 0},
		{"tmpfs", "/var/log/agentvm", 0},
		{"tmpfs", "/var/lib/agentvm", 0},
		{"tmpfs", "/var/cache/agentvm", 0},
		{"tmpfs", "/etc/containerd", 0},
		{"tmpfs", "/var/lib/kubelet", 0},
		{"tmpfs", "/etc/cni", 0},
		{"tmpfs", "/etc/nerdctl", 0},
		{"tmpfs", "/var/lib/cni", 0},
		{"tmpfs", "/var/lib/nerdctl", 0},
		{"", "/", unix.MS_REC | unix.MS_SHARED},
	} {
		dirs, data := []string{m.target}, ""
		switch m.fstype {
		case "overlay":
			upper, work := filepath.Join("/run/world/upper", m.target), filepath.Join("/run/world/work", m.target)
			dirs, data = []string{upper, work}, fmt.Sprintf("lowerdir=%s,upperdir=%s,workdir=%s", m.target, upper, work)
		case "tmpfs":
			data = "mode=0755"
		}
		for _, dir := range dirs {
			if err := os.MkdirAll(dir, 0o755); err != nil {
				return err
			}
		}
		if err := unix.Mount(m.fstype, m.target, m.fstype, m.flags, data); err != nil {
			return fmt.Errorf("mount %s on %s: %w", m.fstype, m.target, err)
		}
	}
	// This is in the overlay. A test's installer has to be able to remove it.
	return os.RemoveAll("/opt/agentvm")
}

// CgroupsBelow returns the cgroups at and below name in every hierarchy, parents first.
func CgroupsBelow(name string) []string {
	v1, _ := filepath.Glob("/sys/fs/cgroup/*/" + name) // the pattern is valid
	v2, _ := filepath.Glob("/sys/fs/cgroup/" + name)
	var found []string
	for _, top := range append(v1, v2...) {
		_ = filepath.WalkDir(top, func(path string, entry fs.DirEntry, err error) error {
			if err == nil && entry.IsDir() {
				found = append(found, path)
			}
			return nil
		})
	}
	return found
}

// RemoveCgroups removes those that are empty. They are the one thing that outlives a world.
func RemoveCgroups(name string) {
	for _, dir := range slices.Backward(CgroupsBelow(name)) {
		_ = os.Remove(dir) // links between hierarchies list some twice
	}
}
