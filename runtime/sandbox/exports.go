package sandbox

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/guest-agent/api"
	"github.com/agentvm/agentvm/runtime/share"
	"github.com/agentvm/agentvm/runtime/share/exportfs"
	"github.com/agentvm/agentvm/runtime/share/held"
)

// export is a tree that one or more of a pod's containers mount. They must get it
// as the same files, or a socket or a lock in it would not join them.
type export struct {
	name   string
	source fileIdentity
	access share.Access
	owner  exportfs.Owner
	// view is set for a volume, and rules are what its export was last given.
	view  *view
	rules exportfs.Rules
	lease *held.Lease
	users int
}

type fileIdentity struct{ mount, inode uint64 }

// export returns where the guest finds a tree.
func (c *Container) export(ctx context.Context, tree share.Tree) (guestPath string, err error) {
	e, err := c.exportView(ctx, tree, nil)
	if err != nil {
		return "", err
	}
	return e.guestPath(), nil
}

func (e *export) guestPath() string { return path.Join(api.ShareDir, e.name) }

// exportView takes the view of a tree that the policy's patterns apply in.
func (c *Container) exportView(ctx context.Context, tree share.Tree, v *view) (*export, error) {
	var st unix.Statx_t
	if err := unix.Statx(int(tree.Source.Fd()), "", unix.AT_EMPTY_PATH, unix.STATX_INO|unix.STATX_MNT_ID, &st); err != nil {
		return nil, err
	}
	s, source, writable := c.sandbox, fileIdentity{st.Mnt_id, st.Ino}, tree.Access
	// A guest that can write a tree gains nothing by writing it under a second name.
	writable.ReadOnly, writable.WritableSubmounts = false, false
	owner := *cmp.Or(tree.Policy.Owner, &exportfs.Owner{})
	i := slices.IndexFunc(s.exports, func(e *export) bool {
		return e.source == source && e.owner == owner && (e.access == tree.Access || e.access == writable && !slices.Contains(c.exports, e))
	})
	if i < 0 {
		e := &export{source: source, access: tree.Access, owner: owner, view: v}
		if err := s.startExport(ctx, e, tree); err != nil {
			return nil, err
		}
		i, s.exports = len(s.exports), append(s.exports, e)
	}
	e := s.exports[i]
	e.users++
	c.exports = append(c.exports, e)
	return e, nil
}

func (s *Sandbox) startExport(ctx context.Context, e *export, tree share.Tree) (err error) {
	if e.view != nil {
		e.rules = s.rulesOf(*e.view)
		tree.Policy.Rules = e.rules
	}
	if e.view != nil && e.view.holds {
		// A sandbox that only reads a project sees what an earlier one has left held.
		writes := !tree.ReadOnly || tree.WritableSubmounts
		if e.lease, err = held.Acquire(s.node.HeldDir, tree.Policy.HostPath, tree.Source, s.policy.Tier, writes); err != nil {
			return fmt.Errorf("make room for held changes (held.dir in %s says where): %w", s.node.Path, err)
		}
	}
	if e.lease != nil {
		tree.Held = e.lease.Tree
	}
	if e.name, err = s.share.Export(ctx, tree); err != nil {
		e.lease.Release()
	}
	return err
}

func (c *Container) releaseExports(ctx context.Context) {
	s := c.sandbox
	for _, e := range c.exports {
		if e.users--; e.users == 0 {
			_ = s.share.Withdraw(ctx, e.name) // a file server that fails is stopped, which does as well
			e.lease.Release()
			s.exports = slices.DeleteFunc(s.exports, func(other *export) bool { return other == e })
		}
	}
	c.exports = nil
}
