package sandbox

import (
	"context"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/guest-agent/api"
	"github.com/agentvm/agentvm/runtime/share"
)

// export is a tree that one or more of a pod's containers mount. They must get it
// as the same files, or a socket or a lock in it would not join them.
type export struct {
	name   string
	source fileIdentity
	access share.Access
	users  int
}

type fileIdentity struct{ mount, inode uint64 }

// export returns where the guest finds a tree.
func (c *Container) export(ctx context.Context, tree share.Tree) (guestPath string, err error) {
	var st unix.Statx_t
	if err := unix.Statx(int(tree.Source.Fd()), "", unix.AT_EMPTY_PATH, unix.STATX_INO|unix.STATX_MNT_ID, &st); err != nil {
		return "", err
	}
	s, source, writable := c.sandbox, fileIdentity{st.Mnt_id, st.Ino}, tree.Access
	// A guest that can write a tree gains nothing by writing it under a second name.
	writable.ReadOnly, writable.WritableSubmounts = false, false
	i := slices.IndexFunc(s.exports, func(e *export) bool {
		return e.source == source && (e.access == tree.Access || e.access == writable && !slices.Contains(c.exports, e))
	})
	if i < 0 {
		name, err := s.share.Export(ctx, tree)
		if err != nil {
			return "", err
		}
		i, s.exports = len(s.exports), append(s.exports, &export{name: name, source: source, access: tree.Access})
	}
	e := s.exports[i]
	e.users++
	c.exports = append(c.exports, e)
	return path.Join(api.ShareDir, e.name), nil
}

func (c *Container) releaseExports(ctx context.Context) {
	s := c.sandbox
	for _, e := range c.exports {
		if e.users--; e.users == 0 {
			_ = s.share.Withdraw(ctx, e.name) // a file server that fails is stopped, which does as well
			s.exports = slices.DeleteFunc(s.exports, func(other *export) bool { return other == e })
		}
	}
	c.exports = nil
}
