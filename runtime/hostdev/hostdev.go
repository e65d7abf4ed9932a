// Package hostdev finds the host's devices that a policy grants, and tells how each
// can reach a VM.
//
// A device is known by its numbers. The path in a launcher's spec is only the name that
// the container is to see, so a grant is never matched against it.
package hostdev

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/guest-agent/api"
)

// Number identifies a device.
type Number struct {
	Block        bool
	Major, Minor uint32
}

// NumberOf returns a file's, if it is a device node.
func NumberOf(st *unix.Stat_t) (Number, bool) {
	format := st.Mode & unix.S_IFMT
	return Number{format == unix.S_IFBLK, unix.Major(st.Rdev), unix.Minor(st.Rdev)}, format == unix.S_IFBLK || format == unix.S_IFCHR
}

// VFIOContainer is /dev/vfio/vfio, which launchers pass beside a group. Alone it leads to no device.
var VFIOContainer = Number{Major: 10, Minor: 196}

func (n Number) String() string {
	if n.Block {
		return fmt.Sprintf("block/%d:%d", n.Major, n.Minor)
	}
	return fmt.Sprintf("char/%d:%d", n.Major, n.Minor)
}

// sysfs returns the kernel's directory for the device.
func (n Number) sysfs() (string, error) { return filepath.EvalSymlinks("/sys/dev/" + n.String()) }

// Exists reports whether the host's kernel lists the device.
func (n Number) Exists() bool {
	_, err := n.sysfs()
	return err == nil
}

// Device is one that can be passed.
type Device struct {
	Number
	// Path is a node of the host's.
	Path string
	Kind api.DeviceKind
	// Group and Functions are a PCI device's IOMMU group, and all that it holds.
	Group     int
	Functions []Function
	// Instance tells an input device from a later one with its number.
	Instance string
}

// CheckSame fails if the number has gone to another input device since it was inspected.
func (d Device) CheckSame() error {
	if now, _ := d.sysfs(); now != d.Instance {
		return errors.New("it has been unplugged")
	}
	return nil
}

var errNoWay = errors.New("a VM can be given only block devices, /dev/input/event* and /dev/vfio/GROUP")

// Inspect returns the device at a host's node, or why it cannot be passed.
func Inspect(path string, n Number) (Device, error) {
	d := Device{Number: n, Path: path, Kind: api.BlockDevice}
	if n.Block {
		return d, nil
	}
	dir, err := n.sysfs()
	if err != nil {
		return d, errNoWay
	}
	switch name, subsystem := filepath.Base(dir), linkName(dir+"/subsystem"); {
	case subsystem == "input" && strings.HasPrefix(name, "event"):
		d.Kind, d.Instance = api.InputDevice, dir
	case subsystem == "vfio":
		d.Kind = api.PCIDevice
		d.Group, d.Functions, err = readGroup(name)
	case subsystem == "drm":
		err = errors.New("a VM cannot share a GPU with the host's driver; bind the GPU to vfio-pci, and pass its /dev/vfio/GROUP")
	case subsystem == "sound":
		err = errors.New("a VM cannot share a sound card with the host's driver; grant the pulse socket")
	default:
		err = errNoWay
	}
	return d, err
}

// linkName returns the last part of a link's target, or "." if there is no link.
func linkName(path string) string {
	target, _ := os.Readlink(path)
	return filepath.Base(target)
}
