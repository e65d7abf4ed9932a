package sandbox

import (
	"context"
	"fmt"
	"time"

	"github.com/containerd/log"
	"github.com/moby/sys/userns"

	"github.com/agentvm/agentvm/internal/journal"
	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/runtime/guestspec"
	"github.com/agentvm/agentvm/runtime/share"
	"github.com/agentvm/agentvm/runtime/share/exportfs"
)

// journalVolume adds a volume to the sandbox's undo journal, which starts with the first. It returns nil for one that needs
// none. The options have Undo, without an index, unless the volume is the container's own.
func (c *Container) journalVolume(ctx context.Context, v guestspec.Volume, access share.Access, o exportfs.Options) (undo *exportfs.Undo, err error) {
	s := c.sandbox
	if o.Undo == nil || s.policy.Filesystem.Undo == 0 || isNameFile(v) || access.ReadOnly && !access.WritableSubmounts {
		return nil, nil
	}
	m := journal.Mount{Path: o.Undo.HostPath, IsFile: o.HostPath == ""}
	defer func() {
		if err != nil {
			err = fmt.Errorf("keep the undo journal (undo.dir in %s says where, and %s = \"off\" does without): %w", s.node.Path, policy.KeyUndo.Path, err)
		}
	}()
	if s.journal == nil {
		if err := s.startJournal(ctx, journal.Header{Sandbox: c.bundle.ID, Tier: s.policy.Tier, Mounts: []journal.Mount{m}, MapsOwners: userns.RunningInUserNS()}); err != nil {
			return nil, err
		}
	}
	index, err := s.journal.Add(m)
	return &exportfs.Undo{Volume: index, HostPath: m.Path}, err
}

func (s *Sandbox) startJournal(ctx context.Context, header journal.Header) error {
	config, limit := s.node.Undo, s.policy.Filesystem.Undo
	if s.policy.Tier != policy.Owner {
		limit = min(limit, config.TotalSize) // the disk is the node's
	}
	lease, err := config.Store().Create(header)
	if err != nil {
		return err
	}
	if err := s.share.KeepJournal(ctx, lease, int64(limit)); err != nil {
		lease.Release()
		return err
	}
	s.journal = lease
	s.parts.Go(func() {
		if err := config.Prune(time.Now()); err != nil {
			log.G(s.life).WithError(err).Warn("prune the undo journals")
		}
	})
	return nil
}
