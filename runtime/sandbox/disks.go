package sandbox

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/agentvm/agentvm/guest-agent/api"
	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/runtime/disk"
	"github.com/agentvm/agentvm/runtime/guestspec"
	"github.com/agentvm/agentvm/runtime/share"
	"github.com/agentvm/agentvm/runtime/share/exportfs"
)

// mayRunContainers reports whether the container gets disks. An engine needs --privileged.
func (c *Container) mayRunContainers() bool {
	return guestspec.Privileged(c.bundle.Spec) && !c.bundle.IsPause()
}

// addDiskInVolume keeps an engine's storage in the volume that the launcher gave for it.
func (c *Container) addDiskInVolume(ctx context.Context, v guestspec.Volume, dir *os.File, inGuest *api.Container) (taken bool, err error) {
	if !c.mayRunContainers() || v.ReadOnly || !slices.Contains(disk.Destinations, v.Destination) || !disk.Suits(dir) {
		return false, nil
	}
	return true, c.addDisk(ctx, dir, []string{v.Destination}, inGuest)
}

// addOwnDisk covers the places for which the launcher gave no volume.
func (c *Container) addOwnDisk(ctx context.Context, inGuest *api.Container) error {
	destinations := slices.DeleteFunc(slices.Clone(disk.Destinations), func(destination string) bool {
		return slices.ContainsFunc(inGuest.Spec.Mounts, func(m specs.Mount) bool {
			return policy.Within(filepath.Join("/", m.Destination), destination)
		})
	})
	if !c.mayRunContainers() || inGuest.Spec.Root.Readonly || len(destinations) == 0 {
		return nil
	}
	dir, err := os.Open(c.ownDiskDir())
	if err != nil {
		return err
	}
	defer dir.Close()
	return c.addDisk(ctx, dir, destinations, inGuest)
}

// ownDiskDir is beside an overlay snapshot's files, where the image lasts as long
// as they do and is no part of a commit. Elsewhere it lasts as long as the task.
func (c *Container) ownDiskDir() string {
	for _, m := range c.snapshot {
		for _, option := range m.Options {
			if upper, ok := strings.CutPrefix(option, "upperdir="); ok {
				return filepath.Dir(upper)
			}
		}
	}
	return c.bundle.Path("work")
}

func (c *Container) addDisk(ctx context.Context, dir *os.File, destinations []string, inGuest *api.Container) error {
	image, err := disk.Open(ctx, dir, c.sandbox.diskSize())
	if err != nil {
		return err
	}
	c.disks, c.hasDisks = append(c.disks, image), true
	info, err := image.Stat()
	if err != nil {
		return err
	}
	// A file system must never find its disk full, so this only keeps the image from growing.
	room := exportfs.Quota{Pool: c.bundle.ID + " " + destinations[0], Bytes: info.Size() + info.Size()/16, Key: policy.KeyDiskSize.Path}
	path, err := c.export(ctx, share.Tree{Source: image, Policy: exportfs.Options{Quota: room, Destination: destinations[0]}})
	inGuest.Disks = append(inGuest.Disks, api.Disk{Image: path, Destinations: destinations})
	return err
}
