package sandbox

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/containerd/log"
	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/guest-agent/api"
	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/runtime/guestspec"
	"github.com/agentvm/agentvm/runtime/hostdev"
	"github.com/agentvm/agentvm/runtime/printable"
	"github.com/agentvm/agentvm/runtime/vmm"
)

// hostDevice is one that the launcher passes to a container, and the policy grants.
type hostDevice struct {
	guestspec.Device
	host hostdev.Device
}

func (d hostDevice) readOnly() bool { return !strings.Contains(d.Access, "w") }

// deviceSlots returns room for what the policy grants, which for most sandboxes is nothing.
func (s *Sandbox) deviceSlots(ctx context.Context) vmm.Slots {
	grants := s.policy.Devices.Allow
	if len(grants) == 0 {
		return nil
	}
	lacking := hostdev.Lacking(grants)
	for _, grant := range lacking[:min(len(lacking), maxLoggedCuts)] {
		log.G(ctx).Warn(printable.Line(grant.Source.Notef("%s is skipped, because this host lacks it", grant).String()))
	}
	var devices []hostdev.Device
	for number, node := range hostdev.Granted(grants) {
		// The others are refused if a launcher passes them.
		if d, err := hostdev.Inspect(node, number); err == nil {
			devices = append(devices, d)
		}
	}
	return vmm.SlotsFor(devices)
}

// admitDevices notes the devices that the container is to get, and fails for one that it cannot.
func (c *Container) admitDevices(ctx context.Context, passed ...guestspec.Device) error {
	grants := c.sandbox.policy.Devices.Allow
	if len(passed) == 0 {
		if len(grants) > 0 && guestspec.Privileged(c.bundle.Spec) && !c.bundle.IsPause() {
			log.G(ctx).Warn("a privileged container is passed no host device, except one whose node is mounted as a volume")
		}
		return nil
	}
	granted, names := hostdev.Granted(grants), policy.NewPathSet(grants)
	for _, d := range passed {
		number := hostdev.Number{Block: d.Type == "b", Major: uint32(d.Major), Minor: uint32(d.Minor)}
		node, ok := granted[number]
		_, named := names.Find("/", path.Join("/", d.Path))
		switch {
		case number == hostdev.VFIOContainer:
		case ok:
			if err := c.admitDevice(d, node, number); err != nil {
				return fmt.Errorf("the host device %s cannot be passed: %w", d.Path, err)
			}
		case named && !number.Exists():
			log.G(ctx).Warnf("the device %q is skipped, because this host lacks it", d.Path)
		default:
			return fmt.Errorf("the host device %s (%s) is passed, and the policy does not grant it; %s",
				d.Path, number, c.sandbox.howToGrant(policy.KeyDevices, "its path on the host"))
		}
	}
	return nil
}

func (c *Container) admitDevice(passed guestspec.Device, node string, number hostdev.Number) error {
	host, err := hostdev.Inspect(node, number)
	d := hostDevice{passed, host}
	switch {
	case err != nil:
		return err
	case !strings.Contains(d.Access, "r"):
		return errors.New("the launcher does not allow reading it, and a VM that has a device can")
	case d.readOnly() && host.Kind != api.BlockDevice:
		return errors.New("only a block device can be made read-only")
	}
	c.devices = append(c.devices, d)
	return nil
}

// admitMountedDevice takes a node that is bound into the container, as a pod's hostPath is.
func (c *Container) admitMountedDevice(ctx context.Context, v guestspec.Volume, number hostdev.Number, st *unix.Stat_t) error {
	mode := fs.FileMode(st.Mode).Perm()
	d := guestspec.Device{Access: "rw", LinuxDevice: specs.LinuxDevice{
		Path: v.Destination, Type: "c", Major: int64(number.Major), Minor: int64(number.Minor), FileMode: &mode, UID: &st.Uid, GID: &st.Gid,
	}}
	if number.Block {
		d.Type = "b"
	}
	if v.ReadOnly {
		d.Access = "r"
	}
	c.deviceMounts = append(c.deviceMounts, v.Index)
	return c.admitDevices(ctx, d)
}

func (s *Sandbox) howToGrant(key *policy.Key, value string) string {
	advice := fmt.Sprintf("add %s to %s, or to the annotation %s%s", value, key.Path, policy.AnnotationPrefix, key.Annotation)
	if s.policy.Ceiling != nil {
		advice += fmt.Sprintf(", which %s must allow", s.policy.Ceiling)
	}
	return advice
}

// passDevices plugs in the container's devices and forwards its sockets. The guest must be
// up. It comes after all else that finds a mount by its index.
func (c *Container) passDevices(inGuest *api.Container) error {
	if err := c.forwardSockets(inGuest.Spec); err != nil {
		return err
	}
	for _, index := range slices.Backward(c.deviceMounts) {
		inGuest.Spec.Mounts = slices.Delete(inGuest.Spec.Mounts, index, index+1)
	}
	for _, d := range c.devices {
		slots, err := c.sandbox.plug(d)
		if err != nil {
			return fmt.Errorf("the host device %s cannot be passed: %w", d.Path, err)
		}
		for _, slot := range slots {
			inGuest.Devices = append(inGuest.Devices, api.Device{Kind: d.host.Kind, Slot: slot, Node: d.LinuxDevice, Access: d.Access})
		}
		c.hasDisks = c.hasDisks || d.host.Kind == api.BlockDevice && !d.readOnly()
	}
	return nil
}
