// Package devices gives a container the devices that the host has plugged in. Their
// numbers are the guest's own, so only here can the nodes and the cgroup's rules be written.
package devices

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/agentvm/agentvm/guest-agent/api"
)

// plugTimeout is how long the kernel gets to find a container's devices, and their drivers to start.
const plugTimeout = 90 * time.Second

// Add waits for the container's devices, and puts them into its spec for crun to make.
func Add(ctx context.Context, c api.Container) error {
	ctx, cancel := context.WithTimeout(ctx, plugTimeout)
	defer cancel()
	linux := c.Spec.Linux
	for _, d := range c.Devices {
		nodes, err := await(ctx, d)
		if err != nil {
			return err
		}
		if linux.Resources == nil {
			linux.Resources = &specs.LinuxResources{}
		}
		for _, n := range nodes {
			node := d.Node
			node.Type, node.Major, node.Minor = n.Type, n.Major, n.Minor
			if d.Kind == api.PCIDevice {
				node.Path = n.Path
			}
			linux.Devices = append(linux.Devices, node)
			linux.Resources.Devices = append(linux.Resources.Devices,
				specs.LinuxDeviceCgroup{Allow: true, Type: n.Type, Major: &n.Major, Minor: &n.Minor, Access: d.Access})
		}
	}
	return nil
}

func await(ctx context.Context, d api.Device) ([]specs.LinuxDevice, error) {
	for {
		if nodes, ready := find(d); ready {
			return nodes, nil
		}
		select {
		case <-ctx.Done():
			return nil, fmt.Errorf("the guest's kernel did not find the %s device for %s: %w", d.Kind, d.Node.Path, ctx.Err())
		case <-time.After(10 * time.Millisecond):
		}
	}
}

func find(d api.Device) (nodes []specs.LinuxDevice, ready bool) {
	settled := Settle(d.Slot) == nil
	dir, ok := plugged(d.Slot)
	if !ok {
		return nil, false
	}
	if d.Kind == api.PCIDevice {
		// It has no nodes if the kernel has no driver for it.
		return nodesBelow(dir), settled
	}
	nodes = slices.DeleteFunc(nodesBelow(dir), func(n specs.LinuxDevice) bool {
		return d.Kind == api.InputDevice && !strings.HasPrefix(n.Path, "/dev/input/event")
	})
	// A disk comes before its partitions.
	return nodes[:min(len(nodes), 1)], len(nodes) > 0 && opens(nodes[0].Path)
}
