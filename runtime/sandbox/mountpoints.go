package sandbox

import (
	"context"
	"path"
	"slices"
	"strings"

	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/agentvm/agentvm/policy"
)

// keepMountPoints tells the file server of the mounts that the container has inside its volumes.
func (c *Container) keepMountPoints(ctx context.Context, mounts []specs.Mount) error {
	points := mountPointsBySource(mounts)
	for _, e := range c.exports {
		if err := c.sandbox.share.AddMountPoints(ctx, e.name, points[e.guestPath()]); err != nil {
			return err
		}
	}
	return nil
}

// mountPointsBySource returns the paths in each mount's source that later mounts cover.
func mountPointsBySource(mounts []specs.Mount) map[string][]string {
	points := map[string][]string{}
	for i, inner := range mounts {
		target := path.Join("/", inner.Destination)
		// The last mount that holds a path is the one that shows there.
		for _, outer := range slices.Backward(mounts[:i]) {
			if top := path.Join("/", outer.Destination); policy.Within(top, target) {
				if top != target {
					points[outer.Source] = append(points[outer.Source], path.Join("/", strings.TrimPrefix(target, top)))
				}
				break
			}
		}
	}
	return points
}
