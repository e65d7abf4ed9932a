package sandbox

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/guest-agent/api"
	"github.com/agentvm/agentvm/runtime/guestspec"
	"github.com/agentvm/agentvm/runtime/secrets"
	"github.com/agentvm/agentvm/runtime/share"
)

// exportFiles shows the guest the container's rootfs and volumes, and puts
// their places into its spec. It adds what the gateway needs to files.
func (c *Container) exportFiles(ctx context.Context, plan *guestspec.Plan, inGuest *api.Container, files nameFiles) error {
	s := c.sandbox
	table, err := mountinfo.GetMounts(nil)
	if err != nil {
		return err
	}
	for _, v := range plan.Volumes {
		if !v.ReadOnly && !isNameFile(v) {
			s.writable.add(c.bundle.Path(v.Source))
		}
	}
	if err := c.exportRootfs(ctx, plan); err != nil {
		return fmt.Errorf("the rootfs: %w", err)
	}
	mirrors, err := c.mirrorSecrets(plan.Volumes, table)
	if err != nil {
		return err
	}
	for _, v := range plan.Volumes {
		if mirror := mirrors[v.Index]; mirror != nil {
			err = c.exportMirror(ctx, mirror, &inGuest.Spec.Mounts[v.Index])
		} else {
			err = c.passVolume(ctx, v, table, inGuest, files)
		}
		if err != nil {
			return fmt.Errorf("the mount at %s: %w", v.Destination, err)
		}
	}
	c.limitExecution(plan)
	if err := c.keepMountPoints(ctx, inGuest.Spec.Mounts); err != nil {
		return err
	}
	if err := s.updateRules(ctx); err != nil {
		return err
	}
	return c.addOwnDisk(ctx, inGuest)
}

func (c *Container) exportRootfs(ctx context.Context, plan *guestspec.Plan) error {
	root, err := c.sandbox.writable.open(c.bundle.Rootfs())
	if err != nil {
		return err
	}
	defer root.Close()
	if len(c.snapshot) == 0 {
		if err := c.admitSource(root, nil, !plan.Spec.Root.Readonly); err != nil {
			return err
		}
	}
	plan.Spec.Root.Path, err = c.export(ctx, share.Tree{Source: root, Policy: c.rootPolicy(plan), Access: share.Access{
		Recursive: true, ReadOnly: plan.Spec.Root.Readonly,
		// Set-ID files are ordinary in an image, and a snapshot is closed to the host's users.
		Setuid: len(c.snapshot) > 0 || c.sandbox.policy.Filesystem.Setuid,
	}})
	return err
}

func (c *Container) exportMirror(ctx context.Context, mirror *secrets.Mirror, mount *specs.Mount) error {
	source, err := os.OpenFile(mirror.Path, unix.O_PATH, 0)
	if err != nil {
		return err
	}
	defer source.Close()
	mount.Options = append(mount.Options, "ro")
	mount.Source, err = c.export(ctx, share.Tree{Source: source, Access: share.Access{ReadOnly: true}, Policy: c.sandbox.patternsOnly(mirror.Destination)})
	return err
}

func (c *Container) exportVolume(ctx context.Context, v guestspec.Volume, table mountTable, inGuest *api.Container, files nameFiles) error {
	s, mount := c.sandbox, &inGuest.Spec.Mounts[v.Index]
	source, err := s.writable.open(c.bundle.Path(v.Source))
	if err != nil {
		return err
	}
	defer source.Close()
	places, err := table.places(source)
	if err != nil {
		return err
	}
	access := share.Access{Recursive: v.Recursive, FollowsHost: v.FollowsHost, ReadOnly: v.ReadOnly, Setuid: s.policy.Filesystem.Setuid}
	// To the guest a tree is one mount, so only the host can tell its parts apart.
	access.WritableSubmounts = v.ReadOnly && v.Recursive && !v.AllReadOnly && s.policy.Filesystem.WritableSubmounts &&
		slices.ContainsFunc(places[1:], func(p place) bool { return p.writable })
	if !s.policy.Network.Unrestricted() {
		access.ReadOnly = v.ReadOnly || isNameFile(v)
		if err := s.nameGuard.admit(v, places, isWritable(access)); err != nil {
			return err
		}
	}
	if err := c.admitSource(source, table, isWritable(access)); err != nil {
		return err
	}
	if err := c.admitNameFile(v); err != nil {
		return err
	}
	if !isWritable(access) {
		mount.Options = append(mount.Options, "ro")
	}
	if size := sharedMemorySize(v, source); size > 0 {
		inGuest.SharedMemory = size
		return nil
	}
	if taken, err := c.addDiskInVolume(ctx, v, source, inGuest); taken || err != nil {
		return err
	}
	if mount.Source, err = c.exportUnderPolicy(ctx, v, share.Tree{Source: source, Access: access}, table, places); err == nil && isNameFile(v) {
		err = files.add(v, source)
	}
	return err
}

func isWritable(a share.Access) bool { return !a.ReadOnly || a.WritableSubmounts }

// sharedMemorySize recognises the tmpfs that a launcher makes for a pod's /dev/shm.
// The guest makes its own, as memory that went through virtio-fs would be held twice.
func sharedMemorySize(v guestspec.Volume, source *os.File) int64 {
	var fs unix.Statfs_t
	// An emptyDir can have that name too, and has a size and other users of its own.
	launchers := filepath.Base(v.Source) == "shm" && filepath.Clean(v.Source) != api.SharedMemoryPath && !strings.Contains(v.Source, "/kubernetes.io~")
	if v.Destination != api.SharedMemoryPath || !launchers ||
		unix.Fstatfs(int(source.Fd()), &fs) != nil || fs.Type != unix.TMPFS_MAGIC {
		return 0
	}
	return int64(fs.Blocks) * fs.Bsize
}
