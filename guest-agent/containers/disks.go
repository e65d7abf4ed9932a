package containers

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/guest-agent/api"
	"github.com/agentvm/agentvm/guest-agent/boot"
	"github.com/agentvm/agentvm/guest-agent/inroot"
)

// diskPrefix starts the name of each disk's mount point in a bundle.
const diskPrefix = "disk-"

// mountDisks mounts a container's disks, and adds their directories to its spec.
func (b bundle) mountDisks(c api.Container) error {
	for i, disk := range c.Disks {
		point := b.path(diskPrefix + strconv.Itoa(i))
		if err := mountImage(disk.Image, point); err != nil {
			return fmt.Errorf("mount the disk for %s: %w", disk.Destinations[0], err)
		}
		for _, destination := range disk.Destinations {
			mount := specs.Mount{Type: "bind", Source: filepath.Join(point, filepath.Base(destination)), Destination: destination, Options: []string{"rbind"}}
			if err := os.MkdirAll(mount.Source, 0o711); err != nil {
				return err
			}
			// A disk takes the place of the volume that holds it, but never hides an image's files.
			if j := slices.IndexFunc(c.Spec.Mounts, func(m specs.Mount) bool { return filepath.Clean(m.Destination) == destination }); j >= 0 {
				c.Spec.Mounts[j] = mount
			} else if !hasFiles(c.Spec.Root.Path, destination) {
				c.Spec.Mounts = slices.Insert(c.Spec.Mounts, 0, mount)
			}
		}
	}
	return nil
}

func hasFiles(root, path string) bool {
	dir, err := inroot.Open(root, path)
	if err != nil {
		return false
	}
	defer dir.Close()
	names, _ := dir.Readdirnames(1)
	return len(names) > 0
}

// mountImage mounts through a loop device, which goes away with the mount.
func mountImage(image, point string) error {
	file, fileErr := os.OpenFile(image, os.O_RDWR, 0)
	control, controlErr := os.Open("/dev/loop-control")
	defer closeAll([]*os.File{file, control})
	if err := errors.Join(fileErr, controlErr); err != nil {
		return err
	}
	number, err := unix.IoctlRetInt(int(control.Fd()), unix.LOOP_CTL_GET_FREE)
	if err != nil {
		return err
	}
	loop, err := os.OpenFile("/dev/loop"+strconv.Itoa(number), os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer loop.Close()
	// Direct I/O keeps the guest from caching each block twice.
	if err := unix.IoctlLoopConfigure(int(loop.Fd()), &unix.LoopConfig{
		Fd: uint32(file.Fd()), Size: 4096, Info: unix.LoopInfo64{Flags: unix.LO_FLAGS_AUTOCLEAR | unix.LO_FLAGS_DIRECT_IO},
	}); err != nil {
		return err
	}
	return boot.Mount(loop.Name(), point, "ext4", 0, "discard,noinit_itable")
}

func (b bundle) syncDisks() {
	points, _ := filepath.Glob(b.path(diskPrefix + "*")) // the pattern is valid
	for _, point := range points {
		if dir, err := os.Open(point); err == nil {
			_ = unix.Syncfs(int(dir.Fd())) // nobody is left to tell
			dir.Close()
		}
	}
}
