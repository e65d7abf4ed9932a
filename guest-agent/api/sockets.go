package api

import "strconv"

// The methods of [SandboxService] for the host's Unix sockets.
const (
	// ListenSocket makes the guest's end of one.
	ListenSocket Method[Socket, None] = "ListenSocket"
	// AcceptSocket waits for a client, and joins it to a stream. If it fails, it closes the stream.
	AcceptSocket Method[SocketClient, None] = "AcceptSocket"
	// CloseSocket removes the guest's end, which fails AcceptSocket.
	CloseSocket Method[Socket, None] = "CloseSocket"
)

// Socket numbers the forwarded sockets of a sandbox.
type Socket uint64

// SocketDir holds the guest's ends.
const SocketDir = "/run/sockets"

// PulseConfig is a PulseAudio client.conf that keeps sound in the socket. It exists once any socket does.
const PulseConfig = SocketDir + "/pulse.conf"

// Path returns where the guest listens.
func (s Socket) Path() string { return SocketDir + "/" + strconv.FormatUint(uint64(s), 10) }

// SocketClient is a request to [AcceptSocket].
type SocketClient struct {
	Socket Socket
	Stream uint32
}
