package sandbox

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"slices"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/agentvm/agentvm/guest-agent/api"
	"github.com/agentvm/agentvm/policy"
	"github.com/agentvm/agentvm/runtime/guestspec"
	"github.com/agentvm/agentvm/runtime/hostdev"
	"github.com/agentvm/agentvm/runtime/paths"
	"github.com/agentvm/agentvm/runtime/sockets"
)

// pulseConfigPath is where PulseAudio's clients look for their settings.
const pulseConfigPath = "/etc/pulse/client.conf"

// hostSocket is one that a container has mounted.
type hostSocket struct {
	guestspec.Volume
	target sockets.Target
	// stop is set once it is forwarded.
	stop func()
}

// passVolume exports a mount's source, unless that is a socket or a device node, which no file server could show.
func (c *Container) passVolume(ctx context.Context, v guestspec.Volume, table mountTable, inGuest *api.Container, files nameFiles) error {
	source, err := c.sandbox.writable.open(c.bundle.Path(v.Source))
	if err != nil {
		return err
	}
	var st unix.Stat_t
	if err := unix.Fstat(int(source.Fd()), &st); err != nil {
		return errors.Join(err, source.Close())
	}
	if st.Mode&unix.S_IFMT == unix.S_IFSOCK {
		// The container's removal closes it, also after a refusal.
		c.sockets = append(c.sockets, &hostSocket{Volume: v, target: sockets.NewTarget(source, &st, c.bundle.Spec.Process.User)})
		return c.admitSocket(v, source, table)
	}
	source.Close()
	if number, ok := hostdev.NumberOf(&st); ok {
		return c.admitMountedDevice(ctx, v, number, &st)
	}
	return c.exportVolume(ctx, v, table, inGuest, files)
}

func (c *Container) admitSocket(v guestspec.Volume, source *os.File, table mountTable) error {
	run := c.sandbox.policy
	if _, ok := run.Devices.Socket(v.Destination); !ok {
		return fmt.Errorf("%q is a socket that the policy does not grant; %s", source.Name(), c.sandbox.howToGrant(policy.KeySockets, v.Destination))
	}
	// A grant says where the container has a socket, and nothing of which one was mounted there.
	if resolved, err := os.Readlink(paths.OfFD(source.Fd())); err != nil || run.Ceiling.ListsSocket(resolved) {
		return err
	}
	return c.admitSource(source, table, true)
}

// forwardSockets puts the guest's ends in the places of the host's sockets. The guest must be up.
func (c *Container) forwardSockets(spec *specs.Spec) (err error) {
	s := c.sandbox
	if s.forwarder == nil {
		s.forwarder = sockets.NewForwarder(s.agent)
	}
	isPulseConfig := func(m specs.Mount) bool { return policy.Within(path.Join("/", m.Destination), pulseConfigPath) }
	for _, socket := range c.sockets {
		if spec.Mounts[socket.Index].Source, socket.stop, err = s.forwarder.Forward(s.life, socket.target); err != nil {
			return fmt.Errorf("the socket at %s: %w", socket.Destination, err)
		}
		if socket.Destination == policy.SocketPath(policy.PulseSocket) && !slices.ContainsFunc(spec.Mounts, isPulseConfig) {
			spec.Mounts = append(spec.Mounts, specs.Mount{Type: "bind", Source: api.PulseConfig, Destination: pulseConfigPath, Options: []string{"rbind", "ro"}})
		}
	}
	return nil
}

func (c *Container) releaseSockets() {
	for _, socket := range c.sockets {
		if socket.stop != nil {
			socket.stop()
		}
		socket.target.Socket.Close()
	}
	c.sockets = nil
}
