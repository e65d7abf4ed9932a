package sandbox

import (
	"context"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"syscall"

	"github.com/agentvm/agentvm/guest-agent/api"
	"github.com/agentvm/agentvm/runtime/gateway"
	"github.com/agentvm/agentvm/runtime/guestspec"
	"github.com/agentvm/agentvm/runtime/share"
	"github.com/agentvm/agentvm/runtime/share/exportfs"
)

// exportFiles shows the guest the container's rootfs and volumes, and puts
// their places into the plan's spec.
func (c *Container) exportFiles(ctx context.Context, plan *guestspec.Plan) (err error) {
	// Set-ID files are ordinary in an image, and its snapshot is closed to the host's users.
	root := share.Tree{Path: c.bundle.Rootfs(), Recursive: true, Options: exportfs.Options{ReadOnly: plan.Spec.Root.Readonly, Setuid: true}}
	if plan.Spec.Root.Path, err = c.export(ctx, root); err != nil {
		return fmt.Errorf("the rootfs: %w", err)
	}
	for _, v := range plan.Volumes {
		mount := &plan.Spec.Mounts[v.Index]
		if c.sandbox.guardsNameFile(v) {
			v.ReadOnly, mount.Options = true, append(mount.Options, "ro")
		}
		mount.Source, err = c.export(ctx, share.Tree{
			Path: c.bundle.Path(v.Source), Recursive: v.Recursive,
			Options: exportfs.Options{ReadOnly: v.ReadOnly, Setuid: c.sandbox.policy.Filesystem.AllowsSetuid()},
		})
		if err != nil {
			return fmt.Errorf("the mount at %s: %w", v.Destination, err)
		}
	}
	return nil
}

func (c *Container) export(ctx context.Context, tree share.Tree) (guestPath string, err error) {
	name, err := c.sandbox.share.Export(ctx, tree)
	if err != nil {
		return "", err
	}
	c.exports = append(c.exports, name)
	return path.Join(api.ShareDir, name), nil
}

// nameFiles are the host's files that tell the gateway what names mean.
type nameFiles map[gateway.NameFile]*os.File

func isNameFile(v guestspec.Volume) bool {
	name := gateway.NameFile(v.Destination)
	return name == gateway.ResolvConf || name == gateway.Hosts
}

// guardsNameFile reports whether v must be kept from the guest's writes. With
// them it could point an allowed name anywhere, now or at its next start.
func (s *Sandbox) guardsNameFile(v guestspec.Volume) bool {
	return isNameFile(v) && !s.policy.Network.Unrestricted()
}

func (c *Container) openNameFiles(plan *guestspec.Plan) (nameFiles, error) {
	files := nameFiles{}
	for _, v := range plan.Volumes {
		if !isNameFile(v) {
			continue
		}
		err := c.checkUnwritable(v, plan.Volumes)
		if err == nil {
			name := gateway.NameFile(v.Destination)
			files[name].Close()
			// A FIFO must not block the open. The export refuses it later.
			files[name], err = os.OpenFile(c.bundle.Path(v.Source), os.O_RDONLY|syscall.O_NONBLOCK, 0)
		}
		if err != nil {
			files.close()
			return nil, fmt.Errorf("the mount at %s: %w", v.Destination, err)
		}
	}
	return files, nil
}

// checkUnwritable fails if the guest could change a guarded file through another volume.
func (c *Container) checkUnwritable(file guestspec.Volume, volumes []guestspec.Volume) error {
	if !c.sandbox.guardsNameFile(file) {
		return nil
	}
	source, err := filepath.EvalSymlinks(c.bundle.Path(file.Source))
	if err != nil {
		return err
	}
	for _, v := range volumes {
		tree, err := filepath.EvalSymlinks(c.bundle.Path(v.Source))
		if err != nil || v.ReadOnly || isNameFile(v) {
			continue
		}
		if rest, err := filepath.Rel(tree, source); err == nil && filepath.IsLocal(rest) {
			return fmt.Errorf("%s decides where allowed names lead, and the container could rewrite it through %s; "+
				"move it, or make that mount read-only", source, v.Destination)
		}
	}
	return nil
}

func (files nameFiles) close() {
	for _, f := range files {
		f.Close()
	}
}
