package policy

import "slices"

// Devices says which of the devices and sockets that a launcher passes may reach the guest.
type Devices struct {
	// Allow holds patterns for the host's nodes.
	Allow Settings
	// Sockets holds kinds and paths.
	Sockets Settings
}

// PulseSocket is the kind of a PulseAudio server's socket.
const PulseSocket = "pulse"

// SocketPath returns where a container has the socket of a kind or a path.
func SocketPath(grant string) string {
	switch {
	case grant == "x11":
		return "/tmp/.X11-unix/X0"
	case slices.Contains(SocketKinds, grant):
		return "/run/agentvm/" + grant
	}
	return grant
}

// Socket returns the grant for a socket that is mounted at a container's path.
func (d Devices) Socket(path string) (Setting, bool) {
	for _, s := range d.Sockets {
		if SocketPath(s.Value) == path {
			return s, true
		}
	}
	return Setting{}, false
}

// ListsSocket reports whether the ceiling grants the host's socket by its path.
func (c *Ceiling) ListsSocket(path string) bool { return c != nil && c.settings.Has(KeySockets, path) }
